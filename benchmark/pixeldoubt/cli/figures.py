"""The `figures` command."""

import argparse
from pathlib import Path

from pixeldoubt.common.files import check_writable
from pixeldoubt.common.plugins import split_plugin_names
from pixeldoubt.reporting.figure_files import write_figures
from pixeldoubt.reporting.figures import figures_of, shared_figures
from pixeldoubt.reporting.stored_evaluations import choose_maps, read_evaluations


def main(flags: argparse.Namespace) -> None:
    """Write one evaluation's panels and plots, or several methods' grid and curves."""
    folders: list[Path] = flags.folders
    is_alone = len(folders) == 1
    out = flags.out or (folders[0] / "figures" if is_alone else Path("figures"))
    check_writable(out)
    image_ids = [part.strip() for part in (flags.images or "").split(",") if part.strip()]
    map_names = split_plugin_names(flags.maps or "")

    if is_alone and not map_names and not flags.names:
        figures = figures_of(folders[0], image_ids)
    else:
        shown = choose_maps(read_evaluations(folders), map_names)
        figures = shared_figures(shown, flags.names, image_ids)
    count = write_figures(figures, folders, out, flags.format)
    print(f"Wrote {count} figure(s) to {out}")
