"""The log while a run trains."""

import json
from pathlib import Path

from pixeldoubt.common.files import write_text, writing
from pixeldoubt.runs.folder import Entry, line_of


class Log:
    """Every rank keeps the entries, and one has the file.

    A checkpoint holds the log up to its step, and the file is written afresh from that on resuming.
    So whatever a kill or a full disk did to it, no step ends up missing or doubled.
    """

    def __init__(self, path: Path | None, text: str = "") -> None:
        self._path, self._lines = path, text.splitlines(keepends=True)
        self.entries: list[Entry] = [json.loads(line) for line in self._lines]
        del self._lines[-1:]  # a checkpoint is taken before its step's entry is closed
        if path:
            write_text(path, "".join(self._lines))

    def open(self, entry: Entry) -> None:
        """Begin a step's entry. More may be added to it until it is closed."""
        self.entries.append(entry)

    def close(self) -> None:
        self._lines.append(line_of(self.entries[-1]))
        if self._path:
            with writing(self._path), self._path.open("a", encoding="utf-8") as file:
                file.write(self._lines[-1])

    @property
    def text(self) -> str:
        """With the entry that is open."""
        return "".join([*self._lines, line_of(self.entries[-1])])
