"""Evaluations as their folders hold them, and the choice of their images and maps for a figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.data import Spec
from pixeldoubt.data.dataset import evenly_spaced
from pixeldoubt.errors import UserError, error_context, first_few, require, unknown_name_error
from pixeldoubt.evaluation import Example, Record
from pixeldoubt.evaluation.examples import load_examples
from pixeldoubt.evaluation.per_image import PER_IMAGE
from pixeldoubt.evaluation.records import EXAMPLE_MAPS, open_record
from pixeldoubt.inference.prediction import SCORE_PREFIX, UNCERTAINTY_KINDS
from pixeldoubt.options import MOST_EXAMPLES
from pixeldoubt.reporting.colours import has_total
from pixeldoubt.reporting.map_names import TOTAL, default_map, map_title, maps_in
from pixeldoubt.reporting.record_text import listed, setting_of

_PREDICTION_MAPS = "prediction", "error"
"""The maps that can be shown, but that rank no pixels and so have no curves."""
_MOST_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class StoredEvaluation:
    """The record and the kept images of one evaluation."""

    folder: Path
    record: Record
    spec: Spec
    examples: dict[str, Example]
    """The images whose maps were kept, by their ids."""

    @property
    def map_names(self) -> list[str]:
        """The maps that `--maps` may name."""
        example = next(iter(self.examples.values()), None)
        if example is None:
            return maps_in(self.record.overall)
        planes = example.prediction.planes
        names = [TOTAL] if has_total(example) else []
        names += [name.removeprefix(SCORE_PREFIX) for name in planes if name != "prediction"]
        if "prediction" in planes:
            names += _PREDICTION_MAPS
        return names

    @property
    def usual_map(self) -> str:
        """The map to show without `--maps`: the method's `default_map`, or else its first."""
        names = self.map_names
        return default_map(self.record.task, names) or next(iter(names), TOTAL)


class ShownMap(NamedTuple):
    """One map of one evaluation: a column of a grid, a curve, or a side of a comparison."""

    evaluation: StoredEvaluation
    map_name: str

    @property
    def layer(self) -> str:
        """The map's name in the evaluation's files, where a score has a prefix."""
        if self.map_name in (*UNCERTAINTY_KINDS, *_PREDICTION_MAPS):
            return self.map_name
        return SCORE_PREFIX + self.map_name

    @property
    def map_title(self) -> str:
        """The map's name as a paper prints it."""
        record = self.evaluation.record
        return map_title(self.map_name, record.task, record.overall)


def read_evaluations(folders: Sequence[Path]) -> list[StoredEvaluation]:
    """Return the evaluation in each folder. They must all be of the same images and targets."""
    by_folder = {folder: _read_evaluation(folder) for folder in dict.fromkeys(folders)}
    first, *others = by_folder.values()
    for other in others:
        require(
            other.record.fingerprint == first.record.fingerprint
            and other.spec.classes == first.spec.classes,
            f"{other.folder} and {first.folder} were not scored on the same images and targets. "
            "Compare evaluations of one split of one copy.",
        )
    return [by_folder[folder] for folder in folders]


def _read_evaluation(folder: Path) -> StoredEvaluation:
    with open_record(folder) as record:
        require(
            (folder / EXAMPLE_MAPS).is_file(),
            f"{folder} holds a record without its maps. Give the folder that eval or score wrote.",
        )
        spec, examples = load_examples(folder / EXAMPLE_MAPS)
        return StoredEvaluation(folder, record, spec, {example.id: example for example in examples})


