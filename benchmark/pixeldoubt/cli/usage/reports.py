"""The flags of the commands that make pages, tables and figures from records."""

from pathlib import Path

from pixeldoubt.cli.parser import Parser


def compare_flags(parser: Parser) -> None:
    """Show several evaluations side by side, in one page."""
    parser.add_argument(
        "folders",
        type=Path,
        nargs="+",
        metavar="EVALUATION",
        help="Folders that `eval` or `score` wrote.",
    )
    parser.add_argument(
        "--maps",
        metavar="A,B",
        help="The map that each side opens with, such as max_logit,novelty: one for all "
        "evaluations, or one for each. The page has a menu for each side too.",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("comparison.html"),
        metavar="FILE",
        help="The page to write (default: %(default)s).",
    )


def table_flags(parser: Parser) -> None:
    """Write evaluations as a table for a paper: LaTeX, Markdown or CSV."""
    parser.add_argument(
        "folders",
        type=Path,
        nargs="+",
        metavar="EVALUATION",
        help="Folders that `eval` or `score` wrote, or folders that hold several of those.",
    )
    parser.add_argument(
        "--columns", metavar="A,B", help="The metrics to show (default: up to five main ones)."
    )
    parser.add_argument(
        "--row",
        dest="renamed_rows",
        nargs=2,
        action="append",
        default=[],
        metavar=("OLD", "NEW"),
        help="Rename a row. OLD is its folder or its name. Repeat the flag for several rows.",
    )
    parser.add_argument(
        "--scores-as-rows",
        action="store_true",
        help="Give each score of a method its own row. Columns such as ood_ap are then of the "
        "row's score.",
    )
    parser.add_argument(
        "--maps",
        metavar="A,B",
        help="With --scores-as-rows, the maps that get a row, such as total,max_logit,novelty "
        "(default: the total and the epistemic uncertainty, and every score).",
    )
    parser.add_argument(
        "--group",
        dest="renamed_groups",
        nargs=2,
        action="append",
        default=[],
        metavar=("DATASET", "NAME"),
        help="Give a data set's columns this heading. Repeat the flag for several data sets, in "
        "the order that they should have.",
    )
    parser.add_argument(
        "--published",
        action="store_true",
        help="Add the published figures of the data sets below a rule, with their sources.",
    )
    parser.add_argument(
        "--intervals", action="store_true", help="Put its 95%% interval under each value."
    )
    parser.add_argument(
        "--digits",
        metavar="N|N,N",
        help="The decimal places: one number for all columns, or one for each column.",
    )
    parser.add_argument(
        "--percent", action="store_true", help="Show metrics that are shares as percentages."
    )
    parser.add_argument(
        "--caption", metavar="TEXT", help="The table's caption (default: what was scored)."
    )
    parser.add_argument(
        "--label", default="tab:results", help="The LaTeX label, for \\ref (default: %(default)s)."
    )
    parser.add_argument(
        "--format",
        choices=["tex", "md", "csv"],
        help="The table's format (default: the suffix of --out, or else tex).",
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="The file to write (default: print the table)."
    )


def figures_flags(parser: Parser) -> None:
    """Save figures as PDF or SVG: of one evaluation, or of several side by side."""
    parser.add_argument(
        "folders",
        type=Path,
        nargs="+",
        metavar="EVALUATION",
        help="Folders that `eval` or `score` wrote. One gives its panels and plots. Several give "
        "a grid of images by methods, and their curves on shared axes.",
    )
    parser.add_argument(
        "--images",
        metavar="ID,ID",
        help="The ids of the images to draw, of those that `eval --examples` kept (default: all "
        "for panels, and four for a grid).",
    )
    parser.add_argument(
        "--maps",
        metavar="A,B",
        help="The map to show, such as max_logit,novelty: one for all evaluations, one for each, "
        "or several of one evaluation (default: on an anomaly set the score that the leaderboard "
        "ranks, and otherwise total).",
    )
    parser.add_argument(
        "--names",
        nargs="+",
        default=[],
        metavar="NAME",
        help="A name for each column of the grid, which the legends use too.",
    )
    parser.add_argument(
        "--format",
        choices=["pdf", "svg"],
        default="pdf",
        help="The figures' format (default: %(default)s).",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help="The folder for the figures (default: EVALUATION/figures for one evaluation, "
        "and otherwise figures).",
    )


def leaderboard_flags(parser: Parser) -> None:
    """Rank result records, as Markdown, CSV, LaTeX and HTML."""
    _add_results(parser)
    parser.add_argument(
        "--rank-by",
        default="nll",
        metavar="METRIC",
        help="The metric that decides the ranks (default: %(default)s).",
    )


def findings_flags(parser: Parser) -> None:
    """Test the claims of studies on their records, and write the verdicts as Markdown and HTML."""
    _add_results(parser)
    parser.add_argument(
        "--study",
        dest="studies",
        action="append",
        metavar="STUDY",
        help="A study's name or YAML file. Repeat the flag for several studies (default: the "
        "shipped studies that make a claim). Also give any recipe flags that it was run with.",
    )
    parser.add_recipe_keys(hidden=True)


def site_flags(parser: Parser) -> None:
    """Join the leaderboard, the findings, their records and some reports into one site."""
    parser.add_argument(
        "results", type=Path, metavar="RESULTS", help="The folder that holds records/."
    )
    parser.add_argument(
        "reports",
        type=Path,
        nargs="*",
        metavar="EVALUATION",
        help="Folders that `eval` or `score` wrote, whose reports are published too.",
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="The folder for the site."
    )


def _add_results(parser: Parser) -> None:
    parser.add_argument(
        "results",
        type=Path,
        nargs="?",
        default=Path("results"),
        metavar="RESULTS",
        help="The folder that holds records/ (default: %(default)s).",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="The folder to write to (default: RESULTS)."
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="Write nothing, and exit with 1 if the files are out of date.",
    )
