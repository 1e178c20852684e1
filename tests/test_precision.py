"""TF32 cannot be seen on a CPU, but the settings that a GPU's kernels would read can."""

import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from helpers import small_recipe
from pixeldoubt.distributed import World
from pixeldoubt.evaluation import Evaluation, calibrate
from pixeldoubt.inference import MCDropout
from pixeldoubt.models.dinov2 import Dinov2
from pixeldoubt.runs import Model, load_run
from pixeldoubt.training.loop import Learner


@contextmanager
def no_convolution_in_tf32():
    seen = {}

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            if "convolution" in str(function):
                seen.setdefault(str(function), set()).add(torch.backends.cudnn.conv.fp32_precision)
            return function(*arguments, **keywords or {})

    with Watch():
        yield seen
    assert set().union(*seen.values()) == {"ieee"}
    assert torch.backends.cudnn.allow_tf32


def test_a_run_predicts_scores_and_calibrates_in_float32(segmentation_run, tmp_path):
    run = load_run(shutil.copytree(segmentation_run, tmp_path / "run"), "cpu")
    with no_convolution_in_tf32():
        run.predict(np.zeros((48, 64, 3), np.uint8))
        Evaluation(run, "val", samples=2).perform()
        calibrate(run, 2)


def test_replayed_samples_are_in_float32_and_the_callers_code_between_them_is_not():
    network = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Dropout(0.5), nn.Conv2d(4, 2, 1))
    for memory in 0, 100:
        sampler = MCDropout(network, 6, memory)
        with no_convolution_in_tf32():
            between = [torch.backends.cudnn.allow_tf32 for _ in sampler(torch.rand(1, 3, 8, 8))]
        assert (between, sampler.obstacle) == ([True] * 6, None)


def test_a_training_step_is_in_float32_in_both_directions(camvid):
    model = Model(small_recipe("camvid", camvid, train__precision="float32"))
    batch = torch.rand(2, 3, 48, 64), torch.randint(11, (2, 48, 64))
    with no_convolution_in_tf32() as seen:
        Learner(model, World(torch.device("cpu"))).update(1, [batch])
    assert "aten.convolution_backward.default" in seen


def test_dinov2_is_in_float32_wherever_it_is_called():
    encoder = Dinov2("facebook/dinov2-small", [0], pretrained=False)
    with no_convolution_in_tf32():
        encoder(torch.rand(1, 3, 28, 28))


USERS_SETTINGS = """
import torch
from torch import backends
from pixeldoubt.common.precision import full_float32

kernels = backends.cudnn.conv, backends.cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul

def settings():
    found = [switch.fp32_precision for switch in (backends, backends.cudnn, *kernels)]
    for old in "cudnn.allow_tf32", "cuda.matmul.allow_tf32":
        try:
            found.append(eval(f"backends.{old}"))
        except RuntimeError:
            found.append("unreadable")
    return found

with full_float32(), backends.cudnn.flags(enabled=False):  # as some networks do
    pass
for choice in (
    "pass",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'none'; assert backends.cuda.matmul.fp32_precision == 'none'",
    "torch.set_float32_matmul_precision('medium')",
    "backends.cudnn.allow_tf32 = False",
    "backends.cudnn.conv.fp32_precision = 'tf32'",
):
    exec(choice)
    before = settings()
    with full_float32():
        assert {switch.fp32_precision for switch in kernels} == {"ieee"}, choice
    assert settings() == before, choice
"""


def test_a_users_settings_by_either_of_torchs_interfaces_are_put_back():
    """In a process of its own, as torch cannot reset them."""
    ended = subprocess.run([sys.executable, "-c", USERS_SETTINGS], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
