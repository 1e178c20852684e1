"""Weight samples as named arrays, which is how any method from outside gives them.

This module checks the arrays' names, and converts between arrays and distributions. `axes.py`
reads their shapes, and `array_values.py` checks their values.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size, resample_without_antialiasing, size_of
from pixeldoubt.errors import look_up, require, unknown_name_error
from pixeldoubt.inference import axes
from pixeldoubt.inference.array_values import checked_labels, checked_sample
from pixeldoubt.inference.axes import SAMPLE_COUNT, Array
from pixeldoubt.inference.prediction import MAPS, MASKS, SCORE_PREFIX, UNCERTAINTY_KINDS
from pixeldoubt.likelihoods import ClassDistribution, DepthDistribution
from pixeldoubt.likelihoods.distributions import base_distribution, entropy, with_moments
from pixeldoubt.likelihoods.families import FAMILIES, Family

Arrays = dict[str, Tensor]
"""One weight sample. Each array is (1, channels, h, w), on its own grid that spans the image."""

MOST_SAMPLES = 1000
"""The limit on the weight samples of one image, and on its sampled masks."""

_SEGMENTATION_KEYS = "probs", "logits", "epistemic", MASKS, SAMPLE_COUNT
_DEPTH_KEYS = "mean", "variance", "family", "dof", "epistemic", SAMPLE_COUNT
_PREDICTION_KEYS = "probs", "logits", "mean"
"""A method gives exactly one of these, unless it has scores alone."""
_SCORE_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_VERSION = re.compile(r"v\d+", re.ASCII)


class Form(NamedTuple):
    """What all the samples of one method have in common."""

    names: tuple[str, ...]
    """The names of the arrays, sorted."""
    family: str | None
    """The family of a depth's distribution. None if there is no depth."""

    def __str__(self) -> str:
        names = ", ".join(repr(name) for name in self.names)
        return names if self.family is None else f"{names} in the family {self.family}"

    @property
    def predicts(self) -> bool:
        """Whether the samples hold a prediction, and not scores alone."""
        return not all(name.startswith(SCORE_PREFIX) for name in self.names)

    @property
    def lacks_variance(self) -> bool:
        """Whether the samples hold a depth without a variance."""
        return "mean" in self.names and "variance" not in self.names

    def missing(self, samples: int) -> tuple[str, ...]:
        """Return the names of the maps that so many samples of this form cannot give."""
        if not self.predicts:
            return MAPS
        if not self.lacks_variance:
            return ()
        return ("aleatoric",) if samples > 1 else ("aleatoric", "epistemic")


def is_known_key(name: str, classes: int | None) -> bool:
    """Whether a method may give an array of this name.

    Args:
        classes: The number of classes, 0 for depth, or None if the task is not known yet.
    """
    return name in _keys_for(classes) or name.startswith(SCORE_PREFIX)


def classes_in(named: Mapping[str, Any]) -> int:
    """Return the number of classes that a method's unchecked arrays imply, or 0 for depth."""
    if "mean" in named:
        return 0
    classes = 2  # for the one channel of a sigmoid, or scores alone
    for name in "probs", "logits":
        shape: tuple[int, ...] = getattr(named.get(name), "shape", ())
        if len(shape) >= 3:
            classes = max(classes, shape[-3])
    return classes


def split_into_samples(
    named: Mapping[str, Any], classes: int, size: Size | None = None
) -> tuple[Form, Iterator[Arrays]]:
    """Return the `Form` of one image's arrays (their names and family), and their weight samples.

    Names and shapes are checked at once. Each sample is copied and checked when it is read.

    Args:
        named: Arrays or tensors, with or without a leading axis of samples. None counts as absent.
        classes: The number of classes, or 0 for depth.
        size: The image's size, if it is known.
    """
    arrays = {str(name): value for name, value in named.items() if value is not None}
    form = _form_of(arrays, classes)
    if "probs" in arrays and SAMPLE_COUNT not in arrays:
        # Unlike logits, probabilities show which axis holds the classes: they sum to 1 along it.
        probabilities = axes.as_array("probs", arrays["probs"])
        arrays["probs"] = axes.with_classes_as_channels(probabilities, classes)

    stacks = {
        name: axes.as_stack(name, arrays[name], classes) for name in form.names if name != MASKS
    }
    axes.check_leading_axes(stacks, size)
    count = _count_samples(stacks, form, stated_count=arrays.get(SAMPLE_COUNT))
    masks = _checked_masks(arrays[MASKS], classes) if MASKS in arrays else None
    return form, _samples(stacks, count, masks)


