"""Parses YAML into lists, mappings and text, and keeps each value's line for error messages.

PyYAML only composes the nodes. Its typing of values is not used, so `no` and `1:30` stay text.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import yaml

from gpuward.util.errors import InputError

MAX_DEPTH = 12
MAX_NODES = 20_000
TOO_LARGE = f"nested more than {MAX_DEPTH} deep or has more than {MAX_NODES} values"
_MERGE_TAG, _NULL_TAG = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"


class Located(NamedTuple):
    """A value, and the line of the file where it or its key starts."""

    value: "Tree"
    line: int


Tree: TypeAlias = str | list[Located] | dict[str, Located] | None


def parse(text: str, source: str) -> Located:
    """Parse a single document. `source` names the file or variable in errors."""
    try:
        expander = _AliasExpander()
        documents = [expander.expand(node, 0) for node in yaml.compose_all(text, _Loader)]
    except _RefusedYamlError as error:
        raise InputError(f"{source}, line {error.line}: {error}") from None
    except yaml.MarkedYAMLError as error:
        line, cause = _explain_syntax_error(error, text)
        raise InputError(f"{source}, line {line}: {cause}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(
            f"{source}, line {line}: it holds characters that YAML does not allow; remove them"
        ) from None
    documents = [document for document in documents if document.value is not None]
    if len(documents) > 1:
        raise InputError(f"{source}, line {documents[1].line}: a second document; merge the two")
    return documents[0] if documents else Located(None, 1)


def lines_within(tree: Tree, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], int]]:
    """The line of each part, by the keys and list positions that lead to it."""
    if isinstance(tree, list):
        tree = {str(position): item for position, item in enumerate(tree)}
    if isinstance(tree, dict):
        for name, part in tree.items():
            yield (*above, name), part.line
            yield from lines_within(part.value, (*above, name))


def plain(tree: Tree) -> object:
    """The same lists, mappings and text, without their lines."""
    if isinstance(tree, list):
        return [plain(item.value) for item in tree]
    if isinstance(tree, dict):
        return {name: plain(item.value) for name, item in tree.items()}
    return tree


def _line_of(node: yaml.Node) -> int:
    return node.start_mark.line + 1


class _RefusedYamlError(Exception):
    """Valid YAML that we do not accept."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


class _Loader(yaml.SafeLoader):
    """PyYAML's loader, with what it lacks: limits on size, and a check for repeated keys."""

    _depth = 0
    _values_read = 0
    _values_merged = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._depth += 1
        if index is not None:  # A key has no index, and does not count.
            self._values_read += 1
        if self._depth > MAX_DEPTH + 1 or self._values_read > MAX_NODES:
            raise _RefusedYamlError(self.line + 1, f"it is {TOO_LARGE}")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        own = [(key, value) for key, value in node.value if key.tag != _MERGE_TAG]
        merges = [(key, value) for key, value in node.value if key.tag == _MERGE_TAG]
        _check_keys([key for key, _ in own])
        if merges:
            # PyYAML would drop all but the last `<<` of a mapping, so it gets them as one list.
            sources: list[yaml.Node] = []
            for _, value in merges:
                sources += value.value if isinstance(value, yaml.SequenceNode) else [value]
            node.value = [(merges[0][0], yaml.SequenceNode("", sources)), *own]
            self.flatten_mapping(node)
        return node

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Also called for each mapping that is merged in. Merges of merges grow exponentially."""
        self._values_merged += len(node.value)
        if self._values_merged > MAX_NODES:
            raise _RefusedYamlError(self.line + 1, f"with its aliases, it is {TOO_LARGE}")
        super().flatten_mapping(node)


def _check_keys(keys: list[yaml.Node]) -> None:
    first_uses: dict[str, yaml.Node] = {}
    for key in keys:
        if not isinstance(key, yaml.ScalarNode):
            raise _RefusedYamlError(_line_of(key), "a key must be a name")
        if first := first_uses.get(key.value):
            cause = f"'{key.value}' is already set on line {_line_of(first)}; keep one of them"
            raise _RefusedYamlError(_line_of(key), cause)
        first_uses[key.value] = key


class _AliasExpander:
    """Turns PyYAML's nodes into a tree. An alias becomes a copy, so the limits apply again."""

    def __init__(self) -> None:
        self._values = 0

    def expand(self, node: yaml.Node, depth: int) -> Located:
        line = _line_of(node)
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_NODES:
            raise _RefusedYamlError(line, f"with its aliases, it is {TOO_LARGE}")
        if isinstance(node, yaml.SequenceNode):
            return Located([self.expand(item, depth + 1) for item in node.value], line)
        if isinstance(node, yaml.MappingNode):
            # Merged keys come first, and so the mapping's own keys replace them.
            mapping = {
                str(key.value): Located(self.expand(value, depth + 1).value, _line_of(key))
                for key, value in node.value
            }
            return Located(mapping, line)
        return Located(None if node.tag == _NULL_TAG else node.value, line)


def _explain_syntax_error(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    """The line to look at, and the cause, told from the characters that the error points to.

    PyYAML's own message is not shown, because it may quote a value, which may be a secret.
    """
    stop = error.problem_mark  # Where PyYAML gave up.
    start = error.context_mark  # Where the thing that it was reading began, if it says.
    assert stop is not None
    line, rest = stop.line + 1, text[stop.index :]
    if rest.startswith("\t"):
        return line, "YAML allows no tabs here: use spaces"
    if rest.startswith("```"):
        return line, "this is Markdown's code fence, and not YAML: remove the lines of backticks"
    if isinstance(error, yaml.constructor.ConstructorError):
        return line, "`<<` merges only a mapping, or a list of mappings"
    if isinstance(error, yaml.composer.ComposerError) and rest.startswith("*"):
        return line, "no anchor has that name; put a value that starts with * in quotes"
    if start is None and rest.startswith(":"):
        return line, (
            "check the indentation and the colon of the line above, "
            "and put a value that holds `: ` in quotes"
        )

    if start is not None:
        first_line, read = start.line + 1, text[start.index : stop.index]
        if isinstance(error, yaml.parser.ParserError):
            if not read or read.startswith(("[", "{")):
                return (
                    first_line,
                    "check the commas and closing brackets of the [...] or {...} here",
                )
            if not read.startswith("!"):
                return (
                    line,
                    "indent this line like the keys beside it, with nothing after a closing quote",
                )
        elif read.startswith('"') and read.endswith(("\\", "\\x", "\\u", "\\U")):
            return first_line, "a backslash in double quotes starts an escape: use single quotes"
        elif read.startswith(("'", '"')):
            return first_line, "a quote opens here and never closes"
        elif not read.startswith(tuple("!&*|>%")):
            return first_line, "write `key: value`, with a space after the colon"
    return line, "this is not YAML; put a value that starts with a symbol in quotes"
