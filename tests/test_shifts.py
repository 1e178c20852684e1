"""Less data, hidden classes, damaged images and other data sets."""

import csv
import shutil
from itertools import pairwise

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import copies
from helpers import OWN_MODULE, make_nyuv2, save, small_recipe, snapshot
from pixeldoubt.cli import main
from pixeldoubt.data import open_split
from pixeldoubt.data.shifts import CORRUPTIONS, corrupted_photo, fraction_of
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.methods import NetworkMethod
from pixeldoubt.options.corruptions import SEVERITIES, Corruption
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train
from submissions import record_in, values_in


def predictions(run, split, samples=2):
    """Each frame's target and prediction, without the evaluator."""
    for frame in split.frames:
        sample = frame.read()
        image, size = run.model.input(sample.image), sample.target.shape
        yield sample.target, run.model.predictor(samples)(image, frame.id, size=size)


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_damage_grows_with_severity_and_is_the_same_for_every_method(name):
    photo = open_split("scenes", "test").frames[0].read().image
    damaged = [corrupted_photo(photo, Corruption(name, severity), "id") for severity in SEVERITIES]
    assert {(x.shape, x.dtype) for x in damaged} == {(photo.shape, photo.dtype)}
    distances = [abs(x - photo.astype(float)).mean() for x in (photo, *damaged)]
    assert all(less < more for less, more in pairwise(distances))
    np.testing.assert_array_equal(corrupted_photo(photo, Corruption(name, 1), "id"), damaged[0])


def test_a_sweep_draws_its_records_against_severity_and_resumes(segmentation_run, tmp_path):
    command = ["eval", str(segmentation_run), "--split=val", "--examples=0", "--corruption=fog"]
    assert main([*command, f"--out={tmp_path}"]) == 0
    clean, foggy = record_in(tmp_path / "clean"), record_in(tmp_path / "fog4")
    assert (clean["shift"], foggy["shift"]) == (None, {"corruption": "fog", "severity": 4})
    assert clean["fingerprint"] == foggy["fingerprint"]
    rows = csv.DictReader((tmp_path / "severity.csv").read_text().splitlines())
    drawn = [float(row["value"]) for row in rows if row["metric"] == "nll"]
    folders = ["clean", *(f"fog{severity}" for severity in SEVERITIES)]
    assert drawn == [values_in(tmp_path / folder)["nll"] for folder in folders]
    assert len(set(drawn)) == 6

    before = snapshot(tmp_path / "fog1")
    shutil.rmtree(tmp_path / "fog4")
    assert main([*command, f"--out={tmp_path}"]) == 0
    assert snapshot(tmp_path / "fog1") == before
    assert record_in(tmp_path / "fog4")["metrics"] == foggy["metrics"]

    assert main([*command, "--corruption=jpeg", f"--out={tmp_path}"]) == 0
    rows = csv.DictReader((tmp_path / "severity.csv").read_text().splitlines())
    assert {row["corruption"] for row in rows} == {"fog", "jpeg"}


def test_fractions_are_nested():
    split = open_split("scenes", "train")
    parts = [{x.id for x in fraction_of(split, share, 3).frames} for share in (0.125, 0.5, 1)]
    assert [len(part) * 8 / len(split.frames) for part in parts] == [1, 4, 8]
    assert parts[0] < parts[1] < parts[2]
    assert parts[0] != {x.id for x in fraction_of(split, 0.125, 4).frames}


def test_a_class_that_is_held_out_is_never_learnt_and_is_the_positive(camvid, tmp_path):
    train(small_recipe("camvid", camvid, data__held_out=["Building"], data__fraction=0.5), tmp_path)
    run = load_run(tmp_path)
    assert (run.training["images"], run.training["class_shares"][1]) == (3, 0)
    record = Evaluation(run, samples=2).perform().record
    assert record["shift"] == {"held_out": ["Building"]}
    assert record["metrics"]["iou/Building"]["value"] is None

    targets, maps = zip(*predictions(run, open_split("camvid", "test", camvid)), strict=True)
    labels, keys = np.array(targets), torch.stack([x.epistemic for x in maps]).cpu().numpy()
    expected = roc_auc_score(labels[labels < 11] == 1, keys[labels < 11])
    assert record["metrics"]["ood_auroc_epistemic"]["value"] == pytest.approx(expected, abs=0.002)
    assert record["pixels"] == ((labels < 11) & (labels != 1)).sum()


