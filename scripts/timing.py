"""The time and the memory of functions, for the scripts that measure speed."""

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
    """What was measured of one function."""

    answer: Any
    """What its first call returned."""
    added_bytes: int
    """How far memory rose during one call."""
    seconds: list[float] = field(default_factory=list)
    """The time of each timed call."""

    @property
    def median(self) -> float:
        """The median time of a call, in seconds."""
        return statistics.median(self.seconds)

    def figures(self) -> dict[str, float]:
        """Return the rounded measurements, for a JSON file."""
        return {
            "median_seconds": float(f"{self.median:.4g}"),
            "least_seconds": float(f"{min(self.seconds):.4g}"),
            "greatest_seconds": float(f"{max(self.seconds):.4g}"),
            "added_mb": round(self.added_bytes / 1e6),
        }

    def __str__(self) -> str:
        spread = f"{min(self.seconds):.4g} to {max(self.seconds):.4g}"
        return f"{self.median:.4g} s ({spread}), {self.added_bytes / 1e6:,.0f} MB added"


def time_in_turn(
    functions: Mapping[str, Callable[[], Any]], rounds: int, device: torch.device
) -> dict[str, Timing]:
    """Time some functions, and print and return their timings by name.

    Each round calls every function once, so a change in the machine's speed falls on them all.
    Two calls come first that are not timed: one warms up, and one measures the memory.
    """
    timings = {}
    for name, function in functions.items():
        answer = function()
        timings[name] = Timing(answer, added_bytes(function, device))

    synchronize = torch.get_device_module(device).synchronize
    for _ in range(rounds):
        for name, function in functions.items():
            synchronize()
            start = time.perf_counter()
            function()
            synchronize()
            timings[name].seconds.append(time.perf_counter() - start)

    for name, timing in timings.items():
        print(f"  {name:32}{timing}", flush=True)
    return timings


def added_bytes(function: Callable[[], Any], device: torch.device) -> int:
    """Return how far memory rises during a call: a GPU's, or else Linux's resident memory."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        function()
        return torch.cuda.max_memory_allocated() - before

    ctypes.CDLL(None).malloc_trim(0)  # Freed memory goes back to Linux, so that its reuse counts.
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = peak_resident_bytes()
    function()
    return peak_resident_bytes() - before


def peak_resident_bytes() -> int:
    """Return the peak resident memory of this process, on Linux."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
