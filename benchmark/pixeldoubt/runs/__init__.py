"""Recipes, and the runs that come of them."""

from pixeldoubt.runs.model import Model
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.runs.recipe_files import load_recipe
from pixeldoubt.runs.run import Run, RunFolder, load_run

__all__ = ["Model", "Recipe", "Run", "RunFolder", "load_recipe", "load_run"]
