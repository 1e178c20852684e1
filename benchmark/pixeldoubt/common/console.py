"""Messages and progress bars. They go to standard error, from rank 0 only."""

import os
from collections.abc import Sized
from time import monotonic
from typing import Any

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

_SECONDS_BETWEEN_LINES = 30

_console = Console(
    stderr=True,
    markup=False,
    emoji=False,
    highlight=False,
    quiet=os.environ.get("RANK", "0") != "0",
)


def say(message: str) -> None:
    """Print a message for the user, with no markup and no added line breaks."""
    _console.print(message, soft_wrap=True)


class _Progress(Progress):
    """A bar on a terminal. In a log file, `track` writes a line now and then instead."""

    def track(self, sequence: Any, total: float | None = None, *args: Any, **kwargs: Any) -> Any:
        """Yield the items of a sequence, and show how far they have come."""
        if _console.is_terminal:
            yield from super().track(sequence, total, *args, **kwargs)
            return
        if total is None and isinstance(sequence, Sized):
            total = len(sequence)
        last_line = monotonic()
        for done, item in enumerate(sequence, start=1):
            yield item
            if monotonic() - last_line >= _SECONDS_BETWEEN_LINES:
                of_total = f" of {total:.0f}" if total else ""
                say(f"{kwargs.get('description', 'Working')}: {done}{of_total}")
                last_line = monotonic()


def progress_bar() -> Progress:
    """Return a bar that disappears when it is done. A log file gets a line every 30 seconds."""
    return _Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=_console,
        transient=True,
        disable=not _console.is_terminal,
    )
