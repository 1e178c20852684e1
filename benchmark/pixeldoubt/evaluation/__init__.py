"""Scoring a method on a split, and the record that comes of it."""

from pixeldoubt.evaluation.evaluation import Evaluation, Submission
from pixeldoubt.evaluation.examples import Example
from pixeldoubt.evaluation.record import Record, Result
from pixeldoubt.evaluation.storing import calibrate, fit

__all__ = ["Evaluation", "Example", "Record", "Result", "Submission", "calibrate", "fit"]
