"""Measure how costs grow with the number of images and of records, on generated data.

    python scripts/speed_at_scale.py
    python scripts/speed_at_scale.py --beside ../released --cases anomalies refusals

Every checkout runs with this Python, and each measurement has a process of its own. Times leave
out Python's start and the imports, except those of the refusals. It runs on Linux alone.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import yaml
from numpy.typing import NDArray
from PIL import Image

SCRIPTS = Path(__file__).resolve().parent
THIS_CHECKOUT = SCRIPTS.parent
HEIGHT = 48
WIDTH = 64
CLASSES = "road", "car", "sky", "tree"
WEIGHT_SAMPLES = 2
VALIDATION_IMAGES = 4
GROWTH = 10
"""The large case of a pair has this many times the images, or the records, of the small one."""

# The first call is for the imports, and for whatever else a process does only once.
TIMED_COMMAND = """
import json, sys, time
from pixeldoubt.cli import main
warm_up, timed = json.loads(sys.argv[1])
assert main(warm_up) == 0
start = time.perf_counter()
assert main(timed) == 0
print(time.perf_counter() - start)
"""

Figures = dict[str, str]
"""The cells of one checkout's column, by the titles of their rows."""


class Segmenter:
    """A method that costs almost nothing. It reads the class from the red channel, with noise."""

    def predict(self, image: NDArray[np.uint8]) -> list[dict[str, NDArray[np.float32]]]:
        """Return the weight samples, each with a score."""
        levels = image[..., 0] / 256 * len(CLASSES)
        centres = np.arange(len(CLASSES))[:, None, None] + 0.5
        logits = -2 * np.abs(levels - centres)
        score = noisy(image[..., 1] / 64)
        return [{"logits": noisy(logits), "score_green": score} for _ in range(WEIGHT_SAMPLES)]


class Ranger:
    """A method that costs almost nothing. It reads the depth from the red channel, with noise."""

    def predict(self, image: NDArray[np.uint8]) -> list[dict[str, NDArray[np.float32]]]:
        """Return the weight samples, each with a score."""
        depth = 5 + image[..., 0] / 32
        score = noisy(image[..., 1] / 64)
        return [
            {"mean": noisy(depth), "variance": noisy(depth) / 10, "score_green": score}
            for _ in range(WEIGHT_SAMPLES)
        ]


