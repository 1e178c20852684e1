import json
import shutil

import pytest
import torch
from safetensors.torch import load_file

import jobs
import ranks
from helpers import read_log, small_recipe
from pixeldoubt.distributed import World
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import load_run
from pixeldoubt.training import train

ALONE = World(torch.device("cpu"))


@pytest.fixture(scope="module")
def launched(camvid, nyuv2, segmentation_run, depth_run, wandb_variables, tmp_path_factory):
    folders = {count: tmp_path_factory.mktemp(f"ranks{count}") for count in (2, 3)}
    for count, out in folders.items():
        printed = jobs.run(
            *jobs.TORCHRUN,
            f"--nproc-per-node={count}",
            *(ranks.__file__, out, camvid, nyuv2, segmentation_run, depth_run),
            PIXELDOUBT_CACHE=out / "cache",
            **wandb_variables,
        )
        (out / "printed.txt").write_text(printed)
    return folders


def found(folder):
    return json.loads((folder / "found.json").read_text())


def without_circumstances(record):
    return {key: value for key, value in record.items() if key not in ("hardware", "cost", "code")}


def test_any_number_of_ranks_gives_the_same_record(launched, segmentation_run, depth_run):
    alone = [*ranks.records(ALONE, segmentation_run), *ranks.records(ALONE, depth_run)]
    assert [record["images"] for record in alone] == [5, 1, 3, 1]
    for count, folder in launched.items():
        for record, expected in zip(found(folder)["records"], alone, strict=True):
            assert record["hardware"]["ranks"] == count
            assert without_circumstances(record) == without_circumstances(expected)


def test_so_does_a_method_from_outside_and_a_meter(launched):
    alone = ranks.from_outside(ALONE)
    for together in (found(folder)["outside"] for folder in launched.values()):
        assert without_circumstances(together["record"]) == without_circumstances(alone["record"])
        assert together["nll"] == pytest.approx(alone["nll"])


def test_so_do_fitted_scores_on_anomalies(launched, segmentation_run, tmp_path):
    alone = ranks.on_anomalies(ALONE, segmentation_run, tmp_path).overall
    for folder in launched.values():
        together = found(folder)["anomalies"]["metrics"]
        assert {name: together[name]["value"] for name in alone} == pytest.approx(alone, 1e-4)


def test_snapshots_from_two_ranks_calibrate_and_score_as_on_one(launched, tmp_path):
    alone = ranks.calibrated_ensemble(ALONE, launched[2] / "everything/snapshots", tmp_path)
    assert alone["samples"] == 2 * 2 * 2
    assert without_circumstances(found(launched[2])["ensemble"]) == without_circumstances(alone)


def test_a_student_learns_on_two_ranks_as_on_one(launched, tmp_path):
    train(ranks.student_of(launched[2] / "straight"), tmp_path, ALONE)
    alone, together = (
        [x["loss"] for x in read_log(run)] for run in (tmp_path, launched[2] / "student")
    )
    assert together == pytest.approx(alone, rel=1e-3)


def test_two_ranks_with_workers_resume_exactly(launched):
    straight, resumed = launched[2] / "straight", launched[2] / "resumed"
    assert load_run(straight).id == load_run(resumed).id
    assert read_log(straight) == read_log(resumed)


def test_a_run_resumes_on_another_number_of_ranks(launched, camvid, tmp_path):
    out = shutil.copytree(launched[2] / "half", tmp_path / "run")
    train(small_recipe("camvid", camvid, augmentation__rotation=10), out, ALONE)
    log, straight = read_log(out), read_log(launched[2] / "straight")
    assert log[:2] == straight[:2]
    assert [entry["pixels"] for entry in log] == [entry["pixels"] for entry in straight]
    stretches = load_run(out).training["jobs"]
    assert [(job["first_step"], job["hardware"]["ranks"]) for job in stretches] == [(1, 2), (3, 1)]


def test_wandb_with_no_key_and_no_stdin_makes_one_run(launched):
    assert (launched[2] / "printed.txt").read_text().count("wandb has no key") == 1
    assert len(list(launched[2].glob("resumed/wandb/offline-run-*"))) == 1


@pytest.mark.parametrize(("size", "micro"), ranks.BATCHES)
def test_a_batch_has_one_gradient_however_it_is_dealt_out(launched, camvid, size, micro):
    expected = ranks.gradients_of_first_batch(ALONE, camvid, size, None)
    assert max(x.abs().max() for name, x in expected.items() if name != "loss") > 0.01
    paths = [x for out in launched.values() for x in out.glob(f"{size}-{micro}-*.safetensors")]
    assert len(paths) == 2 + 3
    accumulated = ranks.gradients_of_first_batch(ALONE, camvid, size, micro or 1)
    for gradients in accumulated, *map(load_file, paths):
        torch.testing.assert_close(gradients, expected, atol=1e-5, rtol=0)


def test_all_ranks_skip_a_step_that_is_not_finite_on_one(launched):
    assert found(launched[2])["skips"] == [["not_finite", True]] * 2


def test_only_the_first_rank_downloads_and_fills_the_cache(launched):
    assert found(launched[2])["fetches"] == [[True, True], [False, False]]


def test_ranks_draw_different_noise(launched):
    first, second = found(launched[2])["losses"]
    assert first != second


def test_a_rank_with_only_void_gives_the_gradient_of_the_joint_batch(launched, camvid):
    expected = ranks.gradients_with_a_void_image(ALONE, camvid)
    for rank in 0, 1:
        torch.testing.assert_close(load_file(launched[2] / f"void-{rank}.safetensors"), expected)


@pytest.mark.parametrize("name", ["efficientnet", "frozen"])
def test_unused_and_frozen_parameters_train_and_validate_as_one_model(launched, name):
    log = read_log(launched[2] / name)
    assert [entry["step"] for entry in log] == [1, 2, 3, 4]
    record = Evaluation(load_run(launched[2] / name, "cpu"), "val", samples=2).perform().record
    assert record["metrics"]["nll"]["value"] == pytest.approx(log[-1]["validation"]["nll"], 1e-12)
