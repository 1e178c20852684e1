"""Masks, photos and depths as tools and sensors save them: the right values, or a refusal."""

import json
import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import OWN_MODULE, save
from pixeldoubt.cli import main
from pixeldoubt.data import open_split, read_photo
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation, Submission
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

SIZE = 16, 24
RNG = np.random.default_rng(0)
VESSEL = RNG.random(SIZE) < 0.3
WHITE = VESSEL * np.uint8(255)
THREE = RNG.integers(3, size=SIZE, dtype=np.uint8)
ROOM = RNG.integers(2000, 4000, SIZE, dtype=np.uint16)
HOLES = RNG.random(SIZE) < 0.09
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 128, 255]], np.uint8)
BINARY = {"task": "segmentation", "classes": ["background", "vessel"]}
CLASSES = {"task": "segmentation", "classes": ["a", "b", "c"]}
DEPTH = {"task": "depth", "units_per_metre": 1000}


class Own:
    """Each split has the same targets, and photos of its own."""

    def __init__(self, folder):
        self.folder, self.file = folder, folder / "mine.yaml"

    def make(self, keys, *targets, suffix=".png", **options):
        for split in "train", "val", "test":
            for index, target in enumerate(targets):
                photo = RNG.integers(256, size=(*SIZE, 3), dtype=np.uint8)
                save(self.folder / f"{split}/{index}.png", photo)
                path = self.folder / f"targets/{index}{suffix}"
                path.parent.mkdir(exist_ok=True)
                if suffix == ".npy":
                    np.save(path, target)
                elif isinstance(target, bytes):
                    path.write_bytes(target)
                else:
                    is_array = isinstance(target, np.ndarray)
                    (Image.fromarray(target) if is_array else target).save(path, **options)
        return self.describe(keys)

    def describe(self, keys):
        splits = {x: {"images": x, "targets": "targets"} for x in ("train", "val", "test")}
        self.file.write_text(json.dumps(keys | {"splits": splits}))
        return self

    def read(self, split="test"):
        return [frame.read() for frame in open_split(self.file, split).frames]

    def score(self, **arrays):
        (self.folder / "mine").mkdir(exist_ok=True)
        for frame in open_split(self.file, "test").frames:
            np.savez(self.folder / f"mine/{frame.id}.npz", **arrays)
        return Submission(self.folder / "mine", str(self.file), examples=0).perform().record

    def train(self):
        is_depth = "depth" in self.file.read_text()
        settings = OWN_MODULE | {"data.name": str(self.file), "train.steps": 2}
        train(load_recipe(f"scenes{'-depth' * is_depth}/tiny", settings), self.folder / "run")
        return load_run(self.folder / "run")


@pytest.fixture
def own(tmp_path):
    return Own(tmp_path)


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


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_is_turned_upright(own, compression):
    Image.fromarray(WHITE).save(own.folder / "a.tif", tiffinfo={274: 6}, compression=compression)
    np.testing.assert_array_equal(read_photo(own.folder / "a.tif")[..., 0], np.rot90(WHITE, -1))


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
    for told in "has the class c", "repeat another: 1 = 0", "1 of these images are in the train":
        assert told in notes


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


def deep_photos(own, bits, channels=3, suffix=".png"):
    """The second of each split is dark. Gives the test split's, in 8 bits."""
    own.make(BINARY, WHITE, WHITE)
    for split in "train", "val", "test":
        photos = RNG.integers(2**bits, size=(2, *SIZE, channels), dtype=np.uint16)
        photos[1] //= 8
        for index, photo in enumerate(photos):
            (own.folder / f"{split}/{index}.png").unlink()
            cv2.imwrite(str(own.folder / f"{split}/{index}{suffix}"), photo[..., ::-1])
    return np.broadcast_to(photos >> (bits - 8), (2, *SIZE, 3)).astype(np.uint8)


@pytest.mark.parametrize(
    ("bits", "channels", "suffix"),
    [(10, 1, ".png"), (12, 3, ".png"), (14, 3, ".tif"), (10, 3, ".ppm"), (16, 1, ".tif")],
)
def test_deep_photos_keep_their_contrast_by_one_rule(own, bits, channels, suffix):
    expected = deep_photos(own, bits, channels, suffix)
    np.testing.assert_array_equal([sample.image for sample in own.read()], expected)


