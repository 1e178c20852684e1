"""Stores one of each thing that users keep, for later releases to open.

Unpack the release, and put its benchmark/ and its tests/ on PYTHONPATH. Run this script in the
empty folder /tmp/stored. Then move what it wrote to tests/released/<commit>. Nothing there is ever
made again.
"""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import pixeldoubt
from pixeldoubt.cli import main

RELEASE = Path(pixeldoubt.__file__).parents[2]
SPLITS = {"train": 4, "val": 3, "test": 3}
KEYS = {"segmentation": "classes: [a, b, c]\nignore: [255]", "depth": "units_per_metre: 1000"}
ANOMALIES = """task: anomaly
normal: [0, 1]
anomaly: [2]
ignore: [255]
splits:
  test: {images: data/test/images, targets: data/test/segmentation}
"""
PATIENTS = """task: segmentation
classes: [a, b, c]
ignore: [255]
images: patients/images
targets: patients/segmentation
splits:
  train: {}
  test: {fraction: 0.3}
"""
USER_METHODS = '''"""Methods as a user would write them."""

import numpy as np


class Colours:
    def predict(self, image):
        for _ in range(2):
            logits = image.transpose(2, 0, 1) / 64 + np.random.normal(size=(3, 1, 1))
            yield {"logits": logits, "score_blue": image[..., 2]}


class Green:
    """It gives one sample and no variance, so a constant variance is fitted for it."""

    def fit(self, samples):
        self.mean_depth = np.mean([target for _, target in samples])

    def predict(self, image):
        return {"mean": self.mean_depth + (image[..., 1] / 255 - 0.5)}
'''
COMMON = "--train.steps 4 --train.checkpoint_every 2 --eval.samples 3"
OWN = f"{COMMON} --model.dropout_placement own --model.module own_networks:"
SMP = (
    f"{COMMON} --model.decoder unet "
    "--model.options '{encoder_depth: 2, decoder_channels: [8, 8]}'"
)
FITTED = "--scores knn,mahalanobis --sampler laplace"
COMMANDS = f"""
train scenes/tiny --dataset segmentation.yaml --out classes {SMP}
train scenes/tiny --dataset segmentation.yaml --out first {OWN}Small
train scenes/tiny --dataset segmentation.yaml --out second {OWN}Small --train.start_from first
train scenes/tiny --dataset patients.yaml --out by-patient {OWN}Small
train scenes-depth/tiny --dataset depth.yaml --out depths {OWN}Small
train scenes-depth/tiny --dataset depth.yaml --out noisy {OWN}Noisy
train scenes-depth/tiny --dataset depth.yaml --out paused {OWN}Small --stop-at 2
ensemble first second --out ensemble
distill depths --out student
calibrate classes
calibrate depths
fit first {FITTED}
eval classes --examples 1 --out records/classes --recalibrated --conformal 0.6
eval depths --examples 1 --out records/depths --export exported
eval ensemble --examples 0 --out records/ensemble
eval student --examples 0 --out records/student
eval by-patient --examples 0 --out records/by-patient
eval first {FITTED} --samples 2 --examples 0 --out records/fitted
eval first --dataset anomalies.yaml --examples 0 --out records/anomalies
eval user_methods:Colours --dataset segmentation.yaml --examples 0 --out records/colours
eval user_methods:Green --dataset depth.yaml --examples 0 --out records/green
predict first data/test/images/0.png data/test/images/1.png --out maps
predict user_methods:Colours data/test/images/0.png --dataset segmentation.yaml --out colour-maps
table records/depths records/green --columns abs_rel,nll --out table.tex
table records/depths records/green --columns abs_rel,nll --out table.md
table records/depths records/green --columns abs_rel,nll --out table.csv
"""


def save_sample(rng, folder, name):
    """Save a random photo, with the labels and the depth that follow from its colours."""
    photo = rng.integers(256, size=(4, 6, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    files = {
        "images": photo,
        "segmentation": np.where(photo[..., 0] < 20, 255, photo.argmax(2)).astype(np.uint8),
        "depth": 1000 + 9 * photo[..., 1].astype("u2"),
    }
    for kind, values in files.items():
        path = Path(folder, kind, f"{name}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(path)


def write_inputs():
    """Write the data sets and the module that a user would bring."""
    rng = np.random.default_rng(0)
    for split, count in SPLITS.items():
        for index in range(count):
            save_sample(rng, f"data/{split}", index)
    for patient in range(4):
        for index in range(3):
            save_sample(rng, "patients", f"patient{patient}/{index}")
    shutil.rmtree("patients/depth")

    for task, keys in KEYS.items():
        text = f"task: {task}\n{keys}\nsplits:\n"
        for split in SPLITS:
            text += f"  {split}: {{images: data/{split}/images, targets: data/{split}/{task}}}\n"
        Path(f"{task}.yaml").write_text(text)
    Path("anomalies.yaml").write_text(ANOMALIES)
    Path("patients.yaml").write_text(PATIENTS)
    Path("user_methods.py").write_text(USER_METHODS)


def pack_records():
    """Copy a record of each task to packed/, and pack it as `make results` does."""
    for name in "classes", "depths":
        folder = Path("packed/records", name)
        folder.mkdir(parents=True)
        for file in "result.json", "per_image.npz":
            shutil.copy(Path("records", name, file), folder)
    subprocess.run([sys.executable, RELEASE / "scripts/pack_results.py", "packed"], check=True)


def copy_examples():
    """Keep the Python and shell examples of each page of the docs, without the prose."""
    Path("docs").mkdir()
    for page in RELEASE / "README.md", *RELEASE.glob("docs/*.md"):
        if blocks := re.findall(r"```(?:python|sh)\n.*?```\n", page.read_text(), re.DOTALL):
            Path("docs", page.name).write_text("".join(blocks))


def remove_what_is_not_read_again():
    for pattern in "records/*/report.html", "**/.lock", "records/*/*.csv":
        for path in Path().glob(pattern):
            path.unlink()
    for pattern in "records/*/maps", "*/checkpoints", "__pycache__":
        for folder in Path().glob(pattern):
            if folder.parent.name != "paused":
                shutil.rmtree(folder)


if __name__ == "__main__":
    write_inputs()
    for line in COMMANDS.strip().splitlines():
        assert main(shlex.split(line)) == 0, line
    pack_records()
    copy_examples()
    remove_what_is_not_read_again()
