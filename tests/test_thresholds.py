"""`threshold`, and what `predict`, `eval` and `export` do with its file."""

import json
import shutil
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from scipy import ndimage

from helpers import OWN_MODULE, save, small_recipe, snapshot
from outsiders import CLASSES, Legible, Of, depth_of, labels_of
from pixeldoubt import evaluate, fit_threshold, load_run, train, wrap
from pixeldoubt.cli import main
from pixeldoubt.data import load_spec
from pixeldoubt.data.files.videos import Video, write_video
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation import Example
from pixeldoubt.inference import Prediction
from pixeldoubt.metrics.threshold_search import PixelBins, ThresholdSearch
from pixeldoubt.options.thresholds import Goal
from pixeldoubt.reporting import colouring_for, draw_panel

TASKS = "segmentation", "depth"


def score_of(image):
    return (image[..., 1] + image[..., 2] / 256).astype(np.float32)


def is_wrong(image):
    """A pixel is wrong more often the higher its score is."""
    return image[..., 2] < image[..., 1] / 2


class Erring:
    """Errs where `is_wrong` says so: by one class, or by a factor of 1.3 in place of 1.2."""

    def __init__(self, task="segmentation", scale=1):
        self.task = task
        self.scale = scale

    def predict(self, image):
        score = {"score_green": self.scale * score_of(image)}
        if self.task == "depth":
            mean = depth_of(image) * np.where(is_wrong(image), 1.3, 1.2)
            return {"mean": mean, "variance": np.ones_like(mean), **score}
        labels = (labels_of(image) + is_wrong(image)) % 3
        return {"logits": np.moveaxis(3 * np.eye(3)[labels], -1, 0), **score}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("legible")
    return {task: Legible(folder, task, val=20, test=20) for task in TASKS}


def photos_of(dataset, split):
    return dataset.file.with_suffix("") / split / "images"


def fit(dataset, out, *photos, method=None, **flags):
    flags = {"map": "green", "dataset": dataset.file} | flags
    return fit_threshold(method or Erring(), photos, out=out, **flags)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("has_labels", [False, True])
def test_the_false_alarms_are_those_that_were_wanted(data, task, has_labels, tmp_path):
    dataset = data[task]
    photos = [] if has_labels else [photos_of(dataset, "val")]
    found = fit(dataset, tmp_path / "t.json", *photos, method=Erring(task), false_alarms=0.05)

    scores = score_of(dataset.images["val"])
    assert (scores > found.value).mean() == pytest.approx(0.05, rel=0.01)
    assert (scores > found.value).mean() == pytest.approx(found.reached.rate, rel=0.005)
    assert (score_of(dataset.images["test"]) > found.value).mean() == pytest.approx(0.05, rel=0.15)
    assert found.notes == []
    low, high = found.held_out.rate_interval
    assert 0.04 < low < 0.05 < high < 0.06


@pytest.mark.parametrize("task", TASKS)
def test_the_error_rate_is_the_one_that_was_wanted_and_eval_measures_it(data, task, tmp_path):
    dataset = data[task]
    found = fit(dataset, tmp_path / "t.json", method=Erring(task), error_rate=0.1)
    kept = score_of(dataset.images["val"]) <= found.value
    assert is_wrong(dataset.images["val"])[kept].mean() == pytest.approx(0.1, rel=0.01)
    assert found.reached.kept_share == pytest.approx(kept.mean(), rel=0.005)
    assert found.held_out.rate == pytest.approx(0.1, rel=0.1)

    flags = {"threshold": tmp_path / "t.json", "metrics": "nll", "examples": 0}
    record = evaluate(Erring(task), dataset.file, **flags)
    kept = score_of(dataset.images["test"]) <= found.value
    error = record.metrics["kept_error"]
    assert error.value == pytest.approx(is_wrong(dataset.images["test"])[kept].mean())
    assert error.low < 0.1 < error.high
    assert record.metrics["flagged_share"].value == pytest.approx(1 - kept.mean())
    assert (record["threshold"]["map"], record["threshold"]["value"]) == ("green", found.value)
    assert "false_alarm_rate" not in record.metrics


