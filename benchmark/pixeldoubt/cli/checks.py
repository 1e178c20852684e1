"""The refusals that need not wait for torch. Their rules are those of `pixeldoubt.options`."""

import argparse
import ast
import sys
from contextlib import suppress
from pathlib import Path

from pixeldoubt.cli.parser import given_options
from pixeldoubt.common.plugins import Plugin
from pixeldoubt.errors import require
from pixeldoubt.options import Options
from pixeldoubt.options.method_kinds import (
    check_for_files,
    check_for_name,
    check_for_own_class,
    names_a_class,
    names_a_run,
)
from pixeldoubt.options.thresholds import Goal, Threshold


def check_flags(command: str, flags: argparse.Namespace) -> None:
    """Refuse an option whose value is wrong, or which does not suit the method."""
    if command == "eval" and not flags.out:
        require(names_a_run(flags.method), "Give --out DIR, for the record and the report.")
    if command == "threshold":
        Goal.of(flags.false_alarms, flags.error_rate, has_photos=bool(flags.sources))
    given = given_options(flags)
    if not given:
        return
    options = Options.of(**given)
    if options.threshold is not None:
        Threshold.read(options.threshold)
    if command == "score":
        check_for_files(options)
    elif command in ("eval", "predict", "threshold"):
        check_for_name(flags.method, options)
        if names_a_class(flags.method) and _is_plainly_a_class(Plugin.named(flags.method)):
            check_for_own_class(options)


def _is_plainly_a_class(plugin: Plugin) -> bool:
    """Whether the source of `module:name` shows a class with `predict`, and so no wrapped network.

    The module is not imported, because it may import torch or draw unseeded random numbers.
    """
    module, _, name = plugin.name.partition(":")
    # A decorator, or another statement that mentions the name, might bind it to something else.
    mentions = [
        statement
        for statement in _statements_of(module)
        if not isinstance(statement, ast.Expr) and name in ast.unparse(statement)
    ]
    match mentions:
        case [ast.ClassDef(decorator_list=[]) as definition] if definition.name == name:
            methods = [node.name for node in definition.body if isinstance(node, ast.FunctionDef)]
            return "predict" in methods
    return False


def _statements_of(module: str) -> list[ast.stmt]:
    """Return the top-level statements of a module's file, or none if it cannot be found or read."""
    for folder in [*sys.path, "."]:
        path = Path(folder, module.replace(".", "/") + ".py")
        with suppress(OSError, SyntaxError, ValueError):  # The import will report these.
            return ast.parse(path.read_bytes()).body
    return []
