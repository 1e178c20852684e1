"""Timing rivals in turn, so that a change in the machine's speed falls on them all."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    added_bytes: int = 0
    answer: Any = None

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    def figures(self) -> dict[str, float]:
        times = {"median": self.median, "least": min(self.seconds), "greatest": max(self.seconds)}
        rounded = {f"{name}_seconds": float(f"{value:.4g}") for name, value in times.items()}
        return rounded | {"added_mb": round(self.added_bytes / 1e6)}

    def __str__(self) -> str:
        spread = f"{min(self.seconds):.4g} to {max(self.seconds):.4g}"
        return f"{self.median:.4g} s ({spread}), {self.added_bytes / 1e6:,.0f} MB added"


def race(
    rivals: Mapping[str, Callable[[], Any]], rounds: int, device: torch.device
) -> dict[str, Timing]:
    """The first round warms up, and the second finds the memory. Neither is timed."""
    timings = {name: Timing() for name in rivals}
    for name, work in rivals.items():
        timings[name].answer = work()
        timings[name].added_bytes = added_bytes(work, device)
    for _ in range(rounds):
        for name, work in rivals.items():
            torch.get_device_module(device).synchronize()
            start = time.perf_counter()
            work()
            torch.get_device_module(device).synchronize()
            timings[name].seconds.append(time.perf_counter() - start)
    for name, timing in timings.items():
        print(f"  {name:32}{timing}", flush=True)
    return timings


def added_bytes(work: Callable[[], Any], device: torch.device) -> int:
    """How far memory rises during the work: a GPU's, or else the resident memory, on Linux."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        work()
        return torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _peak()
    work()
    return _peak() - before


def _peak() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
