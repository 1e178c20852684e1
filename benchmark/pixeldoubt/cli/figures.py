"""The `figures` command."""

import argparse

from pixeldoubt.common.files import check_writable
from pixeldoubt.reporting.figure_files import write_figures


def main(flags: argparse.Namespace) -> None:
    """Write an evaluation's panels and plots as vector figures."""
    out = flags.out or flags.folder / "figures"
    check_writable(out)
    count = write_figures(flags.folder, out, flags.format)
    print(f"Wrote {count} figure(s) to {out}")
