"""No run is lost: not to a signal, a crash, a damaged file, a full disk or a second job."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import jobs
from helpers import make_camvid, read_log, save, small_recipe, snapshot, train_command
from pixeldoubt.cli import main
from pixeldoubt.errors import UserError
from pixeldoubt.runs import RunFolder, load_run
from pixeldoubt.training import train
from pixeldoubt.training.loop import Learner


@pytest.fixture
def resumes_exactly(camvid, segmentation_run):
    def resume(out, **settings):
        train(small_recipe("camvid", camvid, **settings), out)
        expected = load_run(segmentation_run).id, read_log(segmentation_run)
        return (load_run(out).id, read_log(out)) == expected

    return resume


@pytest.fixture
def before_step(monkeypatch):
    """Has something happen, once, as a step begins."""
    events, update = {}, Learner.update

    def disturbed(self, step, passes):
        events.pop(step, lambda: None)()
        return update(self, step, passes)

    monkeypatch.setattr(Learner, "update", disturbed)
    return events.__setitem__


def test_a_resumed_run_is_the_uninterrupted_one(camvid, resumes_exactly, tmp_path):
    train(small_recipe("camvid", camvid), tmp_path, stop_at=2)
    with pytest.raises(UserError, match="has not finished"):
        load_run(tmp_path)
    assert resumes_exactly(tmp_path, data__workers=2, train__checkpoint_every=1)


@pytest.mark.parametrize(
    ("number", "step"), [(signal.SIGTERM, 1), (signal.SIGUSR1, 3), (signal.SIGINT, 4)]
)
def test_a_signal_saves_the_step_in_hand(
    camvid, resumes_exactly, before_step, tmp_path, capsys, number, step
):
    handler = signal.getsignal(number)
    before_step(step, lambda: signal.raise_signal(number))
    assert main(train_command("camvid", camvid, tmp_path)) == 128 + number
    assert f"Stopped by {number.name} after step {step} of 4" in capsys.readouterr().err
    assert signal.getsignal(number) == handler
    assert RunFolder(tmp_path).checkpoints() == [RunFolder(tmp_path).checkpoint(step)]
    assert resumes_exactly(tmp_path)


def test_after_a_second_ctrl_c_steps_are_taken_again_but_logged_once(
    camvid, resumes_exactly, before_step, tmp_path
):
    before_step(4, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert main(train_command("camvid", camvid, tmp_path, train__checkpoint_every=2)) == 130
    assert len(read_log(tmp_path)) == 3
    with (tmp_path / "log.jsonl").open("a") as log:
        log.write('{"step": 4, "lo')
    assert resumes_exactly(tmp_path)


def flip_a_bit(content):
    return content[:-1] + bytes([content[-1] ^ 1])


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[: len(x) // 2], flip_a_bit])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(
    camvid, resumes_exactly, tmp_path, capsys, damage
):
    train(small_recipe("camvid", camvid, train__checkpoint_every=1), tmp_path, stop_at=3)
    older, newest = RunFolder(tmp_path).checkpoints()
    newest.write_bytes(damage(newest.read_bytes()))
    assert resumes_exactly(tmp_path)
    assert f"{newest} is damaged. Falling back to {older.name}" in capsys.readouterr().err


def test_a_run_with_no_good_checkpoint_is_not_overwritten(camvid, tmp_path, refused):
    train(small_recipe("camvid", camvid), tmp_path, stop_at=2)
    RunFolder(tmp_path).checkpoint(2).write_bytes(b"")
    before = snapshot(tmp_path)
    assert "Every checkpoint" in refused(*train_command("camvid", camvid, tmp_path))
    assert snapshot(tmp_path) == before


def test_a_full_disk_leaves_the_last_good_checkpoint(
    camvid, resumes_exactly, before_step, tmp_path, refused
):
    write = Path.write_bytes

    def write_half(path, content):
        write(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        before_step(3, lambda: patch.setattr(Path, "write_bytes", write_half))
        message = refused(*train_command("camvid", camvid, tmp_path, train__checkpoint_every=2))
    assert f"{RunFolder(tmp_path).checkpoint(4)}: No space left on device" in message
    assert list((tmp_path / "checkpoints").iterdir()) == [RunFolder(tmp_path).checkpoint(2)]
    assert resumes_exactly(tmp_path)


def test_one_job_at_a_time_and_a_killed_one_leaves_no_lock(camvid, tmp_path, refused):
    settings = {"train__steps": 100_000, "train__checkpoint_every": 2, "data__workers": 1}
    command = train_command("camvid", camvid, tmp_path, **settings)
    with jobs.started(*jobs.PIXELDOUBT, *command) as job:
        jobs.wait_for_step(job, tmp_path, 2)
        assert f"Another job is writing to {tmp_path} (process {job.pid} " in refused(*command)
        (worker,) = job.children()
        job.kill()
        job.wait()
        try:
            last = len(read_log(tmp_path)) + 2
            assert main([*command, f"--stop-at={last}"]) == 0
        finally:
            worker.kill()
    assert [entry["step"] for entry in read_log(tmp_path)] == list(range(1, last + 1))


def test_a_signal_to_every_process_of_the_job_still_saves(camvid, tmp_path):
    command = train_command("camvid", camvid, tmp_path, train__steps=100_000, data__workers=2)
    with jobs.started(*jobs.PIXELDOUBT, *command) as job:
        jobs.wait_for_step(job, tmp_path, 2)
        for process in *job.children(), job:
            process.terminate()
        assert "Traceback" not in jobs.ended(job, 128 + signal.SIGTERM)
    assert RunFolder(tmp_path).checkpoint(len(read_log(tmp_path))).exists()


def test_a_changed_recipe_is_refused_with_the_keys_that_differ(camvid, tmp_path, refused):
    train(small_recipe("camvid", camvid), tmp_path, stop_at=1)
    before = snapshot(tmp_path)
    message = refused(*train_command("camvid", camvid, tmp_path, train__steps=5, seed=1))
    assert "seed is 0 there and 1 here; train.steps is 4 there and 5 here." in message
    assert "config.yaml --out" in message
    assert snapshot(tmp_path) == before


def test_a_finished_run_is_left_as_it_is(camvid, segmentation_run):
    before = snapshot(segmentation_run)
    train(small_recipe("camvid", camvid), segmentation_run)
    assert snapshot(segmentation_run) == before


@pytest.mark.parametrize(
    ("folder", "stop_at"), [("trainannot", 1), ("train", 1), ("train", None), ("valannot", 1)]
)
def test_other_data_makes_a_different_run(tmp_path, folder, stop_at):
    recipe = small_recipe("camvid", make_camvid(tmp_path / "data"))
    train(recipe, tmp_path / "run", stop_at=stop_at)
    save(next((tmp_path / "data" / folder).iterdir()), np.zeros((48, 64), np.uint8))
    with pytest.raises(UserError, match="other training or validation data"):
        train(recipe, tmp_path / "run")
