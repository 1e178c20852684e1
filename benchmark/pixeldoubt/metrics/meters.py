"""The metrics for a user's own loop, with the `update`, `compute` and `reset` of torchmetrics."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from typing_extensions import override

from pixeldoubt.common.precision import to_device, to_widest_float
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.targets import HOLE, VOID, Task
from pixeldoubt.errors import UserError, error_context, require
from pixeldoubt.inference.arrays import check_upright, split_into_samples
from pixeldoubt.inference.combining import combine_samples
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.metrics.batches import planes_of
from pixeldoubt.metrics.bootstrap import estimate
from pixeldoubt.metrics.depth import DepthMetrics
from pixeldoubt.metrics.glossary import MEANINGS, choice_of, is_of_task
from pixeldoubt.metrics.meter_modules import MeterModule, MeterValue
from pixeldoubt.metrics.pixels import Truth
from pixeldoubt.metrics.segmentation import TOP_CLASS_BINS, SegmentationMetrics
from pixeldoubt.metrics.suite import Suite, checked_choice
from pixeldoubt.metrics.sums import Statistics, summed
from pixeldoubt.metrics.task_suites import DepthSuite, SegmentationSuite

T = TypeVar("T")


class _ScoredImage(NamedTuple):
    statistics: Statistics
    kind: str
    """Which arrays were given, under which settings. Only images of one kind add up."""


class Meter(MeterModule, ABC):
    """Accumulates every metric of a task over batches. It keeps each image's sums, and no pixel.

    A meter is a module, and also a `torchmetrics.Metric` if torchmetrics is installed. The work is
    done on the target's device, and the sums stay in int64 and float64 wherever the meter is moved.

    Args:
        suite: The metrics.
        bare_array_name: What an array holds that is given without a name, such as `logits`.
        class_count: The number of classes, or 0 for depth.
        settings: The arguments in which two meters must agree to be merged.
        sync_on_compute: Under torch.distributed, merge all ranks. Each must then call `compute`.
    """

    _task: ClassVar[Task]

    # In torchmetrics, == builds a new metric, which is always true.
    __eq__ = object.__eq__  # type: ignore[assignment]
    __ne__ = object.__ne__  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __init__(
        self,
        suite: Suite[Any],
        *,
        bare_array_name: str,
        class_count: int,
        settings: Mapping[str, Any],
        sync_on_compute: bool,
    ) -> None:
        super().__init__()
        self._suite = suite
        self._bare_array_name = bare_array_name
        self._class_count = class_count
        self._settings = dict(settings)
        if suite.wants.names:
            self._settings["only"] = sorted(suite.wants.names)
        self.sync_on_compute = sync_on_compute
        self._images: list[_ScoredImage] = []
        self._values_by_rank_count: dict[int, dict[str, float]] = {}

        # Lightning lists a model's metrics only once, so these must exist before it logs the first.
        self._single_values = nn.ModuleList()
        for name in suite.wants.names or MEANINGS:
            if is_of_task(name, self._task):
                self._add_single_value(name)

    @override
    @torch.no_grad()
    def update(self, batch: Any, target: Any, unseen: Any = None) -> None:
        """Add a batch of B images. A batch that is refused adds nothing.

        Args:
            batch: One array or a mapping of arrays, as a method gives them, after an axis of B.
            target: (B, H, W) or (B, 1, H, W), or a list of B maps or Pillow images.
            unseen: A mask of that shape, of the positives of the `ood_*` metrics. Give one with
                every batch, or with none.
        """
        if not isinstance(batch, Mapping):
            batch = {self._bare_array_name: batch}
        targets = [self._standard_target(plane) for plane in planes_of(target, "The target")]
        arrays_by_image = _split_batch(batch, len(targets))
        masks = _out_of_distribution_masks(unseen, len(targets))

        new_images: list[_ScoredImage] = []
        for index, arrays in enumerate(arrays_by_image):
            with error_context(f"image {index} of the batch"):
                image = self._score(arrays, Truth(targets[index], unseen=masks[index]))
                _check_alike([*self._images[:1], *new_images[:1], image])
            new_images.append(image)
        self._add(new_images)

    @override
    @torch.jit.unused
    def forward(self, batch: Any, target: Any, unseen: Any = None) -> dict[str, float]:
        """Add a batch as `update` does, and return every metric of that batch, on this rank."""
        earlier_count = len(self._images)
        self.update(batch, target, unseen)
        values = self._suite.values(summed(_statistics_of([self._images[earlier_count:]])))
        for single_value in self._each_single_value():
            single_value.keep_batch_value(values)
        return values

    @override
    def compute(self) -> dict[str, float]:
        """Return every metric of the images so far. An undefined metric is NaN.

        The images are gathered and summed again only if those of any rank have changed.
        """
        rank_count = self._rank_count()
        is_stale = rank_count not in self._values_by_rank_count
        if any(self._from_each_rank(is_stale)):
            total = summed(self._gathered_statistics())
            self._values_by_rank_count[rank_count] = self._suite.values(total)
        return dict(self._values_by_rank_count[rank_count])

    def intervals(self) -> dict[str, dict[str, float | None]]:
        """Return every metric's `value`, and the `low` and `high` of its 95% bootstrap interval.

        The images count as independent of each other.
        """
        return estimate(self._suite, self._gathered_statistics())

    @override
    def reset(self) -> None:
        """Forget all images."""
        super().reset()
        self._images = []
        self._values_by_rank_count = {}
        for single_value in self._each_single_value():
            single_value.keep_batch_value({})

    @override
    def merge_state(self, other: Self) -> None:  # type: ignore[override]
        """Add the images of another meter that has the same settings."""
        _check_alike([*self._images[:1], *other._images[:1]])
        self._add(other._images)

    @override
    def __getitem__(self, name: str) -> MeterValue:  # type: ignore[override]
        """Return one metric, such as `miou` or `iou/road`, for Lightning's `self.log`."""
        for single_value in self._each_single_value():
            if single_value.name == name:
                return single_value
        choice = choice_of(name) or name
        checked_choice([choice], self._task)
        require(self._suite.wants(choice), f"This meter has no {name}. Add '{choice}' to its only.")
        return self._add_single_value(name)

    @override
    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings.items())
        return f"{type(self).__name__}({settings})"

    @override
    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # They may include the images of other ranks, which were not pickled.
        self._values_by_rank_count = {}

    @abstractmethod
    def _standard_target(self, target: Tensor) -> Tensor:
        """Return one image's target, with `VOID` or `HOLE` at the pixels that do not count."""

    def _score(self, arrays: Mapping[str, Any], truth: Truth) -> _ScoredImage:
        """Combine one image's samples on its target's device, and reduce them to statistics."""
        size = size_of(truth.target)
        device = truth.target.device
        form, given_samples = split_into_samples(arrays, self._class_count, size)
        samples = []
        for sample in given_samples:
            samples.append({name: to_device(array, device) for name, array in sample.items()})
        missing = form.missing(len(samples))
        check_upright(samples[0], size)

        weight_samples = (WeightSample.of_named_arrays(sample, form.family) for sample in samples)
        prediction = combine_samples(
            weight_samples,
            self._task,
            size,
            target=truth.target,
            missing=missing,
            keep_probabilities=self._suite.needs_probabilities,
        )

        kind = str(form)
        if missing == ("aleatoric",):
            kind += " of several samples"
        kind += ", without unseen" if truth.unseen is None else ", with unseen"
        kind += f", under {self._settings}"
        return _ScoredImage(self._suite.statistics(prediction, truth), kind)

    def _add(self, images: Sequence[_ScoredImage]) -> None:
        self._images += images
        self._values_by_rank_count = {}

    def _add_single_value(self, name: str) -> MeterValue:
        is_only_metric = set(self._suite.wants.names) == {name}
        single_value = MeterValue(self, name, is_only_metric)
        self._single_values.append(single_value)
        return single_value

    def _each_single_value(self) -> Iterable[MeterValue]:
        return cast(Iterable[MeterValue], self._single_values)

    def _rank_count(self) -> int:
        """Return how many ranks are merged. The `sync` of torchmetrics also asks for all."""
        if (self.sync_on_compute or self._is_synced) and dist.is_initialized():
            return dist.get_world_size()
        return 1

    def _from_each_rank(self, value: T) -> list[T]:
        """Return the value that each of the merged ranks gives."""
        by_rank = [value] * self._rank_count()
        if len(by_rank) > 1:
            dist.all_gather_object(by_rank, value)
        return by_rank

    def _gathered_statistics(self) -> list[Statistics]:
        """Return the statistics of every image, from all ranks if they are to be merged."""
        return _statistics_of(self._from_each_rank(self._images))


