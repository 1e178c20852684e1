"""Measure how opening a data set, and reading a .mat file, scale with their size.

    python scripts/data_scale.py

The script writes generated data sets into a temporary folder (about 2 GB at the most), and
measures each in a process of its own. It needs Linux.
"""

import io
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import scipy.io
from PIL import Image
from timing import peak_resident_bytes

from pixeldoubt.data import open_dataset

FILES = 50_000
IMAGES_PER_SUBFOLDER = 500
MAT_FRAMES = (50, 1000)
DATASET_YAML = """\
task: segmentation
classes: [a, b]
splits: {train: {images: images, targets: labels}}
"""


def write_png_dataset(folder: Path, files: int) -> Path:
    """Write tiny images and labels, `files` of them in all, and return the data set's YAML file."""
    png = io.BytesIO()
    Image.new("L", (8, 8)).save(png, "png")
    for index in range(files // 2):
        for kind in "images", "labels":
            path = folder / kind / f"{index // IMAGES_PER_SUBFOLDER}/{index}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(png.getvalue())
    yaml_file = folder / "own.yaml"
    yaml_file.write_text(DATASET_YAML)
    return yaml_file


def write_mat_dataset(folder: Path, frames: int) -> None:
    """Write plain frames in the layout of the official NYU Depth v2 files."""
    with h5py.File(folder / "nyu_depth_v2_labeled.mat", "w", userblock_size=512) as file:
        images = file.create_dataset("images", (frames, 3, 640, 480), np.uint8)
        depths = file.create_dataset("depths", (frames, 640, 480), np.float32)
        for index in range(frames):
            images[index] = np.full(images.shape[1:], index % 256)
            depths[index] = 1 + index / 200
    numbers = np.arange(1, frames + 1)
    scipy.io.savemat(folder / "splits.mat", {"trainNdxs": numbers[::2], "testNdxs": numbers[1::2]})


def time_to_open(yaml_file: Path) -> str:
    """Open a data set, and return a phrase with the time that it took."""
    start = time.perf_counter()
    frames = open_dataset(yaml_file).split("train").frames
    seconds = time.perf_counter() - start
    return f"opened in {seconds:.1f} s ({len(frames):,} training frames)"


def memory_to_read(folder: Path) -> str:
    """Read every frame of a copy of nyuv2, and return a phrase with the process's peak memory."""
    for split in open_dataset("nyuv2", folder).splits.values():
        for frame in split.frames:
            frame.read()
    return f"every frame read in a peak of {peak_resident_bytes() / 1e6:.0f} MB"


def in_new_process(measure: Callable[[Path], str], path: Path) -> str:
    """Return `measure(path)`, computed in a fresh process."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(measure, [path])


def main() -> None:
    """Print one line for each data set."""
    with TemporaryDirectory() as temporary:
        yaml_file = write_png_dataset(Path(temporary), FILES)
        print(f"{FILES:,} files: {in_new_process(time_to_open, yaml_file)}")
    for frames in MAT_FRAMES:
        with TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write_mat_dataset(folder, frames)
            megabytes = sum(path.stat().st_size for path in folder.iterdir()) / 1e6
            print(f"A .mat of {megabytes:,.0f} MB: {in_new_process(memory_to_read, folder)}")


if __name__ == "__main__":
    main()
