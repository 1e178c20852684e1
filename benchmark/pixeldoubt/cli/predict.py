"""pixeldoubt predict"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser, options_in
from pixeldoubt.distributed import World, choose_device
from pixeldoubt.evaluation.options import Options, Sampling, names_of
from pixeldoubt.evaluation.ranking_file import RANKING
from pixeldoubt.workflows.predicting import predict


def main(arguments: Sequence[str]) -> None:
    parser = Parser("predict")
    parser.add_method()
    parser.add_argument("sources", type=Path, nargs="+", metavar="IMAGE_FOLDER_OR_VIDEO")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the maps")
    parser.add_argument(
        "--rank-by", metavar="COLUMN", help=f"of {RANKING}, such as epistemic_window (total_mean)"
    )
    parser.add_argument(
        "--region", type=Path, metavar="FILE|DIR", help="rank by the non-zero pixels of these masks"
    )
    only = parser.add_mutually_exclusive_group()
    for flag, output, meaning in (
        ("--ranking-only", "ranking", f"write only {RANKING}"),
        ("--label-ids", "labels", "write only PNGs of label ids, as Cityscapes' server takes them"),
    ):
        only.add_argument(
            flag, dest="output", action="store_const", const=output, default="maps", help=meaning
        )
    parser.add_options(*names_of(Sampling))
    parser.add_options("dataset", "root", "classes", "seed", title="for a method that is not a run")
    flags = parser.parse(arguments)

    options, world = Options.of(**options_in(flags)), World(choose_device(flags.device))
    ranking = flags.output, flags.rank_by, flags.region
    count = predict(flags.method, flags.sources, flags.out, options, world, *ranking)
    print(f"Wrote the {flags.output} of {count} image(s) to {flags.out}")
