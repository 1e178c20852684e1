"""How do opening a data set and reading a .mat scale with their size?

    python scripts/data_scale.py

Writes generated data sets into a temporary folder (about 2 GB at the most), and measures each in a
process of its own. For Linux.
"""

import io
import multiprocessing
import re
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np
import scipy.io
from PIL import Image

from pixeldoubt.data import open_dataset

OWN = "task: segmentation\nclasses: [a, b]\nsplits: {train: {images: images, targets: labels}}"


def write_pairs(folder: Path, files: int) -> Path:
    png = io.BytesIO()
    Image.new("L", (8, 8)).save(png, "png")
    for index in range(files // 2):
        for kind in "images", "labels":
            path = folder / kind / f"{index // 500}/{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png.getvalue())
    (folder / "own.yaml").write_text(OWN)
    return folder / "own.yaml"


def write_mat(folder: Path, frames: int) -> None:
    with h5py.File(folder / "nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        images = file.create_dataset("images", (frames, 3, 640, 480), np.uint8)
        depths = file.create_dataset("depths", (frames, 640, 480), np.float32)
        for index in range(frames):
            images[index], depths[index] = np.full(images.shape[1:], index % 256), 1 + index / 200
    numbers = np.arange(1, frames + 1)
    scipy.io.savemat(folder / "splits.mat", {"trainNdxs": numbers[::2], "testNdxs": numbers[1::2]})


def time_to_open(dataset: Path) -> str:
    start = time.perf_counter()
    frames = open_dataset(dataset).split("train").frames
    return f"opened in {time.perf_counter() - start:.1f} s ({len(frames):,} training frames)"


def memory_to_read(folder: Path) -> str:
    for split in open_dataset("nyuv2", folder).splits.values():
        for frame in split.frames:
            frame.read()
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return f"every frame read in a peak of {int(kilobytes) * 1024 / 1e6:.0f} MB"


def in_new_process(measure: Callable[[Path], str], path: Path) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, [path])


def main() -> None:
    with TemporaryDirectory() as folder:
        print(f"50,000 files: {in_new_process(time_to_open, write_pairs(Path(folder), 50_000))}")
    for frames in 50, 1000:
        with TemporaryDirectory() as folder:
            write_mat(Path(folder), frames)
            size = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
            print(f"A .mat of {size:,.0f} MB: {in_new_process(memory_to_read, Path(folder))}")


if __name__ == "__main__":
    main()
