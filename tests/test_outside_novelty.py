"""Any method gets a novelty map, which comes from a DINOv2 and is never credited to the method."""

import json

import numpy as np
import pytest
import torch
from torch import nn

from helpers import save
from outsiders import Legible, Of
from pixeldoubt import evaluate, fit_threshold, wrap
from pixeldoubt.cli import main
from pixeldoubt.errors import UserError
from pixeldoubt.methods import novelty
from pixeldoubt.models.dinov2 import Dinov2
from pixeldoubt.reporting.record_text import heading


@pytest.fixture(scope="module")
def random_backbone():
    torch.manual_seed(0)
    return Dinov2(novelty.BACKBONE_NAME, [0], pretrained=False)


@pytest.fixture(autouse=True)
def _offline(random_backbone, monkeypatch):
    monkeypatch.setattr(novelty, "Dinov2", lambda *_, **__: random_backbone)


@pytest.fixture
def anomalies(tmp_path):
    """Green photos to fit on, and a set in which such photos have a red square."""
    rng = np.random.default_rng(0)
    greens = rng.integers([0, 150, 0], [60, 220, 60], size=(8, 56, 84, 3)).astype(np.uint8)
    for index, image in enumerate(greens[:6]):
        save(tmp_path / f"normal/{index}.png", image)
    mask = np.zeros((56, 84), np.uint8)
    mask[14:42, 28:56] = 1
    for index, image in enumerate(greens[6:]):
        with_square = np.where(mask[..., None], image[..., [1, 0, 2]], image)
        save(tmp_path / f"images/{index}.png", with_square)
        save(tmp_path / f"labels/{index}.png", mask)
    splits = {"test": {"images": "images", "targets": "labels"}}
    (tmp_path / "red.yaml").write_text(
        json.dumps({"task": "anomaly", "normal": [0], "anomaly": [1], "splits": splits})
    )
    return tmp_path / "red.yaml"


@pytest.mark.parametrize("asked", ["novelty", "object_novelty(border=0.5)"])
def test_every_kind_of_method_gets_the_same_map(asked, anomalies, tmp_path):
    score = asked.partition("(")[0]
    (tmp_path / "files").mkdir()
    for index in range(2):
        np.savez(tmp_path / f"files/{index}", logits=np.zeros((3, 4, 4)))
    methods = [
        Of(lambda _: {"logits": np.zeros((3, 4, 4))}),
        Of(lambda image: {"score_blue": image[..., 2]}),
        tmp_path / "files",
        wrap(nn.Conv2d(3, 3, 1), ["a", "b", "c"], normalise="none"),
    ]
    flags = {"scores": asked, "fit_on": tmp_path / "normal", "metrics": f"ood_ap_{score}"}
    records = [evaluate(method, anomalies, **flags) for method in methods]
    (precision,) = {record.overall[f"ood_ap_{score}"] for record in records}
    assert precision > 0.9
    for record in records:
        assert any(f"{score} map comes from a frozen facebook/dinov2-s" in x for x in record.notes)
        assert "with DINOv2 novelty" in heading(record)
        assert any("fitted on 6 photos of normal" in note for note in record.notes)


def test_a_threshold_refuses_the_photos_that_the_map_was_fitted_on(tmp_path):
    dataset = Legible(tmp_path, "segmentation")
    train, val = (tmp_path / dataset.file.stem / split / "images" for split in ("train", "val"))
    method = Of(lambda _: {"logits": np.zeros((3, 4, 4))})
    flags = {"dataset": dataset.file, "map": "object_novelty", "false_alarms": 0.1}
    for photos, fit_on in (train, None), (val, val), ((), val):
        with pytest.raises(UserError, match="scores were fitted on"):
            fit_threshold(method, photos, fit_on=fit_on, out=tmp_path / "t.json", **flags)

    fit_threshold(method, val, out=tmp_path / "t.json", **flags)
    record = evaluate(method, dataset.file, threshold=tmp_path / "t.json", metrics="flagged_share")
    assert record.threshold["map"] == "object_novelty"


def test_a_threshold_can_be_on_a_methods_own_novelty(tmp_path):
    dataset = Legible(tmp_path, "segmentation")
    method = Of(lambda image: {"score_novelty": image[..., 1] * 1.0})
    flags = {"dataset": dataset.file, "false_alarms": 0.5, "out": tmp_path / "t.json"}
    with pytest.raises(UserError, match="--map score_novelty"):
        fit_threshold(method, map="novelty", **flags)
    median = np.median(dataset.images["val"][..., 1])
    assert fit_threshold(method, map="score_novelty", **flags).value == pytest.approx(median, abs=2)


def test_without_photos_to_fit_on_it_asks_for_them(anomalies):
    with pytest.raises(UserError, match="--fit-on"):
        evaluate(Of(lambda _: {"logits": np.zeros((3, 4, 4))}), anomalies, scores="novelty")


def test_a_held_out_class_is_not_fitted_on(tmp_path):
    rng = np.random.default_rng(0)
    labels = np.zeros((56, 84), np.uint8)
    labels[:, 28:56] = 1
    labels[:, 56:] = 2
    splits = {}
    for split in "train", "val", "test":
        splits[split] = {"images": f"{split}/images", "targets": f"{split}/labels"}
        for index in range(4):
            image = 150 * np.eye(3)[labels] + rng.integers(60, size=(56, 84, 3))
            save(tmp_path / f"{split}/images/{index}.png", image.astype(np.uint8))
            save(tmp_path / f"{split}/labels/{index}.png", labels)
    keys = {"task": "segmentation", "classes": ["red", "green", "blue"], "splits": splits}
    (tmp_path / "stripes.yaml").write_text(json.dumps(keys))
    flags = {"scores": "novelty", "held_out": "blue", "metrics": "ood_auroc_novelty"}
    record = evaluate(
        Of(lambda _: {"logits": np.zeros((3, 4, 4))}), tmp_path / "stripes.yaml", **flags
    )
    assert record.overall["ood_auroc_novelty"] > 0.99


def test_a_table_does_not_credit_the_map_to_the_method(anomalies, tmp_path, capsys):
    method = Of(lambda _: {"logits": np.zeros((3, 4, 4))})
    evaluate(method, anomalies, scores="novelty", fit_on=tmp_path / "normal", out=tmp_path / "out")
    table = ["table", str(tmp_path / "out"), "--row", str(tmp_path / "out"), "Mine", "--format=md"]
    for maps, is_noted in {"novelty": True, "total": False}.items():
        capsys.readouterr()
        assert main([*table, "--scores-as-rows", f"--maps={maps}"]) == 0
        assert ("comes from a frozen DINOv2" in capsys.readouterr().out) == is_noted
