"""Reading YAML that users write.

Every scalar is read as text, so `no` does not become False, nor `010` eight. A schema then gives
each value its type. Where there is no schema, `with_yaml_types` applies YAML's own rules.
"""

import copy
import io
import re
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple

import yaml
from typing_extensions import override

from pixeldoubt.errors import UserError, require

_MOST_LEVELS = 32
_MOST_CHARACTERS = 2**18
"""The limit for a file, and for its content once every alias is written out."""
_SCIENTIFIC_NOTATION = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


class Unquoted(str):
    """A scalar without quotes. It may stand for a number, a truth value or null."""


class _Extent(NamedTuple):
    """How large a node is, once its aliases are written out."""

    characters: int
    levels: int


class _Loader(yaml.SafeLoader):
    """A loader that keeps scalars as text, and refuses content that is too large or too deep.

    It also refuses a repeated key, whose first value PyYAML would drop.
    """

    # Of PyYAML's rules that guess a scalar's type, only that for the merge key `<<` is kept.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "<": yaml.SafeLoader.yaml_implicit_resolvers["<"]
    }

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._level = 0
        self._extents: dict[yaml.Node, _Extent] = {}

    @override
    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        too_deep = yaml.YAMLError(f"it is nested more than {_MOST_LEVELS} levels deep")
        if self._level == _MOST_LEVELS:
            raise too_deep
        is_alias = self.check_event(yaml.AliasEvent)
        self._level += 1
        node: Any = super().compose_node(parent, index)
        self._level -= 1

        if not is_alias:
            self._extents[node] = self._measure(node)
        if node not in self._extents:  # An alias inside the node that it stands for has no end.
            raise too_deep
        extent = self._extents[node]
        if self._level + extent.levels > _MOST_LEVELS:
            raise too_deep
        if extent.characters > _MOST_CHARACTERS:
            raise yaml.YAMLError(f"its aliases stand for more than {_MOST_CHARACTERS:,} characters")
        return node

    def _measure(self, node: yaml.Node) -> _Extent:
        """Return the extent of a node whose children have been measured."""
        if isinstance(node, yaml.ScalarNode):
            return _Extent(characters=1 + len(node.value), levels=1)
        is_mapping = isinstance(node, yaml.MappingNode)
        children = chain.from_iterable(node.value) if is_mapping else node.value
        extents = [self._extents[child] for child in children]
        return _Extent(
            characters=1 + sum(extent.characters for extent in extents),
            levels=1 + max((extent.levels for extent in extents), default=0),
        )

    @override
    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        is_quoted = bool(node.style)
        return text if is_quoted else Unquoted(text)

    @override
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key_node, _ in node.value:
            key = str(key_node.value)
            if key in seen_keys:
                raise yaml.MarkedYAMLError(f"'{key}' is given twice", key_node.start_mark)
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def is_yaml(name: str | Path) -> bool:
    """Return whether a name has the suffix of a YAML file."""
    return Path(name).suffix.lower() in (".yaml", ".yml")


def read_yaml(path: Path) -> Any:
    """Return the content of a YAML file, with every scalar as text."""
    try:
        require(
            path.stat().st_size <= _MOST_CHARACTERS,
            f"{path} is over the limit of {_MOST_CHARACTERS:,} bytes for a YAML file. "
            "Check the path.",
        )
        return copy.deepcopy(_parse_file(path.read_bytes(), str(path)))
    except OSError as error:
        raise UserError(f"Cannot read {path}. Correct this: {error}") from error


@lru_cache
def _parse_file(content: bytes, name: str) -> Any:
    """Return the parsed content of a file. A study reads the same recipes for each of its cells."""
    stream = io.BytesIO(content)
    stream.name = name  # for the place of an error
    return parse_yaml(stream, name)


def parse_yaml(source: str | IO[bytes], what: str) -> Any:
    """Return YAML content with every scalar as text. An error message calls the source `what`."""
    try:
        return yaml.load(source, _Loader)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read {what}. Correct this: {error}") from error


def is_null(value: Any) -> bool:
    """Return whether a value is None, or an unquoted scalar that stands for null."""
    return value is None or (isinstance(value, Unquoted) and value.lower() in ("", "~", "null"))


def with_yaml_types(value: Any, exponents: bool = True) -> Any:
    """Return the content with its unquoted numbers, truth values and nulls converted.

    Args:
        exponents: Take 1e-3 for a number too. PyYAML itself takes only 1.0e-3 for one.
    """
    if isinstance(value, dict):
        return {
            with_yaml_types(key): with_yaml_types(item, exponents) for key, item in value.items()
        }
    if isinstance(value, list):
        return [with_yaml_types(item, exponents) for item in value]
    if not isinstance(value, Unquoted):
        return value
    if exponents and _SCIENTIFIC_NOTATION.fullmatch(value):
        return float(value)
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, implicit=(True, False))
    if tag.endswith(("null", "bool", "int", "float")):
        return yaml.safe_load(value)
    return str(value)  # A date stays text too.
