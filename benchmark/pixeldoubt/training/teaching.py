"""The teacher in distillation, which gives its student its targets and its first weights."""

import math
from typing import Any

import torch
from torch import Tensor

from pixeldoubt.common.resampling import size_of
from pixeldoubt.data.batching.loading import Batch
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.likelihoods.distilled import Distilled, TeacherMaps
from pixeldoubt.runs import Model, Recipe, Run, load_run
from pixeldoubt.runs.students import check_teaches
from pixeldoubt.training.lineage import origin_of

_MAX_MAP_STRIDE = 2
"""The coarsest grid of the teacher's maps. It shows a coarser head what upsampling does to the
entropies."""


class Teacher:
    """A finished run whose prediction and uncertainty maps a student learns to give in one pass.

    Args:
        folder: The teacher's run.
        student: The student's recipe.
    """

    def __init__(self, folder: str, student: Recipe, world: World) -> None:
        self.run = load_run(folder, world.device)
        check_teaches(self.run)
        require(
            _have_same_data(self.run.recipe, student),
            f"A student needs the data set, classes, data.held_out and data.fraction of {folder}. "
            "Leave these keys as the teacher has them.",
        )
        self._caches = self.run.use_caches(read_only=not world.is_first_on_node)
        self._predictor = self.run.predictor(student.distill.samples)
        self._stride = min(student.model.stride, _MAX_MAP_STRIDE)
        self._epistemic_bias = _epistemic_bias(self.run, student.distill.samples)

    @property
    def features_computed(self) -> int:
        """The number of images, on this rank, whose features were not in the teacher's caches."""
        return sum(cache.computed for cache in self._caches)

    def origin(self) -> dict[str, Any]:
        """Return what the student's record must say of its teacher."""
        run = self.run
        source_of_weights = run.members[0] if run.members else run
        settings = run.recipe.essentials()
        return origin_of(source_of_weights) | {
            "pretrained": run.pretrained,
            "teacher": {
                "run": run.id,
                "samples": run.predictor().samples,
                "seconds": run.training["cost"]["seconds"],
                "settings": {key: value for key, value in settings.items() if key != "seed"},
            },
        }

    def teach(self, batch: Batch, key: str) -> Batch:
        """Return the batch with the teacher's packed maps in place of its targets.

        An image without any target, such as one that only pads a batch, gets maps of NaN.

        Args:
            key: It decides the teacher's random draws.
        """
        images, targets = batch
        images = images.to(self.run.device)
        targets = targets.to(self.run.device)
        maps = torch.cat(
            [self._maps(image, f"{key} {index}").packed() for index, image in enumerate(images)]
        )
        require(
            bool(maps.isfinite().all()),
            f"The maps of {self.run.folder} are not finite on some altered images. "
            "Train it again, or lower distill.altered.",
        )
        has_target = self.run.models[0].likelihood.valid(targets).flatten(1).any(1)
        return images, maps.masked_fill(~has_target.view(-1, 1, 1, 1), math.nan)

    def initialise(self, student: Model, image: Tensor) -> None:
        """Give the student the teacher's weights, and new channels that suit this image's maps."""
        likelihood = student.likelihood
        assert isinstance(likelihood, Distilled)
        maps = self._maps(image.to(self.run.device))
        student.network.start_from(likelihood.typical_output(maps))

        teacher = self.run.models[0]
        teacher_state = teacher.network.state_dict()
        teacher_channels = teacher.likelihood.channels - teacher.likelihood.detached_channels
        shared_channels = likelihood.channels - likelihood.own_channels
        for name, weights in student.network.state_dict().items():
            source = teacher_state.get(name, torch.empty(0))
            if weights.shape == source.shape:
                weights.copy_(source)
                continue
            # Only the last layer may differ, which has a row for each channel.
            row_shape = weights.shape[1:]
            require(
                weights.shape == (likelihood.channels, *row_shape)
                and source.shape == (teacher_channels, *row_shape),
                f"A student has the network of its teacher, but {name} is not as in "
                f"{self.run.folder}. Leave the keys of `model` as the teacher has them.",
            )
            weights[:shared_channels] = source[:shared_channels]

    def _maps(self, image: Tensor, key: str = "") -> TeacherMaps:
        """Return the teacher's maps of one (3, H, W) image, as a batch of one."""
        height, width = size_of(image)
        size = (math.ceil(height / self._stride), math.ceil(width / self._stride))
        prediction = self._predictor(image, key, size=size)
        return TeacherMaps(
            expectation=prediction.expectation[None],
            aleatoric=prediction.aleatoric[None],
            epistemic=prediction.epistemic[None] / self._epistemic_bias,
        )


def _have_same_data(teacher: Recipe, student: Recipe) -> bool:
    return (
        teacher.spec.name == student.spec.name
        and teacher.spec.task == student.spec.task
        and teacher.spec.classes == student.spec.classes
        and teacher.data.held_out == student.data.held_out
        and teacher.data.fraction == student.data.fraction
    )


def _epistemic_bias(teacher: Run, samples: int) -> float:
    """Return the teacher's epistemic uncertainty at `samples`, relative to that at its usual T.

    T samples of one network show (T − 1)/T of its spread. Other teachers have a spread that is not
    sampled, between members or from the likelihood, and are taken as they are.
    """
    if len(teacher.models) > 1 or teacher.models[0].likelihood.has_epistemic:
        return 1.0
    usual_samples = max(teacher.recipe.eval.samples, 2)
    return (1 - 1 / samples) / (1 - 1 / usual_samples)
