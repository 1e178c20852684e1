"""Targets and predictions as tools save them: the right values in every command, or a refusal."""

import json
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from own_sets import BINARY, CLASSES, COLOURS, DEPTH, HOLES, ROOM, SIZE, THREE, VESSEL, WHITE
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation


def paletted(indices, colours):
    image = Image.frombytes("P", SIZE[::-1], indices.astype(np.uint8).tobytes())
    image.putpalette(np.ravel(colours).tolist())
    return image


def two_bits(values):
    """A grey PNG, which Pillow cannot write."""

    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    rows = (values.reshape(SIZE[0], -1, 4) @ [64, 16, 4, 1]).astype(np.uint8)
    header = b"IHDR" + struct.pack(">IIBBBBB", *SIZE[::-1], 2, 0, 0, 0, 0)
    data = b"IDAT" + zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes())
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, data, b"IEND")))


def background(classes=2):
    return np.broadcast_to(np.eye(classes)[0, :, None, None], (classes, *SIZE))


NEGATIVE = {"suffix": ".tif", "tiffinfo": {262: 0}}
MAPPED = BINARY | {"labels": {"0": "background", "255": "vessel"}}
COLOURED = CLASSES | {"labels": {"0": "a", "#FF0000": "b", "#0080ff": "c"}}


@pytest.mark.parametrize(
    ("keys", "stored", "expected"),
    [
        (BINARY, WHITE, VESSEL),
        (BINARY, WHITE.astype(np.uint16) * 257, VESSEL),
        (BINARY, VESSEL, VESSEL),
        (BINARY, np.dstack([WHITE] * 4), VESSEL),  # white on a clear background
        (MAPPED, WHITE, VESSEL),
        (MAPPED, VESSEL, VESSEL),
        (MAPPED, paletted(~VESSEL, [[255] * 3, [0] * 3]), VESSEL),
        (CLASSES, two_bits(THREE), THREE),
        (
            CLASSES | {"ignore": [255]},
            paletted(THREE, np.repeat([0, 1, 255], 3)),  # as a PNG optimiser leaves it
            np.array([0, 1, 255])[THREE],
        ),
        (CLASSES | {"labels": {"0": "a", "127": "b", "254": "c"}}, THREE * 127, THREE),
        (COLOURED, COLOURS[THREE], THREE),
        (COLOURED, paletted(2 - THREE, COLOURS[::-1]), THREE),
        (
            CLASSES | {"labels": {"#000000": "a", "#ff0000": "c"}, "ignore": ["#0080ff"]},
            COLOURS[THREE],
            np.array([0, 2, 255])[THREE],
        ),
    ],
)
def test_a_mask_gives_its_classes(own, keys, stored, expected):
    np.testing.assert_array_equal(own.make(keys, stored).read()[0].target, expected)


