"""Draws the README's picture from the demo's two runs.

python scripts/draw_scenes.py runs/demo docs/scenes.png
"""

import argparse
import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from pixeldoubt.data import open_split
from pixeldoubt.evaluation import Example
from pixeldoubt.reporting import colouring_for, draw_panel
from pixeldoubt.runs import load_run


def panel(folder: Path, scenes: list[int]) -> Image.Image:
    run = load_run(folder)
    frames, examples = open_split(run.recipe.data.name, "ood").frames, []
    for frame in (frames[index] for index in scenes):
        sample = frame.read()
        maps = run.predict(sample.image, samples=50, key=frame.id)
        examples.append(Example(frame.id, sample.image, maps, torch.from_numpy(sample.target)))
    png = io.BytesIO()
    draw_panel(examples, colouring_for(run.recipe.spec, examples), tile=288).savefig(png)
    return Image.open(png).convert("RGB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scenes", type=int, nargs="+", default=[0], help="of the ood split")
    flags = parser.parse_args()
    panels = [panel(flags.demo / task, flags.scenes) for task in ("segmentation", "depth")]
    Image.fromarray(np.vstack(panels)).save(flags.out, optimize=True)


if __name__ == "__main__":
    main()
