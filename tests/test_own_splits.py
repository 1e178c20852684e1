"""Own data where it lies: regions, lists of ids, groups, fractions, folds and colours."""

import shutil
from itertools import combinations

import numpy as np
import pytest
from PIL import Image

from clinic import SIZE, Clinic, Lookup
from helpers import save
from pixeldoubt import evaluate
from pixeldoubt.common.targets import VOID
from pixeldoubt.data import load_spec, open_dataset, open_split
from pixeldoubt.data.adapters.chase_db1 import field_of_view
from pixeldoubt.data.checks.inspection import inspect_dataset
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.description.colours import default_colours, perceived_colours
from pixeldoubt.data.files.targets import read_region
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import fit
from pixeldoubt.runs import load_run


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path, children=10)


def children(ids):
    return {key[:-1] for key in ids}


def assert_apart(shares, ids):
    assert sorted(key for share in shares.values() for key in share) == ids
    assert not any(children(x) & children(y) for x, y in combinations(shares.values(), 2))


@pytest.mark.parametrize("train", [{}, {"fraction": 0.7}], ids=["the rest", "its own"])
def test_fractions_keep_a_group_together(clinic, train):
    shares = clinic.describe(train=train, val={"fraction": 0.1}, test={"fraction": 0.2}).shares()
    assert {name: len(ids) for name, ids in shares.items()} == {"train": 14, "val": 2, "test": 4}
    assert_apart(shares, clinic.ids)


def test_the_folds_test_every_group_once(clinic):
    clinic.describe(train={}, val={"fraction": 0.2}, test={"folds": 3})
    folds = [clinic.shares(fold) for fold in range(3)]
    for shares in folds:
        assert_apart(shares, clinic.ids)
    assert_apart({index: shares["test"] for index, shares in enumerate(folds)}, clinic.ids)
    with pytest.raises(UserError, match="folds 0 to 2"):
        clinic.shares(3)


def test_a_run_keeps_to_its_fold(clinic):
    run = clinic.describe(train={}, test={"folds": 5}).train(data__fold=2)
    record = evaluate(run, out=clinic.folder / "out", examples=0, samples=1)
    assert np.load(clinic.folder / "out/per_image.npz")["ids"].tolist() == clinic.shares(2)["test"]
    assert record.complete
    assert record.copy["fold"].startswith("2")
    outside = Lookup({key: {"logits": np.zeros((2, 3, 3))} for key in clinic.ids})
    assert evaluate(outside, clinic.file, fold=2).fingerprint == record.fingerprint


@pytest.mark.parametrize("count", [2, 3, 10])
def test_the_held_out_tenth_keeps_a_group_together(count, tmp_path):
    clinic = Clinic(tmp_path, raters=1, children=count).describe(train={})
    shares = {x: [y.id for y in open_split(clinic.file, x).frames] for x in ("train", "val")}
    assert_apart(shares, clinic.ids)


def test_a_group_in_two_splits_is_a_leak(clinic, capsys):
    clinic.describe(train={}, test={"ids": ["Image_00L", "Image_01L", "Image_01R"]})
    (warning,) = [x for x in inspect_dataset(open_dataset(clinic.file)).warnings if "two" in x]
    assert warning.startswith("1 group(s) occur in two splits")
    run = clinic.train()
    assert "1 test group(s) are learnt from too" in capsys.readouterr().err
    for method in run, Lookup({key: {"logits": np.zeros((2, 3, 3))} for key in clinic.ids}):
        record = evaluate(method, clinic.file)
        assert not record.complete
        assert any("groups were used for training" in note for note in record.notes)
    for path in clinic.folder.glob("*/Image_00R*"):
        path.unlink()
    assert any("groups were used" in note for note in evaluate(run, clinic.file).notes)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("ids.txt", "Image_03L\nImage_03R"),
        ("ids.txt", "\ufeffImage_03R \r\n\r\nImage_03L\r\nImage_03L\r\n"),
        ("ids.txt", "./Image_03L.png\nImage_03R.PNG\n"),
        ("top.txt", "id,total_mean\nImage_03L,0.5\nImage_03R,0.1\n"),
        ("ids.csv", '"ID"\n"Image_03L"\n"Image_03R"\n'),
        ("ids.csv", "id;score\r\nImage_03L;0,5\r\nImage_03R;0,1\r\n;\r\n;\r\n"),
        ("ids.csv", "id,score\nImage_03L,0.5\nImage_03R,0.1\n,\n,\n"),
        ("ids.txt", "Image_03L\tleft\nImage_03R\tright\n"),
        ("ids.csv", ',note,File name\n0,"two\nlines",Image_03L.png\n1,,Image_03R.png\n'),
        ("ids.csv", "0,Image_03L,image\n1,Image_03R,image\n"),
        ("ids.csv", "Test set;\n;\nimage_id;partner\nImage_03L;Image_04L\nImage_03R;Image_04R\n"),
    ],
)
def test_a_list_of_ids_as_people_save_it(clinic, name, text):
    (clinic.folder / name).write_bytes(text.encode())
    shares = clinic.describe(train={}, test={"ids": name}).shares()
    assert shares["test"] == ["Image_03L", "Image_03R"]
    assert_apart(shares, clinic.ids)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"Image_03L;Image_04L\nImage_03R;Image_04R\n", "Two columns"),
        (b"id,image\nImage_03L,Image_04L.png\n", "`image` has .* change its heading to `note`"),
        (b"Bild;Auge\nImage_03L;links\n", "If 'Bild' is a heading"),
        (b"id;eye\n;\n", "lists no id"),
        (b"", "lists no id"),
        ("id\nImage_03L\n".encode("utf-16"), "in UTF-8"),
    ],
)
def test_a_list_of_ids_that_is_unclear_is_refused(clinic, text, cause):
    (clinic.folder / "ids.csv").write_bytes(text)
    with pytest.raises(UserError, match=cause):
        clinic.describe(train={}, test={"ids": "ids.csv"}).shares()


