"""Stores one of each thing that users keep, for later releases to open.

With the release on PYTHONPATH, beside tests/, run it in an empty folder. Then move what it
wrote to tests/released/<commit>. Nothing there is ever made again.
"""

import shlex
import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from pixeldoubt.cli import main

SPLITS = {"train": 4, "val": 3, "test": 3}
KEYS = {"segmentation": "classes: [a, b, c]\nignore: [255]", "depth": "units_per_metre: 1000"}
COMMON = "--train.steps 4 --train.checkpoint_every 2 --eval.samples 3"
OWN = f"{COMMON} --model.dropout_placement own --model.module own_networks:"
SMP = (
    f"{COMMON} --model.decoder unet "
    "--model.options '{encoder_depth: 2, decoder_channels: [8, 8]}'"
)
COMMANDS = f"""
train scenes/tiny --dataset segmentation.yaml --out classes {SMP}
train scenes/tiny --dataset segmentation.yaml --out first {OWN}Small
train scenes/tiny --dataset segmentation.yaml --out second {OWN}Small --train.start_from first
train scenes-depth/tiny --dataset depth.yaml --out depths {OWN}Small
train scenes-depth/tiny --dataset depth.yaml --out noisy {OWN}Noisy
train scenes-depth/tiny --dataset depth.yaml --out paused {OWN}Small --stop-at 2
ensemble first second --out ensemble
distill depths --out student
calibrate classes
calibrate depths
eval classes --examples 1 --out records/classes --recalibrated --conformal 0.6
eval depths --examples 1 --out records/depths --export exported
eval ensemble --examples 0 --out records/ensemble
eval student --examples 0 --out records/student
"""

rng = np.random.default_rng(0)
for split, count in SPLITS.items():
    for index in range(count):
        photo = rng.integers(256, size=(4, 6, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
        labels = np.where(photo[..., 0] < 20, 255, photo.argmax(2)).astype(np.uint8)
        files = {
            "images": photo,
            "segmentation": labels,
            "depth": 1000 + 9 * photo[..., 1].astype("u2"),
        }
        for kind, values in files.items():
            Path("data", split, kind).mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(f"data/{split}/{kind}/{index}.png")
for task, keys in KEYS.items():
    folders = (f"  {x}: {{images: data/{x}/images, targets: data/{x}/{task}}}\n" for x in SPLITS)
    Path(f"{task}.yaml").write_text(f"task: {task}\n{keys}\nsplits:\n{''.join(folders)}")

for line in COMMANDS.strip().splitlines():
    assert main(shlex.split(line)) == 0, line

for pattern in "records/*/report.html", "*/.lock", "records/*/*.csv":  # none is read again
    for path in Path().glob(pattern):
        path.unlink()
for folder in *Path().glob("records/*/maps"), *Path().glob("*/checkpoints"):
    if folder.parent.name != "paused":
        shutil.rmtree(folder)
