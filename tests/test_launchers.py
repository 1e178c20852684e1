"""Whatever befalls a job of two ranks, it ends with the weights of an undisturbed one."""

import shutil
import signal
import sys

import pytest

import jobs
from helpers import REPOSITORY, read_log, train_command
from pixeldoubt.runs import load_run

SCRIPTS = REPOSITORY / "scripts"


@pytest.fixture(scope="module")
def command(camvid):
    settings = {"train__steps": 24, "train__checkpoint_every": 4, "data__workers": 1}
    return lambda out: train_command("camvid", camvid, out, **settings)


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    jobs.run(*jobs.TORCHRUN, "--nproc-per-node=2", "-m", "pixeldoubt", *command(out))
    return out


def outcome(run):
    return load_run(run).id, read_log(run)


def test_eval_on_two_ranks_reports_once(undisturbed, tmp_path):
    line = SCRIPTS / "one_node.sh", "eval", undisturbed, "--examples=2", "--out", tmp_path
    printed = jobs.run(*line, PROCESSES=2)
    assert printed.count("Report:") == 1
    assert '"ranks": 2' in (tmp_path / "result.json").read_text()


def test_two_nodes_are_as_two_ranks_on_one(command, undisturbed, tmp_path):
    line = SCRIPTS / "several_nodes.sh", *command(tmp_path)
    variables = {"NODES": 2, "PROCESSES": 1, "MEET_AT": f"127.0.0.1:{jobs.free_port()}"}
    with jobs.started(*line, **variables) as first, jobs.started(*line, **variables) as second:
        printed = jobs.ended(first) + jobs.ended(second)
    assert printed.count("Trained in") == 1
    assert outcome(tmp_path) == outcome(undisturbed)


def test_a_job_whose_rank_is_killed_finishes_by_itself(command, undisturbed, tmp_path):
    with jobs.started(SCRIPTS / "one_node.sh", *command(tmp_path), PROCESSES=2) as job:
        jobs.wait_for_step(job, tmp_path, 6)
        next(rank for rank in job.children() if rank.environ().get("RANK") == "1").kill()
        assert "Resuming after step" in jobs.ended(job)
    assert outcome(tmp_path) == outcome(undisturbed)


def test_a_slurm_job_saves_and_requeues_itself_until_it_is_done(command, undisturbed, tmp_path):
    requeued, out = tmp_path / "requeued", tmp_path / "run"
    stand_ins = {
        "srun": 'exec "$@"',
        "scontrol": f'if [ "$1" = show ]; then echo "$3"; else echo "$@" >> "{requeued}"; fi',
    }
    for name, line in stand_ins.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    line = shutil.copy(SCRIPTS / "slurm.sh", tmp_path), *command(out)  # Slurm runs a copy too
    variables = {"PATH": tmp_path, "PROCESSES": 2, "PORT": jobs.free_port()}
    variables |= {"SLURM_JOB_ID": 7, "SLURM_JOB_NODELIST": "127.0.0.1"}

    with jobs.started(*line, **variables) as job:
        jobs.wait_for_step(job, out, 2)
        job.send_signal(signal.SIGUSR1)
        assert jobs.ended(job, 1).count("Stopped by SIGUSR1") == 1
    step = len(read_log(out))
    assert f"Resuming after step {step}." in jobs.run(*line, **variables)
    assert requeued.read_text() == "requeue 7\n"
    assert outcome(out) == outcome(undisturbed)


def test_a_failed_rank_stops_the_others_with_its_message(tmp_path):
    (tmp_path / "fail.py").write_text(
        "import time\n"
        "from pixeldoubt.distributed import joined\n"
        "with joined('cpu') as world:\n"
        "    world.barrier()\n"
        "    if world.rank:\n"
        "        raise MemoryError('no ' + 'room')\n"
        "    time.sleep(1000)\n"
    )
    line = *jobs.TORCHRUN[:-1], "--nnodes=2", "--master-addr=127.0.0.1"
    line += (f"--master-port={jobs.free_port()}",)
    with (
        jobs.started(*line, "--node-rank=0", tmp_path / "fail.py") as first,
        jobs.started(*line, "--node-rank=1", tmp_path / "fail.py") as second,
    ):
        for node in first, second:
            printed = jobs.ended(node, 1)
            assert printed.count("Rank 1 failed.") == printed.count("MemoryError: no room") == 1


def test_a_short_soak():
    printed = jobs.run(sys.executable, SCRIPTS / "soak.py", "--kills=1")
    assert "Weights: identical" in printed
    assert "Log: identical" in printed