def choose_maps(evaluations: Sequence[StoredEvaluation], names: Sequence[str]) -> list[ShownMap]:
    """Pair evaluations with the names of `--maps`.

    One name serves every evaluation, and one evaluation can show several maps. Without names, each
    evaluation shows its usual map.
    """
    if not names:
        names = [evaluation.usual_map for evaluation in evaluations]
    if len(evaluations) == 1:
        evaluations = [evaluations[0] for _ in names]
    if len(names) == 1:
        names = [names[0] for _ in evaluations]
    require(
        len(names) == len(evaluations),
        f"--maps takes one name, or one for each of the {len(evaluations)} evaluations. To show "
        "two maps of one evaluation, give its folder twice.",
    )

    shown = []
    for evaluation, name in zip(evaluations, names, strict=True):
        if name not in evaluation.map_names:
            with error_context(str(evaluation.folder)):
                raise unknown_name_error("map", name, evaluation.map_names)
        shown.append(ShownMap(evaluation, name))
    return shown


def method_names(evaluations: Sequence[StoredEvaluation]) -> list[str]:
    """Return each evaluation's method, with any conditions in which the evaluations differ.

    If two names are still the same, they get the first detail in which their evaluations differ:
    the number of samples, the seed, or the folder.
    """
    names = {evaluation: evaluation.record.name for evaluation in evaluations}
    # All are of one split, so only what follows its name can differ.
    shifts = {evaluation: setting_of(evaluation.record).partition(", ")[2] for evaluation in names}
    protocols = {evaluation: evaluation.record.protocol for evaluation in names}
    for conditions in shifts, protocols:
        if len(set(conditions.values())) > 1:
            for evaluation, condition in conditions.items():
                if condition:
                    names[evaluation] += f", {condition}"

    samples = {evaluation: f"T = {evaluation.record.samples}" for evaluation in names}
    seeds = {evaluation: f"seed {evaluation.record.seed}" for evaluation in names}
    folders = {evaluation: str(evaluation.folder) for evaluation in names}
    for details in samples, seeds, folders:
        longer_names = {}
        for evaluation, name in names.items():
            details_of_namesakes = {details[other] for other in names if names[other] == name}
            if len(details_of_namesakes) > 1:
                longer_names[evaluation] = f"{name}, {details[evaluation]}"
        names |= longer_names
    return [names[evaluation] for evaluation in evaluations]


def common_ids(evaluations: Sequence[StoredEvaluation]) -> list[str]:
    """Return the ids of the images that all the evaluations kept."""
    return [
        image_id
        for image_id in evaluations[0].examples
        if all(image_id in evaluation.examples for evaluation in evaluations)
    ]


def check_kept(evaluations: Sequence[StoredEvaluation], image_ids: Sequence[str]) -> None:
    """Refuse an image whose maps an evaluation did not keep, and say how to get them."""
    wanted = set(image_ids)
    lacking = [evaluation for evaluation in evaluations if wanted - set(evaluation.examples)]
    if not lacking:
        return
    split_ids = ArrayFile(lacking[0].folder / PER_IMAGE, _MOST_BYTES).load("ids").tolist()
    kept_ids = common_ids(evaluations)
    kept = f"The images that can be drawn now: {', '.join(kept_ids) or 'none'}."
    for image_id in image_ids:
        require(
            image_id in split_ids,
            f"The split has no image '{image_id}'. --images takes ids, as in the first column of "
            f"per_image.csv: {first_few(split_ids)}. {kept}",
        )

    missing = [image_id for image_id in image_ids if image_id not in kept_ids]
    folders = listed(dict.fromkeys(str(evaluation.folder) for evaluation in lacking))
    count = _examples_needed(split_ids, image_ids)
    if count is None:
        fix = f"No --examples up to {MOST_EXAMPLES} keeps all of these images, so name fewer."
    else:
        fix = f"Repeat eval or score with --examples {count}, which keeps all that you named."
    raise UserError(f"{folders} kept no maps of {listed(missing)}. {fix} {kept}")


def _examples_needed(split_ids: list[Any], wanted_ids: Sequence[str]) -> int | None:
    """Return the least `--examples` whose evenly spaced images include all the wanted ones."""
    for count in range(1, MOST_EXAMPLES + 1):
        if set(evenly_spaced(split_ids, count)).issuperset(wanted_ids):
            return count
    return None
