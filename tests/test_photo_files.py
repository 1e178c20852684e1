"""Photos as cameras and editors save them: all their contrast and pages, or a refusal."""

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import save
from own_sets import BINARY, COLOURS, RNG, ROOM, SIZE, THREE, WHITE
from pixeldoubt.cli import main
from pixeldoubt.data import read_photo
from pixeldoubt.errors import UserError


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


@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_is_turned_upright(own, compression):
    Image.fromarray(WHITE).save(own.folder / "a.tif", tiffinfo={274: 6}, compression=compression)
    np.testing.assert_array_equal(read_photo(own.folder / "a.tif")[..., 0], np.rot90(WHITE, -1))
