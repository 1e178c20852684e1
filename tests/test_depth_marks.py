"""Values in a depth map that mean no reading: found, named and declared."""

import cv2
import numpy as np
import pytest

from own_sets import DEPTH, HOLES, ROOM, SIZE
from pixeldoubt.errors import UserError


@pytest.mark.parametrize(
    ("marker", "kind", "scale"),
    [
        (65535, "u2", 1000),
        (9999, "u2", 1000),
        (32767, "i2", 1000),
        (65.535, "f4", 1),
        (1e10, "f4", 1),
    ],
)
def test_a_mark_for_no_reading_is_named_and_can_be_declared(own, marker, kind, scale):
    keys, stored = DEPTH | {"units_per_metre": scale}, ROOM * (scale / 1000)
    own.make(keys, np.where(HOLES, marker, stored).astype(kind), suffix=".npy")
    with pytest.raises(UserError, match="a mark for no reading") as error:
        own.read()
    named = str(error.value).split("`ignore: [")[1].partition("]")[0]
    assert float(named) == marker
    for declared in {"ignore": [named]}, {"max_depth": 5}:
        record = own.describe(keys | declared).score(mean=ROOM / 1000, variance=np.ones(SIZE))
        assert record["metrics"]["rmse"]["value"] == pytest.approx(0, abs=1e-6)
        assert record["pixels"] == (~HOLES).sum()


def marked(*marks):
    """A room with each value on so many pixels."""
    values = np.repeat(*zip(*marks, strict=True))
    return np.concatenate([values, ROOM.ravel()[len(values) :]]).reshape(SIZE).astype(np.float32)


@pytest.mark.parametrize(
    ("stored", "keys", "message"),
    [
        (marked((9999, 40), (6000, 1)), {}, r"ignore: \[9999.0\]"),
        (marked((64000, 20), (60000, 20)), {}, r"ignore: \[6[04]000.0\]"),
        (marked((1e10, 1)), {}, r"ignore: \[1e\+10\]"),
        (
            cv2.blur(marked((65535, 72)), (3, 3)).round(),
            {"ignore": [65535]},
            "blended into them",
        ),
    ],
)
def test_marks_that_are_rare_several_or_blended_are_found(own, stored, keys, message):
    with pytest.raises(UserError, match=message):
        own.make(DEPTH | keys, stored, suffix=".npy").read()


def test_a_road_that_runs_to_the_horizon_has_no_mark(own):
    rows = np.arange(1, SIZE[0] * SIZE[1] + 1).reshape(SIZE)
    stored = 800 / np.ceil(rows / 4)  # whole steps of disparity
    own.make(DEPTH | {"units_per_metre": 1}, stored, suffix=".npy")
    np.testing.assert_allclose(own.read()[0].target, stored, rtol=1e-6)


def test_a_cap_keeps_a_far_wall_clamps_predictions_and_names_its_protocol(own):
    own.make(DEPTH | {"max_depth": 10}, np.where(HOLES, 9000, ROOM))
    record = own.score(mean=np.where(HOLES, 50, ROOM / 1000), variance=np.ones(SIZE))
    assert record["protocol"] == "under-10m"
    assert record["metrics"]["rmse"]["value"] == pytest.approx(HOLES.mean() ** 0.5)
    with pytest.raises(UserError, match="65535"):  # a saturated reading is none, whatever the cap
        own.make(DEPTH | {"max_depth": 80}, np.where(HOLES, 65535, ROOM)).read()
