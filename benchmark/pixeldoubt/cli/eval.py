"""pixeldoubt eval"""

from collections.abc import Sequence
from pathlib import Path

import rich

from pixeldoubt.cli.parser import Parser
from pixeldoubt.console import say
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.evaluation.records import check_free_for, write_record
from pixeldoubt.files import check_writable
from pixeldoubt.reporting import write_report
from pixeldoubt.reporting.tables import heading, terminal_table
from pixeldoubt.runs import load_run


def main(arguments: Sequence[str]) -> None:
    parser = Parser("eval")
    parser.add_run()
    parser.add_argument("--split", help="(default: test; for Cityscapes, val)")
    parser.add_argument("--dataset", metavar="NAME|FILE", help="(default: its training data set)")
    parser.add_root("(default: the one it was trained from)")
    parser.add_argument("--protocol", metavar="NAME", help="(default: the data set's first)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="(default: a folder in RUN/eval)")
    flags = parser.parse(arguments)

    with joined(flags.device) as world:
        run = load_run(flags.run, world.device)
        evaluation = Evaluation(
            run, flags.split, flags.dataset, flags.root, flags.protocol, flags.samples, world
        )
        if report := evaluate(evaluation, flags.out):
            print(f"Report: {report}")


def evaluate(evaluation: Evaluation, out: Path | None = None) -> Path | None:
    """Evaluate, write the files and print the table. Returns the report, on the first rank."""
    name = "{dataset}-{split}-{protocol}-T{samples}".format(**evaluation.identity)
    out = out or evaluation.run.folder / "eval" / name
    check_free_for(out, evaluation.identity)
    check_writable(out)
    result = evaluation.perform()
    if not evaluation.world.is_main:
        return None
    write_record(out, result)
    record = result.record
    print(f"{heading(record)}: {record['images']} images, T = {record['samples']}")
    rich.print(terminal_table(record))
    for note in record["notes"]:
        say(note)
    for warning in record["warnings"]:
        say(f"Warning from training: {warning['message']}")
    return write_report(out, result)
