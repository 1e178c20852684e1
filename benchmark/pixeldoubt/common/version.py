"""The version of this code."""

import tomllib
from importlib import metadata

from pixeldoubt.common.files import CHECKOUT


def version() -> str:
    """A checkout need not be installed, and what is installed may be another version."""
    if CHECKOUT:
        return tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    return metadata.version("pixeldoubt")
