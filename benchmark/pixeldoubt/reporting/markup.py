"""Rendering the HTML templates, and keeping a user's text as text in Markdown and LaTeX."""

import base64
import html
import io
import re
from collections.abc import Iterable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from pixeldoubt.common.generated import Generated
from pixeldoubt.data import Photo

_TEMPLATES = Environment(
    loader=PackageLoader("pixeldoubt.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals["navigation"] = ""

_LATEX_ESCAPES = {character: f"\\{character}" for character in "#$%&_{}"} | {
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
_GREEK_LETTERS = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau "
    "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_LATEX_ESCAPES |= {html.unescape(f"&{name};"): rf"$\{name}$" for name in _GREEK_LETTERS.split()}
_MARKDOWN_ESCAPES = {character: f"\\{character}" for character in "\\`*[]|~$#"} | {
    "&": "&amp;",
    "<": "&lt;",
    ">": "&gt;",
}
_EMPHASIS_UNDERSCORE = re.compile(r"(?<![^\W_])_|_(?![^\W_])")
"""An underscore that Markdown may read as emphasis: any but one between letters or digits."""


def render(template: str, **values: Any) -> str:
    """Return a file of `templates/`, filled with values that are escaped as HTML."""
    return _TEMPLATES.get_template(template).render(values)


def page(template: str, title: str, **values: Any) -> Generated:
    """Return an HTML page. Its title never changes, and so tells it from a user's own file."""
    text = render(template, title=title, **values)
    return Generated(text, mark=f"<title>{title} · pixeldoubt<")


def anchors_for(titles: Iterable[str]) -> list[str]:
    """Return a distinct name for each title, made of ASCII letters, digits and hyphens."""
    anchors: list[str] = []
    for title in titles:
        stem = "-".join(re.findall("[a-z0-9]+", title.lower())) or "table"
        anchor = stem
        repeat = 1
        while anchor in anchors:
            repeat += 1
            anchor = f"{stem}-{repeat}"
        anchors.append(anchor)
    return anchors


def data_url(media_type: str, content: bytes) -> str:
    """Return a URL that holds a file's content, so that a page needs no file beside it."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def jpeg_url(photo: Photo, **encoder_options: int) -> str:
    """Return a data URL of (H, W, 3) RGB pixels. The options are those of Pillow's JPEG encoder."""
    buffer = io.BytesIO()
    Image.fromarray(photo).save(buffer, "JPEG", **encoder_options)
    return data_url("image/jpeg", buffer.getvalue())


def markdown_text(text: str) -> str:
    """Return text on one line, escaped so that Markdown shows it as it is."""
    return _EMPHASIS_UNDERSCORE.sub(r"\\_", _escaped(text, _MARKDOWN_ESCAPES))


def latex_text(text: str) -> str:
    """Return text on one line, escaped so that LaTeX shows it as it is."""
    return _escaped(text, _LATEX_ESCAPES)


def _escaped(text: str, escapes: dict[str, str]) -> str:
    one_line = " ".join(text.split())
    return "".join(escapes.get(character, character) for character in one_line)