def check_upright(arrays: Arrays, size: Size) -> None:
    """Refuse a map that has the image's size transposed, and masks that have their samples last.

    Any other size is allowed, since a network with a fixed input gives maps of its own shape.
    """
    height, width = size
    require(
        height == width or all(size_of(array) != (width, height) for array in arrays.values()),
        f"A map is {width} high and {height} wide. Transpose it.",
    )
    if MASKS not in arrays:
        return
    masks = arrays[MASKS]
    likely_sizes = {size, *(size_of(array) for name, array in arrays.items() if name != MASKS)}
    has_samples_last = masks.shape[1:3] in likely_sizes and size_of(masks) not in likely_sizes
    require(
        not has_samples_last,
        f"'{MASKS}' has the shape {tuple(masks.shape[1:])}. It must be (S, h, w).",
    )


def distribution_of(
    arrays: Arrays, family: str | None, size: Size | None
) -> ClassDistribution | DepthDistribution:
    """Return the distribution that one checked sample stands for.

    Args:
        family: The name of a depth's family, or None for classes.
        size: The distribution's size. By default it is that of the array with the prediction.
    """
    if size is None:
        size = next(size_of(arrays[name]) for name in _PREDICTION_KEYS if name in arrays)
    resized = {
        name: resample_without_antialiasing(array, size)
        for name, array in arrays.items()
        if not name.startswith(SCORE_PREFIX) and name != MASKS
    }
    if family is None:
        return _class_distribution(resized)
    return _depth_distribution(resized, family)


def arrays_of(sample: ClassDistribution | DepthDistribution) -> dict[str, Any]:
    """Return the named arrays that stand for a distribution, without its batch axis of one."""
    if isinstance(sample, ClassDistribution):
        return _without_batch_axis({"probs": sample.probabilities, "epistemic": sample.epistemic})
    base = base_distribution(sample)
    named = _without_batch_axis(
        {"mean": base.prediction, "epistemic": base.epistemic, "dof": sample.family.dof}
    )
    named["family"] = sample.family.name
    variance = base.variance
    if not variance.isnan().all():
        named["variance"] = variance[0]
    return named


def _without_batch_axis(tensors: Mapping[str, Tensor | None]) -> dict[str, Any]:
    return {name: tensor[0] for name, tensor in tensors.items() if tensor is not None}


def _class_distribution(arrays: Arrays) -> ClassDistribution:
    logits = arrays.get("logits")
    probabilities = arrays["probs"] if logits is None else logits.softmax(1)
    epistemic = None
    if "epistemic" in arrays:
        # Rounding or resizing may have lifted the part above the whole.
        epistemic = arrays["epistemic"][:, 0].to(probabilities).minimum(entropy(probabilities))
    return ClassDistribution(probabilities, logits, epistemic=epistemic)


def _depth_distribution(arrays: Arrays, family_name: str) -> DepthDistribution:
    """Return the member of a family. A depth that has no variance gets NaN for one."""
    planes = {name: array[:, 0] for name, array in arrays.items()}
    mean = planes["mean"]
    variance = planes["variance"] if "variance" in planes else torch.full_like(mean, math.nan)
    is_logarithmic = family_name.startswith("log_")
    family = Family(family_name.removeprefix("log_"), is_logarithmic, planes.get("dof"))
    return with_moments(family, mean, variance, planes.get("epistemic"))


def _keys_for(classes: int | None) -> tuple[str, ...]:
    """Return the names that a task allows, besides those of scores."""
    if classes is None:
        return _SEGMENTATION_KEYS + _DEPTH_KEYS
    return _SEGMENTATION_KEYS if classes > 0 else _DEPTH_KEYS


