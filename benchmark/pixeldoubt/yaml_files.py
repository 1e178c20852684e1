"""YAML that people type."""

from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import yaml

from pixeldoubt.errors import UserError, require

_DEEPEST, _LARGEST = 32, 2**18
"""In levels; and in characters, of a file and of what its aliases stand for."""


class _TooLargeError(yaml.YAMLError):
    pass


class _Loader(yaml.SafeLoader):
    """Refuses what is past the limits, and a repeated key, whose first value PyYAML would drop."""

    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._level = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        """The size and the depth of each finished node, with its aliases written out."""

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        too_deep = _TooLargeError(f"it is nested more than {_DEEPEST} levels deep")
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
            raise _TooLargeError(f"its aliases stand for more than {_LARGEST:,} characters")
        return node

    def _extent(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1, 1
        parts = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
        sizes, depths = zip((1, 0), *(self._extents[part] for part in parts), strict=True)
        return sum(sizes), max(depths) + 1

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (text := str(key.value)) in seen:
                raise yaml.MarkedYAMLError(f"'{text}' is given twice", key.start_mark)
            seen.add(text)
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        "<": _Loader.yaml_implicit_resolvers["<"]  # `<<` still merges
    }


def read_yaml(path: Path, as_text: bool = False) -> Any:
    """With `as_text`, every scalar is as it was typed: `no` is not False, nor `010` eight."""
    try:
        require(
            path.stat().st_size <= _LARGEST,
            f"{path} is over the limit of {_LARGEST:,} bytes for a YAML file. Check the path.",
        )
        with path.open("rb") as file:
            return yaml.load(file, _TextLoader if as_text else _Loader)
    except UserError:
        raise
    except (OSError, ValueError, yaml.YAMLError) as error:  # a date that does not exist, too
        raise UserError(f"Cannot read {path}. Correct this: {error}") from error


def check_limits(what: str, text: str) -> None:
    """For a value that a library is about to read as YAML."""
    try:
        yaml.compose(text, _Loader)
    except _TooLargeError as error:
        raise UserError(f"Cannot read {what}. Correct this: {error}") from error
    except yaml.YAMLError:
        return  # then it is plain text


def is_yaml(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".yaml", ".yml")
