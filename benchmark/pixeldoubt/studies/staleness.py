"""Whether a stored record is still the one that a cell of a study stands for."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from pixeldoubt.common.plugins import Plugin, search_working_folder
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.user_code import code_hashes
from pixeldoubt.data import Dataset, Split, load_spec
from pixeldoubt.data.checks.fingerprint import Fingerprint, combine_fingerprints, fingerprint_of
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Record
from pixeldoubt.opening import names_a_class, origin_of
from pixeldoubt.options import ScoringOptions
from pixeldoubt.runs.recipe import changed_keys
from pixeldoubt.studies.cells import Cell, OutsideCell, RunCell


def changed_settings(record: Record, cell: Cell) -> Iterator[str]:
    """What differs, as far as can be told without the data."""
    if isinstance(cell, OutsideCell):
        origin = origin_of(cell.entry.method)
        if record.training or record.method.get("source", origin) != origin:
            yield "the method"
        declared = {key: getattr(cell.entry, key) for key in ("pretrained", "parameters")}
        yield from (k for k, x in declared.items() if x not in (None, record.method.get(k)))
    elif not record.training:
        yield "it is not of a run"
    elif isinstance(cell, RunCell):
        yield from changed_keys(record.settings, without_secrets(cell.recipe.essentials()))
        novelty = cell.recipe.eval.novelty
        if novelty and record.method.get("novelty") not in (
            None,
            without_secrets(str(Plugin.named(novelty))),
        ):
            yield "eval.novelty"
        seeds = [member["seed"] for member in record.method.get("members", ())]
        if seeds != [member.seed for member in cell.members]:
            yield "the members"


def has_other_code(record: Record, cell: Cell, options: ScoringOptions) -> bool:
    """Whether any of the user's code that a cell runs is not the code that made its record."""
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
        if options.metrics is None:
            names += config.metrics
    return [name for name in names if name and ":" in name]


class Staleness:
    """Reads each frame once, however many records rest on it."""

    def __init__(self) -> None:
        self._datasets: dict[object, Dataset] = {}
        self._frames: dict[object, dict[str, Fingerprint]] = defaultdict(dict)

    def changes(self, record: Record, cell: Cell, options: ScoringOptions) -> Iterator[str]:
        """What differs. Data that is not at hand is taken to be as it was."""
        yield from changed_settings(record, cell)
        data = cell.data
        if isinstance(cell, OutsideCell) and cell.inputs not in (None, record.method.get("inputs")):
            yield "the method's files"
        if record.training:
            used = self._of(data, lambda dataset: data.training_split(dataset, cell.seed))
            if used and used.targets != record.training["fingerprint"]:
                yield "the training data"

        if fitted := record.method.get("calibrated_on"):
            found = self._of(
                data, lambda x: without_classes(x.split(fitted["split"]), data.held_out)
            )
            if found and found.content != fitted["content_hash"]:
                yield "the calibration data"

        found = self._of(data, lambda x: x.split(record.split), options.dataset, options.root)
        if found and found.content != record.content_hash:
            yield "the data that was scored"
        spec = load_spec(options.dataset) if found and options.dataset else data.spec
        if found and record.protocol != spec.protocol(options.protocol, options.align).name:
            yield "the protocol"

    def _of(
        self,
        data: DataConfig,
        choose: Callable[[Dataset], Split],
        dataset: str | None = None,
        root: str | None = None,
    ) -> Fingerprint | None:
        try:
            place = *data.located(dataset, root), data.fold
            if place not in self._datasets:
                self._datasets[place] = data.open(dataset, root)
            split = choose(self._datasets[place])
        except UserError:
            return None
        known = self._frames[place, split.name, tuple(split.spec.ignore)]
        known |= {x.id: fingerprint_of(x.id, x.read()) for x in split.frames if x.id not in known}
        return combine_fingerprints(known[frame.id] for frame in split.frames)
