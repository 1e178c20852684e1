"""The command line. Each command is a module with a `main(arguments)`."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from pixeldoubt.common.files import version
from pixeldoubt.errors import explain, look_up

COMMANDS = {
    "demo": "Train and evaluate both tasks on generated scenes, offline, in a few minutes.",
    "train": "Train a recipe, or resume it.",
    "eval": "Score a run, a Hugging Face model or your own class, with a record and a report.",
    "predict": "Draw and save a method's maps for any photos or videos, and rank them.",
    "ensemble": "Join several runs, or the snapshots of one, into a run of their own.",
    "fit": "Fit a run's novelty map, other scores or Laplace approximation, and store them.",
    "calibrate": "Fit a run's recalibration and conformal thresholds on validation data.",
    "distill": "Train a student that gives a run's maps in one pass, or resume it.",
    "export": "Write a one-pass run as an ONNX model that gives its maps.",
    "score": "Give the same record and report to stored predictions, from any framework.",
    "compare": "Show several evaluations side by side, in one page.",
    "study": "Train and evaluate a grid of methods, settings and seeds, or resume it.",
    "leaderboard": "Rank result records, as Markdown, CSV, LaTeX and HTML.",
    "findings": "Test the claims of studies on their records, as Markdown and HTML.",
    "collapse": "Run the one-dimensional experiment on how a learnt variance collapses.",
    "data": "List the data sets, download one, check a copy, or write out its images.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 for a mistake of the user's."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command in ("-h", "--help"):
            print(_overview())
        elif command == "--version":
            print(version())
        else:
            look_up("command", command, COMMANDS)
            with _starting_up() if arguments is None else nullcontext():
                module = import_module(f"{__name__}.{command}")  # only now is torch imported
            module.main(rest)
    except (Exception, KeyboardInterrupt) as error:
        if not (ending := explain(error)):
            raise
        ending.show()
        return ending.status
    return 0


@contextmanager
def _starting_up() -> Iterator[None]:
    """What is made here lasts as long as the process, so it is never searched for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _overview() -> str:
    commands = "\n".join(f"  {name:13}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: pixeldoubt COMMAND ...\n\n"
        "Per-pixel aleatoric and epistemic uncertainty, for segmentation and depth.\n\n"
        f"{commands}\n\nEach command has --help."
    )
