"""The tables and plots of the one-dimensional collapse experiment."""

from pathlib import Path
from typing import Any

from pixeldoubt.common.files import write_text
from pixeldoubt.reporting.collapse import mapped, reported
from pixeldoubt.reporting.report import save_png

_PAGES = {"reported": (reported.page, reported.draw), "map": (mapped.page, mapped.draw)}


def write_collapse(folder: Path, record: dict[str, Any]) -> Path:
    """Gives the Markdown page."""
    name = record["experiment"]
    page, draw = _PAGES[name]
    write_text(folder / f"{name}.md", page(record))
    save_png(folder / f"{name}.png", draw(record))
    return folder / f"{name}.md"
