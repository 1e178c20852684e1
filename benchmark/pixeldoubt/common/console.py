"""Messages and progress bars. They go to standard error, from the first rank only."""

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
    _console.print(message, soft_wrap=True)


def progress_bar() -> Progress:
    """A bar that disappears when it is done, and never reaches a log file."""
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
