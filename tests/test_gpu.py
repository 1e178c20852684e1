"""What only a GPU can show. `make gpu-check` runs these, with nothing from conftest.py.

PIXELDOUBT_TEST_DEVICE=cpu rehearses them on the CPU.
"""

import os
import subprocess
import sys
from functools import partial

import pytest
import torch

from clinic import Clinic
from full_suites import image_of, moved_to, suite_of
from helpers import LIGHT, make_camvid, make_nyuv2, read_log, small_recipe, train_command
from pixeldoubt.distributed import World, choose_device
from pixeldoubt.evaluation import Evaluation, calibrate
from pixeldoubt.inference import MCDropout, SinglePass
from pixeldoubt.metrics import summed
from pixeldoubt.runs import load_run, student_recipe
from pixeldoubt.training import train

GPUS = torch.cuda.device_count()
DEVICE = os.environ.get("PIXELDOUBT_TEST_DEVICE", "cuda")
RANKS = 2 if DEVICE == "cpu" else min(GPUS, 2)
PLAIN = {"model__dropout": 0, "likelihood__name": "softmax"}
FLOAT32 = 1e-4
"""Of an output's norm: far above float32's rounding, and below that of TF32."""

pytestmark = pytest.mark.skipif(DEVICE == "cuda" and not GPUS, reason="needs a GPU")

COLLECTIVES = """
import sys, torch, torch.distributed as dist
from pixeldoubt.distributed import joined

with joined(sys.argv[1]) as world:  # whose own methods would skip them on a single GPU
    assert dist.get_backend() == {"cuda": "nccl", "cpu": "gloo"}[sys.argv[1]]
    dist.barrier()
    ranks = [None] * world.size
    dist.all_gather_object(ranks, world.rank)
    layer = torch.nn.Linear(1, 1, device=world.device)
    parallel = torch.nn.parallel.DistributedDataParallel(layer)
    parallel(torch.full((1, 1), world.rank + 1.0, device=world.device)).backward()
    if world.is_main:
        print(ranks, layer.weight.grad.item())
"""


@pytest.fixture(scope="module")
def world():
    return World(choose_device(DEVICE))


@pytest.fixture(scope="module")
def camvid(tmp_path_factory):
    return make_camvid(tmp_path_factory.mktemp("camvid"))


@pytest.fixture(scope="module")
def trained(camvid, world, tmp_path_factory):
    def train_on_camvid(**settings):
        out = tmp_path_factory.mktemp("run")
        train(small_recipe("camvid", camvid, **settings), out, world)
        return out

    return train_on_camvid


@pytest.fixture(scope="module")
def full_precision(trained):
    return trained(train__precision="float32", **PLAIN)


@pytest.fixture(scope="module")
def with_dropout(trained):
    return trained()


def losses(run):
    return [entry["loss"] for entry in read_log(run)]


def gap(found, expected):
    return float((found.cpu() - expected.cpu()).norm() / expected.norm().cpu())


def torchrun(*arguments):
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    command = sys.executable, *launcher, f"--nproc-per-node={RANKS}", *arguments
    return subprocess.check_output(command, text=True)


def assert_scores_as_on_a_cpu(run, names, tolerance=1e-3):
    there, here = (Evaluation(load_run(run, x)).perform().record for x in (DEVICE, "cpu"))
    for name in names:
        expected = pytest.approx(here["metrics"][name]["value"], rel=tolerance)
        assert there["metrics"][name]["value"] == expected, name


def test_segmentation_scores_on_a_cpu_as_on_its_gpu(full_precision):
    assert_scores_as_on_a_cpu(full_precision, ["nll", "aleatoric_mean"])


def test_depth_scores_on_a_cpu_as_on_its_gpu(world, tmp_path):
    recipe = small_recipe("nyuv2", make_nyuv2(tmp_path / "data"), model__dropout=0)
    train(recipe, tmp_path / "run", world)
    assert_scores_as_on_a_cpu(tmp_path / "run", ["nll", "abs_rel", "aleatoric_mean"])


def test_cached_dinov2_features_score_on_a_cpu_as_on_their_gpu(trained):
    assert_scores_as_on_a_cpu(trained(**LIGHT, **PLAIN), ["nll"])


@pytest.mark.parametrize(("blocks", "bfloat16"), [(1, False), (2, False), (1, True), (2, True)])
def test_a_fine_tuned_dinov2_scores_on_a_cpu_as_on_its_gpu(blocks, bfloat16, trained):
    """Two blocks are all that it has, and then the embeddings learn too."""
    options = {"blocks": [1], "guide": 4, "trained_blocks": blocks, "bfloat16": bfloat16}
    run = trained(**LIGHT | PLAIN | {"model__options": options, "train__backbone_rate": 0.1})
    assert_scores_as_on_a_cpu(run, ["nll"], 1e-2 if bfloat16 else 1e-3)


