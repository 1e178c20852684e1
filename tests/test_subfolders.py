"""A subfolder, such as a patient's, stays in one split, and a stored run keeps its splits."""

import json
import re
import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import yaml

from helpers import save
from pixeldoubt import evaluate
from pixeldoubt.data import open_dataset
from pixeldoubt.data.checks.inspection import inspect_dataset
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.runs import Method, load_recipe, load_run
from pixeldoubt.runs.students import student_recipe
from pixeldoubt.training import train

RELEASED = Path(__file__).parent / "released/031dea1"
FRACTION = {"train": {}, "test": {"fraction": 0.3}}


def write_patients(folder, splits, patients=5, pattern="patient{}/{}", **keys):
    """Write four images for each patient, and return the data set's file."""
    rng = np.random.default_rng(0)
    for patient in range(patients):
        for image in range(4):
            name = pattern.format(patient, image)
            save(folder / f"images/{name}.png", rng.integers(256, size=(4, 6, 3), dtype=np.uint8))
            save(folder / f"masks/{name}.png", rng.integers(2, size=(4, 6), dtype=np.uint8))
    keys |= {"task": "segmentation", "classes": ["a", "b"], "images": "images", "targets": "masks"}
    file = folder / "patients.yaml"
    file.write_text(yaml.safe_dump(keys | {"splits": splits}))
    return file


def ids_by_split(dataset):
    names = dict.fromkeys([*dataset.splits, "val"])
    return {name: {frame.id for frame in dataset.split(name).frames} for name in names}


@pytest.mark.parametrize(
    ("splits", "pattern", "keys"),
    [
        (FRACTION, "patient{}/{}", {}),
        (FRACTION, "patient{}/{}", {"blocks": "folders"}),
        (FRACTION, "patient{}/visit{}/scan", {}),
        (FRACTION, "export/patient{}/{}", {}),
        ({"train": {}, "val": {"fraction": 0.2}, "test": {"folds": 3}}, "patient{}/{}", {}),
        ({"train": {}}, "patient{}/{}", {}),
    ],
)
def test_no_patient_is_in_two_splits(tmp_path, splits, pattern, keys):
    ids = ids_by_split(open_dataset(write_patients(tmp_path, splits, pattern=pattern, **keys)))
    patients = [{key.split("patient")[1][0] for key in split} for split in ids.values()]
    assert not any(one & other for one, other in combinations(patients, 2))
    assert sum(map(len, ids.values())) == 20


@pytest.mark.parametrize(
    ("pattern", "keys"), [("patient{}/{}", {"blocks": "images"}), ("export/{}_{}", {})]
)
def test_independent_images_are_split_one_by_one(tmp_path, pattern, keys):
    dataset = open_dataset(write_patients(tmp_path, FRACTION, pattern=pattern, **keys))
    sizes = {name: len(ids) for name, ids in ids_by_split(dataset).items()}
    assert sizes == {"train": 13, "val": 1, "test": 6}
    assert not dataset.split("test").notes


@pytest.mark.parametrize(
    "splits",
    [FRACTION, FRACTION | {"val": {"fraction": 0.1}}, {"train": {}, "test": {"folds": 3}}],
)
def test_too_few_subfolders_are_refused_with_the_way_out(tmp_path, splits):
    file = write_patients(tmp_path, splits, patients=2)
    with pytest.raises(UserError, match="`blocks: images`"):
        ids_by_split(open_dataset(file))


def test_a_stray_image_does_not_make_a_group_of_the_wrapping_folder(tmp_path):
    file = write_patients(tmp_path, FRACTION, pattern="all/patient{}/{}")
    for folder in tmp_path / "images", tmp_path / "masks":
        shutil.copy(folder / "all/patient0/0.png", folder / "stray.png")
    splits = open_dataset(file).splits.values()
    train, test = ({frame.block for frame in split.frames} for split in splits)
    assert train | test == {"stray", *(f"all/patient{number}" for number in range(5))}
    assert not train & test


@pytest.mark.parametrize("wrapper", ["", "all/"])
def test_patients_inside_visits_are_refused_with_a_pattern_that_works(tmp_path, wrapper):
    pattern = wrapper + "visit{1}/patient{0}/scan"
    with pytest.raises(UserError, match="either level") as refusal:
        open_dataset(write_patients(tmp_path, FRACTION, pattern=pattern))
    inner = re.findall(r"`groups: '(.+?)'`", str(refusal.value))[1]
    ids = ids_by_split(open_dataset(write_patients(tmp_path, FRACTION, 5, pattern, groups=inner)))
    patients = [{key.split("/")[-2] for key in split} for split in ids.values()]
    assert not any(one & other for one, other in combinations(patients, 2))


def test_a_check_points_out_names_that_recur_in_the_groups(tmp_path):
    file = write_patients(tmp_path, FRACTION, pattern="patient{}/visit{}/scan")
    warnings = inspect_dataset(open_dataset(file)).warnings
    assert any("4 folder name(s) recur" in warning for warning in warnings)


def test_a_list_that_parts_a_subfolder_is_a_leak(tmp_path):
    file = write_patients(tmp_path, {"train": {}, "test": {"ids": ["patient1/0"]}})
    warnings = inspect_dataset(open_dataset(file)).warnings
    assert any(warning.startswith("1 group(s) occur in two splits") for warning in warnings)


@pytest.fixture
def old_run(tmp_path):
    """A released run whose splits part its patients, beside its data and its record."""
    for name in "by-patient", "patients", "records/by-patient":
        shutil.copytree(RELEASED / name, tmp_path / name)
    shutil.copy(RELEASED / "patients.yaml", tmp_path)
    config = tmp_path / "by-patient/config.yaml"
    config.write_text(config.read_text().replace("/tmp/stored", str(tmp_path)))
    return load_run(config.parent)


def test_an_old_run_keeps_its_splits_wherever_its_data_is_opened(old_run, tmp_path):
    then = {
        "train": old_run.ids["training"],
        "val": old_run.ids["validation"],
        "test": set(np.load(tmp_path / "records/by-patient/per_image.npz")["ids"].tolist()),
    }
    data = old_run.recipe.data
    shutil.copytree(tmp_path / "patients", tmp_path / "moved/patients")
    moved = shutil.copy(data.name, tmp_path / "moved")
    assert ids_by_split(data.open()) == then
    assert ids_by_split(data.open(str(moved))) == then
    assert ids_by_split(TrainingData(Method(old_run).info, World()).dataset) == then
    assert ids_by_split(student_recipe(old_run).data.open()) == then

    file = Path(data.name)
    assert ids_by_split(open_dataset(file)) != then
    file.write_text(file.read_text() + "blocks: images\n")
    assert ids_by_split(open_dataset(file)) == then


def test_an_old_run_is_not_ranked_on_patients_that_it_was_trained_on(old_run, tmp_path):
    then = json.loads((tmp_path / "records/by-patient/result.json").read_text())
    record = evaluate(old_run, samples=1)
    assert record.content_hash == then["content_hash"]
    assert not record.complete
    assert any("groups were used for training" in note for note in record.notes)

    file = tmp_path / "patients.yaml"
    file.write_text(file.read_text() + "blocks: images\n")
    assert evaluate(old_run, samples=1).complete


def test_the_command_that_trained_an_old_run_still_finds_it_finished(old_run):
    recipe = load_recipe(old_run.folder / "config.yaml", {"data.keep_subfolders": True})
    train(recipe, old_run.folder)
    again = load_run(old_run.folder)
    assert (again.id, again.recipe.data.keep_subfolders) == (old_run.id, False)
