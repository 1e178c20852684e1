"""Each command's flags. Nothing here imports torch, so help and mistakes come at once.

A command is declared by a function that adds its flags to a parser. The function's docstring is
the command's description in `--help`.
"""

from collections.abc import Callable

from pixeldoubt.cli.parser import Parser
from pixeldoubt.cli.usage import data, evaluating, reports, runs

AddFlags = Callable[[Parser], None]


def _data_flags(parser: Parser) -> None:
    """List the data sets, download one, check a copy, or write out its images."""
    parser.add_argument(
        "action", choices=DATA_ACTIONS, help="For an action's flags: pixeldoubt data ACTION --help"
    )


COMMANDS: dict[str, AddFlags] = {
    "demo": runs.demo_flags,
    "train": runs.train_flags,
    "eval": evaluating.eval_flags,
    "predict": evaluating.predict_flags,
    "threshold": evaluating.threshold_flags,
    "ensemble": runs.ensemble_flags,
    "fit": runs.fit_flags,
    "calibrate": runs.calibrate_flags,
    "distill": runs.distill_flags,
    "export": runs.export_flags,
    "score": evaluating.score_flags,
    "compare": reports.compare_flags,
    "table": reports.table_flags,
    "figures": reports.figures_flags,
    "study": runs.study_flags,
    "leaderboard": reports.leaderboard_flags,
    "findings": reports.findings_flags,
    "site": reports.site_flags,
    "collapse": runs.collapse_flags,
    "data": _data_flags,
}
DATA_ACTIONS: dict[str, AddFlags] = {
    "list": data.list_flags,
    "download": data.download_flags,
    "check": data.check_flags,
    "images": data.images_flags,
}
