"""Where a record came from: its method in words, its code, and the commands that make it again."""

from pixeldoubt.reporting.origins.commands import commands_of
from pixeldoubt.reporting.origins.description import description_of, revisions_of

__all__ = ["commands_of", "description_of", "revisions_of"]
