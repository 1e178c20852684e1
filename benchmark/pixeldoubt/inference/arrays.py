"""Weight samples as named arrays, which is how any method from outside gives them."""

import math
import re
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.precision import widest_float
from pixeldoubt.common.resampling import Size, interpolated, size_of
from pixeldoubt.errors import UserError, look_up, require
from pixeldoubt.inference import axes
from pixeldoubt.inference.prediction import KINDS, MAPS, MASKS, SCORE
from pixeldoubt.inference.underflow import RULED_OUT, widened_if_sure
from pixeldoubt.likelihoods import ClassDistribution, DepthDistribution
from pixeldoubt.likelihoods.distributions import base_distribution, entropy, with_moments
from pixeldoubt.likelihoods.families import FAMILIES, Family

Arrays = dict[str, Tensor]
"""One weight sample. Each is (1, channels, h, w), on a grid of its own that spans the image."""

MOST_SAMPLES = 1000
_OF_CLASSES = "probs", "logits", "epistemic", MASKS, axes.SAMPLE_COUNT
_OF_DEPTH = "mean", "variance", "family", "dof", "epistemic", axes.SAMPLE_COUNT
_HALF_PRECISION = 0.005
"""How far rounding to 16 bits may have moved a sum of probabilities, or a share of a whole."""
_SINGLE_PRECISION = 1e-5


class Form(NamedTuple):
    """What all the samples of one method have in common."""

    names: tuple[str, ...]
    family: str | None
    """Of a depth."""

    def __str__(self) -> str:
        return ", ".join(map(repr, self.names)) + f" in the family {self.family}" * bool(
            self.family
        )

    @property
    def predicts(self) -> bool:
        """Or else it has scores alone."""
        return not all(name.startswith(SCORE) for name in self.names)

    @property
    def lacks_variance(self) -> bool:
        return "mean" in self.names and "variance" not in self.names

    def missing(self, samples: int) -> tuple[str, ...]:
        """The maps that so many samples of this form cannot give."""
        if not self.predicts:
            return MAPS
        return MAPS[1 : 2 if samples > 1 else 3] if self.lacks_variance else ()


def is_known(name: str, classes: int | None) -> bool:
    """`classes` is None where it is not known yet."""
    keys = _OF_CLASSES + _OF_DEPTH if classes is None else _OF_CLASSES if classes else _OF_DEPTH
    return name in keys or name.startswith(SCORE)


def classes_in(given: Mapping[str, Any]) -> int:
    """How many a method has, by what it gives. 0 is for depth."""
    shapes = [list(getattr(given[x], "shape", ())) for x in ("probs", "logits") if x in given]
    return 0 if "mean" in given else max([2, *(x[-3] for x in shapes if len(x) > 2)])