class SegmentationMeter(Meter):
    """Every metric of segmentation, accumulated over batches.

    `update` takes logits or probabilities of (B, C, h, w), or (B, T, C, h, w) with T weight
    samples, and labels of (B, H, W). With two classes, C may be 1, for a sigmoid. `compute` returns
    a float for each metric; `SegmentationMetrics` and the suite's measures define them.

    Args:
        classes: Their number, or their names. Of two unnamed classes, 0 is the background.
        from_logits: Whether a bare array holds logits, or else probabilities. It is never guessed.
        ignore_index: The label of the pixels that do not count.
        bins: The number of bins of `ece`.
        only: The metrics that are wanted, by name. No work is done for the others.
        sync_on_compute: Under torch.distributed, merge all ranks. Each must then call `compute`.
    """

    _task = "segmentation"

    def __init__(
        self,
        classes: int | Sequence[str],
        *,
        from_logits: bool = False,
        ignore_index: int | None = VOID,
        bins: int = TOP_CLASS_BINS,
        only: Sequence[str] = (),
        sync_on_compute: bool = True,
    ) -> None:
        given_names = range(classes) if isinstance(classes, int) else classes
        names = [str(name) for name in given_names]
        require(2 <= len(names) <= VOID, f"There must be 2 to {VOID} classes. A sigmoid has 2.")
        unscored = [name for index, name in enumerate(names) if index == ignore_index]
        metrics = SegmentationMetrics(names, unscored, bins)
        super().__init__(
            SegmentationSuite(metrics, only=only),
            bare_array_name="logits" if from_logits else "probs",
            class_count=len(names),
            settings={"names": names, "unscored": unscored, "bins": bins},
            sync_on_compute=sync_on_compute,
        )
        self._ignore_index = ignore_index
        self.dice_classes = metrics.dice_classes
        """The names of the classes that `dice` is the mean of."""

    @override
    def _standard_target(self, target: Tensor) -> Tensor:
        labels = target.long()
        if self._ignore_index is None:
            is_ignored = torch.zeros_like(labels, dtype=torch.bool)
        else:
            is_ignored = labels == self._ignore_index
        is_class = (labels == target) & (labels >= 0) & (labels < self._class_count)
        is_stray = ~(is_class | is_ignored)
        if is_stray.any():
            raise UserError(
                f"The target holds {target[is_stray][:1].tolist()}, which is neither a class from "
                f"0 to {self._class_count - 1} nor the ignore_index, {self._ignore_index}."
            )
        return labels.to(torch.uint8).masked_fill_(is_ignored, VOID)


