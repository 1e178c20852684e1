"""Nothing is overwritten or skipped in silence, input has limits, and advice works."""

import resource
import shlex
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import copies
import jobs
from helpers import OWN_MODULE, save, small_recipe, snapshot
from pixeldoubt.cli import main
from pixeldoubt.common.files import atomic_write, remove_leftovers
from pixeldoubt.data.files.videos import write_video
from pixeldoubt.errors import UserError
from pixeldoubt.inference import Tiled
from pixeldoubt.reporting.leaderboard import read_leaderboard
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train
from submissions import Small


@contextmanager
def held_by_another_job(folder):
    folder.mkdir()
    program = "import fcntl, sys, time; fcntl.lockf(x := open(sys.argv[1], 'a'), fcntl.LOCK_EX)"
    command = sys.executable, "-uc", f"{program}; print(); time.sleep(300)", folder / ".lock"
    with jobs.started(*command) as job:
        job.stdout.readline()
        yield


def test_one_job_at_a_time_writes_to_a_folder(segmentation_run, camvid, tmp_path, refused):
    run, out = segmentation_run, tmp_path / "out"
    with held_by_another_job(out):
        for command in (
            ("eval", run, "--out"),
            ("eval", run, "--out", tmp_path / "free", "--export"),
            ("predict", run, camvid / "test", "--out"),
            ("ensemble", run, "--out"),
        ):
            assert f"Another job is writing to {out}" in refused(*command, out)
    assert [path.name for path in tmp_path.rglob("*")] == ["out", ".lock"]


KILLED_WHILE_SAVING = """
import os, sys, numpy
from pixeldoubt.cli import main

def save_and_die(path, **arrays):
    path.write_bytes(b"half a file")
    os.kill(os.getpid(), int(sys.argv[1]))

numpy.savez = save_and_die
main(sys.argv[2:])
"""


@pytest.mark.parametrize(("name", "stop"), [("eval", signal.SIGKILL), ("predict", signal.SIGTERM)])
def test_a_killed_command_leaves_nothing_once_it_has_run_again(
    segmentation_run, camvid, tmp_path, name, stop
):
    inputs = ["--export", tmp_path / "samples", "--examples=0", "--metrics=miou"]
    if name == "predict":
        inputs = [min(camvid.glob("test/*"))]
    command = [name, segmentation_run, *inputs, "--samples=2", "--out", tmp_path / "out"]
    jobs.run(sys.executable, "-c", KILLED_WHILE_SAVING, int(stop), *command, status=-stop)
    assert b"half a file" in snapshot(tmp_path).values()
    assert main([str(part) for part in command]) == 0
    assert list(tmp_path.rglob(".*")) == []
    assert list(tmp_path.rglob("tmp*")) == []


def test_tidying_spares_a_live_writer_and_a_users_hidden_files(tmp_path):
    mine = tmp_path / f".{'0' * 32}.txt"
    mine.write_text("My own")
    with atomic_write(tmp_path / "new.txt") as temporary:
        temporary.write_text("New")
        remove_leftovers(tmp_path)
    assert snapshot(tmp_path) == {mine: b"My own", tmp_path / "new.txt": b"New"}