def noisy(values: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the values with Gaussian noise. An evaluation seeds NumPy's global generator."""
    return (values + 0.7 * np.random.standard_normal(values.shape)).astype(np.float32)


def make_dataset(parent: Path, task: str, images: int) -> Path:
    """Write a data set of random scenes, unless it is there already, and return its YAML file."""
    folder = parent / f"{task}-{images}"
    file = folder / f"{task}.yaml"
    if file.exists():
        return file
    counts = {"test": images}
    if task != "anomaly":
        counts["val"] = VALIDATION_IMAGES

    rng = np.random.default_rng(0)
    splits = {}
    for split, count in counts.items():
        splits[split] = {"images": f"{split}/images", "targets": f"{split}/targets"}
        for name in splits[split].values():
            (folder / name).mkdir(parents=True)
        for index in range(count):
            photo, target = random_scene(task, rng)
            Image.fromarray(photo).save(folder / split / "images" / f"{split}{index}.png")
            Image.fromarray(target).save(folder / split / "targets" / f"{split}{index}.png")

    keys_by_task = {
        "segmentation": {"classes": list(CLASSES)},
        "depth": {"units_per_metre": 1000},
        "anomaly": {"normal": [0], "anomaly": [1]},
    }
    file.write_text(yaml.safe_dump({"task": task, "splits": splits} | keys_by_task[task]))
    return file


def random_scene(task: str, rng: np.random.Generator) -> tuple[NDArray, NDArray]:
    """Return a smooth photo, and a target that follows from its red or its green channel."""
    coarse = Image.fromarray(rng.integers(0, 256, (4, 5, 3), np.uint8))
    photo = np.array(coarse.resize((WIDTH, HEIGHT), Image.Resampling.BILINEAR))
    if task == "segmentation":
        return photo, photo[..., 0] // (256 // len(CLASSES))
    if task == "depth":
        return photo, (1000 * (5 + photo[..., 0] / 32)).astype(np.uint16)
    return photo, (photo[..., 1] > 170).astype(np.uint8)


def make_records(parent: Path, record: Path, count: int) -> Path:
    """Write a folder of results in which each copy of a record is a method, and return it.

    The copies' values and replicates are shifted, so that some methods lead and some tie.
    """
    results = parent / f"results-{count}"
    rng = np.random.default_rng(0)
    with np.load(record / "per_image.npz") as file:
        arrays = dict(file)
    for index in range(count):
        content = json.loads((record / "result.json").read_text())
        content["recipe"] = f"method {index}"
        content["run"] = f"{index:016x}"
        values = arrays["replicate_values"] * rng.normal(1, 0.02, len(arrays["replicate_values"]))
        for name, value in zip(arrays["replicate_names"], values, strict=True):
            content["metrics"][name]["value"] = value
        replicates = rng.permuted(arrays["replicates"], axis=1)

        folder = results / "records" / f"method-{index}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "result.json").write_text(json.dumps(content))
        changed = {"replicate_values": values, "replicates": replicates}
        np.savez_compressed(folder / "per_image.npz", **arrays | changed)
    return results


class Bench:
    """Runs one checkout's commands.

    Args:
        data: The folder of the generated data sets, which all checkouts share.
        work: An empty folder, for all that this checkout writes.
    """

    def __init__(self, checkout: Path, data: Path, work: Path) -> None:
        self.data = data
        self.work = work
        self.temporary = work / "temporary"
        self.temporary.mkdir(parents=True)
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(checkout / "benchmark"), str(SCRIPTS)]),
            "PIXELDOUBT_CACHE": str(work / "cache"),
            "TMPDIR": str(self.temporary),
        }

    def eval_arguments(self, task: str, images: int) -> list[str]:
        """Return an `eval` on a generated data set. Its last word is the folder of the record."""
        method = Ranger if task == "depth" else Segmenter
        dataset = make_dataset(self.data, task, images)
        out = self.work / f"{task}-{images}"
        shutil.rmtree(out, ignore_errors=True)
        return [
            *("eval", f"{Path(__file__).stem}:{method.__name__}"),
            *("--dataset", str(dataset), "--out", str(out)),
        ]

    def start(self, arguments: list[str]) -> subprocess.Popen[bytes]:
        """Start a command, whose output is dropped."""
        command = [sys.executable, "-m", "pixeldoubt", *arguments]
        return subprocess.Popen(
            command, env=self._environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )

    def seconds_of(self, timed: list[str], warm_up: list[str]) -> float:
        """Return the time of a command in a process that has run another command before."""
        command = [sys.executable, "-c", TIMED_COMMAND, json.dumps([warm_up, timed])]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return float(done.stdout.split()[-1])


def growth(small_seconds: float, large_seconds: float) -> str:
    """Return a cell that compares the times of a small case and a large one."""
    return f"{large_seconds:.1f} s / {small_seconds:.1f} s = {large_seconds / small_seconds:.1f}×"


def anomalies(bench: Bench, flags: argparse.Namespace) -> Figures:
    """Time the evaluation of a small anomaly set and of a large one."""
    few = flags.images // GROWTH
    seconds = []
    for images in few, flags.images:
        warm_up = bench.eval_arguments("anomaly", images=2)
        seconds.append(bench.seconds_of(bench.eval_arguments("anomaly", images), warm_up))
    return {f"An anomaly set of {flags.images} images, over {few}": growth(*seconds)}


