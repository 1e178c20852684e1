"""A study: a grid of runs with their evaluations, and perhaps a claim that they test."""

from pixeldoubt.evaluation.studies.cells import Cell, Scoring, Target
from pixeldoubt.evaluation.studies.study_files import Part, Study, load_study, shipped_studies

__all__ = ["Cell", "Part", "Scoring", "Study", "Target", "load_study", "shipped_studies"]
