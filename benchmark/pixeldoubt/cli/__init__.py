"""The command line. Each command is a module with a `main(flags)`."""

import argparse
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from pixeldoubt.cli.parser import Parser
from pixeldoubt.cli.usage import COMMANDS, DATA_ACTIONS
from pixeldoubt.common.files import version
from pixeldoubt.errors import explain, look_up


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 2 for a mistake of the user's."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if command in ("-h", "--help"):
            print(_overview())
        elif command == "--version":
            print(version())
        else:
            flags = parsed(command, rest)
            with _starting_up() if arguments is None else nullcontext():
                module = import_module(f"{__name__}.{command}")  # only now is torch imported
            module.main(flags)
    except (Exception, KeyboardInterrupt) as error:
        if not (ending := explain(error)):
            raise
        ending.show()
        return ending.status
    return 0


def parsed(command: str, arguments: Sequence[str]) -> argparse.Namespace:
    usage, action = look_up("command", command, COMMANDS), None
    if command == "data" and arguments and arguments[0] not in ("-h", "--help"):
        action, *arguments = arguments
        usage, command = look_up("data command", action, DATA_ACTIONS), f"data {action}"
    usage(parser := Parser(command, usage.__doc__, arguments))
    parser.set_defaults(action=action)
    return parser.parse()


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
    commands = "\n".join(f"  {name:13}{usage.__doc__}" for name, usage in COMMANDS.items())
    return (
        "usage: pixeldoubt COMMAND ...\n\n"
        "Per-pixel aleatoric and epistemic uncertainty, for segmentation and depth.\n\n"
        f"{commands}\n\nEach command has --help."
    )
