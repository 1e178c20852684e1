"""Checks of the values in a method's named arrays, which catch the usual mix-ups."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.precision import widest_float
from pixeldoubt.common.resampling import size_of
from pixeldoubt.errors import UserError, require
from pixeldoubt.inference.axes import HALF_ROUNDING, Array
from pixeldoubt.inference.prediction import MASKS
from pixeldoubt.inference.underflow import RULED_OUT, widened_if_sure
from pixeldoubt.likelihoods.distributions import entropy

_SINGLE_ROUNDING = 1e-5
"""How far rounding to 32 bits may have moved a sum of probabilities."""
_FIX_FOR_NEGATIVE = {
    "probs": "Give logits as 'logits'.",
    "variance": "Give σ², not its logarithm.",
    "epistemic": "If rounding made it, clip it at 0.",
}
"""The arrays that cannot be negative, each with the advice for a user whose array is."""
_PROBABILITY_TOTALS = {1: 0.1, 100: 0.03, 255: 0.03}
"""What probabilities sum to as shares, percent and bytes, each with its relative tolerance."""


def checked_sample(arrays: Mapping[str, Array]) -> dict[str, Tensor]:
    """Return one sample's (channels, h, w) arrays as checked (1, channels, h, w) tensors.

    The one channel of a sigmoid becomes two classes.
    """
    sample = {name: _copy_as_tensor(name, array) for name, array in arrays.items()}
    for name, values in sample.items():
        _check_range(name, values)
    if "logits" in sample:
        sample["logits"] = widened_if_sure(_checked_logits(sample["logits"]))
    if "probs" in sample:
        sample["probs"] = _checked_probabilities(sample["probs"])
    if "dof" in sample:
        require(bool(sample["dof"].min() > 2), "At a 'dof' of 2 or less there is no variance.")
    if "epistemic" in sample:
        _check_epistemic_is_a_part(sample)
    return sample


def checked_labels(mask: Array, classes: int) -> Tensor:
    """Return one sampled (h, w) mask as (1, h, w) of uint8, and refuse what is no class index."""
    labels = _copy_as_tensor(MASKS, mask)
    is_class_index = (labels == labels.round()) & (labels >= 0) & (labels < classes)
    require(
        bool(is_class_index.all()),
        f"'{MASKS}' must hold the indices of classes, from 0 to {classes - 1}.",
    )
    return labels.to(torch.uint8)


def _copy_as_tensor(name: str, array: Array) -> Tensor:
    """Return a copy with a batch axis, since the method may use its own array again.

    Class maps are large, and so are float32 unless they came in 64 bits. All else is widened,
    because a score may need every digit.
    """
    as_float32 = name in ("probs", "logits") and array.itemsize < torch.float64.itemsize
    if isinstance(array, Tensor):
        dtype = torch.float32 if as_float32 else widest_float(array.device)
        return array.to(dtype, copy=True)[None]
    copy = array.astype(np.float32 if as_float32 else np.float64, order="C")
    return torch.from_numpy(copy)[None]


def _check_range(name: str, values: Tensor) -> None:
    """Refuse NaN, infinity, and negative values where those have no meaning."""
    least, greatest = (float(value) for value in values.aminmax())  # NaN if any value is
    require(not math.isnan(least), f"There is NaN in '{name}'. Every pixel needs a value.")
    # A logit of −infinity rules its class out.
    is_overflow = greatest == math.inf or (least == -math.inf and name != "logits")
    require(not is_overflow, f"There is infinity in '{name}'. Check for an overflow.")
    if name in _FIX_FOR_NEGATIVE and least < 0:
        raise UserError(
            f"There is a negative value in '{name}': {least:.3g}. {_FIX_FOR_NEGATIVE[name]}"
        )


def _checked_logits(logits: Tensor) -> Tensor:
    """Return finite logits of two or more classes, and refuse probabilities in their place."""
    if logits.shape[1] == 1:
        _check_not_sigmoid_output(logits)
        logits = torch.cat([torch.zeros_like(logits), logits], dim=1)
    else:
        require(not logits.amax(1).isneginf().any(), "At one pixel, all 'logits' are −infinity.")
        _check_not_softmax_output(logits)
    return logits.clamp_(min=RULED_OUT)


def _check_not_sigmoid_output(logits: Tensor) -> None:
    """Refuse one channel whose values reach close to 0 and to 1, but never beyond."""
    least, greatest = logits.aminmax()
    if 0 <= float(least) < 0.1 and 0.9 < float(greatest) <= 1:
        raise _probabilities_as_logits_error("they span just 0 to 1")


def _check_not_softmax_output(logits: Tensor) -> None:
    """Refuse probabilities, as shares, percent or bytes, that a second softmax would change."""
    least, greatest = logits.aminmax()
    if least < 0:
        return
    for total, tolerance in _PROBABILITY_TOTALS.items():
        if float(greatest) > total * (1 + HALF_ROUNDING):
            continue
        if (logits.sum(1) / total - 1).abs().median() > tolerance:
            continue
        if (logits / total - logits.softmax(1)).abs().max() < _SINGLE_ROUNDING:
            continue  # either reading gives the same probabilities
        raise _probabilities_as_logits_error(
            f"they are never negative, and sum to about {total} at a pixel"
        )


def _probabilities_as_logits_error(evidence: str) -> UserError:
    return UserError(
        f"'logits' holds probabilities: {evidence}. Give them as 'probs', from 0 to 1."
    )


def _checked_probabilities(probabilities: Tensor) -> Tensor:
    """Return probabilities of two or more classes that sum to 1. Only rounding is corrected."""
    if probabilities.shape[1] == 1:  # of a sigmoid
        probabilities = torch.cat([(1 - probabilities).clamp(min=0), probabilities], dim=1)
    sums = probabilities.sum(1, keepdim=True)
    errors = (sums - 1).abs()
    require(
        bool(errors.max() <= HALF_ROUNDING),
        f"'probs' sums to {sums.flatten()[errors.argmax()]:.4g} over the classes, and not to 1. "
        "Give logits as 'logits'.",
    )
    return probabilities / sums if errors.max() > _SINGLE_ROUNDING else probabilities


def _check_epistemic_is_a_part(sample: Mapping[str, Tensor]) -> None:
    """Refuse an `epistemic` that exceeds the sample's whole uncertainty by more than rounding."""
    if "variance" in sample:
        name = "variance"
        whole = sample["variance"]
    else:
        name = "entropy in nats"
        probabilities = sample["probs"] if "probs" in sample else sample["logits"].softmax(1)
        whole = entropy(probabilities)[:, None] + HALF_ROUNDING
    part = sample["epistemic"].to(whole)
    require(
        size_of(part) == size_of(whole) and bool((part <= whole * (1 + HALF_ROUNDING)).all()),
        f"'epistemic' is above the {name}, or of another size. It must be a part of it.",
    )
