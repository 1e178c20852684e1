"""Draw the README's picture: a photo, and a run's maps of it.

python scripts/draw_picture.py runs/camvid data/road-anomaly/images/0.jpg docs/picture.jpg
"""

import argparse
from pathlib import Path

from PIL import Image

from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.evaluation import Example
from pixeldoubt.reporting import colouring_for
from pixeldoubt.reporting.panels import Panel, pixels_of
from pixeldoubt.runs import Method, load_run

MAPS = ("prediction", "aleatoric", "score_object_novelty")
TILE_PIXELS = 440


def main() -> None:
    """Predict the photo, and save it beside its maps."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, help="The folder of a run with object_novelty.")
    parser.add_argument("photo", type=Path, help="The photo to predict.")
    parser.add_argument("out", type=Path, help="The JPEG file to write.")
    flags = parser.parse_args()

    run = load_run(flags.run)
    photo = PhotoSet([flags.photo]).read(flags.photo)
    prediction = Method(run, scores=["object_novelty"]).predict(flags.photo)
    example = Example(flags.photo.stem, photo, prediction)
    colouring = colouring_for(run.recipe.spec, [example])
    figure = Panel(example, colouring, TILE_PIXELS, MAPS).draw([example])
    Image.fromarray(pixels_of(figure)).save(flags.out, quality=92, subsampling=0)


if __name__ == "__main__":
    main()
