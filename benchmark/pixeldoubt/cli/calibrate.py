"""pixeldoubt calibrate"""

import argparse

from pixeldoubt.cli.parser import options_in
from pixeldoubt.common.console import say
from pixeldoubt.common.plugins import search_working_folder
from pixeldoubt.distributed import joined
from pixeldoubt.errors import command_line
from pixeldoubt.evaluation import calibrate
from pixeldoubt.options import Options
from pixeldoubt.runs import Method, load_run


def main(flags: argparse.Namespace) -> None:
    with joined(flags.device) as world:
        run, options = load_run(flags.run, world.device), Options.of(**options_in(flags))
        if options.sampler:
            search_working_folder()
        data = flags.split, flags.dataset, flags.root
        found = calibrate(run, options.samples, options.mirror, *data, world, options.sampler)
        if not world.is_main:
            return
        factors = ", ".join(f"{name} {factor:.4g}" for name, factor in found.factors.items())
        change = "nll {nll_before:.4f} before and {nll_after:.4f} after, on {pixels:,} pixels"
        print("Factors from {images} {split} images: ".format(**found.data) + factors)
        print(change.format(**found.fit))
        for note in found.notes + found.factor_notes():
            say(note)
        method = Method(run, options.samples, options.variant, scores=())
        say(f"Stored in {method.calibration_path}")
        command = command_line("eval", flags.run, *method.sampling_flags)
        say(f"Next: {command} --recalibrated --conformal 0.9")
