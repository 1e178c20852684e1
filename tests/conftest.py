import copy
import gc
import os
import socket
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from browsing import browser, visit  # noqa: F401
from helpers import make_camvid, make_nyuv2, small_recipe
from own_sets import Own
from pixeldoubt.cli import main
from pixeldoubt.data.adapters import scenes
from pixeldoubt.data.dataset import Split
from pixeldoubt.training import train

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

# As each rank has. The number of threads can change the last bit of a float32 sum.
torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or every collection would go through all of torch
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def _scenes_drawn_once():
    """Many tests read the same generated scenes. Each gets a copy of its own."""
    draw, drawn = scenes.draw_street, {}

    def draw_once(rng, *arguments):
        key = repr(rng.bit_generator.state), arguments
        if key not in drawn:
            drawn[key] = draw(rng, *arguments), rng.bit_generator.state
        street, rng.bit_generator.state = drawn[key]
        return copy.deepcopy(street)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scenes, "draw_street", draw_once)
        yield


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PIXELDOUBT_CACHE", str(tmp_path_factory.mktemp("cache")))
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def camvid(tmp_path_factory):
    return make_camvid(tmp_path_factory.mktemp("camvid"))


@pytest.fixture(scope="session")
def nyuv2(tmp_path_factory):
    return make_nyuv2(tmp_path_factory.mktemp("nyuv2"))


@pytest.fixture(scope="session")
def segmentation_run(camvid, tmp_path_factory):
    out = tmp_path_factory.mktemp("segmentation_run")
    train(small_recipe("camvid", camvid, eval__novelty="combined"), out)
    return out


@pytest.fixture(scope="session")
def depth_run(nyuv2, tmp_path_factory):
    out = tmp_path_factory.mktemp("depth_run")
    train(small_recipe("nyuv2", nyuv2, eval__novelty="combined"), out)
    return out


@pytest.fixture
def own(tmp_path):
    return Own(tmp_path)


@pytest.fixture
def few_scenes(monkeypatch):
    """Cuts every split of the generated scenes to an eighth."""

    def cut(spec, name, frames):
        return Split(spec, name, frames[::8])

    monkeypatch.setattr(scenes, "Split", cut)


@pytest.fixture
def real_data():
    """Finds the first of some folders under $PIXELDOUBT_DATA, or skips the test."""

    def find(*names):
        if parent := os.environ.get("PIXELDOUBT_DATA"):
            for name in names:
                if (Path(parent) / name).is_dir():
                    return Path(parent) / name
        return pytest.skip(f"needs $PIXELDOUBT_DATA/{names[0]}")

    return find


@pytest.fixture
def refused(capsys):
    """Runs a command that must exit with 2, and gives its one message."""

    def run(*arguments):
        capsys.readouterr()
        assert main([str(argument) for argument in arguments]) == 2
        _, message = capsys.readouterr().err.split("pixeldoubt: ")
        assert "Traceback" not in message
        return message

    return run


@pytest.fixture(scope="session")
def wandb_variables(tmp_path_factory):
    """An environment with no key, whose wandb server is a port of ours that refuses all calls."""
    home = tmp_path_factory.mktemp("wandb")
    folders = {f"WANDB_{kind}_DIR": str(home) for kind in ("CONFIG", "CACHE", "DATA")}
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield folders | {
            "NETRC": str(home / "netrc"),
            "WANDB_API_KEY": "",
            "WANDB_BASE_URL": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_MODE": "online",
        }