def test_a_list_of_ids_chooses_the_training_frames(clinic):
    (listed := clinic.folder / "chosen.txt").write_text("Image_00L\nImage_04R\nImage_08L")
    clinic.describe(train={}, test={"ids": ["Image_09L", "Image_09R"]})
    run = clinic.train(data__ids=str(listed))
    assert run.ids["training"] == {"Image_00L", "Image_04R"}  # the third is held out to validate
    listed.write_text("Image_09L")
    fit(load_run(run.folder), ["knn"])
    with pytest.raises(UserError, match="Image_09L of the test split"):
        clinic.train("other", data__ids=str(listed))


@pytest.mark.parametrize(
    ("keys", "splits", "cause"),
    [
        ({}, {"test": {"ids": ["Image_3L"]}}, "Image_3L, which"),
        ({}, {"test": {"ids": "none.txt"}}, "no file of ids"),
        ({}, {"test": {"ids": []}}, "lists no id"),
        ({}, {"test": {"ids": ["Image_00L"], "fraction": 0.5}}, "more than one of"),
        ({}, {"test": {"fraction": 0.6}, "val": {"fraction": 0.6}}, "more than 1"),
        ({}, {"test": {"fraction": 0.99}, "train": {}}, "none for the split train"),
        ({}, {"test": {"fraction": 20}}, "fraction cannot be"),
        ({}, {"test": {"folds": 11}}, "cannot fill 11 folds"),
        ({}, {"test": {"folds": 2}, "val": {"folds": 2}}, "Only one split"),
        ({"groups": r"Child_(\d+)"}, {"test": {}}, "does not match the id 'Image_"),
        ({"groups": "("}, {"test": {}}, "no regular expression"),
        ({"targets": [{"folder": "r0", "suffix": "_0"}, "r1"]}, {"test": {}}, "Image_00L_1.png"),
        ({"targets": ["r0", "r0"], "target_suffix": "_0"}, {"test": {}}, "both in"),
        ({"region": "field"}, {"test": {}}, "no file or folder .*field"),
        ({"images": None}, {"test": {}}, "images is missing"),
        ({"colours": {"vesel": "#ffffff"}}, {"test": {}}, "Did you mean 'vessel'"),
        ({"colours": {"vessel": "white"}}, {"test": {}}, "in quotes"),
        ({"task": "depth", "classes": None}, {"test": {}}, "Only a segmentation"),
    ],
)
def test_a_mistake_is_named(clinic, keys, splits, cause):
    with pytest.raises(UserError, match=cause):
        clinic.describe(keys, **splits).shares()


def test_everything_may_lie_in_one_folder(clinic):
    before = inspect_dataset(open_dataset(clinic.file)).splits
    for path in list(clinic.folder.glob("*/*.png")):
        path.rename(clinic.folder / f"{path.stem}{'_fov' * (path.parent.name == 'fov')}.png")
    raters = [{"folder": ".", "suffix": f"_{x}"} for x in "10"]
    keys = {"images": ".", "targets": raters, "region": {"folder": ".", "suffix": "_fov"}}
    assert inspect_dataset(open_dataset(clinic.describe(keys, test={}).file)).splits == before


def test_a_suffix_may_be_on_the_images_or_on_one_rater_alone(clinic):
    for key in clinic.ids:
        (clinic.folder / f"images/{key}.png").rename(clinic.folder / f"images/{key}_raw.png")
        (clinic.folder / f"r0/{key}_0.png").rename(clinic.folder / f"r1/{key}.png")
    keys = {"images": {"folder": "images", "suffix": "_raw"}}
    keys["targets"] = ["r1", {"folder": "r1", "suffix": "_1"}]
    clinic.describe(keys, train={}, test={"ids": ["Image_00L_raw.png", "Image_00R"]})
    train = open_split(clinic.file, "train")
    assert (train.complete, train.frames[0].raters) == (True, 2)
    (listed := clinic.folder / "ranking.csv").write_text("id,total_mean\nImage_01L_raw,1")
    config = DataConfig(str(clinic.file), ids=str(listed))
    assert [x.id for x in config.training_split(config.open(), 0).frames] == ["Image_01L"]


