import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from helpers import save
from pixeldoubt.common.targets import VOID
from pixeldoubt.data import read_photo
from pixeldoubt.data.files.depths import DepthReader
from pixeldoubt.data.files.finding import find_files
from pixeldoubt.data.files.labels import MaskReader
from pixeldoubt.errors import UserError


def read_labels(path, classes, ignore):
    return MaskReader.of_indices(classes, ignore)(path).labels


def read_depth(path, units_per_metre):
    return DepthReader(units_per_metre)(path)


def test_a_palette_mask_gives_its_indices(tmp_path):
    mask = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    mask.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200])
    mask.save(tmp_path / "mask.png")
    assert read_labels(tmp_path / "mask.png", 3, []).tolist() == [[0, 1, 2]]


def test_ignored_values_become_void_and_others_are_refused(tmp_path):
    path = save(tmp_path / "mask.png", np.array([[1, 11, 258]], np.uint16))
    assert read_labels(path, 3, [11, 258]).tolist() == [[1, VOID, VOID]]
    with pytest.raises(UserError, match=r"mask\.png holds the label 258"):
        read_labels(path, 3, [11])


def test_a_colour_mask_is_refused(tmp_path):
    with pytest.raises(UserError, match="colour image"):
        read_labels(save(tmp_path / "mask.png", np.array([[[0, 1, 1]]], np.uint8)), 3, [])


def test_a_grey_palette_is_refused_only_if_its_levels_could_be_the_labels(tmp_path):
    def with_levels(*levels):
        mask = Image.frombytes("P", (2, 1), bytes([0, 1]))
        mask.putpalette([level for level in levels for _ in range(3)])
        mask.save(tmp_path / "mask.png")
        return read_labels(tmp_path / "mask.png", 3, [255]).tolist()

    assert with_levels(0, 1) == with_levels(0, 128) == with_levels(0, 255, 9) == [[0, 1]]
    for levels in (2, 0), (0, 255):  # the second has no entry for the third class
        with pytest.raises(UserError, match="either could be its labels"):
            with_levels(*levels)


def test_targets_whose_values_would_be_changed_are_refused(tmp_path):
    with pytest.raises(UserError, match="JPEG"):
        read_labels(save(tmp_path / "mask.jpg", np.ones((8, 8), np.uint8)), 3, [])
    cv2.imwrite(str(tmp_path / "deep.png"), np.ones((8, 8, 3), np.uint16))
    with pytest.raises(UserError, match="several channels of 16 bits"):
        read_labels(tmp_path / "deep.png", 3, [])


def test_a_pickled_array_is_refused(tmp_path):
    np.save(tmp_path / "depth.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(UserError, match=r"Cannot read the file .*depth\.npy"):
        read_depth(tmp_path / "depth.npy", None)


def test_the_pixel_limit_is_applied_to_the_header(tmp_path):
    def declaring(width, height):
        path = save(tmp_path / "huge.png", np.zeros((1, 1), np.uint8))
        png = path.read_bytes()
        header = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
        path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
        return path

    with pytest.raises(UserError, match=r"huge\.png has 30000×20000 pixels.*300,000,000"):
        read_photo(declaring(30_000, 20_000))
    assert Image.open(declaring(16_320, 12_240)).width == 16_320  # a phone's largest

    np.lib.format.open_memmap(tmp_path / "huge.npy", "w+", np.uint8, (20_000, 20_000))  # sparse
    with pytest.raises(UserError, match="over the limit"):
        read_depth(tmp_path / "huge.npy", 1)


def test_a_declared_scale_applies_to_floats_too(tmp_path):
    np.save(tmp_path / "depth.npy", np.array([[2000, np.nan, -1, np.inf]], np.float16))
    assert read_depth(tmp_path / "depth.npy", 1000).tolist() == [[2, 0, 0, 0]]
    assert read_depth(tmp_path / "depth.npy", None).tolist() == [[2000, 0, 0, 0]]


@pytest.mark.parametrize(
    ("stored", "scale"), [(np.uint8(51), 25.5), (np.uint16(2000), 1000), (np.uint16(512), 256)]
)
def test_integer_depth_needs_its_scale(tmp_path, stored, scale):
    path = save(tmp_path / "depth.png", np.array([[stored, 0]], stored.dtype))
    assert read_depth(path, scale).tolist() == [[2, 0]]
    with pytest.raises(UserError, match="units_per_metre"):
        read_depth(path, None)


def test_eight_bits_cannot_be_millimetres(tmp_path):
    with pytest.raises(UserError, match="8 bits"):
        read_depth(save(tmp_path / "depth.png", np.array([[51]], np.uint8)), 1000)


def test_photos_and_targets_are_turned_upright_by_their_own_tag(tmp_path):
    stored = np.zeros((16, 32), np.uint8)
    stored[:8, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise to view it
    for name in "photo.jpg", "mask.png":
        Image.fromarray(stored).save(tmp_path / name, exif=exif)
    upright = np.rot90(stored, -1) > 0
    np.testing.assert_array_equal(read_photo(tmp_path / "photo.jpg")[..., 0] > 128, upright)
    np.testing.assert_array_equal(read_labels(tmp_path / "mask.png", 2, [255]) == VOID, upright)


@pytest.mark.parametrize(
    "pixel", [np.uint8(100), np.uint16(100 * 257), np.array([100, 100, 100, 255], np.uint8)]
)
def test_grey_deep_and_transparent_photos_become_rgb(tmp_path, pixel):
    photo = read_photo(save(tmp_path / "photo.png", pixel[None, None]))
    assert photo.tolist() == [[[100, 100, 100]]]


@pytest.mark.parametrize("kept", [0, 10, 300])
def test_an_empty_or_cut_off_file_is_named(tmp_path, kept):
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    path = save(tmp_path / "café 街道" / "a b.png", noise)
    np.testing.assert_array_equal(read_photo(path), noise)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"café 街道.a b\.png"):
        read_photo(path)


def test_an_id_is_the_path_without_its_suffix(tmp_path):
    for name in "a/rgb_00045.jpg", "b/rgb_00045.JPG", "c.1.png", "._c.1.png", "notes.txt":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert list(find_files(tmp_path)) == ["a/rgb_00045", "b/rgb_00045", "c.1"]
    (tmp_path / "c.1.jpg").touch()
    with pytest.raises(UserError, match=r"both have the id 'c\.1'"):
        find_files(tmp_path)
