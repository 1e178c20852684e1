"""YAML that people type."""

from pathlib import Path
from typing import Any, ClassVar

import yaml

from pixeldoubt.errors import UserError


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would drop the first value without a word."""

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
        with path.open("rb") as file:
            return yaml.load(file, _TextLoader if as_text else _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read {path}. Correct this: {error}") from error


def is_yaml(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (".yaml", ".yml")
