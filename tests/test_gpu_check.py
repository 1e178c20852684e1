"""How `make gpu-check` takes its steps, and what its report gives away."""

import json
import os
import subprocess
from importlib import import_module

import psutil
import pytest

from helpers import REPOSITORY


@pytest.fixture
def checking(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "scripts")
    return import_module("checking")


def test_steps_that_fail_or_hang_are_reported_and_stop_no_other(checking, tmp_path):
    def hang(step):
        with step.started("-c", "import time; time.sleep(100)") as process:
            step.figures["process"] = process.pid

    report = checking.Report(tmp_path / "report.json", tmp_path, {})
    report.run_step("fails", lambda step: step.run("-c", "import os; exit(os.getcwd())"), 100)
    report.run_step("hangs", hang, 0)
    report.run_step("passes", lambda step: step.run("-c", "import pixeldoubt"), 100)

    fails, hangs, passes = json.loads(report.path.read_text())["steps"]
    assert report.failed == ["fails", "hangs"]
    assert (fails["problem"], fails["output"]) == ("Its process exited with 1.", ["<work>"])
    assert hangs["problem"] == "It ran out of time."
    assert not psutil.pid_exists(hangs["figures"]["process"])
    assert (passes["outcome"], "output" in passes) == ("passed", False)


def test_output_names_no_user_host_or_home(checking, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/people/ada")
    monkeypatch.setenv("LOGNAME", "ada")
    monkeypatch.setattr("socket.gethostname", lambda: "node7")
    printed = "/people/ada/x torchinductor_ada adam node7.lab.example:12 10.1.2.3 torch 2.11.0"
    assert checking.anonymise(printed, tmp_path) == (
        "<home>/x torchinductor_<user> adam <host>:12 <address> torch 2.11.0"
    )


def test_a_given_python_is_used_as_it_is():
    command = ["make", "--dry-run", "--always-make", "gpu-check", "PYTHON=mine"]
    alone = {"PATH": os.environ["PATH"]}  # of the make that may be running these tests
    printed = subprocess.check_output(command, cwd=REPOSITORY, env=alone, text=True)
    assert printed == "mine scripts/gpu_check.py --device cuda\n"
