"""Draws the README's picture: a photo, and what a run makes of it.

python scripts/draw_picture.py runs/camvid data/road-anomaly/images/0.jpg docs/picture.jpg
"""

import argparse
from pathlib import Path

from PIL import Image

from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.evaluation import Example
from pixeldoubt.reporting import colouring_for
from pixeldoubt.reporting.panels import Panel, pixels_of
from pixeldoubt.runs import load_run

MAPS = "prediction", "aleatoric", "score_novelty"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "run", "photo", "out":
        parser.add_argument(name, type=Path)
    flags = parser.parse_args()
    run, photo = load_run(flags.run), PhotoSet([flags.photo]).read(flags.photo)
    example = Example(flags.photo.stem, photo, run.predict(flags.photo))
    figure = Panel(example, colouring_for(run.recipe.spec, [example]), 440, MAPS).draw([example])
    Image.fromarray(pixels_of(figure)).save(flags.out, quality=92, subsampling=0)


if __name__ == "__main__":
    main()
