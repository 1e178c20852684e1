import csv
import json
import re
import shutil

import numpy as np
import pytest

from helpers import OWN_MODULE, make_nyuv2, save, small_recipe, snapshot, stored_sums
from pixeldoubt.cli import main
from pixeldoubt.data import open_split
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.metrics import SegmentationMetrics
from pixeldoubt.runs import load_run
from pixeldoubt.training import train


@pytest.fixture(scope="module")
def scored(camvid, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    train(small_recipe("camvid", camvid, name="<script>$a_</script>", seed=5), run)
    assert main(["eval", str(run), "--samples", "3"]) == 0
    return run / "eval/camvid-test-full-T3"


def test_the_record_says_what_was_measured(scored, camvid):
    text = (scored / "result.json").read_text()
    record = json.loads(text)
    expected = {"format": 1, "dataset": "camvid", "split": "test", "protocol": "full", "seed": 5}
    expected |= {"images": 5, "pixels": 5 * 47 * 64, "samples": 3, "shift": None, "complete": False}
    assert {key: record[key] for key in expected} == expected
    assert any("5 of the 233" in note for note in record["notes"])
    assert record["method"]["likelihood"] == {"name": "logit_noise", "draws": 20, "temperature": 1}
    assert record["training"]["images"] == 6
    nll = record["metrics"]["nll"]
    assert nll["low"] < nll["value"] < nll["high"]
    assert str(camvid) not in text


def test_the_per_image_sums_and_the_table_give_the_record_again(scored):
    metrics = json.loads((scored / "result.json").read_text())["metrics"]
    with np.load(scored / "per_image.npz") as arrays:
        assert (arrays["format"], len(arrays["ids"]), len(arrays["blocks"])) == (1, 5, 5)
    total = stored_sums(scored)
    again = SegmentationMetrics([str(index) for index in range(11)]).values(total)
    for name in "miou", "nll", "brier", "ece", "calibration_mse", "epistemic_mean":
        assert again[name] == pytest.approx(metrics[name]["value"], rel=1e-12)

    rows = csv.DictReader((scored / "calibration.csv").read_text().splitlines())
    top = [row for row in rows if row["curve"] == "top_class" and row["observed"]]
    gaps = [abs(float(row["expected"]) - float(row["observed"])) for row in top]
    ece = np.average(gaps, weights=[int(row["count"]) for row in top])
    assert ece == pytest.approx(metrics["ece"]["value"])


def test_the_report_stands_alone_and_keeps_text_as_text(scored):
    page = (scored / "report.html").read_text()
    sources = re.findall(r'(?:src|href)="(?!#)([^"]{,22})', page)
    # The training curves, and the link to the record beside the report.
    assert sorted(sources) == ["data:image/png;base64,", "result.json"]
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert len(list((scored / "maps").iterdir())) == 5


def test_the_same_evaluation_may_be_repeated_but_no_other_may_replace_it(
    scored, segmentation_run, refused
):
    run, before = scored.parents[1], snapshot(scored)
    assert "samples is 3 there and 2 here" in refused("eval", run, "--samples=2", "--out", scored)
    assert "run is" in refused("eval", segmentation_run, "--samples=3", "--out", scored)
    assert snapshot(scored) == before
    assert main(["eval", str(run), "--samples", "3"]) == 0
    assert (scored / "calibration.csv").read_bytes() == before[scored / "calibration.csv"]


@pytest.mark.parametrize("protocol", ["eigen", "laina"])
def test_nyuv2_is_scored_as_its_protocols_say(depth_run, nyuv2, protocol):
    run = load_run(depth_run)
    predictor, errors = run.model.predictor(), []
    for frame in open_split("nyuv2", "test", nyuv2).frames:
        sample = frame.read()
        truth = sample.target
        image = run.model.input(sample.image)
        depth = predictor(image, frame.id, image.new_tensor(truth)).prediction.cpu().numpy()
        if protocol == "eigen":
            truth, depth = truth[45:471, 41:601], depth[45:471, 41:601].clip(0.001, 10)
            assert (truth >= 10).any()
            truth = np.where(truth < 10, truth, 0)
        errors.append((depth - truth)[truth > 0].astype(float))
    groups = errors if protocol == "eigen" else [np.concatenate(errors)]

    record = Evaluation(run, protocol=protocol).perform().record
    assert record["pixels"] == sum(map(len, errors))
    expected = np.mean([np.sqrt(np.square(group).mean()) for group in groups])
    assert record["metrics"]["rmse"]["value"] == pytest.approx(expected)


def test_a_crop_is_not_applied_to_frames_of_another_size(depth_run, tmp_path, refused):
    make_nyuv2(tmp_path, size=(240, 320))
    assert "is for 640×480" in refused("eval", depth_run, "--data.root", tmp_path)


@pytest.mark.usefixtures("few_scenes")
def test_another_data_set_of_the_same_task_is_scored_in_full(depth_run, few_scenes):
    record = Evaluation(load_run(depth_run), "ood", "scenes-depth", samples=2).perform().record
    assert record["shift"] == {"trained_on": "nyuv2"}
    own = Evaluation(load_run(depth_run), samples=2).perform().record  # under another depth range
    seen, mean = record["metrics"]["aleatoric_seen"], own["metrics"]["aleatoric_mean"]
    assert seen["value"] == pytest.approx(mean["value"])
    assert all(record["metrics"][x]["value"] > 0 for x in ("abs_rel", "ause", "epistemic_ratio"))


@pytest.mark.parametrize(("source", "use"), [("train", "training"), ("val", "validation")])
def test_an_image_that_the_run_has_met_is_noted(segmentation_run, camvid, tmp_path, source, use):
    root, run = shutil.copytree(camvid, tmp_path / "data"), load_run(segmentation_run)
    shutil.copy(next((root / source).iterdir()), next((root / "test").iterdir()))

    def leaks(split):
        notes = Evaluation(run, split, root=str(root), samples=2).perform().record["notes"]
        return [note for note in notes if "were used for" in note]

    assert leaks("test") == [f"1 of these images were used for {use}, which flatters the scores."]
    assert leaks(source) == []


def test_so_is_one_that_trained_the_run_that_it_started_from(camvid, tmp_path):
    root, first, second = shutil.copytree(camvid, tmp_path / "data"), tmp_path / "1", tmp_path / "2"
    train(small_recipe("camvid", camvid, **OWN_MODULE), first)
    min((root / "train").iterdir()).replace(min((root / "test").iterdir()))
    settings = {"train__start_from": str(first), "data__held_out": ["Building"]}
    recipe = small_recipe("camvid", root, **OWN_MODULE, **settings)
    train(recipe, second, stop_at=2)
    shutil.rmtree(first)
    train(recipe, second)
    notes = " ".join(Evaluation(load_run(second)).perform().record["notes"])
    assert "1 of these images were used for training" in notes
    assert "It holds out Building, which the run that it started from learnt" in notes
    settings["train__start_from"] = str(second)
    train(small_recipe("camvid", root, **OWN_MODULE, **settings), first)
    assert "It holds out Building" in load_run(first).training["notes"][-1]


def test_one_sample_of_dropout_is_noted(segmentation_run):
    record = Evaluation(load_run(segmentation_run), samples=1).perform().record
    assert any("one random dropout mask" in note for note in record["notes"])


def test_a_bad_frame_leaves_no_result(segmentation_run, camvid, tmp_path, refused):
    root = shutil.copytree(camvid, tmp_path / "data")
    label = save(max((root / "testannot").iterdir()), np.full((48, 64), 12, np.uint8))
    message = refused("eval", segmentation_run, "--data.root", root, "--out", tmp_path / "out")
    assert f"{label} holds the label 12" in message
    assert not (tmp_path / "out").exists()


def test_an_edited_or_damaged_run_is_refused(segmentation_run, tmp_path, refused):
    run = shutil.copytree(segmentation_run, tmp_path / "run")
    config = (run / "config.yaml").read_text()
    (run / "config.yaml").write_text(config.replace("dropout: 0.05", "dropout: 0.5"))
    assert "Undo the edit" in refused("eval", run)
    (run / "model.safetensors").write_bytes(b"\x80\x04N.")
    assert "is damaged" in refused("eval", run)
