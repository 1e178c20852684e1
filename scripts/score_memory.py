"""Does the peak memory of `score` depend on the number of images?

    python scripts/score_memory.py

Scores 500 and then 5,000 random images of 48×64, each time in a process of its own, and prints
their peak resident memory. Each image is a block of its own. For Linux.
"""

import argparse
import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from eval_memory import peak_megabytes
from PIL import Image

SIZE, CLASSES = (48, 64), 5


def write(folder: Path, images: int) -> Path:
    rng = np.random.default_rng(0)
    for name in "images", "targets", "mine":
        (folder / name).mkdir()
    for index in range(images):
        labels = rng.integers(CLASSES, size=SIZE, dtype=np.uint8)
        Image.fromarray(labels).save(folder / f"targets/{index}.png")
        Image.fromarray(rng.integers(256, size=SIZE, dtype=np.uint8)).save(
            folder / f"images/{index}.png"
        )
        logits = np.eye(CLASSES)[labels].transpose(2, 0, 1) + rng.normal(size=(2, CLASSES, *SIZE))
        np.savez(folder / f"mine/{index}.npz", logits=logits.astype(np.float16))
    splits = {"test": {"images": "images", "targets": "targets"}}
    facts = {"task": "segmentation", "classes": list("abcde"), "splits": splits}
    (file := folder / "random.yaml").write_text(json.dumps(facts))
    return file


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[500, 5000])
    peaks = []
    for images in parser.parse_args().images:
        with TemporaryDirectory() as folder:
            file, start = write(Path(folder), images), time.perf_counter()
            peaks.append(peak_megabytes(["score", f"{folder}/mine", f"--dataset={file}"]))
        growth, seconds = peaks[-1] / peaks[0] - 1, time.perf_counter() - start
        print(f"{images} images: {peaks[-1]:.0f} MB ({growth:+.1%}), {seconds:.0f} s", flush=True)
