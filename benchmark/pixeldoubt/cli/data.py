"""pixeldoubt data"""

import argparse
import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import rich
from rich.table import Table
from rich.text import Text

from pixeldoubt.cli.parser import options_in
from pixeldoubt.common.files import cache_folder, check_writable
from pixeldoubt.data import Spec, load_spec, open_dataset
from pixeldoubt.data.checks.inspection import Inspection, inspect_dataset
from pixeldoubt.data.description.download import download, offers
from pixeldoubt.data.description.spec_files import dataset_names
from pixeldoubt.data.files.export import write_images
from pixeldoubt.data.shifts import corrupted
from pixeldoubt.errors import UserError, command_line, flag_of, require
from pixeldoubt.options import Options
from pixeldoubt.reporting import save_png
from pixeldoubt.reporting.contact_sheet import draw_contact_sheet

_ERRORS_SHOWN = 20


def main(flags: argparse.Namespace) -> None:
    {"list": _list, "download": _download, "check": _check, "images": _images}[flags.action](flags)


def _list(_: argparse.Namespace) -> None:
    rows = [
        (spec.name, spec.kind, _presence(spec), _how_to_get(spec))
        for spec in map(load_spec, dataset_names())
    ]
    rich.print(_table(["data set", "task", "here", "how to get it"], rows))
    print("\nCopies are looked for in $PIXELDOUBT_DATA/<name>; for any other, pass --data.root.")


def _presence(spec: Spec) -> str:
    try:
        dataset = open_dataset(spec.name)
    except UserError:
        return "no"
    whole = all(split.frames and split.complete for split in dataset.splits.values())
    return f"{'yes' if whole else 'in part'} ({dataset.layout})"


def _how_to_get(spec: Spec) -> str:
    if not (copies := list(offers(spec))):
        return spec.obtain
    return f"pixeldoubt data download {spec.name}" + "".join(f" [--copy {x}]" for x in copies[1:])


def _download(flags: argparse.Namespace) -> None:
    spec = load_spec(flags.name)
    folder = download(spec, flags.root and Path(flags.root), flags.copy, flags.mirror)
    print(f"Next: {command_line('data', 'check', spec.name, '--data.root', folder)}")


def _images(flags: argparse.Namespace) -> None:
    given = options_in(flags)
    options = Options.of(**given)
    require(len(options.corruptions) < 2, "Give one --corruption and one --severity.")
    dataset = open_dataset(flags.dataset, options.root, fold=options.fold or 0)
    split = dataset.split(options.split or dataset.spec.reported_split)
    write_images(
        corrupted(split, *options.corruptions) if options.corruptions else split, flags.out
    )
    same = (f"{flag_of(name)}={value}" for name, value in given.items())
    command = command_line(
        "score", "PREDICTIONS", "--dataset", flags.dataset, *same, "--out", "DIR"
    )
    print(f"Wrote {len(split.frames)} image(s) to {flags.out}\nNext: {command}")


def _check(flags: argparse.Namespace) -> None:
    out = flags.out or cache_folder() / "checks"
    check_writable(out)
    dataset = open_dataset(flags.dataset, flags.root, fold=flags.fold)
    inspection = inspect_dataset(dataset, flags.split)
    spec, sheet = inspection.dataset.spec, None
    if any(inspection.readable.values()):
        sheet = out / f"{spec.name}-contact-sheet.png"
        save_png(sheet, draw_contact_sheet(spec, inspection.readable))

    if flags.json:
        json.dump(inspection.as_json() | {"contact_sheet": sheet and str(sheet)}, sys.stdout)
        print()
    else:
        _print(inspection, sheet)
    if errors := inspection.errors:
        listed = "".join(f"\n  {error}" for error in errors[:_ERRORS_SHOWN])
        more = "\n  --json lists them all." if errors[_ERRORS_SHOWN:] else ""
        raise UserError(f"{len(errors)} fault(s) must be put right:{listed}{more}")


def _print(inspection: Inspection, sheet: Path | None) -> None:
    dataset, splits = inspection.dataset, inspection.splits
    place = f", in {dataset.folder}" if dataset.folder else ""
    print(f"{dataset.spec.name}: layout '{dataset.layout}'{place}")
    has_subfolders = any(split.keeps_subfolders for split in dataset.splits.values())
    has_groups = has_subfolders or bool(dataset.spec.groups)
    columns = [_column(dataset.spec, figures, has_groups) for figures in splits.values()]
    titles = dict.fromkeys(title for column in columns for title in column)
    rich.print(_table(["", *splits], ([t, *(c.get(t, "–") for c in columns)] for t in titles)))
    if levels := inspection.levels:
        print(f"In its 16-bit photos, black is {levels.black} and white is {levels.white}.")
    for warning in inspection.warnings:
        print(f"! {warning}")
    if sheet:
        print(f"Contact sheet: {sheet}")
    if not (inspection.warnings or inspection.errors):
        print("Nothing is amiss.")


def _column(spec: Spec, figures: dict[str, Any], has_groups: bool) -> dict[str, str]:
    official, sizes = figures["official_images"], figures["sizes"]
    column = {
        "images": f"{figures['images']}{f' of {official}' if official else ''}",
        "size": f"{sizes[0][1]}×{sizes[0][0]}" if len(sizes) == 1 else f"{len(sizes)} sizes",
        "valid pixels": f"{figures['valid_share']:.2%}",
        "fingerprint": figures["fingerprint"] or "–",
    }
    if has_groups:
        column["groups"] = str(figures["blocks"])
    if figures["raters"] > 1:
        column["raters"] = str(figures["raters"])
    if "depth" in figures:
        column["depth"] = figures["depth"]
    if figures.get("depth_mean"):
        column["mean depth"] = f"{figures['depth_mean']:.4g} m"
    if figures.get("depth_range"):
        column["measured depths"] = "{:.3g} to {:.4g} m".format(*figures["depth_range"])
    shares = zip(spec.classes, figures.get("class_shares", ()), strict=False)
    return column | {f"  {name}": f"{share:.2%}" for name, share in shares}


def _table(titles: list[str], rows: Iterable[Iterable[str]]) -> Table:
    table = Table(box=None)
    for title in titles:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table
