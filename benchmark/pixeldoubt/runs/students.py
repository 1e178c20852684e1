"""The recipe of a run's student."""

from collections.abc import Mapping
from typing import Any

from pixeldoubt.errors import require
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.runs.recipe_files import changed_recipe
from pixeldoubt.runs.run import Run


def student_recipe(teacher: Run, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Return a recipe for the teacher's network without dropout, on its data, for half as long.

    Give it to `train` like any other recipe.

    Args:
        overrides: Values by dotted key, as for `load_recipe`.
    """
    check_teaches(teacher)
    recipe = teacher.recipe
    likelihood = teacher.models[0].likelihood
    shape = getattr(likelihood, "shape", "softmax")
    if shape == "student_t":  # A student learns only a mean and a variance.
        shape = "gaussian"
    given = dict(overrides or {})
    dataset, root = recipe.data.located(given.get("data.name"), given.get("data.root"))
    settings = {
        "data.name": dataset,
        "data.root": root,
        "name": f"{recipe.name}, distilled",
        "distill.teacher": str(teacher.folder),
        "model.dropout": 0,
        **{f"likelihood.{key}": None for key in vars(recipe.likelihood)},
        "likelihood.name": f"distilled_{shape}",
        "likelihood.log_depth": getattr(likelihood, "log_depth", None),
        "train.steps": max(recipe.train.steps // 2, 1),
        "train.learning_rate": recipe.train.learning_rate / 10,
        "train.schedule": "cosine",
        "train.frozen_norm": 1,  # a batch's own statistics would hide how unusual it is
        "train.keep": "last",  # validation scores the prediction, and not the likeness
        "train.start_from": None,
        "train.mean_warmup": 0,
        "train.snapshots": 0,
        "train.swag": 0,
        "eval.sampler": None,
        "train.class_balance": 0,
        "train.dice_weight": 0,
    }
    return changed_recipe(recipe, settings | given)


def check_teaches(teacher: Run) -> None:
    """Refuse a teacher that has only one pass to distil."""
    require(
        teacher.uses_dropout or len(teacher.members) > 1,
        f"{teacher.folder} takes one pass already, so there is nothing to distil. "
        "Give a run with dropout, or an ensemble.",
    )
