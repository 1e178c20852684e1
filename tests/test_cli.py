import gc
import re
import shutil
import socket
import subprocess
import sys
from dataclasses import fields
from functools import partial

import numpy as np
import pytest

from helpers import save, snapshot, train_command
from pixeldoubt.cli import COMMANDS, demo, demo_task, main, parse_command
from pixeldoubt.cli.checks import check_flags
from pixeldoubt.cli.declarations import option_fields, recipe_fields
from pixeldoubt.cli.usage import DATA_ACTIONS
from pixeldoubt.options import Options
from pixeldoubt.runs import load_recipe
from pixeldoubt.runs.recipe import Recipe, flattened


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train scenes/tiny", "--out"),
        ("train scenes/tny --out x", "Did you mean 'scenes/tiny'"),
        ("train mine.yaml --out x", "no file mine.yaml"),
        ("train scenes/tiny --out x --train.step 3", "Did you mean '--train.steps'"),
        ("train scenes/tiny --out x --train.steps=-3", "must be positive"),
        ("train scenes/tiny --out x --likelihood.name sofmax", "Did you mean 'softmax'"),
        ("train scenes/tiny --out x --model.encoder resnet19", "Did you mean"),
        ("train camvid/quick --out x --data.root nowhere", "nowhere does not exist"),
        ("train camvid/quick --out x --data.root .", "trainannot/"),
        ("train scenes/tiny --out x --model.options.decoder_dropot=0", "'decoder_dropout'"),
        ("train scenes/tiny --out x --model.options.activation relu", "Unknown option"),
        (f"train scenes/tiny --out {'x' * 300}", "too long"),
        ("eval nowhere", "not a run"),
        ("train scenes/tiny --out x --lr 3", "Unknown flag '--lr'. --help describes them."),
        ("train scenes/tiny --out x --data.root streets", "scenes is generated"),
        ("eval RUN --split tset", "Did you mean 'test'"),
        ("eval RUN --protocol eigen", "Choose from: full"),
        ("eval RUN --severity 2", "needs a corruption"),
        ("eval RUN --corruption fog --severity 0", "from 1 to 5"),
        ("eval RUN --corruption fog --export x", "saves one evaluation"),
        ("eval RUN --examples 999", "from 0 to 200"),
        ("score nowhere --dataset scenes --out x", "not a folder"),
        ("study scnes", "Did you mean 'scenes'"),
        ("study scenes --cell 12", "from 0 to 11"),
        ("compare .", "holds no result.json"),
        ("eval RUN --samples 0", "at least 1"),
        ("eval RUN --recalibrated --mirror", "First run: pixeldoubt calibrate"),
        ("eval RUN --conformal 90", "such as 0.9"),
        ("calibrate RUN --split test", "must not be calibrated on"),
        ("calibrate RUN --split train", "must not be calibrated on"),
        ("calibrate RUN --dataset scenes", "its own data set"),
        ("ensemble RUN RUN --out x", "the same weights"),
        ("ensemble RUN nowhere --out x", "not a run"),
        ("collapse --seeds 0", "from 1 to 50"),
        ("train scenes/tiny --out x --train.optimiser lion", "rmsprop"),
        ("train scenes/tiny --out x --train.mean_warmup 1", "no step in which to learn the noise"),
        ("train scenes/tiny --out x --train.snapshots 21", "from 0 to 20"),
        ("train scenes/tiny --out x --likelihood.temperature 0", "must be positive"),
        ("train scenes-depth/tiny --out x --likelihood.learn_floor true", "Set likelihood.floor"),
        ("predict RUN . --out x", "holds no images"),
    ],
)
def test_a_mistake_is_named_and_writes_nothing(
    command, message, segmentation_run, refused, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert message in refused(*(segmentation_run if x == "RUN" else x for x in command.split()))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_bad_file_stops_training_before_it_starts(camvid, tmp_path, refused, split):
    root = shutil.copytree(camvid, tmp_path / "data")
    command = train_command("camvid", root, tmp_path / "run", train__steps=1, data__workers=1)
    label = save(max((root / f"{split}annot").iterdir()), np.full((48, 64), 40, np.uint8))
    assert f"{label} holds the label 40" in refused(*command)
    shutil.copy(camvid / label.relative_to(root), label)
    (root / split / label.name).write_bytes(b"")
    assert f"Cannot read the image {root / split / label.name}" in refused(*command)
    assert not (tmp_path / "run").exists()


def test_a_different_run_is_not_overwritten(camvid, segmentation_run, refused):
    before = snapshot(segmentation_run)
    message = refused(*train_command("camvid", camvid, segmentation_run, seed=1))
    assert "seed is 0 there and 1 here" in message
    assert snapshot(segmentation_run) == before


@pytest.mark.parametrize("name", ["config.yaml", "model.safetensors", "log.jsonl"])
def test_someone_elses_files_are_not_overwritten(camvid, tmp_path, refused, name):
    (tmp_path / name).write_text("seed: 0")
    assert name in refused(*train_command("camvid", camvid, tmp_path))
    assert "not a folder" in refused(*train_command("camvid", camvid, tmp_path / name))
    assert snapshot(tmp_path) == {tmp_path / name: b"seed: 0"}


@pytest.mark.parametrize("command", [*COMMANDS, *(f"data {x}" for x in DATA_ACTIONS)])
def test_help(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    printed = capsys.readouterr().out
    assert "--help" in printed
    assert not re.findall(r"^  \S+(?: \S+)*\n(?! {6})", printed, re.MULTILINE), "has no help"


def test_garbage_is_collected_again_by_the_time_a_command_runs(monkeypatch):
    seen = []
    monkeypatch.setattr("sys.argv", ["pixeldoubt", "demo"])
    monkeypatch.setattr(gc, "freeze", lambda: seen.append(gc.isenabled()))
    monkeypatch.setattr(demo, "main", lambda _: seen.append(gc.isenabled()))
    assert main() == 0
    assert seen == [False, True]


@pytest.mark.usefixtures("few_scenes")
def test_the_demo_works_offline_and_says_where_its_reports_are(tmp_path, monkeypatch, capsys):
    attempts = []
    monkeypatch.setattr(socket, "getaddrinfo", lambda *address, **_: attempts.append(address) or [])
    brief = {"train.steps": 2, "data.size": [32, 48], "eval.samples": 2}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(demo_task, "load_recipe", lambda name: load_recipe(name, brief))
    monkeypatch.setattr(demo_task, "Evaluation", partial(demo_task.Evaluation, examples=1))
    assert main(["demo", "--out", str(tmp_path)]) == 0
    reports, printed = list(tmp_path.rglob("report.html")), capsys.readouterr().out
    assert len(reports) == 4
    assert all(str(report) in printed for report in reports)
    assert not attempts


@pytest.mark.parametrize(
    "line", ["--help", "train --help", "train x --out y --trian.steps 3", "eval x --smaples 2"]
)
def test_help_and_mistyped_flags_do_not_wait_for_torch(line):
    command = [sys.executable, "-X", "importtime", "-m", "pixeldoubt", *line.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "usage:" in done.stdout or "Did you mean" in done.stderr
    assert not re.search(r"\| +(torch|numpy)$", done.stderr, re.MULTILINE)


USERS_MODULE = """
"Score it as mine:Plain."
import torch

class Plain:
    def predict(self, image): ...

class Rebound:
    def predict(self, image): ...

Rebound = torch.nn.Identity

def wrapped(): ...
"""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("eval run --trained-on camvid", "--trained-on does not apply to a run"),
        ("eval run --samples 0", "--samples must be at least 1"),
        ("eval run --corruption fog --severity 9", "A severity is from 1 to 5"),
        ("predict run photo.png --size 8x8", "--size does not apply to a run"),
        ("eval files --samples 3", "--samples does not apply to stored predictions"),
        ("score files --dataset camvid --scores knn", "--scores knn does not apply to stored"),
        ("eval hf:name --validation files", "--validation does not apply to a network"),
        ("eval mine:wrapped --validation files", "--validation does not apply to your own"),
        ("eval mine:Plain(k=1) --sampler tta", "--sampler does not apply to your own class"),
    ],
)
def test_an_unsuitable_option_is_refused_without_torch(tmp_path, line, message):
    for name in "run/model.safetensors", "files/a.npz":
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    (tmp_path / "mine.py").write_text(USERS_MODULE)
    command = [sys.executable, "-X", "importtime", "-m", "pixeldoubt", *line.split(), "--out=out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert message in done.stderr
    assert not re.search(r"\| +torch$", done.stderr, re.MULTILINE)


@pytest.mark.parametrize("name", ["Rebound", "wrapped"])
def test_a_name_that_may_give_a_network_is_not_refused_a_sampler(tmp_path, monkeypatch, name):
    (tmp_path / "mine.py").write_text(USERS_MODULE)
    monkeypatch.chdir(tmp_path)
    flags = parse_command("eval", [f"mine:{name}", "--sampler=tta", "--out=out"])
    assert check_flags("eval", flags) is None


def test_eval_imports_nothing_large_that_a_users_class_does_not_need():
    program = "import sys, pixeldoubt.cli.eval; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    unneeded = {"timm", "torchvision", "torch._dynamo", "transformers", "wandb", "onnx"}
    assert not unneeded & set(modules)


def test_the_flags_that_are_read_from_the_source_are_the_fields():
    assert list(option_fields()) == [field.name for field in fields(Options)]
    assert set(recipe_fields()) == set(flattened(Recipe().as_json()))


def test_the_demo_gives_each_task_a_process_and_fails_with_either(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    (tmp_path / "file").touch()
    assert main(["demo", f"--out={tmp_path / 'file'}"]) == 1
    assert "".join(capfd.readouterr()).count("is not a folder") == 2