def split_into_samples(
    given: Mapping[str, Any], classes: int, size: Size | None = None
) -> tuple[Form, Iterator[Arrays]]:
    """One image's arrays, with or without a leading axis of samples, checked.

    Args:
        classes: How many there are; 0 for depth.
        size: The image's, if it is known.
    """
    given = {str(name): value for name, value in given.items() if value is not None}
    form = _form_of(given, classes)
    is_count_stated = axes.SAMPLE_COUNT in given
    if "probs" in given and not is_count_stated:
        given["probs"] = axes.with_classes_as_channels(_array("probs", given["probs"]), classes)
    stacks = {name: _stack(name, given[name], classes) for name in form.names if name != MASKS}
    _check_axes(stacks, size)
    count = max(len(x) for k, x in stacks.items() if not (form.predicts and k.startswith(SCORE)))
    if is_count_stated:
        require(
            np.ravel(given[axes.SAMPLE_COUNT]).tolist() == [count],
            f"'{axes.SAMPLE_COUNT}' is {given[axes.SAMPLE_COUNT]!r:.40}, but the arrays hold "
            f"{count} sample(s). It must be the length of their leading axis.",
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
    samples = ({k: _tensor(k, x[i % len(x)]) for k, x in stacks.items()} for i in range(count))
    masks = [{MASKS: _masks(given[MASKS], classes)}] if MASKS in given else []
    return form, (_checked(x) | y for x, y in zip_longest(samples, masks, fillvalue=Arrays()))


def check_upright(arrays: Arrays, size: Size) -> None:
    """A map of another size may be of any shape, as a network with a fixed input gives it."""
    height, width = size
    require(
        height == width or (width, height) not in map(size_of, arrays.values()),
        f"A map is {width} high and {height} wide. Transpose it.",
    )
    if (masks := arrays.get(MASKS)) is not None:
        sizes = {size, *(size_of(x) for name, x in arrays.items() if name != MASKS)}
        require(
            size_of(masks) in sizes or masks.shape[1:3] not in sizes,
            f"'{MASKS}' has the shape {tuple(masks.shape[1:])}. It must be (S, h, w).",
        )


def distribution_of(
    arrays: Arrays, family: str | None, size: Size | None
) -> ClassDistribution | DepthDistribution:
    """At `size`, or else at the arrays' own. A depth that has no variance gets NaN for one."""
    main = next(arrays[name] for name in ("probs", "logits", "mean") if name in arrays)
    maps = {
        name: interpolated(x, size or size_of(main))
        for name, x in arrays.items()
        if not name.startswith(SCORE) and name != MASKS
    }
    logits, probabilities = maps.pop("logits", None), maps.pop("probs", None)
    planes = {name: x[:, 0] for name, x in maps.items()}
    if family:
        shape, mean = family.removeprefix("log_"), planes["mean"]
        variance = planes.get("variance", torch.full_like(mean, math.nan))
        kind = Family(shape, shape != family, planes.get("dof"))
        return with_moments(kind, mean, variance, planes.get("epistemic"))
    probabilities = probabilities if logits is None else logits.softmax(1)
    assert probabilities is not None
    if (epistemic := planes.get("epistemic")) is not None:
        epistemic = epistemic.to(probabilities).minimum(entropy(probabilities))
    return ClassDistribution(probabilities, logits, epistemic=epistemic)


def arrays_of(sample: ClassDistribution | DepthDistribution) -> dict[str, Any]:
    """The other way round, without the axis of the batch."""
    found: dict[str, Any]
    if isinstance(sample, ClassDistribution):
        found = {"probs": sample.probabilities, "epistemic": sample.epistemic}
    else:
        base = base_distribution(sample)
        found = {"mean": base.prediction, "epistemic": base.epistemic, "dof": sample.family.dof}
        found |= {"family": sample.family.name}
        found |= {} if base.variance.isnan().all() else {"variance": base.variance}
    return {k: x[0] if isinstance(x, Tensor) else x for k, x in found.items() if x is not None}


def _form_of(given: dict[str, Any], classes: int) -> Form:
    for name in given:
        if not is_known(name, classes):
            look_up(
                "key", name, dict.fromkeys([*(_OF_CLASSES if classes else _OF_DEPTH), "score_NAME"])
            )
        require(
            not name.startswith(SCORE)
            or bool(
                re.fullmatch(rf"{SCORE}(?!({'|'.join(KINDS)}|v\d+)$)[\w-]{{1,64}}", name, re.A)
            ),
            f"Rename '{name}'. A score's name is of letters, digits and _, and none of "
            f"{', '.join(KINDS)} and v1.",
        )
    form = Form(tuple(sorted(given.keys() - {"family", axes.SAMPLE_COUNT})), None)
    require(
        len(given.keys() & {"probs", "logits", "mean"}) == 1
        or (bool(form.names) and not form.predicts),
        f"It holds {', '.join(map(repr, given)) or 'nothing'}. Give "
        + (
            "either 'probs' or 'logits'"
            if classes
            else "'mean', with its 'variance' if you have one"
        )
        + ", or scores alone.",
    )
    if "mean" not in given:
        return form
    family = np.ravel(given.get("family", "gaussian")).astype(str)
    require(family.size == 1, f"'family' must be one of {', '.join(FAMILIES)}.")
    look_up("family", family[0], dict.fromkeys(FAMILIES))
    require(
        family[0].endswith("student_t") == ("dof" in given),
        f"Its family is {family[0]}. Give 'dof' with student_t, and with no other.",
    )
    require("epistemic" not in given or "variance" in given, "'epistemic' needs a 'variance'.")
    return form._replace(family=str(family[0]))


def _array(name: str, value: Any) -> Any:
    """Return the value as an array or a tensor of real numbers, without a copy."""
    require(hasattr(value, "__array__") or np.isscalar(value), f"'{name}' is no array or tensor.")
    require(not np.ma.is_masked(value), f"'{name}' is partly masked. Every pixel needs a value.")
    array = value.detach() if isinstance(value, Tensor) else np.asarray(value)
    is_real = not array.is_complex() if isinstance(array, Tensor) else array.dtype.kind in "biuf"
    require(is_real, f"'{name}' is of the type {array.dtype}. Give real numbers.")
    return array


def _stack(name: str, value: Any, classes: int) -> Any:
    """As (T, channels, h, w), without a copy."""
    array = _array(name, value)
    shape = tuple(array.shape)
    if name == "dof" and shape in ((), (1,)):
        return array.reshape(1, 1, 1, 1)
    if name in ("probs", "logits"):
        is_right = len(shape) in (3, 4) and shape[-3] in (classes, 1 if classes == 2 else classes)
        layout, channels = f"{classes}, h, w", shape[-3] if is_right else 0
    else:
        has_channels_last = len(shape) == 3 and shape[2] <= 4 < min(shape[:2])
        is_right = len(shape) in (2, 3) or (len(shape) == 4 and shape[1] == 1)
        is_right, layout, channels = is_right and not has_channels_last, "h, w", 1
    expected = "(S, h, w)" if name == MASKS else f"({layout}) or (T, {layout})"
    require(is_right and min(shape) > 0, f"'{name}' has the shape {shape}. It must be {expected}.")
    return array.reshape(-1, channels, *shape[-2:])


def _check_axes(stacks: Mapping[str, Any], size: Size | None) -> None:
    """Refuse a leading axis that is not of weight samples."""
    for name, stack in stacks.items():
        if size is not None:
            axes.check_samples_first(name, stack, size)
        if name.startswith(SCORE):
            axes.check_score_samples(name, stack)


def _masks(value: Any, classes: int) -> Tensor:
    """As (1, S, h, w). They go with the first of a mapping's weight samples."""
    stack = _stack(MASKS, value, classes)[:, 0]
    require(len(stack) <= MOST_SAMPLES, f"There are over {MOST_SAMPLES} '{MASKS}'. Give fewer.")
    masks = []
    for labels in (_tensor(MASKS, each) for each in stack):
        require(
            bool(((labels == labels.round()) & (labels >= 0) & (labels < classes)).all()),
            f"'{MASKS}' must hold the indices of classes, from 0 to {classes - 1}.",
        )
        masks.append(labels.to(torch.uint8))
    return torch.stack(masks, dim=1)


def _tensor(name: str, array: Any) -> Tensor:
    """A copy, as the method may use its array again. A score may need every digit."""
    is_single = name in ("probs", "logits") and array.itemsize < 8
    if isinstance(array, Tensor):
        return array.to(torch.float32 if is_single else widest_float(array.device), copy=True)[None]
    return torch.from_numpy(array.astype(np.float32 if is_single else float, order="C"))[None]


def _checked(arrays: Arrays) -> Arrays:
    for name, values in arrays.items():
        require(not values.isnan().any(), f"There is NaN in '{name}'. Every pixel needs a value.")
        infinite = values.isposinf() if name == "logits" else values.isinf()
        require(not infinite.any(), f"There is infinity in '{name}'. Check for an overflow.")
        if name in ("probs", "variance", "epistemic") and values.min() < 0:
            fix = {"probs": "Give logits as 'logits'.", "variance": "Give σ², not its logarithm."}
            raise UserError(
                f"There is a negative value in '{name}': {values.min():.3g}. "
                + fix.get(name, "If rounding made it, clip it at 0.")
            )
    if "logits" in arrays:
        arrays["logits"] = widened_if_sure(_logits(arrays["logits"]))
    if "probs" in arrays:
        arrays["probs"] = _probabilities(arrays["probs"])
    if "dof" in arrays:
        require(bool(arrays["dof"].min() > 2), "At a 'dof' of 2 or less there is no variance.")
    if "epistemic" in arrays:
        _check_part(arrays)
    return arrays


def _logits(logits: Tensor) -> Tensor:
    """Refuse probabilities, as shares, percent or bytes, that a second softmax would change."""
    least, most = map(float, logits.aminmax())
    fault = "'logits' holds probabilities: {}. Give them as 'probs', from 0 to 1."
    if logits.shape[1] == 1:
        require(not 0 <= least < 0.1 < 0.9 < most <= 1, fault.format("they span just 0 to 1"))
        return torch.cat([torch.zeros_like(logits), logits], dim=1).clamp(min=RULED_OUT)
    require(not logits.amax(1).isneginf().any(), "At one pixel, all 'logits' are −infinity.")
    for whole, rounding in ((1, 0.1), (100, 0.03), (255, 0.03)) if least >= 0 else ():
        require(
            most > whole * (1 + _HALF_PRECISION)
            or bool((logits.sum(1) / whole - 1).abs().median() > rounding)
            or bool((logits / whole - logits.softmax(1)).abs().max() < _SINGLE_PRECISION),
            fault.format(f"they are never negative, and sum to about {whole} at a pixel"),
        )
    return logits.clamp(min=RULED_OUT)


def _probabilities(probabilities: Tensor) -> Tensor:
    if probabilities.shape[1] == 1:  # of a sigmoid
        probabilities = torch.cat([(1 - probabilities).clamp(min=0), probabilities], dim=1)
    sums = probabilities.sum(1, keepdim=True)
    gaps = (sums - 1).abs()
    require(
        bool(gaps.max() <= _HALF_PRECISION),
        f"'probs' sums to {sums.flatten()[gaps.argmax()]:.4g} over the classes, and not to 1. "
        "Give logits as 'logits'.",
    )
    return probabilities / sums if gaps.max() > _SINGLE_PRECISION else probabilities


def _check_part(arrays: Arrays) -> None:
    if "variance" in arrays:
        name, whole = "variance", arrays["variance"]
    else:
        probabilities = arrays["probs"] if "probs" in arrays else arrays["logits"].softmax(1)
        name, whole = "entropy in nats", entropy(probabilities)[:, None] + _HALF_PRECISION
    part = arrays["epistemic"].to(whole)
    require(
        size_of(part) == size_of(whole) and bool((part <= whole * (1 + _HALF_PRECISION)).all()),
        f"'epistemic' is above the {name}, or of another size. It must be a part of it.",
    )
