"""slurm.sh, against stand-ins that answer signals and read variables as Slurm's programs do."""

import os
import signal
from contextlib import contextmanager

import pytest

import jobs
from helpers import REPOSITORY

STAND_INS = {
    "scontrol": 'if [ "$1" = show ]; then echo "$3"; else echo "scontrol $*"; fi',
    "srun": """
        "$@" & task=$!
        trap 'kill -KILL $task' TERM
        trap 'kill -USR1 $task' USR1
        echo "$task ${SRUN_CPUS_PER_TASK:-all}" > "$READY"
        wait $task || wait $task
    """,
    "torchrun": """
        trap 'sleep 0.2; echo saved; exit 1' TERM USR1
        echo > "$READY"
        while :; do sleep 0.02; done
    """,
}


@pytest.fixture
def submitted(tmp_path):
    for name, lines in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{lines}\n")
        (tmp_path / name).chmod(0o755)
    os.mkfifo(ready := tmp_path / "ready")

    @contextmanager
    def submit(**variables):
        """The job, the id of its task's process, and the task's CPUs."""
        variables |= {"SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "node", "READY": ready}
        line = "setsid", REPOSITORY / "scripts/slurm.sh"
        with jobs.started(*line, PATH=tmp_path, **variables) as job, ready.open("r+b", 0) as pipe:
            task, cpus = (pipe.readline() + pipe.readline()).decode().split()
            yield job, int(task), cpus

    return submit


def test_a_task_of_an_array_requeues_only_itself(submitted):
    with submitted(SLURM_ARRAY_JOB_ID=7, SLURM_ARRAY_TASK_ID=0) as (job, _, _):
        job.send_signal(signal.SIGUSR1)
        assert jobs.ended(job, 1).splitlines() == ["saved", "scontrol requeue 7_0"]


@pytest.mark.parametrize(("asked", "given"), [("", "all"), ("32", "32")])
def test_the_ranks_are_held_to_a_count_of_cpus_only_if_one_was_asked_for(submitted, asked, given):
    with submitted(SLURM_CPUS_PER_TASK=asked) as (_, _, cpus):
        assert cpus == given


def test_a_cancelled_job_saves_and_leaves_requeueing_to_slurm(submitted):
    with submitted() as (job, task, _):
        os.kill(task, signal.SIGTERM)
        os.killpg(job.pid, signal.SIGTERM)
        printed = jobs.ended(job, 1)
    assert "saved" in printed
    assert "requeue" not in printed
