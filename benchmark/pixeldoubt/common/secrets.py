"""Keeping the tokens and passwords in a plug-in's settings out of files that are shared."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

_HIDDEN = "***"

_SECRET_NAME = (
    r"(?:token|secret|passw(?:or)?d|passphrase|credential|cookie|auth|authorization"
    r"|(?<![a-z])(?:pwd?|pass)|(?:api|access|auth|private|secret|licen[cs]e)[_-]?key)s?"
)
"""The last word of a name such as `hf_token` or `X-Api-Key`. `token_pooling` is no such name."""
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_BRACKETED = rf"[(\[{{](?:{_QUOTED}|[,:\s])+[)\]}}]"
_ASSIGNED = r"""['"]?\s*[=:]\s*"""

# In each pattern, the group `secret` is what is hidden.
_PATTERNS = [
    # token='…', {'Authorization': '…'} and auth=('user', '…')
    rf"{_SECRET_NAME}{_ASSIGNED}(?P<secret>b?{_QUOTED}|{_BRACKETED})",
    # ('Authorization', '…')
    rf"""\(['"][\w-]*{_SECRET_NAME}['"],\s*(?P<secret>{_QUOTED})""",
    # openai_key='…'. A short or dotted `key` more likely names an output or a layer.
    rf"""keys?{_ASSIGNED}\[?['"](?P<secret>[\w+/=-]{{20,}})['"]""",
    # The keys of well-known services, under any name.
    r"""['"](?P<secret>(?:Bearer |sk-|hf_|gh[pous]_|AKIA|AIza)[\w=-]{16,})['"]""",
    # https://user:password@host
    r"""://(?P<secret>[^/\s'"]+)@""",
    # https://host?token=… and Server=host;Password=…
    rf"""[?&;]\s*[\w-]*(?:{_SECRET_NAME}|key|sig|signature)=(?P<secret>[^&;\s'"]+)""",
]


def without_secrets(content: Any) -> Any:
    """Return a copy of a text, or of JSON-like content, with each secret hidden.

    A secret is recognised by the name of its setting, or by its own form. Numbers and booleans,
    as in `cls_token=True`, are never secrets.
    """
    if isinstance(content, str):
        for pattern in _PATTERNS:
            content = re.sub(pattern, _hide_match, content, flags=re.IGNORECASE)
        return content
    if isinstance(content, Mapping):
        return {
            without_secrets(name): _without_secret_value(name, value)
            for name, value in content.items()
        }
    if isinstance(content, list | tuple | set):
        return type(content)(without_secrets(item) for item in content)
    return content


def _without_secret_value(name: object, value: Any) -> Any:
    has_secret_name = re.search(rf"{_SECRET_NAME}$", str(name), re.IGNORECASE)
    if has_secret_name and isinstance(value, str):
        return _stand_in(value)
    return without_secrets(value)


def _hide_match(match: re.Match[str]) -> str:
    secret = match["secret"]
    is_literal = re.fullmatch(rf"b?{_QUOTED}|{_BRACKETED}", secret)
    hidden = repr(_stand_in(secret.strip("'\""))) if is_literal else _stand_in(secret)
    before = match.string[match.start() : match.start("secret")]
    after = match.string[match.end("secret") : match.end()]
    return before + hidden + after


def _stand_in(secret: str) -> str:
    """Return `***` and one byte of the secret's hash.

    The byte keeps two methods apart if a setting is wrongly taken for a secret. It is too little
    to confirm a guess.
    """
    if secret.startswith(_HIDDEN):
        return secret
    return _HIDDEN + hashlib.sha256(secret.encode()).hexdigest()[:2]
