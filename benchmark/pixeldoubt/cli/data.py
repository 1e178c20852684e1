"""The `data` command, with its actions `list`, `download`, `check` and `images`."""

import argparse
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import rich
from rich.table import Table
from rich.text import Text

from pixeldoubt.cli.parser import given_options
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
    """Run the action that the flags name."""
    match flags.action:
        case "list":
            _list_datasets()
        case "download":
            _download(flags)
        case "check":
            _check(flags)
        case "images":
            _write_images(flags)


def _list_datasets() -> None:
    specs = [load_spec(name) for name in dataset_names()]
    rows = [[spec.name, spec.kind, _describe_local_copy(spec), _how_to_get(spec)] for spec in specs]
    _print_table(["data set", "task", "here", "how to get it"], rows)
    print("\nCopies are looked for in $PIXELDOUBT_DATA/<name>; for any other, pass --data.root.")


def _describe_local_copy(spec: Spec) -> str:
    """Return whether this machine has the data set, and in which layout."""
    try:
        dataset = open_dataset(spec.name)
    except UserError:
        return "no"
    is_whole = all(split.frames and split.complete for split in dataset.splits.values())
    presence = "yes" if is_whole else "in part"
    return f"{presence} ({dataset.layout})"


def _how_to_get(spec: Spec) -> str:
    """Return the command that downloads a data set, or else the data set's own instructions."""
    copies = list(offers(spec))
    if not copies:
        return spec.obtain
    command = f"pixeldoubt data download {spec.name}"
    for copy in copies[1:]:  # The first is the default.
        command += f" [--copy {copy}]"
    return command


def _download(flags: argparse.Namespace) -> None:
    spec = load_spec(flags.name)
    root = Path(flags.root) if flags.root else None
    folder = download(spec, root, flags.copy, flags.mirror)
    print(f"Next: {command_line('data', 'check', spec.name, '--data.root', folder)}")


def _write_images(flags: argparse.Namespace) -> None:
    given = given_options(flags)
    options = Options.of(**given)
    require(len(options.corruptions) < 2, "Give one --corruption and one --severity.")
    dataset = open_dataset(flags.dataset, options.root, fold=options.fold or 0)
    split = dataset.split(options.split or dataset.spec.reported_split)
    if options.corruptions:
        split = corrupted(split, options.corruptions[0])
    write_images(split, flags.out)

    same_flags = [f"{flag_of(name)}={value}" for name, value in given.items()]
    score_command = command_line(
        "score", "PREDICTIONS", "--dataset", flags.dataset, *same_flags, "--out", "DIR"
    )
    print(f"Wrote {len(split.frames)} image(s) to {flags.out}")
    print(f"Next: {score_command}")


def _check(flags: argparse.Namespace) -> None:
    out = flags.out or cache_folder() / "checks"
    check_writable(out)
    dataset = open_dataset(flags.dataset, flags.root, fold=flags.fold)
    inspection = inspect_dataset(dataset, flags.split)
    contact_sheet = _save_contact_sheet(inspection, out)

    if flags.json:
        sheet_path = str(contact_sheet) if contact_sheet else None
        print(json.dumps(inspection.as_json() | {"contact_sheet": sheet_path}))
    else:
        _print_inspection(inspection, contact_sheet)
    if inspection.errors:
        raise UserError(_list_errors(inspection.errors))


def _save_contact_sheet(inspection: Inspection, out: Path) -> Path | None:
    """Draw some of the frames, and return the file. Return None if no frame could be read."""
    if not any(inspection.readable.values()):
        return None
    spec = inspection.dataset.spec
    path = out / f"{spec.name}-contact-sheet.png"
    save_png(path, draw_contact_sheet(spec, inspection.readable))
    return path


def _list_errors(errors: Sequence[str]) -> str:
    lines = [f"{len(errors)} fault(s) must be put right:", *errors[:_ERRORS_SHOWN]]
    if len(errors) > _ERRORS_SHOWN:
        lines.append("--json lists them all.")
    return "\n  ".join(lines)


def _print_inspection(inspection: Inspection, contact_sheet: Path | None) -> None:
    dataset = inspection.dataset
    place = f", in {dataset.folder}" if dataset.folder else ""
    print(f"{dataset.spec.name}: layout '{dataset.layout}'{place}")
    _print_splits(inspection)
    levels = inspection.levels
    if levels:
        print(f"In its 16-bit photos, black is {levels.black} and white is {levels.white}.")
    for warning in inspection.warnings:
        print(f"! {warning}")
    if contact_sheet:
        print(f"Contact sheet: {contact_sheet}")
    if not inspection.warnings and not inspection.errors:
        print("Nothing is amiss.")


def _print_splits(inspection: Inspection) -> None:
    """Print a table with a column for each split, and a row for each fact that any split has."""
    dataset = inspection.dataset
    has_subfolders = any(split.keeps_subfolders for split in dataset.splits.values())
    has_groups = has_subfolders or bool(dataset.spec.groups)
    columns = [
        _split_column(dataset.spec, facts, has_groups) for facts in inspection.splits.values()
    ]
    rows: dict[str, list[str]] = {}
    for column in columns:
        for title in column:
            rows[title] = [title, *(cells.get(title, "–") for cells in columns)]
    _print_table(["", *inspection.splits], rows.values())


def _split_column(spec: Spec, facts: Mapping[str, Any], has_groups: bool) -> dict[str, str]:
    """Return the cells of one split, by the title of their row."""
    images = str(facts["images"])
    if facts["official_images"]:
        images += f" of {facts['official_images']}"
    column = {
        "images": images,
        "size": _describe_sizes(facts["sizes"]),
        "valid pixels": f"{facts['valid_share']:.2%}",
        "fingerprint": facts["fingerprint"] or "–",
    }
    if has_groups:
        column["groups"] = str(facts["blocks"])
    if facts["raters"] > 1:
        column["raters"] = str(facts["raters"])
    if "depth" in facts:
        column["depth"] = facts["depth"]
    if facts.get("depth_mean"):
        column["mean depth"] = f"{facts['depth_mean']:.4g} m"
    if facts.get("depth_range"):
        nearest, furthest = facts["depth_range"]
        column["measured depths"] = f"{nearest:.3g} to {furthest:.4g} m"
    for name, share in zip(spec.classes, facts.get("class_shares", ()), strict=False):
        column[f"  {name}"] = f"{share:.2%}"
    return column


def _describe_sizes(sizes: Sequence[Sequence[int]]) -> str:
    if len(sizes) != 1:
        return f"{len(sizes)} sizes"
    height, width = sizes[0]
    return f"{width}×{height}"


def _print_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print a table. Each cell is a `Text`, so that rich reads no user's name as markup."""
    table = Table(box=None)
    for title in titles:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell) for cell in row))
    rich.print(table)