def _form_of(arrays: Mapping[str, Any], classes: int) -> Form:
    """Return the form of the arrays, and refuse names that are unknown or do not go together."""
    for name in arrays:
        if name.startswith(SCORE_PREFIX):
            _check_score_name(name)
        elif not is_known_key(name, classes):
            raise unknown_name_error("key", name, [*_keys_for(classes), f"{SCORE_PREFIX}NAME"])

    names = tuple(sorted(arrays.keys() - {"family", SAMPLE_COUNT}))
    has_one_prediction = len(arrays.keys() & _PREDICTION_KEYS) == 1
    has_scores_alone = bool(names) and all(name.startswith(SCORE_PREFIX) for name in names)
    held = ", ".join(repr(name) for name in arrays) if arrays else "nothing"
    if classes > 0:
        wanted = "either 'probs' or 'logits'"
    else:
        wanted = "'mean', with its 'variance' if you have one"
    require(
        has_one_prediction or has_scores_alone, f"It holds {held}. Give {wanted}, or scores alone."
    )
    return Form(names, family=_family_of(arrays) if "mean" in arrays else None)


def _check_score_name(key: str) -> None:
    """Refuse a name that would not suit a file, or that has another meaning in a metric's name."""
    name = key.removeprefix(SCORE_PREFIX)
    is_reserved = name in UNCERTAINTY_KINDS or _VERSION.fullmatch(name) is not None
    require(
        _SCORE_NAME.fullmatch(name) is not None and not is_reserved,
        f"Rename '{key}'. A score's name is of letters, digits and _, and none of "
        f"{', '.join(UNCERTAINTY_KINDS)} and v1.",
    )


def _family_of(arrays: Mapping[str, Any]) -> str:
    """Return the name of a depth's family, and refuse arrays that do not suit it."""
    stated = np.ravel(arrays.get("family", "gaussian")).astype(str)  # a file holds it as an array
    require(stated.size == 1, f"'family' must be one of {', '.join(FAMILIES)}.")
    family = str(stated[0])
    look_up("family", family, dict.fromkeys(FAMILIES))
    require(
        family.endswith("student_t") == ("dof" in arrays),
        f"Its family is {family}. Give 'dof' with student_t, and with no other.",
    )
    require("epistemic" not in arrays or "variance" in arrays, "'epistemic' needs a 'variance'.")
    return family


def _count_samples(stacks: Mapping[str, Array], form: Form, stated_count: Any) -> int:
    """Return the number of weight samples, and refuse stacks that leave it in doubt."""
    # Scores decide the number only if there is nothing else.
    deciding = [name for name in stacks if not (form.predicts and name.startswith(SCORE_PREFIX))]
    count = max(len(stacks[name]) for name in deciding)

    if stated_count is not None:
        require(
            np.ravel(stated_count).tolist() == [count],
            f"'{SAMPLE_COUNT}' is {stated_count!r:.40}, but the arrays hold {count} sample(s). "
            "It must be the length of their leading axis.",
        )
    elif "logits" in stacks:
        axes.check_logits(stacks["logits"])
    elif form.lacks_variance:
        axes.check_depths_without_variance(stacks["mean"])

    require(count <= MOST_SAMPLES, f"There are {count} samples. Give at most {MOST_SAMPLES}.")
    for name, stack in stacks.items():
        require(
            len(stack) in (1, count),
            f"'{name}' has {len(stack)} samples, and another array has {count}. Give each as many.",
        )
    return count


def _checked_masks(value: Any, classes: int) -> Tensor:
    """Return a method's sampled masks as (1, S, h, w) of uint8."""
    stack = axes.as_stack(MASKS, value, classes)[:, 0]
    require(len(stack) <= MOST_SAMPLES, f"There are over {MOST_SAMPLES} '{MASKS}'. Give fewer.")
    return torch.stack([checked_labels(mask, classes) for mask in stack], dim=1)


def _samples(stacks: Mapping[str, Array], count: int, masks: Tensor | None) -> Iterator[Arrays]:
    """Yield each checked sample. A stack of one serves every sample. The first gets the masks."""
    for index in range(count):
        sample = checked_sample({name: stack[index % len(stack)] for name, stack in stacks.items()})
        if index == 0 and masks is not None:
            sample[MASKS] = masks
        yield sample
        del sample  # before the next is made
