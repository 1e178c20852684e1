"""What only a GPU can show. Run these first on a new cluster."""

import os

import pytest
import torch

import jobs
from helpers import REPOSITORY, read_log, small_recipe, train_command
from pixeldoubt.distributed import World
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.inference import MCDropout
from pixeldoubt.runs import load_run, student_recipe
from pixeldoubt.training import train

GPUS = torch.cuda.device_count()
PLAIN = {"model__dropout": 0, "likelihood__name": "softmax"}

pytestmark = pytest.mark.skipif(not GPUS, reason="needs a GPU")


@pytest.fixture(scope="module")
def full_precision(camvid, tmp_path_factory):
    out = tmp_path_factory.mktemp("full_precision")
    train(small_recipe("camvid", camvid, train__precision="float32", **PLAIN), out)
    return out


def losses(run):
    return [entry["loss"] for entry in read_log(run)]


def test_a_run_scores_on_a_cpu_as_on_its_gpu(full_precision):
    there, here = (
        Evaluation(load_run(full_precision, device)).perform().record for device in ("cuda", "cpu")
    )
    assert there["metrics"]["nll"] == pytest.approx(here["metrics"]["nll"], rel=1e-2)


@pytest.mark.parametrize(
    "settings",
    [{"train__precision": "auto"}, {"train__precision": "float16"}, {"train__compile": True}],
    ids=str,
)
def test_half_precision_follows_float32_and_resumes(camvid, full_precision, tmp_path, settings):
    recipe = small_recipe("camvid", camvid, **PLAIN, **settings)
    train(recipe, tmp_path, stop_at=2)
    train(recipe, tmp_path)
    assert load_run(tmp_path).training["jobs"][0]["precision"] != "float32"
    assert losses(tmp_path)[0] == pytest.approx(losses(full_precision)[0], rel=0.03)
    assert None not in losses(tmp_path)


@pytest.mark.skipif(GPUS < 2, reason="needs two GPUs")
def test_two_gpus_with_synchronised_batch_norm_follow_one(camvid, full_precision, tmp_path):
    command = train_command("camvid", camvid, tmp_path, train__precision="float32", **PLAIN)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    jobs.run(
        REPOSITORY / "scripts/one_node.sh", *command, PROCESSES=2, CUDA_VISIBLE_DEVICES=visible
    )
    assert losses(tmp_path) == pytest.approx(losses(full_precision), rel=1e-2)


def test_a_batch_of_samples_is_the_samples_one_by_one(segmentation_run):
    network, images = load_run(segmentation_run).model.network, torch.rand(1, 3, 48, 64).cuda()
    together, apart = (MCDropout(network, 8, memory) for memory in (1000, 0))
    torch.testing.assert_close(list(together(images)), list(apart(images)), rtol=0.01, atol=0.01)
    assert together.obstacle is apart.obstacle is None


def test_a_student_learns_on_a_gpu(segmentation_run, tmp_path):
    train(student_recipe(load_run(segmentation_run)), tmp_path, World(torch.device("cuda", 0)))
    assert None not in losses(tmp_path)
