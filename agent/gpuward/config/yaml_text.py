"""YAML as text with line numbers. YAML's own typing is unused, so `no` and `1:30` stay text."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import yaml

from gpuward.util.errors import InputError

MAX_DEPTH = 12
MAX_NODES = 20_000
TOO_LARGE = f"nested more than {MAX_DEPTH} deep or has more than {MAX_NODES} values"
# By words in PyYAML's message. The first that fits is given.
FIXES = {
    "escape": "a backslash in double quotes starts an escape: use single quotes",
    "quoted scalar": "a quote opens here and never closes",
    "flow": "check the commas and closing brackets of the [...] or {...} here",
    "simple key": "write `key: value`, with a space after the colon",
    "mapping values": "check the indentation and the colon of the line above, "
    "and put a value that holds `: ` in quotes",
    "alias": "no anchor has that name; put a value that starts with * in quotes",
    "block": "indent this line like the keys beside it, with nothing after a closing quote",
    "": "this is not YAML; put a value that starts with a symbol in quotes",
}


class Located(NamedTuple):
    value: "Tree"
    line: int


Tree: TypeAlias = str | list[Located] | dict[str, Located] | None


class _Loader(yaml.SafeLoader):
    """Stops at the limits as it reads. `_Converter` checks them again with aliases expanded."""

    _depth = _nodes = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        self._depth += 1
        self._nodes += index is not None  # A key has none.
        if self._depth > MAX_DEPTH + 1 or self._nodes > MAX_NODES:
            raise _TooLargeError(problem_mark=self.get_mark())
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


class _TooLargeError(yaml.MarkedYAMLError):
    pass


def _explain(error: yaml.MarkedYAMLError, text: str, source: str) -> str:
    """PyYAML's own words may quote a value, which may be a secret."""
    mark, problem = error.problem_mark, f"{error.context} {error.problem}"
    if isinstance(error, _TooLargeError):
        fix = f"it is {TOO_LARGE}"
    elif mark and text[mark.index : mark.index + 1] == "\t":
        fix = "YAML allows no tabs here: use spaces"
    elif mark and text.startswith("```", mark.index):
        fix = "this is Markdown's code fence, and not YAML: remove the lines of backticks"
    else:
        fix = next((fix for words, fix in FIXES.items() if words in problem), FIXES[""])
        if "quoted scalar" in problem or "simple key" in problem or "flow" in problem:
            mark = error.context_mark or mark
    return f"{source}, line {mark.line + 1}: {fix}" if mark else f"{source}: {fix}"


def parse(text: str, source: str) -> Located:
    try:
        documents = list(yaml.compose_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        raise InputError(_explain(error, text, source)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(
            f"{source}, line {line}: it holds characters that YAML does not allow; remove them"
        ) from None
    converter = _Converter(source)
    trees = [converter.convert(document, 0) for document in documents]
    trees = [tree for tree in trees if tree.value is not None]
    if len(trees) > 1:
        raise InputError(f"{source}, line {trees[1].line}: a second document; merge the two")
    return trees[0] if trees else Located(None, 1)


class _Converter:
    def __init__(self, source: str) -> None:
        self._source, self._nodes = source, 0

    def convert(self, node: yaml.Node, depth: int) -> Located:
        line = node.start_mark.line + 1
        self._nodes += 1
        if depth > MAX_DEPTH or self._nodes > MAX_NODES:
            raise InputError(f"{self._source}, line {line}: with its aliases, it is {TOO_LARGE}")
        if isinstance(node, yaml.SequenceNode):
            return Located([self.convert(item, depth + 1) for item in node.value], line)
        if isinstance(node, yaml.MappingNode):
            return Located(self._mapping(node, depth), line)
        return Located(None if node.tag.endswith(":null") else node.value, line)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Located]:
        merged: dict[str, Located] = {}
        found: dict[str, Located] = {}
        for key, value in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            tree = self.convert(value, depth + 1).value
            sources = [item.value for item in tree] if isinstance(tree, list) else [tree]
            mappings = [source for source in sources if isinstance(source, dict)]
            if key.tag.endswith(":merge") and mappings == sources:
                for mapping in mappings:  # The first to have a key wins.
                    merged = mapping | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{self._source}, line {line}: a key must be a name")
            elif name in found:
                raise InputError(
                    f"{self._source}, line {line}: '{name}' is already set on line "
                    f"{found[name].line}; keep one of them"
                )
            else:
                found[name] = Located(tree, line)
        return merged | found


def lines_within(tree: Tree, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], int]]:
    """The line of each part, by the keys and list positions that lead to it."""
    if isinstance(tree, list):
        tree = {str(position): item for position, item in enumerate(tree)}
    for name, part in tree.items() if isinstance(tree, dict) else ():
        yield (*above, name), part.line
        yield from lines_within(part.value, (*above, name))


def plain(tree: Tree) -> object:
    if isinstance(tree, list):
        return [plain(item.value) for item in tree]
    if isinstance(tree, dict):
        return {name: plain(item.value) for name, item in tree.items()}
    return tree
