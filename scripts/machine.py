"""Print, as one line of JSON, the versions and the hardware that a bug report needs."""

import json
import os
import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import torch

from pixeldoubt.distributed import World
from pixeldoubt.runs.provenance import code_version, hardware

PACKAGES = (
    "albumentations",
    "numpy",
    "opencv-python-headless",
    "pydantic",
    "segmentation-models-pytorch",
    "timm",
    "torch-uncertainty",
    "torchvision",
    "triton",
)


def installed_version(package: str) -> str | None:
    """Return a package's version, or None if it is not installed."""
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def describe_versions() -> dict[str, Any]:
    """Return the versions of pixeldoubt, Python, the GPU libraries and the main packages."""
    has_gpu = torch.cuda.is_available()
    has_nccl = has_gpu and torch.distributed.is_nccl_available()
    return {
        **code_version(),
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "cudnn": torch.backends.cudnn.version() if has_gpu else None,
        "nccl": ".".join(map(str, torch.cuda.nccl.version())) if has_nccl else None,
        **{package: installed_version(package) for package in PACKAGES},
    }


def describe_gpu(index: int) -> dict[str, Any]:
    """Return a GPU's name, compute capability and memory."""
    properties = torch.cuda.get_device_properties(index)
    return {
        "name": properties.name,
        "capability": f"{properties.major}.{properties.minor}",
        "memory_gb": round(properties.total_memory / 1e9, 1),
    }


def describe_hardware() -> dict[str, Any]:
    """Return the operating system, the processor and the GPUs."""
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": hardware(World(torch.device("cpu")))["device"],
        "cores": os.cpu_count(),
        "gpus": [describe_gpu(index) for index in range(gpu_count)],
    }


if __name__ == "__main__":
    print(json.dumps({"versions": describe_versions(), "hardware": describe_hardware()}))
