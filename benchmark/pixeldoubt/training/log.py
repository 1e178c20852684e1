"""log.jsonl: one line for each step."""

import json
from pathlib import Path
from typing import Any

from pixeldoubt.files import write_text


def rewind_log(path: Path, step: int) -> None:
    """Drop the lines after a checkpoint's step, since those steps will be taken again."""
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
    write_text(path, "".join(lines[:step]))


def append_log(path: Path, entry: dict[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(entry, allow_nan=False) + "\n")
