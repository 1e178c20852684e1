"""The log of a run in training, which has one line of JSON for each step."""

import json
from pathlib import Path

from pixeldoubt.common.files import write_text, writing
from pixeldoubt.runs.folder import Entry, line_of


class Log:
    """The log's entries, which every rank keeps, and its file, which one rank writes.

    A checkpoint holds the log up to its step, and the file is written afresh from that on resuming.
    So no step ends up missing or doubled, whatever a kill or a full disk did to the file.

    Args:
        path: The file, or None on a rank that does not write it.
        text: The log that a checkpoint holds. Its last entry is still open.
    """

    def __init__(self, path: Path | None, text: str = "") -> None:
        lines = text.splitlines(keepends=True)
        self.entries: list[Entry] = [json.loads(line) for line in lines]
        self._closed_lines = lines[:-1]
        self._path = path
        if path is not None:
            write_text(path, "".join(self._closed_lines))

    def open(self, entry: Entry) -> None:
        """Begin a step's entry. More may be added to it until it is closed."""
        self.entries.append(entry)

    def close(self) -> None:
        """Finish the open entry, and append it to the file."""
        line = line_of(self.entries[-1])
        self._closed_lines.append(line)
        if self._path is not None:
            with writing(self._path), self._path.open("a", encoding="utf-8") as file:
                file.write(line)

    @property
    def text(self) -> str:
        """The whole log, for a checkpoint. Read it only while an entry is open."""
        return "".join([*self._closed_lines, line_of(self.entries[-1])])