def test_neither_a_hot_pixel_nor_one_odd_photo_sets_that_rule(own, refused):
    expected = deep_photos(own, 10, channels=1)
    odd = RNG.integers(1024, size=(48, 64), dtype=np.uint16)
    odd[0, 0] = 60000
    save(own.folder / "train/0.png", odd)
    np.testing.assert_array_equal([sample.image for sample in own.read()], expected)
    save(own.folder / "train/0.png", ROOM * 16)
    assert "would lose their contrast" in refused("data", "check", own.file)


def test_a_deep_photo_that_shows_0_as_white_is_read_as_it_shows(own):
    Image.fromarray(WHITE.astype(np.uint16) * 257).save(own.folder / "a.tif", tiffinfo={262: 0})
    np.testing.assert_array_equal(read_photo(own.folder / "a.tif")[..., 0], 255 - WHITE)


def test_a_run_remembers_that_rule(own, refused):
    _, dark = deep_photos(own, 12)
    run, out = own.train(), own.folder / "maps"
    assert main(["predict", str(run.folder), str(own.folder / "test/1.png"), f"--out={out}"]) == 0
    expected = run.predict(dark, key="1").total
    np.testing.assert_array_equal(np.load(out / "1.npz")["total"], expected)
    np.testing.assert_array_equal(run.predict(own.folder / "test/1.png").total, expected)

    bright = save(own.folder / "test/0.png", ROOM * 4)
    assert "trained on photos from 0 to 4095" in refused("eval", run.folder)
    assert "from 0 to 4095" in refused("predict", run.folder, bright, "--out", out)


def test_a_thermal_photo_is_stretched_and_a_declared_range_clips(own):
    kelvins = 29000 + ROOM // 2
    assert np.ptp(read_photo(save(own.folder / "thermal.png", kelvins))) == 255
    own.make(BINARY | {"photo_range": [30000, 30255]}, WHITE)
    save(own.folder / "test/0.png", kelvins)
    np.testing.assert_array_equal(own.read()[0].image[..., 0], (kelvins - 30000).clip(max=255))


@pytest.mark.parametrize("suffix", [".tif", ".png", ".webp"])
def test_a_file_of_several_pages_is_refused(own, segmentation_run, refused, suffix):
    pages = {"save_all": True, "append_images": [Image.fromarray(255 - WHITE)], "lossless": True}
    own.make(BINARY, WHITE, suffix=suffix, **pages)
    assert "several pages" in refused("data", "check", own.file)
    stack = own.folder / f"targets/0{suffix}"
    assert "several pages" in refused("predict", segmentation_run, stack, "--out", own.folder / "x")


def test_a_preview_is_no_page_and_a_further_band_is_not_dropped(tmp_path):
    photo = Image.fromarray(COLOURS[THREE])
    preview = photo.reduce(2)
    photo.save(tmp_path / "phone.jpg", "MPO", save_all=True, append_images=[preview])
    assert read_photo(tmp_path / "phone.jpg").shape == (*SIZE, 3)
    photo, preview = photo.copy(), preview.copy()
    preview.encoderinfo = {"tiffinfo": {254: 1}}
    photo.save(tmp_path / "pyramid.tif", save_all=True, append_images=[preview])
    np.testing.assert_array_equal(read_photo(tmp_path / "pyramid.tif"), COLOURS[THREE])
    photo.save(tmp_path / "imagej.tif", description="ImageJ=1.54f\nimages=2\nslices=2\n")
    with pytest.raises(UserError, match="several pages"):
        read_photo(tmp_path / "imagej.tif")
    photo.convert("RGBX").save(tmp_path / "infrared.tif")
    with pytest.raises(UserError, match="4 channels"):
        read_photo(tmp_path / "infrared.tif")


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
    with pytest.raises(UserError, match="Save them as 'probs'"):
        own.score(logits=probabilities)
    assert (
        own.score(logits=100 * np.eye(3)[THREE].transpose(2, 0, 1))["metrics"]["miou"]["value"] == 1
    )
