"""The command line.

`usage` declares each command's flags. The command itself is the module of its name, with a
`main(flags)`. That module imports torch, so it is imported only once the flags have been parsed,
and `checks` has found no fault in them.
"""

import argparse
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from pixeldoubt.cli.parser import HELP_FLAGS, Parser
from pixeldoubt.cli.usage import COMMANDS, DATA_ACTIONS
from pixeldoubt.common.files import version
from pixeldoubt.errors import explain, look_up

_OBJECTS_PER_COLLECTION = 50_000
"""With Python's own 700, the later import of a network's library sets off hundreds of searches."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0 for success, and 2 for a user's mistake.

    Args:
        arguments: The words after `pixeldoubt`. The default is those of this process.
    """
    owns_process = arguments is None
    if arguments is None:
        arguments = sys.argv[1:]
    try:
        _run(arguments, owns_process)
    except (Exception, KeyboardInterrupt) as error:
        ending = explain(error)
        if ending is None:  # A bug, whose traceback is wanted.
            raise
        ending.show()
        return ending.status
    return 0


def parse_command(command: str, arguments: Sequence[str]) -> argparse.Namespace:
    """Return the flags of a command. For `data`, their `action` is the word that follows it."""
    add_flags = look_up("command", command, COMMANDS)
    action = None
    if command == "data" and arguments and arguments[0] not in HELP_FLAGS:
        action, *arguments = arguments
        add_flags = look_up("data command", action, DATA_ACTIONS)
        command = f"data {action}"

    parser = Parser(command, description=add_flags.__doc__)
    add_flags(parser)
    parser.set_defaults(action=action)
    return parser.parse(arguments)


def _run(arguments: Sequence[str], owns_process: bool) -> None:
    if not arguments or arguments[0] in HELP_FLAGS:
        print(_overview())
        return
    command, *command_arguments = arguments
    if command == "--version":
        print(version())
        return

    flags = parse_command(command, command_arguments)
    # It imports pydantic, for which `--help` need not wait.
    from pixeldoubt.cli.checks import check_flags

    check_flags(command, flags)
    # A program that calls `main` keeps its garbage collector as it has set it.
    with _exempt_from_garbage_collection() if owns_process else nullcontext():
        module = import_module(f"{__name__}.{command}")
    module.main(flags)


@contextmanager
def _exempt_from_garbage_collection() -> Iterator[None]:
    """Keep the collector from ever searching the objects that exist when the block ends.

    What imports make lasts as long as the process, so searching it for garbage only costs time.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        gc.enable()


def _overview() -> str:
    commands = "\n".join(f"  {name:13}{add_flags.__doc__}" for name, add_flags in COMMANDS.items())
    return (
        "usage: pixeldoubt COMMAND ...\n\n"
        "Per-pixel aleatoric and epistemic uncertainty, for segmentation and depth.\n\n"
        f"{commands}\n\n"
        "For the flags of a command: pixeldoubt COMMAND --help"
    )
