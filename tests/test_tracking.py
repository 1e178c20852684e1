"""wandb, with its real client. The only server that it is ever given is one of the tests' own."""

import json
import socket
import struct

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from helpers import read_log, train_command
from pixeldoubt.cli import main
from pixeldoubt.runs import load_run
from pixeldoubt.training import tracking

_BLOCK, _HEADER = 32768, struct.Struct("<IHB")
_ENDS_A_RECORD = 1, 4


@pytest.fixture(autouse=True)
def _fresh_client(monkeypatch, wandb_variables):
    for name, value in wandb_variables.items():
        monkeypatch.setenv(name, value)
    yield
    wandb.teardown()


def records(path):
    """A .wandb file is a LevelDB log of protocol buffers, after a header of seven bytes."""
    content, position, message = path.read_bytes(), _HEADER.size, b""
    while position + _HEADER.size <= len(content):
        if (room := -position % _BLOCK) < _HEADER.size:
            position += room
        _, length, kind = _HEADER.unpack_from(content, position)
        position += _HEADER.size + length
        message += content[position - length : position]
        if kind in _ENDS_A_RECORD:
            yield Record.FromString(message)
            message = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_resumed_job_continues_the_same_run_with_curves_maps_and_table(
    camvid, segmentation_run, tmp_path
):
    command = train_command("camvid", camvid, tmp_path, wandb__enabled=True, wandb__offline=True)
    assert main([*command, "--stop-at=2"]) == main(command) == 0
    assert load_run(tmp_path).id == load_run(segmentation_run).id

    files = sorted(tmp_path.glob("wandb/offline-run-*/*.wandb"))
    found = [record for path in files for record in records(path)]
    runs = [record.run for record in found if record.HasField("run")]
    assert len({run.run_id for run in runs}) == 1
    assert all(run.resume for run in runs)  # so that `wandb sync` appends the second piece
    assert values(runs[0].config.update)["train.steps"] == 4
    history = [values(record.history.item) for record in found if record.HasField("history")]
    log = read_log(tmp_path)
    assert {row["step"]: row["loss"] for row in history} == {e["step"]: e["loss"] for e in log}
    assert history[-1]["validation/miou"] == log[-1]["validation"]["miou"]
    assert len(list(tmp_path.glob("wandb/offline-run-*/files/media/images/*.png"))) == 2
    (table,) = tmp_path.glob("wandb/offline-run-*/files/media/table/*.json")
    assert json.loads(table.read_text())["columns"] == ["curve", "expected", "observed", "count"]


def test_a_server_that_never_answers_does_not_hold_training_up(
    camvid, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(tracking, "CONNECT_SECONDS", 2)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert main(train_command("camvid", camvid, tmp_path, wandb__enabled=True)) == 0
    assert "cannot reach its server" in capsys.readouterr().err
    (path,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert sum(record.HasField("history") for record in records(path)) == 4


def test_training_outlives_a_failure_of_wandb(camvid, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(wandb.Run, "log", lambda *_: 1 / 0)
    assert main(train_command("camvid", camvid, tmp_path, wandb__enabled=True)) == 0
    assert "wandb has failed" in capsys.readouterr().err
    assert len(read_log(tmp_path)) == 4
