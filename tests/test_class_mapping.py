"""A method of other classes is scored on the classes that they are mapped onto."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

from outsiders import Legible, Of
from pixeldoubt import evaluate, load_run, open_split, wrap
from pixeldoubt.data import load_spec
from pixeldoubt.errors import UserError

CAMVID_OF_CITYSCAPES = [3, 4, 1, 1, 7, 2, 6, 6, 5, 5, 0, 9, 10, 8, 8, 8, 8, 10, 10]


def nineteen_logits(image):
    weights = np.random.default_rng(0).normal(size=(19, 3))
    return np.einsum("kc,hwc->khw", weights, image / 64)


def merged_probabilities(image):
    merged = np.zeros((11, *image.shape[:2]))
    for own, target in zip(softmax(nineteen_logits(image), 0), CAMVID_OF_CITYSCAPES, strict=True):
        merged[target] += own
    return merged / merged.sum(0)


def nll_of(probabilities_of, frames):
    losses = []
    for frame in frames:
        sample = frame.read()
        rows, columns = np.nonzero(sample.target != 255)
        labels = sample.target[rows, columns]
        losses.append(-np.log(probabilities_of(sample.image)[labels, rows, columns]))
    return np.concatenate(losses).mean()


@pytest.mark.parametrize("kind", ["class", "merged", "files", "wrapped"])
def test_cityscapes_is_mapped_onto_camvid_by_default(camvid, tmp_path, kind):
    frames = open_split("camvid", "test", camvid).frames
    for frame in frames:
        np.savez(tmp_path / frame.id, logits=nineteen_logits(frame.read().image))
    network = nn.Conv2d(3, 19, 1, bias=False)
    weights = np.random.default_rng(0).normal(size=(19, 3, 1, 1)) * 255 / 64
    network.weight.data = torch.tensor(weights).float()
    methods = {
        "class": Of(lambda image: {"logits": nineteen_logits(image)}),
        "merged": Of(lambda image: {"probs": merged_probabilities(image)}),
        "files": tmp_path,
        "wrapped": wrap(network, "cityscapes", normalise="none"),
    }
    trained_on = None if kind == "wrapped" else "cityscapes"
    record = evaluate(methods[kind], "camvid", root=camvid, trained_on=trained_on, metrics="nll")
    assert record.overall["nll"] == pytest.approx(nll_of(merged_probabilities, frames), rel=1e-5)
    assert record.shift == {"trained_on": "cityscapes"}
    if kind != "merged":
        assert record.method["classes"]["Pavement"] == ["sidewalk"]


def test_a_mapped_method_is_calibrated_on_the_scored_data_set(camvid):
    method = Of(lambda image: {"logits": nineteen_logits(image)})
    flags = {"root": camvid, "trained_on": "cityscapes", "metrics": "nll"}
    record = evaluate(method, "camvid", recalibrated=True, **flags)
    temperature = record.method["recalibration"]["temperature"]

    def scaled(image):
        return softmax(np.log(merged_probabilities(image)) / temperature, 0)

    frames = open_split("camvid", "test", camvid).frames
    assert record.overall["nll"] == pytest.approx(nll_of(scaled, frames), rel=1e-5)
    assert "It was calibrated on the val split of camvid." in record.notes


def test_a_file_maps_the_classes_of_a_run(segmentation_run, tmp_path):
    data = Legible(tmp_path, "segmentation")
    (tmp_path / "classes.yaml").write_text("road: [Road, Pavement]\nperson: Pedestrian")
    flags = {"samples": 1, "classes": tmp_path / "classes.yaml", "metrics": "nll"}
    record = evaluate(segmentation_run, data.file, **flags)
    groups = {"road": ["Road", "Pavement"], "car": ["Car"], "person": ["Pedestrian"]}
    assert record.method["classes"] == groups

    run, names = load_run(segmentation_run), load_spec("camvid").classes
    losses = []
    for frame in open_split(str(data.file), "test").frames:
        sample = frame.read()
        own = run.predict(sample.image, samples=1, key=frame.id).probabilities.numpy()
        merged = np.stack([sum(own[names.index(x)] for x in group) for group in groups.values()])
        losses.append(-np.log(np.take_along_axis(merged / merged.sum(0), sample.target[None], 0)))
    assert record.overall["nll"] == pytest.approx(np.mean(losses), rel=1e-4)


def test_another_number_of_classes_is_refused_with_both_ways_out(camvid):
    with pytest.raises(UserError, match=r"--trained-on, or map them with --classes"):
        evaluate(Of(lambda image: {"logits": nineteen_logits(image)}), "camvid", root=camvid)
