"""Which code ran, and on what."""

import platform
import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from pixeldoubt.common.files import CHECKOUT, version
from pixeldoubt.distributed import World


def code_version() -> dict[str, Any]:
    """Return the versions of pixeldoubt and torch, and the state of the git checkout.

    Ask before a long job, because the checkout may change during it. `commit` and `modified` are
    None unless the code runs from a checkout.
    """
    commit = modified = None
    if CHECKOUT and (CHECKOUT / ".git").exists():
        with suppress(OSError, subprocess.CalledProcessError):
            commit = _git("rev-parse", "HEAD")
            modified = bool(_git("status", "--porcelain", "benchmark", "configs", "datasets"))
    return {
        "version": version(),
        "commit": commit,
        "modified": modified,
        "torch": str(torch.__version__),
    }


def hardware(world: World) -> dict[str, Any]:
    """Return the device's name, and the numbers of ranks and threads."""
    kind = world.device.type
    name = torch.cuda.get_device_name(world.device) if kind == "cuda" else _processor()
    return {
        "device": f"GPU of {name}" if kind == "mps" else name,
        "ranks": world.size,
        "threads": torch.get_num_threads(),
    }


def _git(*arguments: str) -> str:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.check_output(command, cwd=CHECKOUT, text=True, stderr=subprocess.PIPE).strip()


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor() or platform.machine()
