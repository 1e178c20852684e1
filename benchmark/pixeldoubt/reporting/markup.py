"""A user's text, kept as text in HTML, Markdown and LaTeX."""

import base64
import html
import re
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pixeldoubt.common.generated import Generated

_TEMPLATES = Environment(
    loader=PackageLoader("pixeldoubt.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals["in_site"] = False
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break, this and the star would be options of the break
    "*": "{*}",
    "–": "--",
    "−": "$-$",
    "†": r"$^\dagger$",
    "“": "``",
    "”": "''",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_LATEX |= {html.unescape(f"&{name};"): rf"$\{name}$" for name in _GREEK.split()}
_MARKDOWN = {character: f"\\{character}" for character in "\\`*[]|~$#"} | {
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def page(template: str, title: str, **values: Any) -> Generated:
    """A page whose title is always the same, and so tells it from a user's own."""
    return Generated(render(template, title=title, **values), f"<title>{title} · pixeldoubt<")


def anchors_for(titles: Iterable[str]) -> list[str]:
    """Distinct, and of ASCII letters, digits and hyphens."""
    anchors: list[str] = []
    for title in titles:
        stem = "-".join(re.findall("[a-z0-9]+", title.lower())) or "table"
        anchors.append(next(x for n in count(1) if (x := stem + f"-{n}" * (n > 1)) not in anchors))
    return anchors


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def markdown_text(raw: str) -> str:
    # An underscore between letters or digits is never emphasis.
    return re.sub(r"(?<![^\W_])_|_(?![^\W_])", r"\\_", _escaped(raw, _MARKDOWN))


def markdown_table(
    titles: Iterable[str], are_numbers: Iterable[bool], rows: Iterable[Iterable[str]]
) -> Iterator[str]:
    """Its lines, and a blank one. The titles are text, and the cells are Markdown already."""
    yield f"| {' | '.join(map(markdown_text, titles))} |"
    yield f"|{'|'.join('--:' if is_number else '---' for is_number in are_numbers)}|"
    yield from (f"| {' | '.join(row)} |" for row in rows)
    yield ""


def latex_text(raw: str) -> str:
    return _escaped(raw, _LATEX)


def _escaped(text: str, replacements: dict[str, str]) -> str:
    return "".join(replacements.get(character, character) for character in " ".join(text.split()))
