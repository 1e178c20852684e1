"""What users stored with a release opens, and means what it did."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from helpers import snapshot
from pixeldoubt.cli import main
from pixeldoubt.data.shifts import Corruption
from pixeldoubt.evaluation import Evaluation, Submission
from pixeldoubt.evaluation.records import reading
from pixeldoubt.reporting.leaderboard import read_leaderboard
from pixeldoubt.runs import load_run
from submissions import record_in, values_in

STORED_AT = "/tmp/stored"
REDEFINED = {"segmentation": ("pavpu", "conformal_"), "depth": ("pavpu", "error_auroc", "aurc")}
OF_TIES = "ause_epistemic", "kind_correlation"
"""Where dropout changes nothing, rounding orders the epistemic map."""


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """As if the user had been working in this folder."""
    shutil.copytree(Path(__file__).parent / "released/f674941", tmp_path, dirs_exist_ok=True)
    for config in tmp_path.rglob("config.yaml"):
        config.write_text(config.read_text().replace(STORED_AT, str(tmp_path)))
    monkeypatch.chdir(tmp_path)


def assert_scores_as_then(record, folder):
    then = record_in(Path(folder))
    for key in "fingerprint", "content_hash", "samples", "pixels", "complete":
        assert record[key] == then[key]
    for name, value in values_in(Path(folder)).items():
        if "/" not in name and not name.startswith(REDEFINED[then["task"]] + OF_TIES):
            assert record["metrics"][name]["value"] == pytest.approx(value, 2e-3, 3e-3), name


@pytest.mark.parametrize("name", ["classes", "depths", "ensemble", "student"])
def test_a_run_and_its_calibration_give_the_record_again(name):
    variant = {"recalibrated": True, "conformal": 0.6} if name == "classes" else {}
    record = Evaluation(load_run(name), **variant).perform().record
    assert_scores_as_then(record, f"records/{name}")
    assert record["run"] == record_in(Path("records", name))["run"]
    assert record["metrics"]["pavpu"]["value"] is not None


def test_a_student_is_not_ranked_under_the_corruptions_that_it_was_taught_on():
    clean = Evaluation(load_run("student"), examples=0)
    records = [x.perform().record for x in (clean, clean.under(Corruption("fog", 1)))]
    assert [record["complete"] for record in records] == [True, False]


def test_an_export_scores_as_its_run_did():
    assert_scores_as_then(Submission("exported", "depth.yaml").perform().record, "records/depths")


def test_a_checkpoint_resumes_to_the_weights_of_a_whole_run():
    assert main(["train", "paused/config.yaml", "--out", "paused"]) == 0
    resumed, whole = (
        load_run(name).predict("data/test/images/0.png") for name in ("paused", "depths")
    )
    assert resumed.prediction == pytest.approx(whole.prediction, rel=1e-4)


def test_a_module_that_draws_random_numbers_still_passes_its_probe():
    assert load_run("noisy").predict("data/test/images/0.png").total.isfinite().all()


def test_a_run_gets_the_images_of_the_one_that_it_started_from():
    assert load_run("second").training["notes"] == load_run("first").training["notes"]
    shutil.rmtree("first")
    assert "started from is gone" in load_run("second").training["notes"][-1]


def test_records_are_ranked_and_compared_and_not_rewritten():
    before = snapshot(Path("records"))
    assert main(["leaderboard", "."]) == main(["compare", "records/depths", "records/depths"]) == 0
    assert sum(len(board.methods) for board in read_leaderboard(Path()).boards) == 4
    with reading(Path("records/depths")) as record:
        then = json.loads(before[Path("records/depths/result.json")])["metrics"]
        assert list(record["metrics"].values()) == list(then.values())
        assert record["metrics"]["aurc_v1"] == then["aurc"]
    assert snapshot(Path("records")) == before


def test_an_old_and_a_new_record_share_only_the_metrics_that_mean_the_same():
    assert main(["eval", "depths", "--samples=2", "--examples=0", "--out=records/new"]) == 0
    (board,) = (x for x in read_leaderboard(Path()).boards if x.contest.task == "depth")
    assert (len(board.standings["ause"]), len(board.standings["error_auroc"])) == (3, 1)
    assert "error_auroc_v1" in set(board.metrics) - set(board.standings)


def test_a_record_of_one_class_is_no_longer_ranked():
    record = record_in(Path("records/classes"))
    record["metrics"]["share/class/a"]["value"] = 1.0
    Path("records/classes/result.json").write_text(json.dumps(record))
    assert [x.folder for x in read_leaderboard(Path()).unranked] == ["classes"]


def test_a_sweep_scores_again_what_has_been_redefined():
    shutil.copytree("records/depths", "sweep/clean")
    Path("sweep/clean/report.html").touch()
    assert main(["eval", "depths", "--corruption=fog", "--examples=0", "--out=sweep"]) == 0
    assert "_v1" not in Path("sweep/severity.csv").read_text()


def test_the_threshold_of_pavpu_is_the_same_whether_or_not_training_stored_it():
    assert main(["train", "paused/config.yaml", "--out", "paused"]) == 0
    new, old = (Evaluation(load_run(x), samples=9).perform().record for x in ("paused", "depths"))
    assert new["pavpu_threshold"] == new["training"]["validation_doubt"]
    assert old["pavpu_threshold"] == pytest.approx(new["pavpu_threshold"], rel=1e-4)


def test_other_photos_are_a_shift_though_the_name_and_the_targets_are_the_same():
    shutil.copytree("data", "foggy/data")
    file = str(shutil.copy("depth.yaml", "foggy"))
    assert Evaluation(load_run("depths"), dataset=file).shift == {}
    for path in Path("foggy").glob("data/*/images/*"):
        Image.open(path).point(lambda value: 100 + value // 2).save(path)
    assert Evaluation(load_run("depths"), dataset=file).shift == {"trained_on": "depth"}
