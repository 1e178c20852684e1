"""Applying a threshold to a map, and making sure that it is the map that it was fitted on."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo
from pixeldoubt.errors import UserError, require
from pixeldoubt.inference import Prediction
from pixeldoubt.methods.prepared import PreparedMethod
from pixeldoubt.metrics.flagging import is_score, map_named
from pixeldoubt.options import NOVELTY
from pixeldoubt.options.score_names import score_named, with_scores
from pixeldoubt.options.thresholds import MethodIdentity, Probe, Setting, Threshold

FLAGGED = "flagged"
"""The name of the mask of the pixels above a threshold, in files and in an example's `extras`."""
LIKE_SIZE = 1.25
"""Two photos are of a like size if their numbers of pixels are within this factor."""
_PATTERN_CELLS = 12
_PROBE_SIDE = 12
_PROBE_TOLERANCE = 0.02
"""How far rounding may move a probe's values on average, as a share of their standard deviation."""
_SETTING_TOLERANCE = 1e-3
"""A temperature or a variance may be fitted anew by each command, with other rounding."""


def flagged_pixels(prediction: Prediction, threshold: Threshold) -> Tensor:
    """Return the (H, W) mask of the pixels whose map is above the threshold."""
    return map_named(prediction, threshold.map) > threshold.value


def identify(
    method: PreparedMethod,
    name: str,
    scores: Sequence[str],
    map_name: str,
    size: Size,
    align: str | None,
) -> MethodIdentity:
    """Return what a threshold's file says of its method.

    Args:
        scores: Those of `--scores`. The score of the map is added, if the method has one.
        size: The size of a photo that the method can predict.
        align: How depth is aligned to the ground truth, which rescales its variance.
    """
    if score_of_map := score_named(method.info.scores, map_name):
        scores = with_scores(scores, [score_of_map])
    if map_name == NOVELTY:
        scores = with_scores(scores, [NOVELTY])
    return MethodIdentity(
        name=name,
        hash=_hash_of(method, name),
        settings=_settings_of(method, align),
        scores=without_secrets(list(scores)),
        probe=_make_probe(method, map_name, size),
    )


def check_method(
    threshold: Threshold, method: PreparedMethod, name: str, align: str | None = None
) -> None:
    """Refuse a threshold that was fitted on another map than this method gives."""
    identity = threshold.method
    if method.info.is_precomputed:
        fix = "Give the stored predictions of one method the same --name, or fit a new threshold."
    elif method.info.history is None:
        fix = (
            "Its weights, code, classes, --name, --seed, --scores and --fit-on must be the same. "
            "Otherwise, fit a new threshold."
        )
    else:
        fix = "Fit a threshold for this one with `pixeldoubt threshold`."
    require(
        identity.hash == _hash_of(method, name),
        f"The threshold is of another method: it was fitted for {identity.name}. {fix}",
    )
    check_settings(threshold, _settings_of(method, align))

    # The test pattern can miss a setting that changes only a few pixels, such as `suspects`.
    fitted_score = score_named(identity.built_in_scores, threshold.map)
    score = score_named(method.info.scores, threshold.map)
    require(
        score is None or fitted_score in (None, score),
        f"The threshold was fitted on {fitted_score}, and the score here is {score}. Give the "
        "same --scores, or fit a new threshold.",
    )
    check_probe(threshold, partial(_map_of_photo, method, threshold.map), method.info.device)


def check_settings(threshold: Threshold, settings: Mapping[str, Setting]) -> None:
    """Refuse a threshold that was fitted with another number of samples, sampler or the like."""
    stored = threshold.method.settings
    changes = [
        f"{key} is {stored.get(key, 'not set')} there and {settings.get(key, 'not set')} here"
        for key in dict.fromkeys([*stored, *settings])
        if not _is_same_setting(stored.get(key), settings.get(key))
    ]
    require(
        not changes,
        f"The threshold was fitted with other settings: {'; '.join(changes)}. Give the flags that "
        "it was fitted with, or fit a new threshold.",
    )


def check_probe(
    threshold: Threshold, map_of: Callable[[Photo], Tensor], device: torch.device
) -> None:
    """Refuse a threshold if its map of the test pattern has changed.

    Args:
        map_of: Returns the (H, W) map of a photo, under the random draws of an empty key.
    """
    probe = threshold.method.probe
    if probe is None or probe.device not in (None, _device_name(device)):
        return
    require(
        _are_alike(probe.values, _probe_values(map_of(_test_pattern(probe.size)))),
        f"The {threshold.map} map of {threshold.method.name} has other values than when the "
        "threshold was fitted. The method or a score's settings have changed. Fit a new threshold.",
    )


