"""Runs a model over a split, and writes the result record."""

from pixeldoubt.evaluation.evaluate import Evaluation, Result
from pixeldoubt.evaluation.scoring import Example

__all__ = ["Evaluation", "Example", "Result"]