def test_waiting_tiles_have_no_name_that_a_kill_could_leave(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def identity(images, seed):
        assert list(tmp_path.iterdir()) == []
        yield images

    identity.samples = 1
    images = torch.rand(1, 3, 150, 200)
    (output,) = Tiled(identity, 128)(images)
    assert torch.equal(output, images)


@contextmanager
def full_disk(room):
    """No file can grow beyond so many bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_temporary_folder_is_named(segmentation_run, tmp_path, monkeypatch, refused):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    command = "eval", segmentation_run, "--samples=2", "--out", tmp_path / "out"
    with full_disk(1000):
        message = refused(*command, "--export", tmp_path / "samples")
    assert f"temporary data to {tmp_path} " in message
    assert "TMPDIR" in message
    assert snapshot(tmp_path) == {}


@pytest.mark.parametrize("command", [["fit", "--scores=knn"], ["calibrate", "--samples=1"]])
def test_what_cannot_be_stored_with_a_run_is_a_failure(
    segmentation_run, tmp_path, refused, command
):
    ignored = shutil.ignore_patterns("calibration*", "knn-*", "eval")
    run = shutil.copytree(segmentation_run, tmp_path / "run", ignore=ignored)
    before = snapshot(run)
    with full_disk(1000):
        assert "File too large" in refused(command[0], run, *command[1:])
    assert snapshot(run) == before


def test_a_video_that_did_not_fit_is_not_kept(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(20, 64, 64, 3), dtype=np.uint8)
    with full_disk(5000), pytest.raises((OSError, UserError), match=r"panels\.mp4"):
        write_video(tmp_path / "panels.mp4", frames, 10)
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    data = Small(folder, "depth")
    data.score(folder / "record", data.guessed())
    return folder / "record"


@pytest.mark.parametrize("name", ["tex", "md", "csv", "html", "svg"])
def test_a_leaderboard_replaces_only_a_leaderboard(record, tmp_path, refused, name):
    shutil.copytree(record, tmp_path / "records/mine")
    assert main(["leaderboard", str(tmp_path)]) == main(["leaderboard", str(tmp_path)]) == 0
    (tmp_path / f"leaderboard.{name}").write_text("My own")
    before = snapshot(tmp_path)
    assert f"leaderboard.{name} exists" in refused("leaderboard", tmp_path, "--rank-by=rmse")
    assert snapshot(tmp_path) == before


def test_nor_do_other_commands_replace_a_users_files(segmentation_run, tmp_path, refused):
    (tmp_path / "records").mkdir()
    commands = {
        "findings.md": ("findings", tmp_path, "--study=claim2-where"),
        "severity.csv": ("eval", segmentation_run, "--corruption=fog", "--out", tmp_path),
        "reported.md": ("collapse", "--seeds=1", "--steps=1", "--out", tmp_path),
    }
    for name, command in commands.items():
        (tmp_path / name).write_text("My own")
        assert f"{name} exists" in refused(*command)
    assert set(snapshot(tmp_path).values()) == {b"My own"}


def test_a_record_counts_through_a_link_and_a_dead_link_is_named(record, tmp_path, refused):
    (tmp_path / "records").mkdir()
    (tmp_path / "records/linked").symlink_to(record)
    assert len(read_leaderboard(tmp_path).boards) == 1
    (tmp_path / "records/gone").symlink_to(tmp_path / "nowhere")
    assert "gone is a link to nothing" in refused("leaderboard", tmp_path)


@pytest.mark.parametrize("flags", [[], ["--label-ids"]], ids=str)
def test_predict_keeps_the_maps_of_another_photo_of_the_same_name(
    segmentation_run, tmp_path, refused, flags
):
    for shade, folder in enumerate("ab"):
        save(tmp_path / folder / "IMG_1.png", np.full((20, 30), shade, np.uint8))
    command = ["predict", str(segmentation_run), *flags, "--out", str(tmp_path / "out")]
    assert main([*command, str(tmp_path / "a")]) == 0
    before = snapshot(tmp_path)
    assert "IMG_1" in refused(*command, tmp_path / "b")
    assert "with these flags" in refused(*command, tmp_path / "a", "--samples=2")
    assert snapshot(tmp_path) == before


def doubling(levels):
    lines = (f"k{i + 1}: &k{i + 1} [{', '.join([f'*k{i}'] * 9)}]" for i in range(levels))
    return "\n".join(["k0: &k0 [x]", *lines, f"task: *k{levels}"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("task: " + "[" * 2000 + "]" * 2000, "nested more than 32"),
        ("task: &self [*self]", "nested more than 32"),
        ("a0: &a0 x\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000)), "nested"),
        (doubling(7), "aliases stand for more than"),
        ("#" * 10**6, "over the limit"),
    ],
    ids=["deep", "circular", "chained", "multiplied", "long"],
)
def test_runaway_yaml_gets_a_short_refusal(tmp_path, refused, text, cause):
    (path := tmp_path / "mine.yaml").write_text(text)
    for command in ("data", "check"), ("train", "--out", tmp_path / "run"), ("study",):
        message = refused(*command, path)
        assert cause in message
        assert len(message) < 500


def test_so_do_runaway_values(tmp_path, refused):
    command = "train", "scenes/tiny", "--out", tmp_path
    assert "aliases stand for" in refused(*command, "--model.options", doubling(7))
    assert len(refused(*command, "--train.steps", "x" * 10**5)) < 2100
    (tmp_path / "mine.yaml").write_text("name: !!timestamp 2024-13-45")
    assert "month must be" in refused("train", tmp_path / "mine.yaml", "--out", tmp_path)


def test_cut_off_weights_are_made_again_by_the_command_that_is_advised(camvid, tmp_path, refused):
    run = tmp_path / "my run; $1"
    train(small_recipe("camvid", camvid, **OWN_MODULE), run)
    expected, weights = load_run(run).id, run / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:999])
    _, *advised = shlex.split(refused("eval", run).partition("last checkpoint: ")[2])
    assert main(advised) == 0
    assert load_run(run).id == expected

    weights.write_bytes(weights.read_bytes()[:999])
    shutil.rmtree(run / "checkpoints")
    assert "delete the whole run" in refused(*advised)


def test_distill_follows_data_that_has_moved_and_its_student_is_ranked(tmp_path, refused):
    copies.own_segmentation(tmp_path / "here")
    settings = OWN_MODULE | {"data.name": str(tmp_path / "here/mine.yaml"), "train.steps": 2}
    train(load_recipe("scenes/tiny", settings), tmp_path / "teacher")
    moved = (tmp_path / "here").rename(tmp_path / "there") / "mine.yaml"
    command = ["distill", str(tmp_path / "teacher"), "--out", str(tmp_path / "records")]
    assert "Pass it as --dataset" in refused(*command)
    assert main([*command, "--dataset", str(moved)]) == 0
    assert main(["eval", command[-1], "--examples=0"]) == main(["leaderboard", str(tmp_path)]) == 0
