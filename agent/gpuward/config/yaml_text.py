"""YAML as text with line numbers. YAML's own typing is unused, so `no` and `1:30` stay text."""

from typing import NamedTuple, TypeAlias

import yaml

from gpuward.runtime.errors import InputError

MAX_DEPTH = 12
MAX_NODES = 20_000


class Located(NamedTuple):
    value: "Tree"
    line: int


Tree: TypeAlias = str | list[Located] | dict[str, Located] | None


def parse(text: str, source: str) -> Located:
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = f", line {mark.line + 1}" if mark else ""
        tab = mark is not None and text[mark.index : mark.index + 1] == "\t"
        problem = "YAML allows no tabs here: use spaces" if tab else error.problem
        raise InputError(f"{source}{line}: {problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{source}: it holds characters that YAML does not allow") from None
    except RecursionError:
        raise InputError(f"{source}: it is nested more than {MAX_DEPTH} deep") from None
    trees = [_Converter(source).convert(document, 0) for document in documents]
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
            raise InputError(
                f"{self._source}, line {line}: with its aliases, it is nested more than "
                f"{MAX_DEPTH} deep or has more than {MAX_NODES} values"
            )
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
            if key.tag.endswith(":merge") and isinstance(tree, dict):
                merged |= tree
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


def plain(tree: Tree) -> object:
    if isinstance(tree, list):
        return [plain(item.value) for item in tree]
    if isinstance(tree, dict):
        return {name: plain(item.value) for name, item in tree.items()}
    return tree
