"""The metrics for anyone's own loop, with the habits of torchmetrics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
import torch.distributed as dist
from torch import Tensor

from pixeldoubt.common.precision import to_device, to_widest_float
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.targets import HOLE, VOID, Task
from pixeldoubt.errors import error_context, require
from pixeldoubt.inference.arrays import check_upright, split_into_samples
from pixeldoubt.inference.combining import combine_samples
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.metrics.batches import planes_of
from pixeldoubt.metrics.bootstrap import estimate
from pixeldoubt.metrics.depth import DepthMetrics
from pixeldoubt.metrics.pixels import Truth
from pixeldoubt.metrics.segmentation import TOP_CLASS_BINS, SegmentationMetrics
from pixeldoubt.metrics.suite import DepthSuite, SegmentationSuite, Suite
from pixeldoubt.metrics.sums import Statistics, summed


class _Image(NamedTuple):
    statistics: Statistics
    kind: str
    """Images add up only if this is the same."""


class Meter(ABC):
    """Keeps each image's sums, and no pixel.

    Args:
        sync_on_compute: Under torch.distributed, merge all ranks. Each must then call `compute`.
    """

    _task: ClassVar[Task]

    def __init__(
        self,
        suite: Suite[Any],
        key: str,
        classes: int,
        sync_on_compute: bool,
        settings: dict[str, Any],
    ) -> None:
        self._suite, self._key, self._classes = suite, key, classes
        self._settings = settings | (
            {"only": sorted(suite.wants.names)} if suite.wants.names else {}
        )
        self.sync_on_compute = sync_on_compute
        self.reset()

    def reset(self) -> None:
        self._images: list[_Image] = []

    @torch.no_grad()
    def update(self, batch: Any, target: Any, unseen: Any = None) -> None:
        """Add a batch. A bad one adds nothing.

        Args:
            batch: One array or a mapping of arrays, as a method gives them, after an axis of B.
            target: (B, H, W) or (B, 1, H, W), or a list of B maps or Pillow images.
            unseen: A mask of that shape, of the positives of the `ood_*` metrics. Give one with
                every batch, or with none.
        """
        arrays = dict(batch) if isinstance(batch, Mapping) else {self._key: batch}
        targets = [self._target(plane) for plane in planes_of(target, "The target")]
        stacks = {name: x for name, x in arrays.items() if getattr(x, "ndim", 0)}
        for name, stack in stacks.items():
            require(
                len(stack) == len(targets),
                f"'{name}' has {len(stack)} images, and the target has {len(targets)}.",
            )
        masks: Sequence[Tensor | None] = [None] * len(targets)
        if unseen is not None:
            masks = [_mask(plane) for plane in planes_of(unseen, "unseen")]
        require(
            len(masks) == len(targets),
            f"unseen has {len(masks)} images, and the target has {len(targets)}.",
        )
        found = []
        for index, (truth, mask) in enumerate(zip(targets, masks, strict=True)):
            with error_context(f"image {index} of the batch"):
                given = arrays | {name: stack[index] for name, stack in stacks.items()}
                found.append(self._image(given, Truth(truth, unseen=mask)))
                _check_alike(self._images[:1] + found[:1] + found[-1:])
        self._images += found

    def merge_state(self, other: Self) -> None:
        """Add the images of another one that was made alike."""
        _check_alike(self._images[:1] + other._images[:1])
        self._images += other._images

    def compute(self) -> dict[str, float]:
        """Every metric of the images so far. An undefined one is NaN."""
        return self._suite.values(summed(self._gathered()))

    def intervals(self) -> dict[str, dict[str, float | None]]:
        """The same as `estimate` gives them, with images that count as independent."""
        return estimate(self._suite, self._gathered())

    @abstractmethod
    def _target(self, given: Tensor) -> Tensor:
        """Return one image's target as `common.targets` has it."""

    def _image(self, given: Mapping[str, Any], truth: Truth) -> _Image:
        size = size_of(truth.target)
        form, stream = split_into_samples(given, self._classes, size)
        samples = [
            {k: to_device(x, truth.target.device) for k, x in each.items()} for each in stream
        ]
        missing = form.missing(len(samples))
        check_upright(samples[0], size)
        prediction = combine_samples(
            (WeightSample.of_named_arrays(arrays, form.family) for arrays in samples),
            self._task,
            size,
            target=truth.target,
            missing=missing,
        )
        kind = f"{form}{' of several samples' * (missing == ('aleatoric',))}"
        kind += f", with{'out' * (truth.unseen is None)} unseen, under {self._settings}"
        return _Image(self._suite.statistics(prediction, truth), kind)

    def _gathered(self) -> list[Statistics]:
        parts = [self._images]
        if self.sync_on_compute and dist.is_initialized():
            parts *= dist.get_world_size()
            dist.all_gather_object(parts, self._images)
        require(any(parts), "There is nothing to compute yet. Call update first.")
        _check_alike([part[0] for part in parts if part])
        return [image.statistics for part in parts for image in part]


