"""The `compare` command."""

import argparse
from pathlib import Path

from pixeldoubt.common.files import check_writable
from pixeldoubt.common.generated import write_generated
from pixeldoubt.common.plugins import split_plugin_names
from pixeldoubt.errors import require
from pixeldoubt.reporting.comparison import comparison_page


def main(flags: argparse.Namespace) -> None:
    """Write one page that shows several evaluations side by side."""
    out: Path = flags.out
    require(out.suffix == ".html", f"--out is one page, so it must end in .html, unlike {out}.")
    check_writable(out.parent)
    page = comparison_page(flags.folders, split_plugin_names(flags.maps or ""))
    write_generated(out.parent, {out.name: page})
    print(f"Comparison: {out}")