def records(bench: Bench, flags: argparse.Namespace) -> Figures:
    """Time `table` and `leaderboard` on few records and on many, all on one board."""
    arguments = bench.eval_arguments("segmentation", images=20)
    if bench.start(arguments).wait() != 0:
        sys.exit(f"This failed: pixeldoubt {' '.join(arguments)}")
    counts = 2, flags.records // GROWTH, flags.records
    warm_up, *timed = [make_records(bench.work, Path(arguments[-1]), count) for count in counts]

    figures = {}
    for command in "table", "leaderboard":
        seconds = [
            bench.seconds_of([command, str(results)], [command, str(warm_up)]) for results in timed
        ]
        figures[f"`{command}` of {counts[2]} records, over {counts[1]}"] = growth(*seconds)
    return figures


def temporary_files(bench: Bench, flags: argparse.Namespace) -> Figures:
    """Measure the peak size of an evaluation's temporary files, over its number of images.

    The first 16 MB stay in memory, so a set of under 500 images may show nothing.
    """
    images = flags.images // 2
    figures = {}
    for task in "segmentation", "depth":
        arguments = bench.eval_arguments(task, images)
        process = bench.start(arguments)
        peak = 0
        while process.poll() is None:
            peak = max(peak, open_bytes(process.pid, bench.temporary))
            time.sleep(0.05)
        if process.returncode != 0:
            sys.exit(f"This failed: pixeldoubt {' '.join(arguments)}")
        title = f"`$TMPDIR` for an image of {HEIGHT}×{WIDTH}, {task}"
        figures[title] = f"{peak / images / 1000:.0f} kB"
    return figures


def open_bytes(process_id: int, folder: Path) -> int:
    """Return the size of the files that a process holds open in a folder, with or without names."""
    size = 0
    with suppress(OSError):  # The process may close a file, or end, at any moment.
        for descriptor in Path(f"/proc/{process_id}/fd").iterdir():
            if descriptor.readlink().is_relative_to(folder):
                size += descriptor.stat().st_size
    return size


def refusals(bench: Bench, _flags: argparse.Namespace) -> Figures:
    """Time whole commands that are refused for one of their flags."""
    run = THIS_CHECKOUT / "tests/released/f674941/first"
    predictions = bench.work / "predictions"
    predictions.mkdir()
    np.savez(predictions / "test0.npz", logits=np.zeros((len(CLASSES), HEIGHT, WIDTH)))
    places = {"RUN": str(run), "DIR": str(predictions)}
    dataset = make_dataset(bench.data, "segmentation", images=2)
    other_flags = ["--dataset", str(dataset), "--out", str(bench.work / "refused")]

    figures = {}
    for line in (
        "eval RUN --trained-on camvid",
        "eval DIR --samples 3",
        "eval hf:name --validation DIR",
        "eval RUN --samples 0",
        "eval RUN --corruption fog --severity 9",
    ):
        arguments = [places.get(word, word) for word in line.split()]
        start = time.perf_counter()
        status = bench.start(arguments + other_flags).wait()
        seconds = time.perf_counter() - start
        figures[f"Refusing `{line}`"] = f"{seconds:.2f} s" if status == 2 else "not refused"
    return figures


CASES: dict[str, Callable[[Bench, argparse.Namespace], Figures]] = {
    case.__name__: case for case in (anomalies, records, temporary_files, refusals)
}


def main() -> None:
    """Print a Markdown table, with a column for each checkout."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--beside", type=Path, help="Another checkout, such as a release.")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--images", type=int, default=2000, help="Of the large anomaly set.")
    parser.add_argument("--records", type=int, default=300, help="Of the large leaderboard.")
    flags = parser.parse_args()

    checkouts = {"This checkout": THIS_CHECKOUT}
    if flags.beside:
        checkouts[str(flags.beside)] = flags.beside.resolve()
    print(f"| Work | {' | '.join(checkouts)} |")
    print("|---" * (1 + len(checkouts)) + "|")
    with TemporaryDirectory() as name:
        folder = Path(name).resolve()
        benches = [
            Bench(checkout, data=folder / "data", work=folder / f"checkout-{index}")
            for index, checkout in enumerate(checkouts.values())
        ]
        for case in flags.cases:
            columns = [CASES[case](bench, flags) for bench in benches]
            for title in columns[0]:
                cells = [title, *(column[title] for column in columns)]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
