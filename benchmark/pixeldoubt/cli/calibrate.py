"""pixeldoubt calibrate"""

from collections.abc import Sequence

from pixeldoubt.cli.parser import Parser
from pixeldoubt.console import say
from pixeldoubt.distributed import joined
from pixeldoubt.errors import command_line
from pixeldoubt.evaluation import calibrate
from pixeldoubt.runs import load_run
from pixeldoubt.runs.calibration import calibration_path, sampling_flags


def main(arguments: Sequence[str]) -> None:
    parser = Parser("calibrate")
    parser.add_run()
    parser.add_argument("--split", help="(default: the validation split; for scenes, calibration)")
    parser.add_argument("--dataset", metavar="FILE", help="your own data set, if it has moved")
    parser.add_root("(default: the one it was trained from)")
    flags = parser.parse(arguments)

    with joined(flags.device) as world:
        run, sampling = load_run(flags.run, world.device), (flags.samples, flags.mirror)
        found = calibrate(run, *sampling, flags.split, flags.dataset, flags.root, world)
        if not world.is_main:
            return
        factors = ", ".join(f"{name} {factor:.4g}" for name, factor in found.factors.items())
        change = "nll {nll_before:.4f} before and {nll_after:.4f} after, on {pixels:,} pixels"
        print("Factors from {images} {split} images: ".format(**found.data) + factors)
        print(change.format(**found.fit))
        for note in found.notes + found.factor_notes():
            say(note)
        say(f"Stored in {calibration_path(run, *sampling)}")
        command = command_line("eval", flags.run, *sampling_flags(*sampling))
        say(f"Next: {command} --recalibrated --conformal 0.9")
