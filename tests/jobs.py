"""Starting jobs as users do, on the CPU and on loopback, and watching them."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

PIXELDOUBT = [sys.executable, "-m", "pixeldoubt"]
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone"]
_PATIENCE = 300  # in seconds


@contextmanager
def started(*command, **variables):
    """Nothing of the job outlives the block."""
    path = [variables.pop("PATH", Path(sys.executable).parent), Path(sys.executable).parent]
    environment = os.environ | {
        "PATH": os.pathsep.join(map(str, [*path, os.environ["PATH"]])),
        "OMP_NUM_THREADS": "1",
        "CUDA_VISIBLE_DEVICES": "",
        "PET_LOCAL_ADDR": "127.0.0.1",
    }
    job = psutil.Popen(
        [str(part) for part in command],
        env=environment | {name: str(value) for name, value in variables.items()},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    try:
        yield job
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in *job.children(recursive=True), job:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def ended(job, status=0):
    """All that it printed."""
    printed, _ = job.communicate(timeout=_PATIENCE)
    assert job.returncode == status, printed
    return printed


def run(*command, status=0, **variables):
    with started(*command, **variables) as job:
        return ended(job, status)


def wait_for_step(job, out, step):
    deadline, log = time.monotonic() + _PATIENCE, out / "log.jsonl"
    while not (log.exists() and log.read_bytes().count(b"\n") >= step):
        assert job.poll() is None, job.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.005)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