class DepthMeter(Meter):
    """Every metric of depth, accumulated over batches.

    `update` takes depths in metres of (B, h, w), or a mapping with their `mean` and `variance`, and
    targets of (B, H, W). `compute` returns a float for each metric; `DepthMetrics` and the suite's
    measures define them.

    Args:
        depth_range: Only targets strictly inside it count, and predictions are clamped to it.
        average: Whether the errors pool all pixels, or are found for each image and then averaged.
        ignore_index: A value that marks a hole. What is not finite and positive is a hole anyway.
        only: The metrics that are wanted, by name. No work is done for the others.
        sync_on_compute: Under torch.distributed, merge all ranks. Each must then call `compute`.
    """

    _task = "depth"

    def __init__(
        self,
        depth_range: Sequence[float] | None = None,
        *,
        average: Literal["pixel", "image"] = "pixel",
        ignore_index: float | None = None,
        only: Sequence[str] = (),
        sync_on_compute: bool = True,
    ) -> None:
        range_ends = [] if depth_range is None else [float(end) for end in depth_range]
        super().__init__(
            DepthSuite(DepthMetrics(depth_range, average), only=only),
            bare_array_name="mean",
            class_count=0,
            settings={"depth_range": range_ends, "average": average},
            sync_on_compute=sync_on_compute,
        )
        self._ignore_index = HOLE if ignore_index is None else ignore_index

    @override
    def _standard_target(self, target: Tensor) -> Tensor:
        # The mark is compared in the target's own type, to which it was rounded.
        return to_widest_float(target).masked_fill(target == self._ignore_index, HOLE)


def _split_batch(batch: Mapping[str, Any], image_count: int) -> list[dict[str, Any]]:
    """Return each image's arrays. An entry without axes, such as `family`, holds for all images."""
    images = [dict(batch) for _ in range(image_count)]
    for name, stack in batch.items():
        if getattr(stack, "ndim", 0) == 0:
            continue
        require(
            len(stack) == image_count,
            f"'{name}' has {len(stack)} images, and the target has {image_count}.",
        )
        for index, image in enumerate(images):
            image[name] = stack[index]
    return images


def _out_of_distribution_masks(unseen: Any, image_count: int) -> Sequence[Tensor | None]:
    """Return each image's (H, W) boolean mask, or None for each image if no masks are given."""
    if unseen is None:
        return [None] * image_count
    masks = []
    for plane in planes_of(unseen, "unseen"):
        mask = plane.bool()
        require(
            bool((plane == mask).all()),
            "unseen holds more than 0 and 1. Give a pixel that must not count 0 there, and the "
            "ignore_index in the target.",
        )
        masks.append(mask)
    require(
        len(masks) == image_count,
        f"unseen has {len(masks)} images, and the target has {image_count}.",
    )
    return masks


def _statistics_of(by_rank: Sequence[Sequence[_ScoredImage]]) -> list[Statistics]:
    """Return the statistics of the ranks' images, in one list."""
    require(any(by_rank), "There is nothing to compute yet. Call update first.")
    _check_alike([images[0] for images in by_rank if images])
    return [image.statistics for images in by_rank for image in images]


def _check_alike(images: Sequence[_ScoredImage]) -> None:
    """Refuse images whose statistics cannot be added to those of the first."""
    for image in images:
        require(
            image.kind == images[0].kind,
            f"It has {image.kind}, unlike the images before it, which have {images[0].kind}.",
        )