def test_a_rater_whose_masks_are_inverted_is_refused(clinic):
    for key, labels in clinic.labels.items():
        save(clinic.folder / f"r1/{key}_1.png", labels[0] == 0)
    assert "raters agree on under a quarter" in inspect_dataset(open_dataset(clinic.file)).errors[0]


@pytest.mark.parametrize(
    ("inside", "palette"),
    [(0, [255, 0, 0, 0, 0, 0]), (0, [255, 255, 255, 0, 0, 0]), (1, [68, 1, 84, 253, 231, 37])],
)
def test_a_region_in_a_palette(inside, palette, tmp_path):
    disc = np.eye(4, dtype=bool)
    (picture := Image.fromarray((disc == inside).astype(np.uint8))).putpalette(palette)
    picture.save(tmp_path / "disc.png")
    np.testing.assert_array_equal(read_region(tmp_path / "disc.png"), disc)


def test_a_region_may_be_one_file_and_must_not_be_missing(clinic):
    (clinic.folder / "fov/Image_00L.png").rename(clinic.folder / "disc.png")
    with pytest.raises(UserError, match=r"Image_00L\.png has no region"):
        open_split(clinic.file, "test").frames[0].read()
    sample = (
        open_split(clinic.describe({"region": "disc.png"}, test={}).file, "test").frames[5].read()
    )
    for labels in sample.targets:
        np.testing.assert_array_equal(labels != VOID, clinic.regions["Image_00L"])


def test_only_the_region_of_another_data_set_is_out_of_distribution(segmentation_run, tmp_path):
    clinic = Clinic(tmp_path, children=1)
    record = evaluate(segmentation_run, clinic.file, samples=1)
    assert record.pixels == sum(region.sum() for region in clinic.regions.values())


def test_a_depth_has_a_region_too(own):
    own.make({"task": "depth"}, np.full((16, 24), 2.0), suffix=".npy")
    save(own.folder / "disc.png", np.arange(16 * 24).reshape(16, 24) < 100)
    own.describe({"task": "depth", "region": "disc.png"})
    assert own.score(mean=np.full((4, 6), 2.0), variance=np.ones((4, 6))).pixels == 100


def test_a_run_remembers_the_colours_that_were_set(clinic):
    run = clinic.describe({"colours": {"background": "#56B4E9"}}, train={}).train()
    clinic.file.unlink()
    background, vessel = load_run(run.folder).recipe.spec.class_colours
    assert background == [0x56, 0xB4, 0xE9] != vessel


@pytest.mark.parametrize(("count", "least"), [(2, 50), (8, 10), (20, 10)])
def test_the_default_colours_stay_apart_for_every_eye(count, least):
    seen = perceived_colours(colours := default_colours(count, background=1))
    assert colours[1] == [0, 0, 0]
    pairs = combinations(seen.transpose(1, 0, 2), 2)
    assert min(np.linalg.norm(x - y, axis=1).min() for x, y in pairs) > least


def test_full_resolution_keeps_a_large_image_as_it_is(clinic):
    large = np.zeros((1000, 1500, 3), np.uint8)
    assert DataConfig(str(clinic.file), full_resolution=True).working_size(large) == (1000, 1500)
    assert DataConfig(str(clinic.file)).working_size(large) == (453, 679)
    assert DataConfig(str(clinic.file)).working_size(large[: SIZE[0], : SIZE[1]]) == SIZE


def test_chase_db1_in_both_layouts(real_data, tmp_path):
    root = real_data("chase-db1")
    for path in root.glob("[i12]*/*"):
        shutil.copyfile(path, tmp_path / path.name)
    foldered, flat = (open_split("chase-db1", "test", x) for x in (root, tmp_path))
    assert foldered.complete
    assert flat.complete
    assert [x.block for x in flat.frames] == ["11", "11", "12", "12", "13", "13", "14", "14"]
    for frame in open_dataset("chase-db1", root).splits["train"].frames[::4]:
        sample = frame.read()
        found = field_of_view(sample.image)
        assert (found & sample.region).sum() / (found | sample.region).sum() > 0.98
    sample = flat.frames[0].read()
    second = np.array(Image.open(root / "2nd_label/Image_11L_2ndHO.png")) > 0
    np.testing.assert_array_equal(sample.raters[2], np.where(sample.region, second, VOID))
    assert load_spec("chase-db1").classes == ["background", "vessel"]
