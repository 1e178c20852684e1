"""Measure whether the peak memory of `score` depends on the number of images.

    python scripts/score_memory.py

The script scores 500 and then 5,000 random images of 48×64, each time in a process of its own, and
prints the peak resident memory. Each image is a block of its own. The script needs Linux.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from eval_memory import peak_megabytes
from PIL import Image

SIZE = (48, 64)
CLASSES = ("a", "b", "c", "d", "e")
SAMPLES = 2


def write_random_dataset(folder: Path, images: int) -> Path:
    """Write a data set, and noisy logits of it in predictions/. Return its YAML file."""
    rng = np.random.default_rng(0)
    for name in "images", "targets", "predictions":
        (folder / name).mkdir()
    for index in range(images):
        labels = rng.integers(len(CLASSES), size=SIZE, dtype=np.uint8)
        photo = rng.integers(256, size=SIZE, dtype=np.uint8)
        one_hot = np.eye(len(CLASSES))[labels].transpose(2, 0, 1)
        logits = one_hot + rng.normal(size=(SAMPLES, len(CLASSES), *SIZE))
        Image.fromarray(labels).save(folder / f"targets/{index}.png")
        Image.fromarray(photo).save(folder / f"images/{index}.png")
        np.savez(folder / f"predictions/{index}.npz", logits=logits.astype(np.float16))

    description = {
        "task": "segmentation",
        "classes": CLASSES,
        "splits": {"test": {"images": "images", "targets": "targets"}},
    }
    yaml_file = folder / "random.yaml"
    yaml_file.write_text(json.dumps(description))  # JSON is valid YAML.
    return yaml_file


def main() -> None:
    """Print the peak for each number of images, and how far it lies above the first peak."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--images",
        type=int,
        nargs="+",
        default=[500, 5000],
        help="The numbers of images to try (default: 500 5000).",
    )
    peaks = []
    for images in parser.parse_args().images:
        with TemporaryDirectory() as folder:
            yaml_file = write_random_dataset(Path(folder), images)
            start = time.perf_counter()
            peak = peak_megabytes(["score", f"{folder}/predictions", f"--dataset={yaml_file}"])
        seconds = time.perf_counter() - start
        peaks.append(peak)
        growth = peak / peaks[0] - 1
        print(f"{images} images: {peak:.0f} MB ({growth:+.1%}), {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