@pytest.mark.parametrize(
    ("keys", "stored", "options", "message"),
    [
        (CLASSES, WHITE, {}, r"label 255.*`labels: \{255: NAME\}`"),
        (BINARY, np.array([0, 1, 255], np.uint8)[THREE], {}, "both 1 and 255"),
        (BINARY, cv2.blur(WHITE, (2, 2)), {}, r"holds the label 64, 128"),
        (BINARY, np.dstack([0 * WHITE] * 3 + [WHITE]), {}, "only in their transparency"),
        (BINARY, WHITE, {"suffix": ".webp"}, "lossy WEBP"),
        (BINARY, WHITE, {"suffix": ".tif", "compression": "jpeg"}, "is a JPEG"),
        (BINARY, VESSEL, NEGATIVE, "either could be its labels"),
        (MAPPED, WHITE, NEGATIVE, '`labels: {"#ffffff": NAME}`'),
        (DEPTH | {"units_per_metre": 25}, THREE + 1, NEGATIVE, "shows 0 as white"),
        (CLASSES | {"ignore": ["#ff0000"]}, THREE, {}, "only if `labels` gives"),
        (CLASSES | {"ignore": [255]}, VESSEL, {}, "either could be its labels"),
        (CLASSES, paletted(0 * THREE, [2, 2, 2]), {}, "either could be its labels"),
        (CLASSES, COLOURS[THREE], {}, '`labels: {"#ff0000": NAME}`'),
        (COLOURED, COLOURS[THREE] // 2, {}, "no class has the colour #00407f, #7f0000"),
    ],
)
def test_a_mask_that_could_be_misread_is_refused(own, keys, stored, options, message):
    with pytest.raises(UserError, match=message):
        own.make(keys, stored, **options).read()


@pytest.mark.parametrize(
    ("keys", "targets", "suffix", "cause"),
    [
        (BINARY | {"ignore": [255]}, [WHITE], ".png", "`labels: {0: background, 255: vessel}`"),
        (BINARY, [WHITE, WHITE // 255], ".png", "holds 0 and 1, and that of 0 holds white"),
        (
            CLASSES,
            [paletted(THREE, COLOURS), paletted(2 - THREE, COLOURS[::-1])],
            ".png",
            "the values are not the labels",
        ),
        (BINARY, [WHITE // 255, paletted(~VESSEL, COLOURS[1::-1])], ".png", "colour #000000"),
        (DEPTH, [-ROOM.astype(np.float32)], ".npy", "No pixel of the"),
        (DEPTH, [np.where(HOLES, 65535, ROOM)], ".png", "`ignore: [65535]`"),
        ({"task": "depth"}, [ROOM.astype(np.float32)], ".npy", "1000 for millimetres"),
        (DEPTH, [ROOM, ROOM + 1, ROOM / 1000], ".npy", "Save all in the same units"),
    ],
)
def test_every_command_refuses_what_data_check_does(own, refused, keys, targets, suffix, cause):
    own.make(keys, *targets, suffix=suffix)
    assert cause in refused("data", "check", own.file)
    arrays = {"mean": ROOM, "variance": ROOM}
    if "classes" in keys:
        arrays = {"probs": background(len(keys["classes"]))}
    for command in own.train, lambda: own.score(**arrays):
        with pytest.raises(UserError) as error:
            command()
        assert cause in str(error.value)


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({"suffix": ".gif"}, BINARY),
        ({"suffix": ".pgm"}, BINARY),
        (NEGATIVE, BINARY | {"labels": {"#000000": "background", "#ffffff": "vessel"}}),
    ],
)
def test_a_mask_in_another_format_gives_its_classes(own, options, keys):
    np.testing.assert_array_equal(own.make(keys, WHITE, **options).read()[0].target, VESSEL)


def test_palettes_must_agree_between_splits(own, refused):
    own.make(CLASSES, paletted(THREE, COLOURS))
    (own.folder / "again").mkdir()
    paletted(2 - THREE, COLOURS[::-1]).save(own.folder / "again/0.png")
    keys = json.loads(own.file.read_text())
    keys["splits"]["test"]["targets"] = "again"
    own.file.write_text(json.dumps(keys))
    assert "in another split" in refused("data", "check", own.file)
    for command in own.train, lambda: own.score(probs=background(3)):
        with pytest.raises(UserError, match="in another split"):
            command()


def test_eval_says_when_a_run_has_learnt_from_targets_that_were_since_corrected(own):
    run = own.make(CLASSES | {"ignore": [2]}, THREE).train()
    for keys, is_told in (CLASSES | {"ignore": [2]}, False), (CLASSES, True):
        own.describe(keys)
        notes = Evaluation(run, samples=1, examples=0).perform().record["notes"]
        assert any("train it again" in note for note in notes) == is_told


def test_so_does_eval(own):
    run = own.make(BINARY, WHITE).train()
    own.describe(BINARY | {"ignore": [255]})
    with pytest.raises(UserError, match="labels"):
        Evaluation(run)


def test_predicting_only_background_gets_half_of_its_share(own):
    record = own.make(BINARY, WHITE).score(probs=background())
    assert record["metrics"]["miou"]["value"] == pytest.approx((~VESSEL).mean() / 2)


def test_a_split_that_a_constant_would_get_right_is_not_ranked(own):
    record = own.make(BINARY, 0 * WHITE).score(probs=background())
    assert (record["metrics"]["miou"]["value"], record["complete"]) == (None, False)
    assert "Every labelled pixel of test is background." in record["notes"]
    with pytest.raises(UserError, match="nothing to learn"):
        own.train()
    record = own.make(DEPTH, 0 * ROOM + 2000).score(mean=0 * ROOM + 2, variance=ROOM)
    assert not record["complete"]
    with pytest.raises(UserError, match="No pixel of the test split has a valid target"):
        own.make(DEPTH, 0 * ROOM).score(mean=ROOM, variance=ROOM)


def test_score_finds_absent_classes_repeats_and_leaks(own):
    own.make(CLASSES, *[WHITE // 255] * 3)
    for other in "test/1.png", "train/2.png":
        (own.folder / other).write_bytes((own.folder / "test/0.png").read_bytes())
    record = own.score(probs=background(3))
    assert (record["images"], record["blocks"], record["complete"]) == (3, 2, False)
    notes = " ".join(record["notes"])
    for told in (
        "has the class c",
        "repeat another: 1 = 0",
        "1 of these images were used for training",
    ):
        assert told in notes


@pytest.mark.parametrize("whole", [0.93, 1, 100, 255])
def test_probabilities_are_not_taken_for_logits(own, whole):
    probabilities = np.where(np.eye(3)[THREE], 0.98, 0.01).transpose(2, 0, 1)
    assert own.make(CLASSES, THREE).score(probs=probabilities)["metrics"]["ece"][
        "value"
    ] == pytest.approx(0.02)
    if whole > 1:  # whose softmax would be certain
        probabilities = (probabilities * whole).round().astype(np.uint8)
    else:  # a sigmoid for each class sums to 1 only roughly
        probabilities *= whole
    with pytest.raises(UserError, match="Give them as 'probs'"):
        own.score(logits=probabilities)
    assert (
        own.score(logits=100 * np.eye(3)[THREE].transpose(2, 0, 1))["metrics"]["miou"]["value"] == 1
    )
