"""A MkDocs hook that fills the manual's three reference pages from the code."""

import dataclasses
import html
import json
import re
from argparse import Action
from collections.abc import Iterator
from typing import Any

from mkdocs.structure.pages import Page

from pixeldoubt.cli.declarations import recipe_fields
from pixeldoubt.cli.parser import Parser
from pixeldoubt.cli.usage import COMMANDS, DATA_ACTIONS, AddFlags
from pixeldoubt.runs import Recipe

ONLY_ON_GITHUB = re.compile(r"<!-- GitHub only -->.*?<!-- end -->", re.DOTALL)
"""The part of a reference page that tells a reader on GitHub where to find the rest."""
LISTED_NAME = re.compile(r"^- `(pixeldoubt\.[\w.]+)`(?:: (.+))?$", re.MULTILINE)
"""An item of docs/api.md: a public name, and then any members that are shown with it."""


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Return a page's Markdown, with the generated part added if it is a reference page."""
    markdown = ONLY_ON_GITHUB.sub("", markdown)
    if page.file.src_uri == "commands.md":
        return "\n".join([markdown, *command_reference()])
    if page.file.src_uri == "recipe-keys.md":
        return "\n".join([markdown, *recipe_reference()])
    if page.file.src_uri == "api.md":
        return LISTED_NAME.sub(docstring_directive, markdown)
    return markdown


def command_reference() -> Iterator[str]:
    """Yield the lines of a section for each command."""
    commands = {name: add_flags for name, add_flags in COMMANDS.items() if name != "data"}
    for action, add_flags in DATA_ACTIONS.items():
        commands[f"data {action}"] = add_flags
    for name, add_flags in commands.items():
        yield from command_section(name, add_flags)


def command_section(name: str, add_flags: AddFlags) -> Iterator[str]:
    """Yield the lines of a command's description, its usage and the tables of its arguments.

    This reads the parser's private attributes, because argparse has no public list of arguments.
    """
    parser = Parser(name, description=add_flags.__doc__)
    add_flags(parser)
    positionals, flags, *titled_groups = parser._action_groups
    arguments = [*positionals._group_actions, *flags._group_actions]
    arguments = [action for action in arguments if action.dest != "help"]
    required = [action for action in arguments if action.required or not action.option_strings]
    usage = [parser.prog, *(as_typed(action, parser) for action in required)]

    yield f"\n## {name}\n\n{as_text(parser.description)}\n"
    yield f"```text\n{' '.join(usage)}\n```\n"
    if arguments:
        yield from argument_table(arguments, parser)
    recipe_keys = recipe_fields().keys()
    for group in titled_groups:
        if {action.dest for action in group._group_actions} == recipe_keys:
            yield "\nEvery [recipe key](recipe-keys.md) is also a flag of this command."
        else:
            yield f"\nFlags {as_text(group.title)}:\n"
            yield from argument_table(group._group_actions, parser)


def argument_table(arguments: list[Action], parser: Parser) -> Iterator[str]:
    """Yield the lines of a table of arguments, with their text from `--help`."""
    yield from ["| Argument | Meaning |", "|---|---|"]
    for action in arguments:
        meaning = parser._get_formatter()._expand_help(action)
        yield f"| {as_code(as_typed(action, parser))} | {as_text(meaning)} |"


def as_typed(action: Action, parser: Parser) -> str:
    """Return an argument with its placeholders, such as `--out DIR` or `RUN [RUN ...]`."""
    formatter = parser._get_formatter()
    if action.option_strings:
        return formatter._format_action_invocation(action)
    return formatter._format_args(action, action.dest)


def recipe_reference() -> Iterator[str]:
    """Yield the lines of a table for each section of a recipe."""
    defaults = dict(default_values(Recipe))
    sections: dict[str, list[str]] = {}
    for key, field in recipe_fields().items():
        section = key.rpartition(".")[0] or "Top level"
        default = as_code(json.dumps(defaults[key]))
        row = f"| {as_code(key)} | {default} | {as_text(field.docstring)} |"
        sections.setdefault(section, []).append(row)
    for section, rows in sections.items():
        yield from [f"\n## {section}\n", "| Key | Default | Meaning |", "|---|---|---|", *rows]


def default_values(config: type, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key of a dataclass with its declared default."""
    for field in dataclasses.fields(config):
        if dataclasses.is_dataclass(field.default_factory):
            yield from default_values(field.default_factory, f"{field.name}.")
        elif field.default_factory is dataclasses.MISSING:
            yield prefix + field.name, field.default
        else:
            yield prefix + field.name, field.default_factory()


def docstring_directive(item: re.Match[str]) -> str:
    """Return the mkdocstrings directive that shows a listed name with its listed members."""
    members = re.findall(r"`(\w+)`", item[2] or "")
    options = {"members": members, "inherited_members": members, "show_if_no_docstring": True}
    return f"::: {item[1]}\n    options: {json.dumps(options)}\n"


def as_code(text: str) -> str:
    """Return text as code that can stand in a cell of a Markdown table."""
    return f"<code>{html.escape(text).replace('|', '&#124;')}</code>"


def as_text(help_text: str) -> str:
    """Return help text as Markdown in which only the backticks have a meaning."""
    pieces = help_text.split("`")
    for index, piece in enumerate(pieces):
        if index % 2:
            pieces[index] = as_code(piece)
        else:
            pieces[index] = re.sub(r"[\\*_|\[\]]", r"\\\g<0>", html.escape(piece, quote=False))
    return "".join(pieces)
