"""One loop: a method, a split and a shift give a record."""

from pixeldoubt.evaluation.calibrating import calibrate
from pixeldoubt.evaluation.evaluation import Evaluation, Submission
from pixeldoubt.evaluation.examples import Example
from pixeldoubt.evaluation.record import Record, Result
from pixeldoubt.evaluation.training_data import fit

__all__ = ["Evaluation", "Example", "Record", "Result", "Submission", "calibrate", "fit"]
