"""Whether a stored record is still the one that a cell of a study stands for."""

from collections.abc import Iterator, Sequence
from typing import Any

from pixeldoubt.data import Split, open_copy
from pixeldoubt.data.fingerprint import Fingerprint, combined, fingerprint_of
from pixeldoubt.data.shifts import fraction_of, without_classes
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation.studies.cells import Cell, Target
from pixeldoubt.runs.recipe import changed_keys


def changed_settings(record: dict[str, Any], cell: Cell) -> Iterator[str]:
    """What differs, as far as can be told without the data."""
    if not record["training"]:
        yield "it is of stored predictions"
        return
    yield from changed_keys(record["settings"], cell.recipe.essentials())
    seeds = [member["seed"] for member in record["method"].get("members", ())]
    if seeds != [member.recipe.seed for member in cell.members]:
        yield "the members"


class Staleness:
    """Reads each split once, however many records rest on it."""

    def __init__(self) -> None:
        self._splits: dict[str, tuple[Split, dict[str, Fingerprint]] | None] = {}

    def changes(self, record: dict[str, Any], cell: Cell, target: Target) -> Iterator[str]:
        """What differs. Data that is not at hand is taken to be as it was."""
        yield from changed_settings(record, cell)
        if not record["training"]:
            return
        recipe, data = cell.recipe, cell.recipe.data

        if found := self._read(data.name, data.root, "train", data.held_out):
            split, prints = found
            used = fraction_of(split, data.fraction, recipe.seed).frames
            if combined(prints[x.id] for x in used).targets != record["training"]["fingerprint"]:
                yield "the training data"

        if fitted := record["method"].get("calibrated_on"):
            found = self._read(data.name, data.root, fitted["split"], data.held_out)
            if found and combined(found[1].values()).content != fitted["content_hash"]:
                yield "the calibration data"

        dataset = target.dataset or data.name
        root = target.root or (data.root if dataset == data.name else None)
        found = self._read(dataset, root, record["split"])
        if found and combined(found[1].values()).content != record["content_hash"]:
            yield "the data that was scored"
        if found and record["protocol"] != found[0].spec.protocol(target.protocol).name:
            yield "the protocol"

    def _read(
        self, dataset: str, root: str | None, name: str, held_out: Sequence[str] = ()
    ) -> tuple[Split, dict[str, Fingerprint]] | None:
        key = repr([dataset, root, name, list(held_out)])
        if key not in self._splits:
            try:
                split = without_classes(open_copy(dataset, root).split(name), held_out)
            except UserError:
                self._splits[key] = None
            else:
                prints = {x.id: fingerprint_of(x.id, x.read()) for x in split.frames}
                self._splits[key] = split, prints
        return self._splits[key]
