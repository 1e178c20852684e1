"""Keeping the tokens and passwords in a plug-in's settings out of files that are shared."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "***"

_SECRET_WORD = (
    r"token|secret|passw(?:or)?d|passphrase|credentials?|auth|authorization|cookie|signature"
    r"|(?:api|access|auth|private|secret|licen[cs]e|subscription)[_-]?key"
)
_SECRET_NAME = rf"(?:{_SECRET_WORD})(?![a-z])\w*"
"""The end of a name such as `hf_token` or `X-Api-Key`, but not of `tokenizer` or `author`."""
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_ASSIGNED = r"""['"]?\s*[=:]\s*"""

_REPLACEMENTS = {
    # token='…', {'Authorization': '…'} and auth=('user', '…')
    rf"({_SECRET_NAME}{_ASSIGNED})(?:b?{_QUOTED}|\((?:{_QUOTED}|[,\s])+\))": rf"\1'{HIDDEN}'",
    # A plain `key` often names an output. It is a secret only if it is too long for that.
    rf"""(\bkey{_ASSIGNED})(['"])[^'"\s]{{20,}}\2""": rf"\1'{HIDDEN}'",
    # The keys of well-known services, under any name.
    r"""(['"])(?:Bearer |sk-|hf_|gh[pous]_|AKIA|AIza)[\w.=-]{16,}\1""": f"'{HIDDEN}'",
    # https://user:password@host and https://host?token=…
    r"""(://)[^/@\s'"]+@""": rf"\1{HIDDEN}@",
    rf"""([?&][\w-]*(?:{_SECRET_NAME}|key|sig)=)[^&\s'"]+""": rf"\1{HIDDEN}",
}


def without_secrets(content: Any) -> Any:
    """Return a copy of a text, or of JSON-like content, with `***` in place of each secret.

    A secret is recognised by the name of its setting, or by its own form. Numbers and booleans,
    as in `cls_token=True`, are never secrets.
    """
    if isinstance(content, str):
        for pattern, replacement in _REPLACEMENTS.items():
            content = re.sub(pattern, replacement, content, flags=re.IGNORECASE)
        return content
    if isinstance(content, Mapping):
        return {
            without_secrets(name): HIDDEN if _is_secret(name, value) else without_secrets(value)
            for name, value in content.items()
        }
    if isinstance(content, list | tuple | set):
        return type(content)(without_secrets(item) for item in content)
    return content


def _is_secret(name: object, value: object) -> bool:
    is_secret_name = re.search(rf"{_SECRET_NAME}$", str(name), re.IGNORECASE)
    return isinstance(value, str) and bool(is_secret_name)
