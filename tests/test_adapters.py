"""The contract that every layout of every data set keeps."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from copies import ANOMALY_MAKERS, MAKERS
from helpers import NARROW, snapshot
from pixeldoubt.data import load_spec, open_dataset
from pixeldoubt.data.checks.inspection import inspect_dataset
from pixeldoubt.data.description.catalogue import GENERATED, LAYOUTS
from pixeldoubt.data.description.spec_files import dataset_names
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train


@pytest.fixture(params=MAKERS, ids=lambda maker: maker.__name__)
def made(request, tmp_path):
    root = tmp_path / "données [v2] 街道" / "a copy"
    name, facts = MAKERS[request.param]
    dataset = name or str(root / "mine.yaml")
    return SimpleNamespace(
        make=request.param, root=root, dataset=dataset, facts=facts, targets=request.param(root)
    )


def assert_reads_as_made(made, root):
    splits = open_dataset(made.dataset, root).splits
    assert {name for name, split in splits.items() if split.frames} == made.targets.keys()
    for name, targets in made.targets.items():
        assert [frame.id for frame in splits[name].frames] == list(targets)
        assert (splits[name].copy, splits[name].unpaired) == (made.facts, [])
        for frame in splits[name].frames:
            sample, expected = frame.read(), targets[frame.id]
            assert (sample.image.dtype, sample.image.shape) == (np.uint8, (*expected.shape, 3))
            assert sample.target.dtype == expected.dtype
            np.testing.assert_allclose(sample.target, expected, rtol=1e-6)


def test_every_layout_has_a_maker():
    assert {*LAYOUTS, *GENERATED} == set(dataset_names())
    layouts = {(name, layout.name) for name, listed in LAYOUTS.items() for layout in listed}
    made = {(name, facts["layout"]) for name, facts in MAKERS.values()}
    assert layouts == (made | {x[1:] for x in ANOMALY_MAKERS}) - {(None, "own")}


def test_a_clean_copy(made):
    assert_reads_as_made(made, made.root)


def test_a_copy_as_people_have_it(made, tmp_path):
    """From a folder too high, through links, in capitals, and among a file manager's litter."""
    store = shutil.move(made.root, tmp_path / "store")
    for path in list(store.rglob("*")):
        if path.is_dir():
            for litter in ".DS_Store", "Thumbs.db", "._0001.png":
                (path / litter).write_bytes(b"\0")
            (path / "loop").symlink_to(path)
        elif path.suffix != ".yaml":
            path.rename(path.with_suffix(path.suffix.upper()))
    made.root.mkdir()
    for path in store.iterdir():
        (made.root / path.name).symlink_to(path)
    assert_reads_as_made(made, made.root.parent)


def test_a_cut_off_file_is_named(made):
    unread = "_color.png", ".yaml"
    paths = [p for p in made.root.rglob("*") if p.is_file() and not p.name.endswith(unread)]
    for path in {(p.parent.name, p.suffix): p for p in paths}.values():
        whole = path.read_bytes()
        for kept in 0, len(whole) // 2:
            path.write_bytes(whole[:kept])
            try:
                errors = inspect_dataset(open_dataset(made.dataset, made.root)).errors
            except UserError as error:
                errors = [str(error)]
            is_passed_over = made.make.__name__ == "nyuv2_bts_videos" and "office" in path.parts
            assert is_passed_over or str(path) in errors[0]
        path.write_bytes(whole)


def test_it_trains_and_evaluates_without_writing_to_the_copy(made, tmp_path):
    spec = load_spec(made.dataset)
    if spec.name == "nyuv2":  # its protocol's crop needs frames of the real size
        made.make(made.root, (480, 640))
    before = snapshot(made.root)
    base = "scenes-depth/tiny" if spec.task == "depth" else "scenes/tiny"
    settings = {"data.name": made.dataset, "data.root": str(made.root), "data.size": [32, 32]}
    train(load_recipe(base, NARROW | settings | {"train.steps": 2}), tmp_path / "run")
    evaluation = Evaluation(load_run(tmp_path / "run"), samples=2, metrics="nll", examples=0)
    record = evaluation.perform().record

    assert record["images"] == len(made.targets[spec.reported_split])
    assert record["copy"] == record["training"]["copy"] == made.facts
    seen = len(made.targets["train"]) + len(made.targets.get(spec.validation_split, ()))
    assert record["training"]["images"] + record["training"]["validation_images"] == seen
    assert np.isfinite(record["metrics"]["nll"]["value"])
    assert record["complete"] == (made.facts["layout"] == "own")
    assert str(tmp_path) not in str(record)
    assert snapshot(made.root) == before
