"""Which evaluations each method of a study gets, and what their records are called."""

from dataclasses import replace
from pathlib import Path

from pixeldoubt.data import load_spec
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import look_up, require
from pixeldoubt.options import ScoringOptions, names_of
from pixeldoubt.studies.cells import PlannedEvaluation, slug
from pixeldoubt.studies.paths import resolve_paths
from pixeldoubt.studies.schema import EvaluationEntry, PartEntry


class EvaluationPlan:
    """The `evaluations` of one part of a study. By default there is one, with the usual options.

    Args:
        folder: The folder of the study's file, where relative paths start.
        part: The part's keys.
    """

    def __init__(self, folder: Path, part: PartEntry) -> None:
        self._folder = folder
        self._entries = part.evaluations or [("", EvaluationEntry())]
        # Refuse an evaluation that names an unknown method. A part's default method is named "".
        methods = dict.fromkeys([*(part.methods or [""]), *part.outside])
        for _, entry in self._entries:
            for method in entry.methods or ():
                look_up("method", method, methods)

    def has_ensemble(self, method: str) -> bool:
        """Return whether any evaluation scores the seeds of a method together."""
        return any(entry.ensemble for _, entry in self._entries_for(method))

    def for_cell(
        self, cell_name: str, method: str, data: DataConfig, is_ensemble: bool = False
    ) -> dict[str, PlannedEvaluation]:
        """Return the evaluations of one cell, by the names of their records."""
        evaluations = []
        for label, entry in self._entries_for(method):
            if entry.ensemble == is_ensemble:
                evaluations += self._expand(label, entry)
        by_name = {cell_name + _record_suffix(data, planned): planned for planned in evaluations}
        require(len(by_name) == len(evaluations), "An evaluation is listed twice. Keep one.")
        return by_name

    def _entries_for(self, method: str) -> list[tuple[str, EvaluationEntry]]:
        """Return the label and the entry of each evaluation that applies to a method."""
        entries = [
            (label, entry)
            for label, entry in self._entries
            if entry.methods is None or method in entry.methods
        ]
        require(bool(entries), f"No evaluation is for the method {method}. Add one, or remove it.")
        return entries

    def _expand(self, label: str, entry: EvaluationEntry) -> list[PlannedEvaluation]:
        """Return an evaluation for each corruption that an entry asks for, or else a clean one."""
        given = ScoringOptions(**{name: getattr(entry, name) for name in names_of(ScoringOptions)})
        options = resolve_paths(self._folder, given)
        corruptions = options.corruptions
        clean = replace(options, corruption=None, severity=None)
        if not corruptions:
            return [PlannedEvaluation(clean, corruption=None, label=label)]
        if label and len(corruptions) > 1:
            return [
                PlannedEvaluation(clean, corruption, f"{label} {corruption}")
                for corruption in corruptions
            ]
        return [PlannedEvaluation(clean, corruption, label) for corruption in corruptions]


def _record_suffix(data: DataConfig, planned: PlannedEvaluation) -> str:
    """Return what a record's name adds to its cell's, such as "-test-T5".

    This also refuses an unknown data set, protocol or split.
    """
    options = planned.options
    spec = load_spec(options.dataset) if options.dataset else data.spec
    spec.protocol(options.protocol)
    if options.split is not None and options.split != spec.validation_split:
        look_up(f"{spec.name} split", options.split, spec.splits)
    words = [
        spec.name if options.dataset else None,
        options.split or spec.reported_split,
        options.protocol,
        options.align,
        f"T{options.samples}" if options.samples else None,
        *options.variant.words,
        planned.corruption,
    ]
    return "".join(f"-{slug(str(word))}" for word in words if word)
