"""Grids of methods and evaluations, the claims that they test, and the collapse experiment."""

from pixeldoubt.studies.cells import Cell, OutsideCell, RunCell
from pixeldoubt.studies.study_files import Part, Study, load_study

__all__ = ["Cell", "OutsideCell", "Part", "RunCell", "Study", "load_study"]
