"""pixeldoubt compare"""

from collections.abc import Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser
from pixeldoubt.common.files import check_writable, write_generated
from pixeldoubt.errors import require
from pixeldoubt.reporting.comparison import comparison_page


def main(arguments: Sequence[str]) -> None:
    parser = Parser("compare")
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="EVALUATION", help="written by eval or score"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("comparison.html"),
        metavar="FILE",
        help="(default: %(default)s)",
    )
    flags = parser.parse(arguments)

    out: Path = flags.out
    require(out.suffix == ".html", f"--out is one page, so it must end in .html, unlike {out}.")
    check_writable(out.parent)
    write_generated(out.parent, {out.name: comparison_page(flags.folders)})
    print(f"Comparison: {out}")
