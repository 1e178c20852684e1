"""A run that teaches another: its maps of each batch, and the weights to start from."""

import math
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.resampling import size_of
from pixeldoubt.data.batching.loading import Batch
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.distilled import Distilled, Lesson
from pixeldoubt.runs import Model, Recipe, load_run
from pixeldoubt.runs.students import check_teaches
from pixeldoubt.training.lineage import origin_of

_FINEST_STRIDE = 2
"""Under a coarse head, lessons on this grid show what upsampling does to the entropies."""


class Teacher:
    def __init__(self, folder: str, student: Recipe, world: World) -> None:
        self.run = run = load_run(folder, world.device)
        check_teaches(run)
        theirs, ours = run.recipe.spec, student.spec
        require(
            (theirs.name, theirs.task, theirs.classes) == (ours.name, ours.task, ours.classes)
            and run.recipe.data.held_out == student.data.held_out
            and run.recipe.data.fraction == student.data.fraction,
            f"A student needs the data set, classes, data.held_out and data.fraction of {folder}. "
            "Leave these keys as the teacher has them.",
        )
        self._caches = run.use_caches(read_only=not world.is_first_on_node)
        self._predictor = run.predictor(student.distill.samples)
        self._stride = min(student.model.stride, _FINEST_STRIDE)

        # T samples of one network show (T − 1)/T of its spread. Other teachers have a spread that
        # is not sampled, between members or from the likelihood, and are taken as they are.
        few, usual = student.distill.samples, max(run.recipe.eval.samples, 2)
        is_sampled = len(run.models) == 1 and not run.models[0].likelihood.has_epistemic
        self._shortfall = (1 - 1 / few) / (1 - 1 / usual) if is_sampled else 1

    @property
    def features_computed(self) -> int:
        return sum(cache.computed for cache in self._caches)

    def origin(self) -> dict[str, Any]:
        """What the record must say of it."""
        run = self.run
        settings = run.recipe.essentials()
        return origin_of(run.members[0] if run.members else run) | {
            "pretrained": run.pretrained,
            "teacher": {
                "run": run.id,
                "samples": run.predictor().samples,
                "seconds": run.training["cost"]["seconds"],
                "settings": {key: value for key, value in settings.items() if key != "seed"},
            },
        }

    def teach(self, batch: Batch, key: str) -> Batch:
        """The batch with lessons for targets. An image that has no target gets none."""
        images, targets = (x.to(self.run.device) for x in batch)
        lessons = torch.cat([self._lesson(x, f"{key} {i}").packed() for i, x in enumerate(images)])
        has_target = self.run.models[0].likelihood.valid(targets).flatten(1).any(1)
        require(
            bool(lessons.isfinite().all()),
            f"The maps of {self.run.folder} are not finite on some altered images. "
            "Train it again, or lower distill.altered.",
        )
        return images, lessons.masked_fill(~has_target.view(-1, 1, 1, 1), math.nan)

    def start(self, student: Model, image: Tensor) -> None:
        """Give the student every weight that fits, and new channels that suit this image."""
        likelihood, network = student.likelihood, student.network
        assert isinstance(likelihood, Distilled)
        network.start_from(likelihood.typical_output(self._lesson(image.to(self.run.device))))
        first = self.run.models[0]
        theirs, shared = first.network.state_dict(), likelihood.channels - likelihood.own_channels
        widths = likelihood.channels, first.likelihood.channels - first.likelihood.detached_channels
        for name, ours in network.state_dict().items():
            other = theirs.get(name, torch.empty(0))
            if ours.shape == other.shape:
                ours.copy_(other)
                continue
            require(
                ours.shape[1:] == other.shape[1:] and (*ours.shape[:1], *other.shape[:1]) == widths,
                f"A student has the network of its teacher, but {name} is not as in "
                f"{self.run.folder}. Leave the keys of `model` as the teacher has them.",
            )
            ours[:shared] = other[:shared]  # the last layer, with a row for each channel

    def _lesson(self, image: Tensor, key: str = "") -> Lesson:
        height, width = (math.ceil(side / self._stride) for side in size_of(image))
        found = self._predictor(image, key, size=(height, width))
        planes = found.expectation, found.aleatoric, found.epistemic / self._shortfall
        return Lesson(*(plane[None] for plane in planes))
