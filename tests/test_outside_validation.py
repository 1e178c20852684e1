"""A method from outside is checked for leaks, and fitted on held-out data, as a run is."""

import json
from collections import Counter

import numpy as np
import pytest

from helpers import save
from outsiders import Legible, Of, depth_of, noise_of
from pixeldoubt import evaluate, open_split
from pixeldoubt.errors import UserError


def test_training_images_of_a_built_in_data_set_are_found_in_a_copy(tmp_path, few_scenes):
    train = open_split("scenes", "train")
    labels = {}
    for frame in train.frames[:4]:
        sample = frame.read()
        labels[sample.image.tobytes()] = sample.target
        save(tmp_path / f"images/{frame.id}.png", sample.image)
        save(tmp_path / f"labels/{frame.id}.png", sample.target)
    splits = {"test": {"images": "images", "targets": "labels"}}
    keys = {"task": "segmentation", "classes": train.spec.classes, "ignore": [255]}
    (tmp_path / "copy.yaml").write_text(json.dumps(keys | {"splits": splits}))

    def predict(image):
        target = labels.get(image.tobytes(), np.zeros(image.shape[:2]))
        return {"logits": 9.0 * (np.arange(9)[:, None, None] == target) - 1}

    record = evaluate(Of(predict), tmp_path / "copy.yaml", trained_on="scenes", metrics="miou")
    assert record.metrics["miou"].value == 1
    assert not record.complete
    assert "4 of these images were used for training" in record.notes[0]


@pytest.mark.parametrize(
    ("variance", "flags"), [(1.0, {}), (None, {}), (None, {"recalibrated": True, "conformal": 0.6})]
)
def test_each_validation_image_is_predicted_once(tmp_path, variance, flags):
    data = Legible(tmp_path, "depth", val=12, test=4)
    calls = Counter()

    def predict(image):
        calls[image.tobytes()] += 1
        mean = depth_of(image) + noise_of(image)
        return {"mean": mean, "variance": variance and np.full(mean.shape, variance)}

    record = evaluate(Of(predict), data.file, **flags)
    assert record.pavpu_threshold is not None
    assert [calls[image.tobytes()] for image in data.images["val"]] == [1] * 12


def test_an_overflow_on_validation_data_gives_no_threshold(tmp_path):
    data = Legible(tmp_path, "depth", val=2, test=2)
    held_out = {image.tobytes() for image in data.images["val"]}

    def predict(image):
        mean = np.full(image.shape[:2], 900.0 if image.tobytes() in held_out else 1.0)
        return {"mean": mean, "variance": np.ones_like(mean), "family": "log_gaussian"}

    with pytest.raises(UserError, match="overflows"):
        evaluate(Of(predict), data.file, metrics="image_aurc_above")


def test_the_calibration_split_calibrates_a_class_and_its_files(tmp_path, few_scenes):
    def predict(image):
        return {"mean": 10 + noise_of(image), "variance": np.ones(image.shape[:2])}

    for split, folder in {"test": "test", "val": "held", "calibration": "held"}.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        for frame in open_split("scenes-depth", split).frames:
            np.savez(tmp_path / folder / frame.id, **predict(frame.read().image))
    flags = {"recalibrated": True, "metrics": "nll"}
    of_class = evaluate(Of(predict), "scenes-depth", **flags)
    of_files = evaluate(tmp_path / "test", "scenes-depth", validation=tmp_path / "held", **flags)
    for record in of_class, of_files:
        assert record.method["calibrated_on"]["split"] == "calibration"

    errors = []
    for frame in open_split("scenes-depth", "calibration").frames:
        sample = frame.read()
        errors.append((sample.target - predict(sample.image)["mean"])[sample.target > 0])
    sigma = np.sqrt(np.mean(np.concatenate(errors) ** 2))
    assert of_class.method["recalibration"]["noise"] == pytest.approx(sigma, rel=0.02)
    assert of_files.method["recalibration"] == pytest.approx(of_class.method["recalibration"])
