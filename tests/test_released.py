"""What users stored with a release opens, and means what it did."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from helpers import snapshot
from pixeldoubt.cli import main
from pixeldoubt.evaluation import Evaluation, Submission
from pixeldoubt.evaluation.per_image import read_replicates
from pixeldoubt.evaluation.records import open_record
from pixeldoubt.options.corruptions import Corruption
from pixeldoubt.reporting.leaderboard import read_leaderboard
from pixeldoubt.runs import load_run
from submissions import record_in, values_in

STORED_AT = "/tmp/stored"
REDEFINED = {"segmentation": ("pavpu", "conformal_"), "depth": ("pavpu", "error_auroc", "aurc")}
OF_TIES = "ause_epistemic", "kind_correlation"
"""Where dropout changes nothing, rounding orders the epistemic map."""

of_031dea1 = pytest.mark.parametrize("release", ["031dea1"])
of_each_release = pytest.mark.parametrize("release", ["f674941", "031dea1"])


@pytest.fixture
def release():
    """The release whose files a test opens, unless the test is marked with another."""
    return "f674941"


@pytest.fixture(autouse=True)
def stored(release, tmp_path, monkeypatch):
    """As if the user had been working in this folder."""
    shutil.copytree(Path(__file__).parent / "released" / release, tmp_path, dirs_exist_ok=True)
    for config in tmp_path.rglob("config.yaml"):
        config.write_text(config.read_text().replace(STORED_AT, str(tmp_path)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    yield
    sys.modules.pop("user_methods", None)


def assert_scores_as_then(record, folder, without=()):
    then = record_in(Path(folder))
    for key in "fingerprint", "content_hash", "samples", "pixels", "complete":
        assert record[key] == then[key]
    skipped = OF_TIES + without
    if then.get("definitions", 1) == 1:
        skipped += REDEFINED[then["task"]]
    for name, value in values_in(Path(folder)).items():
        if "/" not in name and value is not None and not name.startswith(skipped):
            assert record["metrics"][name]["value"] == pytest.approx(value, 2e-3, 3e-3), name


@of_each_release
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


@of_each_release
def test_an_export_scores_as_its_run_did():
    record = Submission("exported", "depth.yaml").perform().record
    need_validation_data = "pavpu", "image_aurc_above"
    assert_scores_as_then(record, "records/depths", without=need_validation_data)


@of_each_release
def test_a_checkpoint_resumes_to_the_weights_of_a_whole_run():
    assert main(["train", "paused/config.yaml", "--out", "paused"]) == 0
    resumed, whole = (
        load_run(name).predict("data/test/images/0.png") for name in ("paused", "depths")
    )
    assert resumed.prediction == pytest.approx(whole.prediction, rel=1e-4)


@of_each_release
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
    with open_record(Path("records/depths")) as record:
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


def evaluated(*arguments):
    """Return the record that `eval` writes with these arguments."""
    assert main(["eval", *arguments, "--examples=0", "--out=again"]) == 0
    return record_in(Path("again"))


def ranking_in(folder):
    with Path(folder, "ranking.csv").open(newline="") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


@of_031dea1
def test_stored_scores_and_a_stored_sampler_are_used_and_not_fitted_again():
    before = snapshot(Path("first/fitted"))
    for path in Path("data/train/images").iterdir():  # a fit would refuse these other photos
        Image.open(path).point(lambda value: 255 - value).save(path)
    record = evaluated("first", "--scores=knn,mahalanobis", "--sampler=laplace", "--samples=2")
    assert_scores_as_then(record, "records/fitted")
    assert {"ause_knn", "ause_mahalanobis", "ause_novelty"} <= record["metrics"].keys()
    assert snapshot(Path("first/fitted")) == before


@of_031dea1
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("colours", ["user_methods:Colours", "--dataset=segmentation.yaml"]),
        ("green", ["user_methods:Green", "--dataset=depth.yaml"]),
        ("anomalies", ["first", "--dataset=anomalies.yaml"]),
    ],
)
def test_a_users_class_and_a_set_of_anomalies_give_their_records_again(name, arguments):
    assert_scores_as_then(evaluated(*arguments), f"records/{name}")


@of_031dea1
def test_a_run_keeps_its_splits_though_they_part_a_subfolder():
    record = evaluated("by-patient")
    then = record_in(Path("records/by-patient"))
    assert record["content_hash"] == then["content_hash"]
    assert record["metrics"]["nll"]["value"] == pytest.approx(then["metrics"]["nll"]["value"], 1e-4)


@of_031dea1
def test_the_records_of_every_kind_of_method_are_ranked_and_not_rewritten():
    before = snapshot(Path("records"))
    assert main(["leaderboard", "."]) == 0
    boards = read_leaderboard(Path()).boards
    entries = [entry for board in boards for method in board.methods for entry in method.entries]
    assert {entry.folder for entry in entries} == {path.name for path in Path("records").iterdir()}
    for entry in entries:
        name = "ood_ap_novelty" if entry.folder == "anomalies" else "nll"
        assert entry.values[name] == values_in(Path("records", entry.folder))[name]
    assert snapshot(Path("records")) == before


@of_031dea1
@pytest.mark.parametrize("name", ["classes", "depths"])
def test_a_packed_record_has_the_replicates_of_the_whole_one(name):
    with open_record(Path("records", name)) as record:
        whole = read_replicates(Path("records", name), record)
    with open_record(Path("packed/records", name)) as record:
        packed = read_replicates(Path("packed/records", name), record)
    assert packed.keys() == whole.keys()
    for metric, expected in whole.items():
        assert packed[metric] == pytest.approx(expected, 1e-5, np.ptp(expected) / 200), metric


@of_031dea1
def test_a_class_that_was_known_by_its_first_photo_keeps_its_maps(refused):
    before = snapshot(Path("colour-maps"))
    command = "predict", "user_methods:Colours", "data/test/images", "--dataset=segmentation.yaml"
    assert "Choose another --out" in refused(*command, "--out=colour-maps")
    assert snapshot(Path("colour-maps")) == before


@of_031dea1
def test_a_variance_that_includes_the_samples_spread_is_not_ranked():
    record = record_in(Path("records/green"))
    for samples, is_ranked in (1, True), (2, False):
        Path("records/green/result.json").write_text(json.dumps(record | {"samples": samples}))
        with open_record(Path("records/green")) as opened:
            assert opened.complete == is_ranked


@of_031dea1
def test_a_ranking_can_be_added_to_and_its_maps_made_again():
    folder = "maps"
    rows = ranking_in(folder)
    maps = dict(np.load(f"{folder}/0.npz"))
    photos = "data/test/images/0.png", "data/test/images/2.png"
    assert main(["predict", "first", *photos, f"--out={folder}"]) == 0

    new_rows = ranking_in(folder)
    assert new_rows.keys() == rows.keys() | {"2"}
    for key, row in rows.items():
        assert float(new_rows[key]["total_mean"]) == pytest.approx(float(row["total_mean"]), 1e-4)
    assert np.load(f"{folder}/0.npz")["total"] == pytest.approx(maps["total"], abs=1e-4)


@of_031dea1
@pytest.mark.parametrize("file", ["table.tex", "table.md", "table.csv"])
def test_a_table_is_still_known_as_ours_and_can_be_written_again(file):
    assert "0.680" in Path(file).read_text()
    assert main(["table", "records/green", "--columns=abs_rel,nll", f"--out={file}"]) == 0
    assert "0.226" in Path(file).read_text()
    assert "0.680" not in Path(file).read_text()
