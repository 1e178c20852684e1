"""A validation set of unknown objects, made by pasting cut-outs into CamVid's validation frames.

    python scripts/pasted_objects.py OUT.png    # draws the first images, to look at

The cut-outs are of classes that a run has held out. They are pasted at sizes from 10 to 200 pixels,
on the road or across the edge of the frame. In half of the images, a part of the scenery is first
replaced by a texture that no town has. That scenery counts as normal, as a forest or a cliff does
in the real anomaly sets.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pixeldoubt.common.targets import VOID
from pixeldoubt.data import Photo, Sample, Split, open_dataset

HELD_OUT = "Car", "Bicyclist"
SIZES = {"small": (10, 25), "medium": (25, 70), "large": (70, 200)}
"""The range of an object's longer side in each group, in pixels."""
EDGE_SIZES = 50, 150
GROUPS = "small", "medium", "large", "at the edge", "in place"
"""`in place` are the held-out objects that the frame already had."""
NORMAL = -1
IGNORED = -2

_GROUND = "Road", "Pavement"
_BACKDROP = "Building", "Tree", "Fence", "Pole"
_LEAST_CUT_OUT_SIDE = 36
_LEAST_FILLED_SHARE = 0.45
"""A component that fills less of its box is an object that something else hides."""
_PLACEMENT_TRIES = 50


class CutOut(NamedTuple):
    """An object's box in a photo, and the mask of the object inside that box."""

    photo: Photo
    mask: NDArray[np.uint8]


class PastedImage(NamedTuple):
    """One image of the set."""

    photo: Photo
    groups: NDArray[np.int8]
    """(H, W): an index into `GROUPS` on an unknown object, and otherwise `NORMAL` or `IGNORED`."""
    has_new_scenery: bool


def pasted_images(split: Split, count: int) -> Iterator[PastedImage]:
    """Yield images made from `count` evenly spaced frames of a split that has all its labels."""
    indices = np.linspace(0, len(split.frames) - 1, count).round().astype(int)
    samples = [split.frames[index].read() for index in indices]
    classes = split.spec.classes
    cut_outs = [_cut_outs_of(samples, classes.index(name)) for name in HELD_OUT]
    for index, sample in enumerate(samples):
        rng = np.random.default_rng(index)
        yield _pasted_image(sample, classes, cut_outs, rng, has_new_scenery=index % 2 == 1)


def _pasted_image(
    sample: Sample,
    classes: Sequence[str],
    cut_outs_by_class: Sequence[Sequence[CutOut]],
    rng: np.random.Generator,
    has_new_scenery: bool,
) -> PastedImage:
    def mask_of(names: Sequence[str]) -> NDArray[np.bool_]:
        return np.isin(sample.target, [classes.index(name) for name in names])

    photo = sample.image.copy()
    if has_new_scenery:
        regions = [[_BACKDROP], [_GROUND], [_BACKDROP, _GROUND]][rng.integers(3)]
        for names in regions:
            _blend(photo, _terrain(photo.shape[:2], rng), mask_of(names).astype(np.uint8))

    groups = np.full(sample.target.shape, NORMAL, np.int8)
    groups[sample.target == VOID] = IGNORED
    groups[mask_of(HELD_OUT)] = GROUPS.index("in place")
    image = PastedImage(photo, groups, has_new_scenery)

    # One big object for each image, and then smaller ones in the room that is left.
    biggest = "large" if rng.random() < 0.5 else "at the edge"
    for group in biggest, "medium", "small", "small", "small":
        of_class = cut_outs_by_class[rng.integers(len(cut_outs_by_class))]
        least, greatest = SIZES.get(group, EDGE_SIZES)
        side = np.exp(rng.uniform(np.log(least), np.log(greatest)))
        cut_out = _resized(of_class[rng.integers(len(of_class))], side)
        _paste(image, cut_out, group, mask_of(_GROUND), rng)
    return image


def _cut_outs_of(samples: Sequence[Sample], label: int) -> list[CutOut]:
    """Return the objects of one class that are large, mostly visible and wholly in their frame."""
    cut_outs = []
    for sample in samples:
        is_class = (sample.target == label).astype(np.uint8)
        count, components, boxes, _ = cv2.connectedComponentsWithStats(is_class)
        for component in range(1, count):
            left, top, width, height, area = boxes[component]
            is_whole = left > 0 and left + width < is_class.shape[1]
            is_large = max(width, height) >= _LEAST_CUT_OUT_SIDE
            if is_whole and is_large and area >= _LEAST_FILLED_SHARE * width * height:
                box = np.s_[top : top + height, left : left + width]
                mask = (components[box] == component).astype(np.uint8)
                cut_outs.append(CutOut(sample.image[box], mask))
    return cut_outs


