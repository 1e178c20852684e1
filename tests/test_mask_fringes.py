"""A mask of two values that was once a JPEG is never read with its fringe."""

import io

import numpy as np
import pytest
from PIL import Image

from helpers import save
from own_sets import BINARY, SIZE
from pixeldoubt.data.files.targets import read_region
from pixeldoubt.errors import UserError

ROWS, COLUMNS = np.indices(SIZE)
DISC = np.hypot(ROWS - 8, COLUMNS - 12) < 6
ANOMALIES = {"task": "anomaly", "normal": [0], "anomaly": [255]}


def through_jpeg(colour, quality=90):
    """Return the disc in this grey level or colour, after it has been saved as a JPEG."""
    file = io.BytesIO()
    clean = np.multiply.outer(DISC, colour).astype(np.uint8)
    Image.fromarray(clean).save(file, "JPEG", quality=quality)
    return Image.open(file)


@pytest.mark.parametrize(
    "mask",
    [
        through_jpeg(255, quality=100),
        through_jpeg(255, quality=30),
        through_jpeg(38),
        through_jpeg(20),
        through_jpeg(6),
        through_jpeg([255, 0, 0]),
        through_jpeg(255).convert("P"),
    ],
    ids=["fine", "coarse", "dark", "darker", "darkest", "red", "palette"],
)
def test_a_region_with_a_fringe_is_refused(mask, tmp_path):
    mask.save(tmp_path / "disc.png")
    with pytest.raises(UserError, match=r"disc\.png .* once a JPEG"):
        read_region(tmp_path / "disc.png")


def test_a_fringe_is_found_in_floats_too(tmp_path):
    np.save(tmp_path / "disc.npy", np.asarray(through_jpeg(255)) / 255)
    with pytest.raises(UserError, match="once a JPEG"):
        read_region(tmp_path / "disc.npy")


@pytest.mark.parametrize("inside", [1, 255, 1 + COLUMNS, 128 + 127 * (ROWS % 2)])
def test_every_value_of_a_clean_region_counts(inside, tmp_path):
    save(tmp_path / "disc.png", (DISC * inside).astype(np.uint8))
    np.testing.assert_array_equal(read_region(tmp_path / "disc.png"), DISC)


@pytest.mark.parametrize(
    "labels",
    [
        np.arange(34).repeat(4)[None].repeat(8, axis=0),
        np.array([0, 0, 0, 0, 1, 150]).repeat(4)[None].repeat(8, axis=0),
        np.arange(ROWS.size).reshape(SIZE) % 34,
    ],
    ids=["many", "far apart", "evenly mixed"],
)
def test_labels_are_no_fringe(labels, tmp_path):
    save(tmp_path / "labels.png", labels.astype(np.uint8))
    np.testing.assert_array_equal(read_region(tmp_path / "labels.png"), labels != 0)


@pytest.mark.parametrize("keys", [BINARY, BINARY | {"ignore": [255]}, ANOMALIES])
def test_a_target_with_a_fringe_is_refused_for_that_cause(own, keys):
    with pytest.raises(UserError, match="once a JPEG"):
        own.make(keys, np.asarray(through_jpeg(255))).read()
