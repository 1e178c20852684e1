"""Drawing the streets of the built-in scenes: a picture, and what each pixel really shows.

A pinhole camera looks along a straight road. The order of the random draws is part of the data set,
so it must not change.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.common.resampling import Size
from pixeldoubt.data.adapters.street_objects import (
    IN_DISTRIBUTION_KINDS,
    OUT_OF_DISTRIBUTION_KINDS,
    STREET_LENGTH,
    Floats,
    Label,
    ObjectKind,
)

_FOCAL_LENGTH = 0.9
"""As a multiple of the picture's width."""
_VANISHING_ROW = 0.46, 0.54
"""The range of the vanishing point's row, as a share of the picture's height."""
_VANISHING_COLUMN = 0.4, 0.6

# Lengths, in metres.
_CAMERA_HEIGHT = 1.8
_ROAD_HALF_WIDTH = 2.5, 4
_DASH_HALF_WIDTH = 0.08
_DASH_LENGTH = 2
"""The length of a dash of the road's centre line, and of the gap after it."""
_VISIBILITY = 70.0
"""The distance over which haze takes all but 1/e of the contrast."""

# Colours, from 0 to 1.
_ROAD_COLOUR = 0.33, 0.33, 0.35
_PAVEMENT_COLOUR = 0.52, 0.50, 0.46
_DASH_COLOUR = 0.8
_HAZE_COLOUR = np.array([0.72, 0.80, 0.90])
_GROUND_TINT = -0.03, 0.03
"""The range of what is added at random to each channel."""
_OBJECT_TINT = -0.05, 0.05
_BRIGHTNESS = 0.85, 1.05


@dataclass(frozen=True)
class Street:
    """A street as a perfect camera would see it, without blur or noise."""

    colour: Floats
    """(H, W, 3): RGB from 0 to 1."""
    label: NDArray[np.uint8]
    """(H, W): each pixel's `Label`."""
    depth: Floats
    """(H, W): metres ahead of the camera, which are infinite in the sky."""


class _Rays(NamedTuple):
    """The direction of each pixel's ray, in metres for each metre that it goes ahead."""

    down: Floats
    """(H,): for each row."""
    right: Floats
    """(W,): for each column."""


def draw_street(rng: np.random.Generator, size: Size, out_of_distribution: bool) -> Street:
    """Return a random street. `out_of_distribution` adds objects that belong to no class."""
    rays = _draw_camera(rng, size)
    road_half_width = rng.uniform(*_ROAD_HALF_WIDTH)
    street = _draw_ground(rng, rays, road_half_width)

    kinds = list(IN_DISTRIBUTION_KINDS)
    if out_of_distribution:
        kinds += OUT_OF_DISTRIBUTION_KINDS
    counts = [rng.poisson(kind.mean_count) for kind in kinds]
    for kind, count in zip(kinds, counts, strict=True):
        for _ in range(count):
            _draw_object(rng, street, kind, rays, road_half_width)

    # The sky is infinitely far, so it is all haze.
    clarity = np.exp(-street.depth / _VISIBILITY)[..., None]
    hazy_colour = clarity * street.colour + (1 - clarity) * _HAZE_COLOUR
    street.colour[:] = rng.uniform(*_BRIGHTNESS) * hazy_colour
    return street


def _draw_camera(rng: np.random.Generator, size: Size) -> _Rays:
    """Return the rays through the pixels' centres, for a random vanishing point."""
    height, width = size
    focal_length = _FOCAL_LENGTH * width
    vanishing_row = height * rng.uniform(*_VANISHING_ROW)
    vanishing_column = width * rng.uniform(*_VANISHING_COLUMN)
    return _Rays(
        down=(np.arange(height) + 0.5 - vanishing_row) / focal_length,
        right=(np.arange(width) + 0.5 - vanishing_column) / focal_length,
    )


def _draw_ground(rng: np.random.Generator, rays: _Rays, road_half_width: float) -> Street:
    """Return an empty street: a road with a dashed centre line, its pavements, and the sky."""
    # Where each ray meets the ground. One that points upwards is given a huge distance.
    metres_ahead = _CAMERA_HEIGHT / np.maximum(rays.down[:, None], 1e-6)
    metres_aside = abs(rays.right * metres_ahead)

    is_sky = np.broadcast_to(metres_ahead > STREET_LENGTH, metres_aside.shape)
    is_road = metres_aside < road_half_width
    is_dash = (metres_aside < _DASH_HALF_WIDTH) & (metres_ahead % (2 * _DASH_LENGTH) < _DASH_LENGTH)

    label = np.select([is_sky, is_road], [Label.SKY, Label.ROAD], default=Label.PAVEMENT)
    colour = np.where(is_road[..., None], _ROAD_COLOUR, _PAVEMENT_COLOUR)
    colour[is_dash] = _DASH_COLOUR
    return Street(
        colour=colour + rng.uniform(*_GROUND_TINT, size=3),
        label=label.astype(np.uint8),
        depth=np.where(is_sky, np.inf, metres_ahead),
    )


def _draw_object(
    rng: np.random.Generator, street: Street, kind: ObjectKind, rays: _Rays, road_half_width: float
) -> None:
    """Paint one random object of a kind into the street, behind whatever is nearer."""
    distance = np.exp(rng.uniform(*np.log(kind.distance)))
    left_or_right = (-1) ** rng.integers(2)
    centre = left_or_right * (road_half_width + rng.uniform(*kind.beyond_kerb))
    width = rng.uniform(*kind.width)
    height = rng.uniform(*kind.height)
    base_colour = kind.colours[rng.integers(len(kind.colours))]
    colour = base_colour + rng.uniform(*_OBJECT_TINT, size=3)

    # The object's own coordinates: u is −1 to 1 across it, and v is 0 to 1 from its foot upwards.
    u_of_column = 2 * (rays.right * distance - centre) / width
    v_of_row = (_CAMERA_HEIGHT - rays.down * distance) / height
    columns = slice(*np.searchsorted(u_of_column, [-1, 1]))
    rows = slice(*np.searchsorted(-v_of_row, [-1, 0]))  # v falls from row to row.
    u = u_of_column[None, columns]
    v = v_of_row[rows, None]

    visible = kind.outline(u, v) & (distance < street.depth[rows, columns])
    street.colour[rows, columns][visible] = colour
    street.colour[rows, columns][visible & kind.markings(u, v)] = kind.marking_colour
    street.label[rows, columns][visible] = kind.label
    street.depth[rows, columns][visible] = distance
