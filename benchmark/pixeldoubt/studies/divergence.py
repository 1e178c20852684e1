"""What stands in the place of a record when its run has diverged, so that the seed still counts."""

from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.common.files import reading_json, write_json
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.runs import Recipe
from pixeldoubt.runs.recipe import changed_keys

DIVERGED, FORMAT = "diverged.json", 1


class Divergence(NamedTuple):
    recipe: str
    settings: dict[str, Any]
    reason: str

    @property
    def seed(self) -> int:
        return int(self.settings["seed"])

    def is_seed_of(self, recipe: str, settings: dict[str, Any]) -> bool:
        """Whether it is of the same method as a record that has these two."""
        return recipe == self.recipe and set(changed_keys(self.settings, settings)) == {"seed"}


def write_divergence(folder: Path, recipe: Recipe, reason: str) -> None:
    facts = Divergence(recipe.name, recipe.essentials(), reason)._asdict()
    write_json(folder / DIVERGED, {"format": FORMAT, **without_secrets(facts)})


def read_divergence(folder: Path) -> Divergence:
    with reading_json(folder / DIVERGED, FORMAT, "Run its study again.") as stored:
        settings = stored["settings"] | {"seed": int(stored["settings"]["seed"])}
        return Divergence(str(stored["recipe"]), settings, str(stored["reason"]))
