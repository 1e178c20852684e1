"""Measure what scoring large images costs, for a method that itself costs nothing.

    python scripts/speed_of_large_images.py data/road-anomaly
    python scripts/speed_of_large_images.py data/road-anomaly --beside ../released

Every checkout runs with this Python, and each measurement has a process of its own. It runs on
Linux alone.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
import yaml
from PIL import Image
from torch import Tensor

SCRIPTS = Path(__file__).resolve().parent
MODULE = Path(__file__).stem
SIZE = 1024, 2048
GRID = 256, 512
"""The size of the logits."""
METER_ROUNDS = 5


class Constant:
    """A method that gives every image the same logits, with their max logit as a score."""

    def __init__(self, classes: int = 19) -> None:
        generator = torch.Generator().manual_seed(0)
        regions = torch.randn(1, classes, 16, 32, generator=generator)
        noise = torch.randn(classes, *GRID, generator=generator)
        self.logits = 6 * F.interpolate(regions, GRID, mode="bilinear")[0] + noise / 2
        self.score = -self.logits.amax(0)

    def predict(self, _image: object) -> dict[str, Tensor]:
        """Return the logits and the score."""
        return {"logits": self.logits, "score_max_logit": self.score}

    def labels(self) -> Tensor:
        """Return (H, W) labels in whole regions, which the logits get mostly right."""
        coarse = F.interpolate(F.avg_pool2d(self.logits[None], 8), GRID, mode="bilinear")
        labels = F.interpolate(coarse.argmax(1, keepdim=True).float(), SIZE)[0, 0].long()
        labels[-100:] = 255
        return labels


class Finished(NamedTuple):
    """What a process has printed and cost."""

    output: str
    seconds: float
    peak_bytes: int


def run_python(checkout: Path, *arguments: str) -> Finished:
    """Run Python with a checkout's package."""
    path = os.pathsep.join([str(checkout / "benchmark"), str(SCRIPTS)])
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments],
        env=os.environ | {"PYTHONPATH": path},
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"This failed: python {' '.join(arguments)}")
    return Finished(output, time.perf_counter() - start, 1024 * usage.ru_maxrss)


def print_meter_seconds() -> None:
    """Print the median time of `SegmentationMeter.update` on one thread."""
    from pixeldoubt.metrics import SegmentationMeter  # of the checkout that is measured

    torch.set_num_threads(1)
    method = Constant()
    labels = method.labels()
    meter = SegmentationMeter(len(method.logits), from_logits=True)
    seconds = []
    for _ in range(1 + METER_ROUNDS):
        start = time.perf_counter()
        meter.update(method.logits[None], labels[None])
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds[1:]))


def meter(checkout: Path, _road_anomaly: Path) -> float:
    """Every metric of one image of 19 classes at 1024×2048, in seconds."""
    program = f"import {MODULE}; {MODULE}.print_meter_seconds()"
    return float(run_python(checkout, "-c", program).output)


def anomalies(checkout: Path, road_anomaly: Path) -> float:
    """`eval` on `road-anomaly`, from its start to the report, in seconds."""
    with TemporaryDirectory() as folder:
        flags = "--dataset=road-anomaly", f"--data.root={road_anomaly}", f"--out={folder}/out"
        return run_python(
            checkout, "-m", "pixeldoubt", "eval", f"{MODULE}:Constant", *flags
        ).seconds


def memory(checkout: Path, _road_anomaly: Path) -> float:
    """The peak memory of `eval` with 150 classes at 1024×2048, in GB."""
    classes = 150
    labels = Constant(classes).labels().to(torch.uint8).numpy()
    with TemporaryDirectory() as name:
        folder = Path(name)
        for kind in "images", "labels":
            (folder / kind).mkdir()
        for index in range(2):
            photo = np.stack([labels, labels, np.full_like(labels, index)], axis=-1)
            Image.fromarray(photo).save(folder / f"images/{index}.png")
            Image.fromarray(labels).save(folder / f"labels/{index}.png")
        description = {
            "task": "segmentation",
            "classes": [f"class {label}" for label in range(classes)],
            "ignore": [255],
            "splits": {"test": {"images": "images", "targets": "labels"}},
        }
        (folder / "large.yaml").write_text(yaml.safe_dump(description))
        method = f"{MODULE}:Constant(classes={classes})"
        flags = f"--dataset={folder}/large.yaml", f"--out={folder}/out"
        return run_python(checkout, "-m", "pixeldoubt", "eval", method, *flags).peak_bytes / 1e9


CASES: dict[str, Callable[[Path, Path], float]] = {
    case.__name__: case for case in (meter, anomalies, memory)
}


def main() -> None:
    """Print each case's figure, and its ratio to that of another checkout."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("road_anomaly", type=Path, help="The folder of that data set.")
    parser.add_argument("--beside", type=Path, help="Another checkout, such as a release.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    flags = parser.parse_args()

    for name in flags.cases:
        case = CASES[name]
        figure = case(SCRIPTS.parent, flags.road_anomaly)
        line = f"{case.__doc__} {figure:.3g}"
        if flags.beside:
            other = case(flags.beside.resolve(), flags.road_anomaly)
            line += f", against {other:.3g}: {other / figure:.2f}×"
        print(line, flush=True)


if __name__ == "__main__":
    main()