def size_note(threshold: Threshold, sizes: Collection[Size]) -> str | None:
    """Return a note if some photos are larger or smaller than all that were fitted on."""
    size = _size_out_of_range(threshold, sizes, factor=1)
    if size is None:
        return None
    return f"{_size_difference(threshold, size)} Its rate holds only for photos like those."


def check_sizes(threshold: Threshold, sizes: Collection[Size]) -> None:
    """Refuse the threshold of a score for photos of quite another size.

    A score may take a finer pass over a larger photo, and is then another map.
    """
    size = _size_out_of_range(threshold, sizes, LIKE_SIZE)
    if size is not None and is_score(threshold.map):
        raise UserError(
            f"{_size_difference(threshold, size)} A score's values depend on the photo's size. "
            "Fit a threshold on photos of this size, or resize these."
        )


def _test_pattern(size: Size) -> Photo:
    """Return a grid of coloured cells with a fine texture.

    Changing its pixels would make every stored threshold be refused.
    """
    height, width = size
    rows, columns = np.ogrid[:height, :width]
    cell_rows = rows * _PATTERN_CELLS // height
    cell_columns = columns * _PATTERN_CELLS // width
    cells = cell_rows * _PATTERN_CELLS + cell_columns
    # These numbers are arbitrary. They only give each cell another colour.
    texture = (7 * rows + 13 * columns) % 32
    channels = [(cells * (cells + step) * step % 223 + texture) for step in (37, 89, 151)]
    return np.stack([channel.astype(np.uint8) for channel in channels], axis=-1)


def _hash_of(method: PreparedMethod, name: str) -> str:
    """Return a hash of the method. Stored predictions differ by split, so their name is hashed."""
    return hash_of(name) if method.info.is_precomputed else method.signature.definition


def _settings_of(method: PreparedMethod, align: str | None) -> dict[str, Setting]:
    """Return all that changes the maps of one method, under names that a message can show."""
    additions = without_secrets(method.additions)
    # Neither of these changes a map.
    additions.pop("conformal", None)
    additions.pop("calibrated_on", None)

    settings: dict[str, Setting] = {"samples": method.signature.samples}
    for factor, value in additions.pop("recalibration", {}).items():
        settings[f"recalibrated {factor}"] = value
    if "size" in additions:
        settings["size"] = "{}x{}".format(*additions.pop("size"))
    if align:
        settings["align"] = align
    return settings | additions


def _is_same_setting(first: Setting | None, second: Setting | None) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return math.isclose(first, second, rel_tol=_SETTING_TOLERANCE)
    return first == second


def _make_probe(method: PreparedMethod, map_name: str, size: Size) -> Probe | None:
    """Return the map's values on the test pattern, or None if the method cannot repeat them."""
    if method.info.is_precomputed:
        return None

    def values_under(key: str) -> list[float]:
        return _probe_values(_map_of_photo(method, map_name, _test_pattern(size), key))

    try:
        values = values_under("")
        if not np.isfinite(values).all():
            return None
        has_random_draws = values != values_under("other draws")
        if not has_random_draws:
            return Probe(size, values, device=None)
        if _are_alike(values, values_under("")):
            return Probe(size, values, _device_name(method.info.device))
    except UserError:
        pass  # A user's class may look its images up by their key.
    return None


def _map_of_photo(method: PreparedMethod, map_name: str, photo: Photo, key: str = "") -> Tensor:
    unaligned = replace(method, alignment=None)
    return map_named(unaligned.predict(photo, key, probabilities=False), map_name)


def _probe_values(plane: Tensor) -> list[float]:
    rows, columns = (torch.linspace(0, side - 1, _PROBE_SIDE).long() for side in plane.shape)
    return [float(f"{value:.6g}") for value in plane[rows][:, columns].flatten().tolist()]


def _are_alike(stored: Sequence[float], fresh: Sequence[float]) -> bool:
    if len(stored) != len(fresh):
        return False
    allowed = _PROBE_TOLERANCE * np.std(stored) + 1e-4 * np.abs(stored).mean()
    return bool(np.abs(np.subtract(stored, fresh)).mean() <= allowed)


def _device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def _size_out_of_range(threshold: Threshold, sizes: Collection[Size], factor: float) -> Size | None:
    """Return a size with over `factor` times more, or fewer, pixels than every photo of the fit."""
    fitted = [math.prod(size) for size in threshold.fitted_on.sizes]
    for size in sorted(sizes):
        if not min(fitted) / factor <= math.prod(size) <= max(fitted) * factor:
            return size
    return None


def _size_difference(threshold: Threshold, size: Size) -> str:
    sizes = threshold.fitted_on.sizes
    ends = dict.fromkeys([min(sizes, key=math.prod), max(sizes, key=math.prod)])
    fitted = " to ".join(f"{width}×{height}" for height, width in ends)
    return f"The threshold was fitted on photos of {fitted}, and one here is {size[1]}×{size[0]}."
