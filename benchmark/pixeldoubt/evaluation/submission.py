"""Scoring stored predictions, from any framework."""

import hashlib
import math
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import torch

from pixeldoubt.console import say
from pixeldoubt.data import Copy, open_copy
from pixeldoubt.data.spec import OwnSpec
from pixeldoubt.data.survey import images_in
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.assessment import EXAMPLES, Assessment, Result
from pixeldoubt.evaluation.prediction_files import PREDICTION_FILES
from pixeldoubt.evaluation.scoring import suite_for


@dataclass(frozen=True)
class Declared:
    """What its author says of a method, since the files cannot. None is not stated."""

    name: str | None = None
    """By default, that of the folder."""
    seed: int = 0
    pretrained: bool | None = None
    parameters: int | None = None
    seconds_per_image: float | None = None

    def __post_init__(self) -> None:
        costs = {"--parameters": self.parameters, "--seconds-per-image": self.seconds_per_image}
        for flag, cost in costs.items():
            require(cost is None or 0 < cost < math.inf, f"{flag} must be positive, not {cost}.")


class Submission(Assessment):
    """A folder with an `<id>.npz` for each image of a split. The arguments are `Evaluation`'s."""

    def __init__(
        self,
        folder: Path | str,
        dataset: str,
        split: str | None = None,
        root: str | None = None,
        protocol: str | None = None,
        declared: Declared | None = None,
        world: World | None = None,
        examples: int = EXAMPLES,
    ) -> None:
        self._folder, self._declared = Path(folder), declared or Declared()
        require(self._folder.is_dir(), f"{folder} is not a folder. Check the path.")
        copy = open_copy(dataset, root)
        for remark in copy.remarks:
            say(remark)
        spec, chosen = copy.spec, copy.split(split or copy.spec.reported_split)
        paths = {frame.id: self._folder / f"{frame.id}.npz" for frame in chosen.frames}
        if missing := [path for path in paths.values() if not path.is_file()]:
            raise UserError(
                f"{missing[0]} is missing. Each {chosen.name} image of {spec.name} needs its "
                f"<id>.npz, and {len(missing)} of the {len(paths)} have none."
            )
        self._files = {key: PREDICTION_FILES[spec.task](path, spec) for key, path in paths.items()}
        first = self._files[chosen.frames[0].id]
        self.samples, self._method, self._is_complete = first.samples, first.method, True
        for file in self._files.values():
            require(
                file.form == first.form,
                f"{file.path} has {file.form}, and {first.path} has {first.form}. "
                "Save every image in the same way.",
            )
            origin = file.origin
            require(
                not origin.get("shift"),
                f"{file.path} was exported under a shift, and would be taken here for a plain "
                "prediction. Use the record that eval wrote.",
            )
            self._is_complete &= bool(origin.get("complete", True))
        super().__init__(
            chosen, spec.protocol(protocol), world or World(torch.device("cpu")), examples
        )
        self._leaks = self._repeated_in(copy) if isinstance(spec, OwnSpec) else []

    def _repeated_in(self, copy: Copy) -> list[str]:
        """The method has presumably met the images that its data set offers to learn from."""
        learnt = takewhile(self.split.name.__ne__, ["train", copy.spec.validation_split])
        return [
            f"{count} of these images are in the {name} split too, which flatters the scores."
            for name in learnt
            if (count := len(images_in(copy, name, self.world) & self.fingerprint.images))
        ]

    @property
    def source(self) -> str:
        checksums = [file.file.checksums for file in self._files.values()]
        return hashlib.blake2b(repr(checksums).encode(), digest_size=16).hexdigest()

    def perform(self) -> Result:
        declared = self._declared
        stated = {"pretrained": declared.pretrained, "parameters": declared.parameters}
        facts = {
            "recipe": declared.name or self._folder.resolve().name,
            "seed": declared.seed,
            "complete": self._is_complete and not self._leaks,
            "notes": self._leaks
            + ["These are exported from an incomplete record."] * (not self._is_complete),
            "warnings": [],
            "method": self._method | stated,
            "settings": {},
            "training": None,
            "familiar": None,
            "pavpu_threshold": None,
            "cost": {"seconds_per_image": declared.seconds_per_image},
        }
        suite = suite_for(self.split.spec, self.protocol)
        result = self._measure(suite, lambda key, _, target: self._files[key].read(target), facts)
        if result.record["pixels"] and result.record["metrics"]["nll"]["value"] is None:
            result.record["notes"].append("nll is undefined, since a variance is 0 or next to it.")
        return result
