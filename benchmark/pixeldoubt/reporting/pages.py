"""Templates, in which every value is text unless it is marked as markup."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from pixeldoubt.common.files import Generated

_TEMPLATES = Environment(
    loader=PackageLoader("pixeldoubt.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def page(template: str, title: str, **values: Any) -> Generated:
    """A page whose title is always the same, and so tells it from a user's own."""
    return Generated(render(template, title=title, **values), f"<title>{title} · pixeldoubt<")


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