def test_each_block_of_neighbouring_frames_is_left_out_in_turn():
    rng = np.random.default_rng(0)
    drift = np.repeat(rng.normal(0, 0.5, 10), 13)
    images = (rng.normal(size=(130, 3000)) + drift[:, None]).astype(np.float32)
    search = ThresholdSearch(Goal("false_alarms", 0.02))
    for index, values in enumerate(images):
        search.add(str(index), str(index), PixelBins.of(values))
    found = search.find()

    rates = []
    for block in np.split(np.arange(130), 10):
        threshold = np.quantile(np.delete(images, block, axis=0), 0.98)
        rates += (images[block] > threshold).mean(1).tolist()
    assert found.value == pytest.approx(np.quantile(images, 0.98), abs=0.003)
    assert found.held_out.rate == pytest.approx(np.mean(rates), rel=0.01)
    assert found.held_out.worst_rate == pytest.approx(max(rates), rel=0.01)
    assert found.held_out.worst_image == str(np.argmax(rates))


def test_ties_too_few_images_and_rates_out_of_reach_are_reported(data, tmp_path):
    dataset = data["segmentation"]
    out = tmp_path / "t.json"
    steps = Of(lambda image: {"score_green": image[..., 1] // 64 * 1.0})
    found = fit(dataset, out, method=steps, false_alarms=0.4)
    assert found.reached.rate == (dataset.images["val"][..., 1] >= 192).mean()
    assert "No threshold gives 40%" in found.notes[0]

    out.unlink()
    with pytest.raises(UserError, match="No threshold flags as few as 10%"):
        fit(dataset, out, method=steps, false_alarms=0.1)
    with pytest.raises(UserError, match="one value at every pixel"):
        fit(dataset, out, map="epistemic", false_alarms=0.1)
    with pytest.raises(UserError, match="No threshold reaches an error rate of 10%"):
        fit(dataset, out, method=Erring(scale=-1), error_rate=0.1)
    assert not out.exists()

    assert "flags none" in fit(dataset, out, error_rate=0.5).notes[0]
    assert "only 3 independent blocks" in fit(dataset, out, false_alarms=0.1, limit=3).notes[0]
    write_video(tmp_path / "second.mp4", dataset.images["val"], rate=20)
    found = fit(dataset, out, tmp_path / "second.mp4", false_alarms=0.1)
    assert found.held_out is None
    assert "too few independent images" in found.notes[0]


def test_eval_counts_false_alarms_and_recall_where_pixels_are_out_of_distribution(data, tmp_path):
    dataset = data["segmentation"]
    found = fit(dataset, tmp_path / "t.json", false_alarms=0.2)
    flags = {"threshold": tmp_path / "t.json", "examples": 0}
    flagged = score_of(dataset.images["test"]) > found.value

    metrics = evaluate(Erring(), dataset.file, held_out="person", **flags).metrics
    is_person = dataset.targets["test"] == 2
    assert metrics["false_alarm_rate"].value == pytest.approx(flagged[~is_person].mean())
    assert metrics["flagged_recall"].value == pytest.approx(flagged[is_person].mean())
    assert metrics["flagged_share"].value == pytest.approx(flagged.mean())

    other = Legible(tmp_path, "segmentation", seed=1)
    flags["metrics"] = "false_alarm_rate,flagged_recall,flagged_share"
    metrics = evaluate(Erring(), other.file, trained_on=dataset.file, **flags).metrics
    other_flagged = score_of(other.images["test"]) > found.value
    assert metrics["false_alarm_rate"].value == pytest.approx(flagged.mean())
    assert metrics["flagged_recall"].value == pytest.approx(other_flagged.mean())
    assert metrics["flagged_share"].value == pytest.approx(other_flagged.mean())

    on_its_own_images = evaluate(Erring(), dataset.file, split="val", **flags)
    assert "20 of these images were used for the threshold" in on_its_own_images.notes[0]


def test_eval_counts_them_on_a_set_of_anomalies(data, tmp_path):
    dataset = data["segmentation"]
    found = fit(dataset, tmp_path / "t.json", false_alarms=0.2)
    images = dataset.images["test"][:3]
    labels = np.array([0, 1, 255], np.uint8)[labels_of(images)]
    root = tmp_path / "anomalies"
    for index in range(3):
        save(root / f"images/validation000{index}.png", images[index])
        save(root / f"labels_masks/validation000{index}_labels_semantic.png", labels[index])
    flags = {"root": root, "trained_on": dataset.file, "threshold": tmp_path / "t.json"}
    metrics = evaluate(Erring(), "smiyc-anomaly", examples=0, **flags).metrics
    flagged = score_of(images) > found.value
    assert metrics["false_alarm_rate"].value == pytest.approx(flagged[labels == 0].mean())
    assert metrics["flagged_recall"].value == pytest.approx(flagged[labels == 1].mean())
    assert "kept_error" not in metrics


def test_stored_predictions_share_a_threshold_by_their_name(data, tmp_path):
    dataset = data["segmentation"]
    for split in "val", "test":
        (tmp_path / split).mkdir()
        for index, image in enumerate(dataset.images[split]):
            np.savez(tmp_path / split / f"{index}.npz", **Erring().predict(image))
    found = fit(dataset, tmp_path / "t.json", method=tmp_path / "val", name="mine", error_rate=0.1)
    flags = {"threshold": tmp_path / "t.json", "metrics": "flagged_share", "examples": 0}
    with pytest.raises(UserError, match="the same --name"):
        evaluate(tmp_path / "test", dataset.file, **flags)
    record = evaluate(tmp_path / "test", dataset.file, name="mine", **flags)
    expected = (score_of(dataset.images["test"]) > found.value).mean()
    assert record.metrics["flagged_share"].value == pytest.approx(expected)


def test_a_wrapped_network_keeps_its_threshold_only_under_the_same_recalibration(data, tmp_path):
    dataset = data["segmentation"]
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.Dropout(0.2))
    method = wrap(network, classes=CLASSES, normalise="none")
    flags = {"samples": 3, "recalibrated": True, "scores": "energy"}
    fit(dataset, tmp_path / "t.json", method=method, map="energy", false_alarms=0.2, **flags)

    flags = {"samples": 3, "threshold": tmp_path / "t.json", "metrics": "miou", "examples": 0}
    record = evaluate(method, dataset.file, recalibrated=True, conformal=0.9, **flags)
    assert record.metrics["flagged_share"].value == pytest.approx(0.2, rel=0.1)
    with pytest.raises(UserError, match=r"recalibrated temperature is .* there and not set here"):
        evaluate(method, dataset.file, **flags)


def test_a_stopped_video_keeps_the_objects_of_its_finished_frames(data, tmp_path, monkeypatch):
    dataset = data["segmentation"]
    path = tmp_path / "t.json"
    method = f"{__name__}:Erring"
    fit(dataset, path, method=method, false_alarms=0.05)
    write_video(tmp_path / "drive.mp4", dataset.images["test"][:3], rate=10)
    command = ["predict", method, f"{tmp_path}/drive.mp4", f"--dataset={dataset.file}"]
    command.append(f"--threshold={path}")
    assert main([*command, f"--out={tmp_path}/whole"]) == 0

    def stop_after_two(_path, frames, *_):
        next(frames), next(frames)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("pixeldoubt.workflows.video_job.write_video", stop_after_two)
        assert main([*command, f"--out={tmp_path}/stopped"]) == 130
    (tmp_path / "stopped/flagged/drive/000000.png").unlink()
    assert main([*command, f"--out={tmp_path}/stopped"]) == 0
    for name in "objects.json", "flagged/drive/000000.png":
        assert (tmp_path / "stopped" / name).read_bytes() == (
            tmp_path / "whole" / name
        ).read_bytes()


def test_a_change_that_no_hash_sees_is_refused(data, tmp_path):
    dataset = data["segmentation"]
    fit(dataset, tmp_path / "t.json", false_alarms=0.1)
    with pytest.raises(UserError, match="has other values"):
        evaluate(Erring(scale=1.1), dataset.file, threshold=tmp_path / "t.json")


@pytest.fixture(scope="module")
def alarm(segmentation_run, camvid, tmp_path_factory):
    path = tmp_path_factory.mktemp("alarm") / "alarm.json"
    flags = "--map=novelty", "--false-alarms=0.1", "--samples=2", f"--out={path}"
    assert main(["threshold", str(segmentation_run), str(camvid / "test"), *flags]) == 0
    return path


def test_predict_writes_masks_objects_and_outlines(segmentation_run, camvid, alarm, tmp_path):
    paths = sorted((camvid / "test").iterdir())
    write_video(tmp_path / "drive.mp4", [np.array(Image.open(path)) for path in paths[:2]], 10)
    out = tmp_path / "out"
    for sources in paths[:2], [tmp_path / "drive.mp4"], paths[1:]:
        flags = "--samples=2", f"--threshold={alarm}", f"--out={out}"
        assert main(["predict", str(segmentation_run), *map(str, sources), *flags]) == 0

    coco = json.loads((out / "objects.json").read_text())
    assert [entry["id"] for entry in coco["annotations"]] == list(
        range(1, len(coco["annotations"]) + 1)
    )
    assert [image["frame"] for image in coco["images"] if "frame" in image] == [0, 1]
    assert len(coco["images"]) == len(paths) + 2
    value = json.loads(alarm.read_text())["value"]
    shares = []
    for image in coco["images"]:
        mask = np.array(Image.open(out / f"flagged/{image['name']}.png")) == 255
        assert mask.shape == (image["height"], image["width"])
        labels, count = ndimage.label(mask, np.ones((3, 3)))
        boxes = [
            [columns.start, rows.start, columns.stop - columns.start, rows.stop - rows.start]
            for rows, columns in ndimage.find_objects(labels)
        ]
        objects = [entry for entry in coco["annotations"] if entry["image_id"] == image["id"]]
        assert sorted(entry["bbox"] for entry in objects) == sorted(boxes)
        assert sum(entry["area"] for entry in objects) == mask.sum()
        if "frame" in image:
            continue
        with np.load(out / f"{image['name']}.npz") as arrays:
            assert arrays["flagged"].dtype == bool
            np.testing.assert_array_equal(arrays["flagged"], mask)
            np.testing.assert_array_equal(arrays["score_novelty"] > value, mask)
            peaks = ndimage.maximum(arrays["score_novelty"], labels, np.arange(1, count + 1))
        assert [entry["score"] for entry in objects] == sorted(peaks, reverse=True)
        panel = np.array(Image.open(out / f"{image['name']}.png"))
        assert (panel[30:318, 8:392] == (0, 255, 255)).all(-1).any() == mask.any()
        shares.append(mask.mean())
    assert np.mean(shares) == pytest.approx(0.1, rel=0.02)
    assert Video(out / "drive.mp4").count == 2
    assert "flagged_share" in (out / "ranking.csv").read_text()


def test_a_folder_never_mixes_thresholds(segmentation_run, camvid, alarm, tmp_path, refused):
    first, second, *_ = sorted((camvid / "test").iterdir())
    other = tmp_path / "other.json"
    other.write_text(json.dumps(json.loads(alarm.read_text()) | {"value": 0.5}))
    out = tmp_path / "out"
    command = ["predict", str(segmentation_run), "--samples=2", f"--out={out}"]
    assert main([*command, f"--threshold={alarm}", str(first)]) == 0
    before = snapshot(out)
    for photo in first, second:
        assert "another --out" in refused(*command, f"--threshold={other}", photo)
        assert "another --out" in refused(*command, photo)
    assert snapshot(out) == before


def test_a_record_keeps_its_threshold(segmentation_run, alarm, tmp_path, refused, capsys):
    command = ["eval", str(segmentation_run), "--samples=2", "--examples=0", "--split=val"]
    command += ["--metrics=miou,flagged_share", f"--out={tmp_path}"]
    assert main([*command, f"--threshold={alarm}"]) == 0
    assert "Flagged where novelty >" in capsys.readouterr().out
    assert "the threshold" in refused(*command)


def test_another_method_or_size_is_refused(
    segmentation_run, depth_run, camvid, alarm, tmp_path, refused
):
    def predict(run, *flags, photos=camvid / "val"):
        return refused("predict", run, photos, "--threshold", alarm, "--out", out, *flags)

    out = tmp_path / "out"
    assert "another method" in predict(depth_run, "--samples=2")
    assert "samples is 2 there and 3 here" in predict(segmentation_run, "--samples=3")
    assert "mirrored is not set there" in predict(segmentation_run, "--samples=1", "--mirror")
    assert "tile is not set there" in predict(segmentation_run, "--samples=2", "--tile=128")
    large = save(tmp_path / "large.png", np.zeros((96, 128, 3), np.uint8))
    assert "one here is 128×96" in predict(segmentation_run, "--samples=2", photos=large)

    changed = shutil.copytree(segmentation_run, tmp_path / "run")
    config = changed / "config.yaml"
    config.write_text(config.read_text().replace("novelty: combined", "novelty: energy"))
    assert main(["fit", str(changed)]) == 0
    assert "has other values" in predict(changed, "--samples=2")
    assert not list(out.rglob("*.*"))


def test_bad_input_is_refused(segmentation_run, camvid, tmp_path, refused):
    def threshold(*flags, out=tmp_path / "t.json"):
        return refused("threshold", segmentation_run, *flags, "--samples=1", "--out", out)

    flags = "--map=total", "--false-alarms=0.1"
    assert "between 0 and 1" in threshold("--map=total", "--false-alarms=5")
    assert "needs labels" in threshold(camvid / "val", "--map=total", "--error-rate=0.1")
    assert "Did you mean 'novelty'" in threshold("--map=noveltie", "--false-alarms=0.1")
    assert "was trained on 6 of these" in threshold(camvid / "train", *flags)
    assert "training images" in threshold("--split=train", *flags)
    notes = tmp_path / "notes.json"
    for content in "{", "[]", '{"format": 1}':
        notes.write_text(content)
        assert "is no threshold" in threshold(*flags, out=notes)
        assert "Make one with" in refused("eval", segmentation_run, "--threshold", notes)
        assert notes.read_text() == content


def test_code_that_the_file_names_is_never_imported(segmentation_run, alarm, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "named_by_a_file.py").touch()
    content = json.loads(alarm.read_text())
    content["method"] |= {"name": "named_by_a_file:Method", "scores": ["named_by_a_file:Score"]}
    (tmp_path / "t.json").write_text(json.dumps(content))
    flags = {"samples": 2, "split": "val", "metrics": "flagged_share", "examples": 0}
    assert evaluate(segmentation_run, threshold=tmp_path / "t.json", **flags).threshold
    assert "named_by_a_file" not in sys.modules


def test_an_onnx_file_flags_the_share_that_was_wanted(camvid, tmp_path, refused):
    settings = {key.replace(".", "__"): value for key, value in OWN_MODULE.items()}
    settings |= {"model__dropout": 0, "likelihood__name": "softmax", "data__size": [48, 64]}
    train(small_recipe("camvid", camvid, **settings), tmp_path / "run")
    run = load_run(tmp_path / "run")
    path = tmp_path / "t.json"
    export = ["export", str(run.folder), f"--threshold={path}"]

    noise = np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8)
    fit_threshold(run, save(tmp_path / "large.png", noise), map="total", false_alarms=0.1, out=path)
    assert "on photos of 64×48" in refused(*export)

    fit_threshold(run, camvid / "test", map="total", false_alarms=0.1, out=path)
    assert "--size 48 64" in refused(*export, "--size", 96, 128)
    assert main(export) == 0
    session = onnxruntime.InferenceSession(run.folder / "model.onnx")
    inputs = [run.input(np.array(Image.open(photo))) for photo in (camvid / "test").iterdir()]
    masks = [session.run(["flagged"], {"image": image[None].numpy()}) for image in inputs]
    assert np.mean(masks) == pytest.approx(0.1, rel=0.05)
    assert json.loads(session.get_modelmeta().custom_metadata_map["threshold"])["map"] == "total"


@pytest.mark.parametrize(
    ("dataset", "epistemic", "expected"),
    [
        ("scenes", 0, ["entropy"]),
        ("scenes", 0.1, ["aleatoric", "epistemic"]),
        ("scenes-depth", 0, ["aleatoric"]),
    ],
)
def test_the_panel_of_a_single_pass_has_no_epistemic_tile(dataset, epistemic, expected):
    ones = torch.ones(8, 8)
    examples = [
        Example("", np.zeros((8, 8, 3), np.uint8), Prediction(ones, ones, epistemic * ones))
    ]
    figure = draw_panel(examples, colouring_for(load_spec(dataset), examples))
    assert [text.get_text() for text in figure.texts] == ["image", "prediction", *expected]
