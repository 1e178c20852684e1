"""The file that stands in for a record when its run has diverged, so that the seed still counts."""

from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.common.files import reading_json, write_json
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.runs import Recipe
from pixeldoubt.runs.recipe import changed_keys

DIVERGED = "diverged.json"
FORMAT = 1


class Divergence(NamedTuple):
    """A run that diverged: its recipe's name and settings, and the error that stopped it."""

    recipe: str
    settings: dict[str, Any]
    reason: str

    @property
    def seed(self) -> int:
        """The seed that diverged."""
        return int(self.settings["seed"])

    def is_seed_of(self, recipe: str, settings: dict[str, Any]) -> bool:
        """Return whether a record with this recipe and these settings differs only in its seed."""
        return recipe == self.recipe and set(changed_keys(self.settings, settings)) == {"seed"}


def write_divergence(folder: Path, recipe: Recipe, reason: str) -> None:
    """Write that a run diverged, in the folder where its record would have been."""
    divergence = Divergence(recipe.name, recipe.essentials(), reason)
    write_json(folder / DIVERGED, {"format": FORMAT, **without_secrets(divergence._asdict())})


def read_divergence(folder: Path) -> Divergence:
    """Read what `write_divergence` wrote in a folder."""
    with reading_json(folder / DIVERGED, FORMAT, "Run its study again.") as stored:
        # A seed that is no number fails here, where the error names the file.
        settings = stored["settings"] | {"seed": int(stored["settings"]["seed"])}
        return Divergence(str(stored["recipe"]), settings, str(stored["reason"]))
