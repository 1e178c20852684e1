"""Which class the measures of overlap leave out, today and in what was stored before."""

import json
from dataclasses import asdict

import numpy as np
import pytest

from clinic import Clinic, Lookup
from helpers import OWN_MODULE
from pixeldoubt import evaluate, load_recipe, load_run, train
from pixeldoubt.evaluation.per_image import read_replicates
from pixeldoubt.evaluation.records import read_record
from pixeldoubt.training import checkpoint

OF_OVERLAP = "dice", "ged", "ged_dice", "rater_dice", "image_aurc_mean"


def scored(folder, background, **flags):
    clinic = Clinic(folder)
    clinic.describe({"classes": [background, "vessel"]}, test={})
    arrays = {key: {"probs": 0.1 + 0.8 * masks[0][None]} for key, masks in clinic.labels.items()}
    return evaluate(Lookup(arrays), clinic.file, out=folder / "out", examples=0, **flags)


def as_of_version_2(folder):
    path = folder / "out/result.json"
    content = json.loads(path.read_text())
    content.pop("dice_classes", None)
    path.write_text(json.dumps(content | {"definitions": 2}))
    return read_record(path.parent)


def test_labelmes_background_is_left_out_and_its_older_records_are_set_apart(tmp_path):
    plain = scored(tmp_path / "plain", "background")
    labelme = scored(tmp_path / "labelme", "_background_")
    for name in OF_OVERLAP:
        assert labelme.overall[name] == plain.overall[name]
    assert labelme["dice_classes"] == ["vessel"]

    assert as_of_version_2(tmp_path / "plain").overall == plain.overall
    older = as_of_version_2(tmp_path / "labelme")
    assert set(OF_OVERLAP) <= set(older.outdated) - older.overall.keys()
    assert older.overall["miou"] == labelme.overall["miou"]
    replicates = read_replicates(tmp_path / "labelme/out", older)
    assert np.isfinite(replicates["dice_v2"]).all()


@pytest.mark.parametrize(("metric", "outdated"), [("ged", ["ged"]), ("dice", [])])
def test_an_older_record_that_does_not_show_its_classes_is_set_apart(tmp_path, metric, outdated):
    assert scored(tmp_path, "artery", metrics=metric)["dice_classes"] == ["artery", "vessel"]
    assert as_of_version_2(tmp_path).outdated == outdated


def test_a_stored_run_resumes_with_the_dice_loss_that_it_began_with(tmp_path, monkeypatch):
    clinic = Clinic(tmp_path)
    settings = {"data.name": str(clinic.file), "train.steps": 2, "train.dice_weight": 1}

    def trained(background, out, stop_at=None):
        clinic.describe({"classes": [background, "vessel"]}, train={})
        recipe = load_recipe("scenes/tiny", OWN_MODULE | settings | {"eval.novelty": None})
        train(recipe, tmp_path / out, stop_at=stop_at)
        if stop_at:
            return None
        return load_run(tmp_path / out).model.network.classifier().weight.tolist()

    def as_stored_before(progress):
        return {k: x for k, x in asdict(progress).items() if k != "knows_background_spellings"}

    with_every_class = trained("artery", "every class")
    trained("bg", "new", stop_at=1)
    assert trained("bg", "new") == trained("background", "plain") != with_every_class

    with monkeypatch.context() as patch:
        patch.setattr("pixeldoubt.training.inputs.background_index", lambda _: None)
        patch.setattr(checkpoint, "asdict", as_stored_before)
        trained("bg", "old", stop_at=1)
    assert trained("bg", "old") == with_every_class