class SegmentationMeter(Meter):
    """For (B, C, h, w), or (B, T, C, h, w) with weight samples. Of two classes, C may be 1.

    Args:
        classes: Their number, or their names. Of two unnamed classes, 0 is the background.
        from_logits: Whether a bare array holds logits, or else probabilities. It is never guessed.
        ignore_index: The label of the pixels that do not count.
        bins: Of `ece`.
        only: The metrics that are wanted, by name. No work is done for the others.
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
        names = list(map(str, range(classes) if isinstance(classes, int) else classes))
        require(2 <= len(names) <= VOID, f"There must be 2 to {VOID} classes. A sigmoid has 2.")
        unscored = [name for index, name in enumerate(names) if index == ignore_index]
        metrics = SegmentationMetrics(names, unscored, bins)
        suite = SegmentationSuite(metrics, only=only)
        key = "logits" if from_logits else "probs"
        settings = {"names": names, "unscored": unscored, "bins": bins}
        super().__init__(suite, key, len(names), sync_on_compute, settings)
        self._ignored = ignore_index
        self.dice_classes = metrics.dice_classes
        """The names of the classes that `dice` is the mean of."""

    def _target(self, given: Tensor) -> Tensor:
        labels = given.long()
        ignored = torch.zeros_like(given, dtype=torch.bool) | (labels == self._ignored)
        is_right = ignored | ((labels == given) & (labels >= 0) & (labels < self._classes))
        require(
            bool(is_right.all()),
            f"The target holds {given[~is_right][:1].tolist()}, which is neither a class from 0 to "
            f"{self._classes - 1} nor the ignore_index, {self._ignored}.",
        )
        return labels.masked_fill(ignored, VOID)


class DepthMeter(Meter):
    """For a mean in metres, (B, h, w), or a mapping with its `variance`.

    Args:
        depth_range: As for `DepthMetrics`, as is `average`.
        ignore_index: A value that marks a hole. What is not finite and positive is one anyway.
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
        suite = DepthSuite(DepthMetrics(depth_range, average), only=only)
        settings = {"depth_range": [*map(float, depth_range or ())], "average": average}
        super().__init__(suite, "mean", 0, sync_on_compute, settings)
        self._ignored = HOLE if ignore_index is None else ignore_index

    def _target(self, given: Tensor) -> Tensor:
        # The mark is compared in the target's own type, to which it was rounded.
        return to_widest_float(given).masked_fill(given == self._ignored, HOLE)


def _check_alike(images: Sequence[_Image]) -> None:
    for image in images:
        require(
            image.kind == images[0].kind,
            f"It has {image.kind}, unlike the images before it, which have {images[0].kind}.",
        )


def _mask(given: Tensor) -> Tensor:
    require(
        bool((given == given.bool()).all()),
        "unseen holds more than 0 and 1. Give a pixel that must not count 0 there, and the "
        "ignore_index in the target.",
    )
    return given.bool()