@pytest.mark.parametrize("task", ["segmentation", "depth"])
def test_every_metric_is_as_on_a_cpu_and_the_same_every_time(task, world):
    suite, (prediction, truth) = suite_of(task), image_of(task, (240, 320))
    expected = suite.values(summed([suite.statistics(prediction, truth)]))
    prediction = moved_to(world.device, prediction)
    first, *repeats = (
        suite.values(summed([suite.statistics(prediction, truth)])) for _ in range(3)
    )
    assert first == pytest.approx(expected, 1e-3, 1e-4, True)
    for repeat in repeats:
        assert repeat == pytest.approx(first, rel=0, abs=0, nan_ok=True)


def test_a_stochastic_network_scores_against_raters_as_on_a_cpu(world, tmp_path):
    clinic = Clinic(tmp_path).describe(train={}, test={"fraction": 0.3})
    run = clinic.train(world=world, likelihood__name="ssn", model__dropout=0, train__dice_weight=1)
    assert_scores_as_on_a_cpu(run.folder, ["nll", "rater_dice", "image_aurc_window"])


def test_a_pass_is_in_float32_and_not_tf32(world):
    network, images = torch.nn.Conv2d(256, 256, 3), torch.randn(4, 256, 32, 32)
    expected = next(SinglePass(network)(images))
    found = next(SinglePass(network.to(world.device))(images.to(world.device)))
    assert gap(found, expected) < FLOAT32


@pytest.mark.parametrize(
    ("precision", "compiled"), [("bfloat16", False), ("float16", False), ("bfloat16", True)]
)
def test_half_precision_follows_float32_and_resumes(
    camvid, world, full_precision, tmp_path, monkeypatch, precision, compiled
):
    if DEVICE == "cpu":  # whose generated code takes minutes to build
        monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="aot_eager"))
    elif precision == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        precision = "float16"
    settings = {"train__precision": precision, "train__compile": compiled}
    recipe = small_recipe("camvid", camvid, **PLAIN, **settings)
    train(recipe, tmp_path, world, stop_at=2)
    train(recipe, tmp_path, world)
    assert load_run(tmp_path, DEVICE).training["jobs"][0]["precision"] == precision
    assert losses(tmp_path)[0] == pytest.approx(losses(full_precision)[0], rel=0.03)
    assert None not in losses(tmp_path)


def test_the_ranks_meet_and_average_their_gradients():
    printed = torchrun("--no-python", sys.executable, "-c", COLLECTIVES, DEVICE)
    assert f"{list(range(RANKS))} {(RANKS + 1) / 2}" in printed


@pytest.mark.skipif(RANKS < 2, reason="needs two GPUs")
def test_two_gpus_with_synchronised_batch_norm_follow_one(camvid, trained, tmp_path):
    settings = {"train__precision": "float32", **PLAIN}
    command = train_command("camvid", camvid, tmp_path, **settings)
    torchrun("-m", "pixeldoubt", *command, f"--device={DEVICE}")
    # On a CPU it is not synchronised, and two ranks are as two passes.
    alone = trained(**settings, train__micro_batch_size=2 if DEVICE == "cpu" else None)
    assert losses(tmp_path) == pytest.approx(losses(alone), rel=1e-2)


def test_a_batch_of_samples_is_the_samples_one_by_one(with_dropout, world):
    network = load_run(with_dropout, DEVICE).model.network
    images = torch.rand(1, 3, 48, 64, device=world.device)
    together, apart = (MCDropout(network, 8, memory) for memory in (1000, 0))
    assert max(map(gap, together(images), apart(images))) < FLOAT32
    assert together.obstacle is apart.obstacle is None


def test_a_calibrated_run_scores_with_conformal_sets(with_dropout):
    run = load_run(with_dropout, DEVICE)
    calibrate(run, 4)
    record = Evaluation(run, samples=4, recalibrated=True, conformal=0.5).perform().record
    assert 0.2 < record["metrics"]["conformal_coverage"]["value"] < 0.9


def test_scores_and_samplers_are_fitted_on_a_gpu_and_give_the_same_on_a_cpu(trained):
    run = trained(**PLAIN, eval__novelty="combined", eval__scores="[mahalanobis]", train__swag=0.5)
    assert_scores_as_on_a_cpu(run, ["ause_novelty", "ause_mahalanobis"])
    for sampler in "laplace", "swag", "tta":
        record = Evaluation(load_run(run, DEVICE), samples=2, sampler=sampler).perform().record
        assert record["metrics"]["epistemic_mean"]["value"] > 0, sampler


def test_a_student_learns_on_a_gpu(with_dropout, world, tmp_path):
    train(student_recipe(load_run(with_dropout, DEVICE)), tmp_path, world)
    assert None not in losses(tmp_path)
