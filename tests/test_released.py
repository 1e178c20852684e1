"""What users stored with a release opens, and means what it did."""

import json
import shutil
from pathlib import Path

import pytest

from helpers import snapshot
from pixeldoubt.cli import main
from pixeldoubt.data.corruptions import Corruption
from pixeldoubt.evaluation import Evaluation, Submission
from pixeldoubt.evaluation.records import reading
from pixeldoubt.reporting.leaderboard import read_leaderboard
from pixeldoubt.runs import Variant, load_run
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
    variant = Variant(recalibrated=True, conformal=0.6) if name == "classes" else Variant()
    record = Evaluation(load_run(name), variant=variant).perform().record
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
