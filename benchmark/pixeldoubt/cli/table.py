"""pixeldoubt table"""

import argparse
from pathlib import Path

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.generated import Generated, write_generated
from pixeldoubt.common.plugins import names_in
from pixeldoubt.common.schemas import parse
from pixeldoubt.errors import look_up, require
from pixeldoubt.evaluation.records import RECORD, folders_with
from pixeldoubt.reporting.leaderboard.details import with_details
from pixeldoubt.reporting.leaderboard.entries import read_entry
from pixeldoubt.reporting.leaderboard.paper import GENERATED, PaperTable, Style
from pixeldoubt.reporting.leaderboard.standings import ranked
from pixeldoubt.reporting.tables import shared_remarks
from pixeldoubt.studies.divergence import DIVERGED, read_divergence

_FORMATS = {
    "tex": (PaperTable.latex, f"% {GENERATED}. It needs the package booktabs.\n", GENERATED),
    "md": (PaperTable.markdown, f"<!-- {GENERATED} -->\n\n", GENERATED),
    "csv": (PaperTable.csv, "", "^Method,.* is best or tied"),
}


def main(flags: argparse.Namespace) -> None:
    out: Path | None = flags.out
    kind = flags.format or (out.suffix.removeprefix(".") if out else "tex")
    write, header, mark = look_up("--format", kind, _FORMATS)
    found = {given: folders_with(RECORD, given) for given in flags.folders}
    for given, folders in found.items():
        require(
            bool(folders) or (given / DIVERGED).exists(),
            f"{given} holds no {RECORD}. Give what eval or score wrote.",
        )
    entries = [read_entry(x, str(x)) for x in dict.fromkeys(x for y in found.values() for x in y)]

    require(bool(entries), "Every one of these has diverged, so there is no table.")
    names: dict[str, str] = {}
    for old, new in flags.row:
        names |= dict.fromkeys(map(str, folders_with(RECORD, Path(old))) if old else (), new)
        names |= {} if Path(old).is_dir() else {old: new}
    digits = parse(list[int], names_in(flags.digits or ""), "--digits")
    columns = names_in(flags.columns or "")
    entries = with_details(entries, columns)
    style = Style(columns, names, digits, flags.percent, flags.caption, flags.label)
    diverged = [read_divergence(x) for given in found for x in folders_with(DIVERGED, given)]
    fullest_first = sorted(entries, key=lambda entry: (not entry.is_complete, -len(entry.values)))
    boards, repeats = ranked(fullest_first, diverged=diverged)
    for repeat in repeats:
        say(f"{repeat.folder} is left out. {repeat.reason}")
    text = header + write(PaperTable(boards, style, [entry.folder for entry in entries]))

    for remark in shared_remarks({x.folder: x.notes + x.warnings for x in entries}):
        say(remark)
    if not out:
        print(text, end="")
        return
    check_writable(out.parent)
    write_generated(out.parent, {out.name: Generated(text, mark)})
    print(f"Table: {out}")
