"""Whether a stored record is still the one that a cell of a study stands for."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from pixeldoubt.common.plugins import Plugin, search_working_folder
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.user_code import code_hashes
from pixeldoubt.data import Dataset, Split, load_spec
from pixeldoubt.data.checks.fingerprint import Fingerprint, combine_fingerprints, fingerprint_of
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.shifts import at_most, without_classes
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Record
from pixeldoubt.opening import origin_of
from pixeldoubt.options import ScoringOptions
from pixeldoubt.options.method_kinds import names_a_class
from pixeldoubt.runs.recipe import changed_keys
from pixeldoubt.studies.cells import Cell, OutsideCell, RunCell


def changed_settings(record: Record, cell: Cell) -> Iterator[str]:
    """Yield the name of each setting in which a record differs from a cell. No data is read."""
    if isinstance(cell, OutsideCell):
        yield from _changes_of_outside_method(record, cell)
    elif not record.training:
        yield "it is not of a run"
    elif isinstance(cell, RunCell):
        yield from _changes_of_run(record, cell)


def _changes_of_outside_method(record: Record, cell: OutsideCell) -> Iterator[str]:
    origin = origin_of(cell.entry.method)
    if record.training or record.method.get("source", origin) != origin:
        yield "the method"
    for key in "pretrained", "parameters":
        declared = getattr(cell.entry, key)
        if declared is not None and declared != record.method.get(key):
            yield key


def _changes_of_run(record: Record, cell: RunCell) -> Iterator[str]:
    yield from changed_keys(record.settings, without_secrets(cell.recipe.essentials()))
    if cell.recipe.eval.novelty:
        novelty = without_secrets(str(Plugin.named(cell.recipe.eval.novelty)))
        if record.method.get("novelty") not in (None, novelty):
            yield "eval.novelty"
    stored_seeds = [member["seed"] for member in record.method.get("members", ())]
    if stored_seeds != [member.seed for member in cell.members]:
        yield "the members"


def has_other_code(record: Record, cell: Cell, options: ScoringOptions) -> bool:
    """Return whether any of the user's code that a cell runs has changed since its record."""
    stored = record.code.get("plugins", {})
    current = code_hashes(_plugins_of(cell, options))
    return any(stored.get(plugin) != code for plugin, code in current.items())


def _plugins_of(cell: Cell, options: ScoringOptions) -> list[str]:
    """Return each `module:Class` that one evaluation of a cell runs."""
    names = [options.sampler, *(options.scores or ()), *(options.metrics or ())]
    if isinstance(cell, OutsideCell) and names_a_class(cell.entry.method):
        names.append(cell.entry.method)
    if any(":" in name for name in names if name):
        search_working_folder()
    if isinstance(cell, RunCell):
        config = cell.recipe.eval
        names.append(config.novelty)
        if options.sampler is None:
            names.append(config.sampler)
        if options.scores is None:
            names += config.scores
        spec = load_spec(options.dataset) if options.dataset else cell.data.spec
        if options.metrics is None and not spec.is_anomaly:  # A recipe's metrics need its labels.
            names += config.metrics
    return [name for name in names if name and ":" in name]


class Staleness:
    """Compares records with the settings and the data of their cells.

    Each frame is read once, however many records rest on it. Data that cannot be opened is taken
    to be unchanged.
    """

    def __init__(self) -> None:
        self._datasets: dict[Hashable, Dataset] = {}
        self._frame_fingerprints: dict[Hashable, dict[str, Fingerprint]] = defaultdict(dict)

    def changes(self, record: Record, cell: Cell, options: ScoringOptions) -> Iterator[str]:
        """Yield the name of each thing in which a record differs from one evaluation of a cell."""
        yield from changed_settings(record, cell)
        if isinstance(cell, OutsideCell) and cell.inputs not in (None, record.method.get("inputs")):
            yield "the method's files"
        if self._has_other_training_data(record, cell):
            yield "the training data"
        if self._has_other_calibration_data(record, cell):
            yield "the calibration data"
        if record.limit != options.limit:
            yield "limit"

        def scored_split(dataset: Dataset) -> Split:
            return at_most(dataset.split(record.split), record.limit)

        scored = self._fingerprint(cell.data, scored_split, options.dataset, options.root)
        if scored is None:
            return
        if scored.content != record.content_hash:
            yield "the data that was scored"
        spec = load_spec(options.dataset) if options.dataset else cell.data.spec
        if record.protocol != spec.protocol(options.protocol, options.align).name:
            yield "the protocol"

    def _has_other_training_data(self, record: Record, cell: Cell) -> bool:
        if not record.training:
            return False
        current = self._fingerprint(
            cell.data, lambda dataset: cell.data.training_split(dataset, cell.seed)
        )
        return current is not None and current.targets != record.training["fingerprint"]

    def _has_other_calibration_data(self, record: Record, cell: Cell) -> bool:
        """Return whether the split on which the method was calibrated has changed since."""
        stored = record.method.get("calibrated_on")
        if not stored:
            return False

        def calibration_split(dataset: Dataset) -> Split:
            return without_classes(dataset.split(stored["split"]), cell.data.held_out)

        current = self._fingerprint(cell.data, calibration_split)
        return current is not None and current.content != stored["content_hash"]

    def _fingerprint(
        self,
        data: DataConfig,
        choose_split: Callable[[Dataset], Split],
        dataset: str | None = None,
        root: str | None = None,
    ) -> Fingerprint | None:
        """Return the fingerprint of a split as it is now, or None if it cannot be opened.

        Args:
            data: The cell's own data.
            choose_split: Returns the split, given the opened data set.
            dataset: Another data set to open, in place of the cell's.
            root: Another folder to find the data set in.
        """
        try:
            dataset_key = (*data.located(dataset, root), data.fold)
            if dataset_key not in self._datasets:
                self._datasets[dataset_key] = data.open(dataset, root)
            split = choose_split(self._datasets[dataset_key])
        except UserError:
            return None
        fingerprints = self._frame_fingerprints[dataset_key, split.name, tuple(split.spec.ignore)]
        for frame in split.frames:
            if frame.id not in fingerprints:
                fingerprints[frame.id] = fingerprint_of(frame.id, frame.read())
        return combine_fingerprints(fingerprints[frame.id] for frame in split.frames)
