"""Prints, as JSON, the versions and the hardware that a report of a fault needs."""

import json
import os
import platform
from importlib.metadata import distributions
from typing import Any

import torch

from pixeldoubt.distributed import World
from pixeldoubt.runs.provenance import code_version, hardware

PACKAGES = {
    "albumentations",
    "pydantic",
    "numpy",
    "opencv-python-headless",
    "segmentation-models-pytorch",
    "timm",
    "torch-uncertainty",
    "torchvision",
    "triton",
}


def versions() -> dict[str, Any]:
    installed = {str(x.name).lower().replace("_", "-"): x.version for x in distributions()}
    has_gpu = torch.cuda.is_available()
    has_nccl = has_gpu and torch.distributed.is_nccl_available()
    return {
        **code_version(),
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version() if has_gpu else None,
        "nccl": ".".join(map(str, torch.cuda.nccl.version())) if has_nccl else None,
        **{name: installed.get(name) for name in sorted(PACKAGES)},
    }


def gpu(index: int) -> dict[str, Any]:
    found = torch.cuda.get_device_properties(index)
    return {
        "name": found.name,
        "capability": f"{found.major}.{found.minor}",
        "memory_gb": round(found.total_memory / 1e9, 1),
    }


def main() -> None:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    machine = {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": hardware(World(torch.device("cpu")))["device"],
        "cores": os.cpu_count(),
        "gpus": [gpu(index) for index in range(count)],
    }
    print(json.dumps({"versions": versions(), "hardware": machine}))


if __name__ == "__main__":
    main()
