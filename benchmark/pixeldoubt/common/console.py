"""Messages and progress bars. They go to standard error, from rank 0 only."""

import os

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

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


def progress_bar() -> Progress:
    """Return a bar that disappears when it is done, and never reaches a log file."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=_console,
        transient=True,
        disable=not _console.is_terminal,
    )
