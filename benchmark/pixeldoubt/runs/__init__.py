"""Recipes, and the runs that come of them."""

from pixeldoubt.methods import Variant
from pixeldoubt.runs.ensembles import load_run, make_ensemble
from pixeldoubt.runs.folder import RunFolder
from pixeldoubt.runs.method import Method
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.onnx_files import export_onnx
from pixeldoubt.runs.recipe import Recipe
from pixeldoubt.runs.recipe_files import load_recipe
from pixeldoubt.runs.run import Run
from pixeldoubt.runs.students import student_recipe

__all__ = [
    "Method",
    "Model",
    "Recipe",
    "Run",
    "RunFolder",
    "Variant",
    "export_onnx",
    "load_recipe",
    "load_run",
    "make_ensemble",
    "student_recipe",
]
