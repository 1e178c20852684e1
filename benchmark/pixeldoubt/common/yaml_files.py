"""YAML that people type. Every scalar is read as text, so `no` is not False, nor `010` eight."""

import re
from itertools import chain
from pathlib import Path
from typing import IO, Any, ClassVar

import yaml

from pixeldoubt.errors import UserError, require

_DEEPEST, _LARGEST = 32, 2**18
"""In levels; and in characters, of a file and of what its aliases stand for."""


class Unquoted(str):
    """A scalar that may stand for a number, a truth value or null. A schema says which."""


class _Loader(yaml.SafeLoader):
    """Refuses what is past the limits, and a repeated key, whose first value PyYAML would drop."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "<": yaml.SafeLoader.yaml_implicit_resolvers["<"]  # `<<` still merges
    }

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._level = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        """The size and the depth of each finished node, with its aliases written out."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        too_deep = yaml.YAMLError(f"it is nested more than {_DEEPEST} levels deep")
        if self._level == _DEEPEST:
            raise too_deep
        is_alias = self.check_event(yaml.AliasEvent)
        self._level += 1
        node: Any = super().compose_node(parent, index)
        self._level -= 1
        if not is_alias:
            self._extents[node] = self._extent(node)
        size, depth = self._extents.get(node, (0, _DEEPEST))  # or it holds itself
        if self._level + depth > _DEEPEST:
            raise too_deep
        if size > _LARGEST:
            raise yaml.YAMLError(f"its aliases stand for more than {_LARGEST:,} characters")
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1, 1
        parts = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes, depths = zip((1, 0), *(self._extents[part] for part in parts), strict=True)
        return sum(sizes), max(depths) + 1

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return text if node.style else Unquoted(text)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (text := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(f"'{text}' is given twice", key.start_mark)
            seen.add(text)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    try:
        require(
            path.stat().st_size <= _LARGEST,
            f"{path} is over the limit of {_LARGEST:,} bytes for a YAML file. Check the path.",
        )
        with path.open("rb") as file:
            return parse_yaml(file, str(path))
    except OSError as error:
        raise UserError(f"Cannot read {path}. Correct this: {error}") from error


def parse_yaml(source: str | IO[bytes], what: str) -> Any:
    try:
        return yaml.load(source, _Loader)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read {what}. Correct this: {error}") from error


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Unquoted) and value.lower() in ("", "~", "null"))


def typed(value: Any, exponents: bool = True) -> Any:
    """With numbers, truth values and nulls as YAML has them, for where no schema says.

    Args:
        exponents: Take 1e-3 for a number too, as PyYAML does only with 1.0e-3.
    """
    if isinstance(value, dict):
        return {typed(key): typed(each, exponents) for key, each in value.items()}
    if isinstance(value, list):
        return [typed(each, exponents) for each in value]
    if not isinstance(value, Unquoted):
        return value
    if exponents and re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+", value):
        return float(value)
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (True, False))
    return yaml.safe_load(value) if tag.endswith(("null", "bool", "int", "float")) else str(value)


def is_yaml(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".yaml", ".yml")
