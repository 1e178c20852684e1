"""The tables and plots of the one-dimensional collapse experiment."""

from pathlib import Path
from typing import Any

from pixeldoubt.common.generated import Generated, write_generated
from pixeldoubt.reporting.collapse import mapped, reported
from pixeldoubt.reporting.report import save_png

_PAGES = {"reported": (reported.page, reported.draw), "map": (mapped.page, mapped.draw)}


def write_collapse(folder: Path, record: dict[str, Any]) -> Path:
    """Gives the Markdown page."""
    name = record["experiment"]
    page, draw = _PAGES[name]
    mark = f"Generated from `{name}.json`"
    write_generated(folder, {f"{name}.md": Generated(page(record), mark)})
    save_png(folder / f"{name}.png", draw(record))
    return folder / f"{name}.md"