def _resized(cut_out: CutOut, longer_side: float) -> CutOut:
    factor = longer_side / max(cut_out.mask.shape)
    height, width = (max(round(factor * side), 1) for side in cut_out.mask.shape)
    interpolation = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    photo = cv2.resize(cut_out.photo, (width, height), interpolation=interpolation)
    coverage = cv2.resize(cut_out.mask.astype(np.float32), (width, height))
    return CutOut(photo, (coverage > 0.5).astype(np.uint8))


def _paste(
    image: PastedImage,
    cut_out: CutOut,
    group: str,
    is_ground: NDArray[np.bool_],
    rng: np.random.Generator,
) -> None:
    """Stand a cut-out on the ground, clear of the others. If there is no room, leave it out."""
    frame_height, frame_width = is_ground.shape
    is_on_left = rng.random() < 0.5
    if group == "at the edge":  # A third of the object is outside the frame.
        hidden = cut_out.mask.shape[1] // 3
        visible = np.s_[:, hidden:] if is_on_left else np.s_[:, :-hidden]
        cut_out = CutOut(cut_out.photo[visible], cut_out.mask[visible])
    height, width = cut_out.mask.shape
    margin = 15

    for _ in range(_PLACEMENT_TRIES):
        top = rng.integers(margin, frame_height - height - margin)
        left = rng.integers(margin, frame_width - width - margin)
        if group == "at the edge":
            left = 0 if is_on_left else frame_width - width
        box = np.s_[top : top + height, left : left + width]
        is_taken = (image.groups[box] >= 0) & (image.groups[box] != GROUPS.index("in place"))
        if is_ground[top + height, left + width // 2] and not is_taken.any():
            _blend(image.photo[box], cut_out.photo, cut_out.mask)
            image.groups[box][cut_out.mask > 0] = GROUPS.index(group)
            return


def _blend(photo: Photo, overlay: Photo, mask: NDArray[np.uint8]) -> None:
    """Draw the overlay onto the photo inside a mask, with a soft edge."""
    alpha = cv2.GaussianBlur(mask.astype(np.float32), (3, 3), 0.7)[..., None]
    photo[...] = (alpha * overlay + (1 - alpha) * photo).round()


def _terrain(size: tuple[int, int], rng: np.random.Generator) -> Photo:
    """Return a fractal relief in two random colours, lit from one side, like rock, sand or snow."""
    roughness = rng.uniform(0.6, 1.1)
    relief = _fractal_noise(size, roughness, rng)
    slope = np.gradient(relief, axis=1)
    shading = 1 + rng.uniform(0.1, 0.35) * slope / slope.std()

    colours = rng.uniform(60, 220, (2, 1)) + rng.normal(0, 28, (2, 3))
    share = 1 / (1 + np.exp(-3 * _fractal_noise(size, roughness, rng)))[..., None]
    albedo = share * colours[0] + (1 - share) * colours[1]
    return (albedo * shading[..., None]).clip(0, 255).astype(np.uint8)


def _fractal_noise(
    size: tuple[int, int], roughness: float, rng: np.random.Generator
) -> NDArray[np.float64]:
    """Return noise of unit variance, whose amplitude at a scale is that scale ** `roughness`."""
    height, width = size
    noise = np.zeros(size)
    for scale in 2, 4, 8, 16, 32, 64:
        coarse = rng.normal(size=(height // scale + 2, width // scale + 2))
        noise += scale**roughness * cv2.resize(coarse, (width, height), None, 0, 0, cv2.INTER_CUBIC)
    return (noise - noise.mean()) / noise.std()


def main() -> None:
    """Draw twelve images of the set in a grid."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path, help="The picture to write.")
    flags = parser.parse_args()
    photos = [image.photo for image in pasted_images(open_dataset("camvid").split("val"), 12)]
    rows = [np.hstack(photos[start : start + 4]) for start in range(0, len(photos), 4)]
    Image.fromarray(np.vstack(rows)).save(flags.out)


if __name__ == "__main__":
    main()
