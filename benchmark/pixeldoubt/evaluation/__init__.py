"""Scores a run or stored predictions on a split, and writes the result record."""

from pixeldoubt.evaluation.assessment import Assessment, Result
from pixeldoubt.evaluation.calibrating import calibrate
from pixeldoubt.evaluation.evaluate import Evaluation
from pixeldoubt.evaluation.examples import Example
from pixeldoubt.evaluation.submission import Declared, Submission

__all__ = ["Assessment", "Declared", "Evaluation", "Example", "Result", "Submission", "calibrate"]
