"""The names that a folder of results gives its methods, in place of those in their records."""

from fnmatch import fnmatchcase
from pathlib import Path

from pixeldoubt.common.schemas import Listed, parse
from pixeldoubt.common.yaml_files import read_yaml
from pixeldoubt.errors import error_context, require

METHOD_NAMES = "method_names.yaml"


class MethodNames:
    """The `method_names.yaml` of a folder of results. A folder without that file names no record.

    Each key is a method's name. Its value is a shell pattern, or a list of them, for the folders of
    the method's records within `records/`.
    """

    def __init__(self, results: Path) -> None:
        self._path = results / METHOD_NAMES
        self._patterns: dict[str, list[str]] = {}
        if self._path.exists():
            content = read_yaml(self._path)
            with error_context(str(self._path)):
                self._patterns = parse(dict[str, Listed[str]], content or {})

    def name_of(self, folder: str) -> str | None:
        """Return the name for the record in this folder, or None if the file gives it none."""
        names = [
            name
            for name, patterns in self._patterns.items()
            if any(folder == pattern or fnmatchcase(folder, pattern) for pattern in patterns)
        ]
        require(
            len(names) <= 1,
            f"{self._path} gives the record {folder} several names: {'; '.join(names)}. Keep one.",
        )
        return names[0] if names else None
