"""Whether a stored record is still the one that a cell of a study stands for."""

from collections.abc import Iterator, Sequence

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.data import Split, open_dataset
from pixeldoubt.data.fingerprint import Fingerprint, combined, fingerprint_of
from pixeldoubt.data.shifts import fraction_of, without_classes
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Record
from pixeldoubt.evaluation.opening import origin_of
from pixeldoubt.evaluation.options import Scoring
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
        yield from changed_keys(record.settings, cell.recipe.essentials())
        novelty = cell.recipe.eval.novelty
        if novelty and record.method.get("novelty") not in (None, str(Plugin.named(novelty))):
            yield "eval.novelty"
        seeds = [member["seed"] for member in record.method.get("members", ())]
        if seeds != [member.seed for member in cell.members]:
            yield "the members"


class Staleness:
    """Reads each split once, however many records rest on it."""

    def __init__(self) -> None:
        self._splits: dict[str, tuple[Split, dict[str, Fingerprint]] | None] = {}

    def changes(self, record: Record, cell: Cell, options: Scoring) -> Iterator[str]:
        """What differs. Data that is not at hand is taken to be as it was."""
        yield from changed_settings(record, cell)
        data = cell.data
        if isinstance(cell, OutsideCell) and cell.inputs not in (None, record.method.get("inputs")):
            yield "the method's files"
        if record.training and (found := self._read(data.name, data.root, "train", data.held_out)):
            split, prints = found
            used = fraction_of(split, data.fraction, cell.seed).frames
            if combined(prints[x.id] for x in used).targets != record.training["fingerprint"]:
                yield "the training data"

        if fitted := record.method.get("calibrated_on"):
            found = self._read(data.name, data.root, fitted["split"], data.held_out)
            if found and combined(found[1].values()).content != fitted["content_hash"]:
                yield "the calibration data"

        dataset = options.dataset or data.name
        root = options.root or (data.root if dataset == data.name else None)
        found = self._read(dataset, root, record.split)
        if found and combined(found[1].values()).content != record.content_hash:
            yield "the data that was scored"
        if (
            found
            and record.protocol != found[0].spec.protocol(options.protocol, options.align).name
        ):
            yield "the protocol"

    def _read(
        self, dataset: str, root: str | None, name: str, held_out: Sequence[str] = ()
    ) -> tuple[Split, dict[str, Fingerprint]] | None:
        key = repr([dataset, root, name, list(held_out)])
        if key not in self._splits:
            try:
                split = without_classes(open_dataset(dataset, root).split(name), held_out)
            except UserError:
                self._splits[key] = None
            else:
                prints = {x.id: fingerprint_of(x.id, x.read()) for x in split.frames}
                self._splits[key] = split, prints
        return self._splits[key]