def test_images_whose_targets_do_not_apply_are_set_against_the_runs_own(
    segmentation_run, camvid, tmp_path
):
    root, out = make_nyuv2(tmp_path / "data", size=(48, 64)), tmp_path / "out"
    flags = [f"--data.root={root}", "--protocol=laina", "--samples=2", "--examples=1"]
    assert main(["eval", str(segmentation_run), "--dataset=nyuv2", *flags, f"--out={out}"]) == 0
    record, found, run = record_in(out), values_in(out), load_run(segmentation_run)
    assert (record["dataset"], record["shift"]) == ("nyuv2", {"trained_on": "camvid"})
    assert [found[name] for name in ("miou", "nll", "ause")] == [None] * 3

    strange = predictions(run, open_split("nyuv2", "test", root))
    positives = torch.cat([x.aleatoric.cpu().flatten() for _, x in strange])
    known = predictions(run, open_split("camvid", "test", camvid))
    negatives = torch.cat([x.aleatoric.cpu()[labels < 11] for labels, x in known])
    is_strange = np.arange(len(positives) + len(negatives)) < len(positives)
    expected = roc_auc_score(is_strange, torch.cat([positives, negatives]))
    assert found["ood_auroc_aleatoric"] == pytest.approx(expected, abs=0.002)
    assert found["aleatoric_mean"] == pytest.approx(positives.mean().item())
    assert found["aleatoric_seen"] == pytest.approx(negatives.mean().item())


@pytest.fixture
def predicted(monkeypatch):
    """The keys of the images that are predicted."""
    keys, samples = [], NetworkMethod.samples

    def noting(method, image, request):
        keys.append(request.id)
        return samples(method, image, request)

    monkeypatch.setattr(NetworkMethod, "samples", noting)
    return keys


@pytest.mark.parametrize(("dataset", "fixture"), [("camvid", "segmentation"), ("nyuv2", "depth")])
def test_pavpu_takes_its_threshold_from_training(dataset, fixture, request):
    run, root = (request.getfixturevalue(name) for name in (f"{fixture}_run", dataset))
    run, predicted = load_run(run), request.getfixturevalue("predicted")
    record = Evaluation(run, examples=0, metrics="pavpu").perform().record
    validation = open_split(dataset, "val", root)
    assert not {frame.id for frame in validation.frames} & set(predicted)

    doubts = []
    for target, found in predictions(run, validation, run.recipe.train.validation_samples):
        if dataset == "camvid":
            doubts.append(found.total[target != 255])
        else:
            ratio, target = (
                (found.total.sqrt() / found.prediction)[45:471, 41:601],
                target[45:471, 41:601],
            )
            doubts.append(ratio[(target > 0) & (target < 10)].clamp(max=1))
    assert record["pavpu_threshold"] == pytest.approx(torch.cat(doubts).mean().item(), rel=1e-5)


def test_a_variants_threshold_is_measured_once(segmentation_run, camvid, tmp_path, predicted):
    run, root = load_run(segmentation_run), shutil.copytree(camvid, tmp_path / "data")
    for folder in "val", "valannot":
        min((root / folder).iterdir()).unlink()

    def scored(root):
        return (
            Evaluation(run, root=str(root), samples=2, mirror=True, metrics="pavpu")
            .perform()
            .record
        )

    assert any("pavpu needs" in note for note in scored(root)["notes"])
    assert scored(camvid)["metrics"]["pavpu"] == scored(camvid)["metrics"]["pavpu"]
    assert [predicted.count(x.id) for x in open_split("camvid", "val", camvid).frames] == [1, 1]


def test_a_runs_own_photos_are_no_shift_under_any_name(tmp_path):
    copies.own_segmentation(tmp_path)
    file = tmp_path / "mine.yaml"
    settings = OWN_MODULE | {"data.name": str(file), "train.steps": 2}
    train(load_recipe("scenes/tiny", settings), tmp_path / "run")
    run = load_run(tmp_path / "run")

    def scored(text):
        (tmp_path / "other.yaml").write_text(text)
        return Evaluation(run, dataset=str(tmp_path / "other.yaml")).perform().record

    again = scored(file.read_text())
    assert (again["shift"], again["metrics"]) == (None, Evaluation(run).perform().record["metrics"])
    with pytest.raises(UserError, match="has the photos of mine"):
        scored(file.read_text().replace("Sky", "Heaven"))

    shutil.copytree(tmp_path / "test", tmp_path / "mixed")
    for kind in "images", "targets":
        save(tmp_path / f"mixed/{kind}/1.png", np.eye(*copies.SIZE, dtype=np.uint8))
    mixed = scored(file.read_text().replace("test/", "mixed/"))
    assert "1 of these images are those of mine, and not out of distribution." in mixed["notes"]
    strange = run.predict(tmp_path / "mixed/images/1.png").aleatoric.mean().item()
    assert mixed["metrics"]["aleatoric_unseen"]["value"] == pytest.approx(strange)
