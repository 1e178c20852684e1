import json
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

import ranks
from helpers import read_log, train_command
from pixeldoubt.distributed import World
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import load_run

ALONE = World(torch.device("cpu"))


def torchrun(count, *arguments):
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    done = subprocess.run(
        [*command, f"--nproc-per-node={count}", *map(str, arguments)],
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def launched(camvid, nyuv2, segmentation_run, depth_run, tmp_path_factory):
    folders = {count: tmp_path_factory.mktemp(f"ranks{count}") for count in (2, 3)}
    for count, out in folders.items():
        torchrun(count, ranks.__file__, out, camvid, nyuv2, segmentation_run, depth_run)
    return folders


@pytest.fixture
def one_thread():
    """As each rank has: the number of threads can change the last bit of a float32 sum."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def found(folder):
    return json.loads((folder / "found.json").read_text())


def without_circumstances(record):
    return {key: value for key, value in record.items() if key not in ("hardware", "cost", "code")}


@pytest.mark.usefixtures("one_thread")
def test_any_number_of_ranks_gives_the_same_record(launched, segmentation_run, depth_run):
    alone = [*ranks.records(ALONE, segmentation_run), *ranks.records(ALONE, depth_run)]
    assert [record["images"] for record in alone] == [5, 1, 3, 1]
    for count, folder in launched.items():
        for record, expected in zip(found(folder)["records"], alone, strict=True):
            assert record["hardware"]["ranks"] == count
            assert without_circumstances(record) == without_circumstances(expected)


def test_two_ranks_with_workers_resume_exactly(launched):
    straight, resumed = launched[2] / "straight", launched[2] / "resumed"
    assert load_run(straight).id == load_run(resumed).id
    assert read_log(straight) == read_log(resumed)


def test_ranks_draw_different_noise(launched):
    first, second = found(launched[2])["losses"]
    assert first != second


def test_a_rank_with_only_void_gives_the_gradient_of_the_joint_batch(launched, camvid):
    expected = ranks.gradients_with_a_void_image(ALONE, camvid)
    for rank in 0, 1:
        torch.testing.assert_close(
            load_file(launched[2] / f"gradients-{rank}.safetensors"), expected
        )


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("name", ["efficientnet", "frozen"])
def test_unused_and_frozen_parameters_train_and_validate_as_one_model(launched, name):
    log = read_log(launched[2] / name)
    assert [entry["step"] for entry in log] == [1, 2, 3, 4]
    record = Evaluation(load_run(launched[2] / name, "cpu"), "val", samples=2).perform().record
    assert record["metrics"]["nll"]["value"] == log[-1]["validation"]["nll"]


def test_the_commands_run_under_torchrun(camvid, tmp_path):
    torchrun(2, "-m", "pixeldoubt", *train_command("camvid", camvid, tmp_path))
    printed = torchrun(2, "-m", "pixeldoubt", "eval", tmp_path, "--out", tmp_path / "scored")
    assert printed.count("Report:") == 1
    record = json.loads((tmp_path / "scored/result.json").read_text())
    assert record["training"]["jobs"][0]["hardware"]["ranks"] == record["hardware"]["ranks"] == 2
