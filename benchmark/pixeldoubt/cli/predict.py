"""pixeldoubt predict"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser, options_in
from pixeldoubt.distributed import World, choose_device
from pixeldoubt.evaluation.options import Options, Sampling, names_of
from pixeldoubt.workflows.predicting import predict


def main(arguments: Sequence[str]) -> None:
    parser = Parser("predict")
    parser.add_method()
    parser.add_argument("sources", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the maps")
    parser.add_argument(
        "--label-ids",
        action="store_true",
        help="write only a PNG of label ids for each image, as the Cityscapes server takes them",
    )
    parser.add_options(*names_of(Sampling))
    parser.add_options("dataset", "root", "classes", "seed", title="for a method that is not a run")
    flags = parser.parse(arguments)

    options, world = Options.of(**options_in(flags)), World(choose_device(flags.device))
    count = predict(flags.method, flags.sources, flags.out, options, world, flags.label_ids)
    print(f"Wrote the {'labels' if flags.label_ids else 'maps'} of {count} image(s) to {flags.out}")
