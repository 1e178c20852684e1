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
"""A string literal, such as `'abc'`."""
_BRACKETED = rf"[(\[{{](?:{_QUOTED}|[,:\s])+[)\]}}]"
"""A tuple, list or dict of string literals, such as `('user', 'abc')`."""
_ASSIGNED = r"""['"]?\s*[=:]\s*"""
"""What stands between a name and its value: `=` in a call, or `': ` in a dict."""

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
    """Return the value of a mapping's entry. Text under a secret's name is hidden whole."""
    has_secret_name = re.search(rf"{_SECRET_NAME}$", str(name), re.IGNORECASE)
    if has_secret_name and isinstance(value, str):
        return _stand_in(value)
    return without_secrets(value)


def _hide_match(match: re.Match[str]) -> str:
    """Return the matched text with a stand-in for its group `secret`."""
    secret = match["secret"]
    if re.fullmatch(rf"b?{_QUOTED}|{_BRACKETED}", secret):
        hidden = repr(_stand_in(secret.strip("'\"")))  # A Python literal must stay one.
    else:
        hidden = _stand_in(secret)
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
