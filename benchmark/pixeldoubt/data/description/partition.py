"""Dividing one folder of images between the splits that name it.

A *block* is a set of images that are not independent, such as those of one patient. Folds and
fractions take whole blocks. The user's word for a block is a *group*.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.data.description.spec import Source
from pixeldoubt.data.files.id_lists import read_ids, resolve_entries
from pixeldoubt.errors import UserError, first_few, require

BlockOf = Callable[[str], str]
"""Gives the name of a frame's block, from the frame's id."""

GROUPING_ADVICE = (
    "A group is what `groups` captures in an id, or else a subfolder. If the images in a subfolder "
    "are independent of each other, write `blocks: images` in the data set's file."
)
_ROUNDING_TOLERANCE = 1e-9


def group_of(pattern: str, frame_id: str) -> str:
    """Return what a pattern captures in an id or, if it captures nothing, all that it matches."""
    match = re.search(pattern, frame_id)
    if match is None:
        raise UserError(f"groups does not match the id '{frame_id}'. Correct the pattern.")
    captures = [capture for capture in match.groups() if capture]
    return "/".join(captures) if captures else match[0]


def subfolders_of(ids: Collection[str]) -> dict[str, str]:
    """Return the subfolder of each id, or nothing if all the images lie side by side.

    This is the outermost level of folders, so all the visits of a patient stay together. A folder
    that is alone at its level and holds most of the images only wraps them, and does not count.
    An image that lies beside the subfolders stands alone.
    """
    paths = {frame_id: frame_id.split("/") for frame_id in ids}
    deepest = max(map(len, paths.values()), default=0)
    for depth in range(1, deepest):
        folders = [tuple(parts[:depth]) for parts in paths.values() if len(parts) > depth]
        is_wrapper = len(set(folders)) == 1 and 2 * len(folders) > len(ids)
        if not is_wrapper:
            return {frame_id: "/".join(parts[:depth]) for frame_id, parts in paths.items()}
    return {}


def check_nesting(subfolders: Mapping[str, str]) -> list[str]:
    """Return a note if folders of one name lie in several subfolders, since they may be the groups.

    `patient1/visit1` and `visit1/patient1` have the same form. Patients usually outnumber their
    visits, so the layout is refused unless the subfolders outnumber the names that recur in them.

    Args:
        subfolders: The subfolder of each id.
    """
    recurring = _recurring_inner_folders(subfolders)
    if not recurring:
        return []

    # An image that stands alone is its own "subfolder".
    outer = sorted({folder for frame_id, folder in subfolders.items() if folder != frame_id})
    wrappers = "[^/]+/" * outer[0].count("/")
    advice = (
        f"In the data set's file, write `groups: '^{wrappers}([^/]+)'` to keep each outer folder "
        f"in one split, or `groups: '^{wrappers}[^/]+/([^/]+)'` to keep each inner name in one."
    )
    require(
        len(outer) > len(recurring),
        f"The folders {first_few(recurring)} recur inside {first_few(outer)}, so either level "
        f"could be the groups, such as patients. {advice}",
    )
    return [
        f"The outer folders are the groups, but {len(recurring)} folder name(s) recur inside "
        f"them. If those name patients or videos, the splits leak. {advice}"
    ]


def _recurring_inner_folders(subfolders: Mapping[str, str]) -> list[str]:
    """Return the names of the folders that lie directly inside more than one subfolder."""
    nested = set()
    for frame_id, subfolder in subfolders.items():
        path_inside = frame_id[len(subfolder) + 1 :]
        inner, slash, _ = path_inside.partition("/")
        if slash:
            nested.add((subfolder, inner))
    counts = Counter(inner for _, inner in nested)
    return sorted(inner for inner, count in counts.items() if count > 1)


def partition(
    sources: Mapping[str, Source], ids: Collection[str], block_of: BlockOf, root: Path, fold: int
) -> dict[str, set[str]]:
    """Return the ids of each split that takes its images from one folder.

    Splits with a list of ids take theirs first. The other splits share the remaining blocks, in a
    shuffled order that depends only on the blocks' names.

    Args:
        sources: How each split chooses its images, by the split's name.
        ids: The ids of all the labelled images in the folder. There is at least one.
        root: The folder that the sources' paths are relative to.
        fold: Which fold a split with `folds` takes, from 0.
    """
    shares = {}
    for name, source in sources.items():
        if source.ids is not None:
            shares[name] = _listed_ids(name, source, ids, root)

    unlisted_ids = set(ids).difference(*shares.values())
    block_by_id = {frame_id: block_of(frame_id) for frame_id in unlisted_ids}
    shuffled_blocks = sorted(set(block_by_id.values()), key=lambda block: seed_of("split", block))
    unlisted_sources = {name: source for name, source in sources.items() if name not in shares}

    for name, blocks in _share_blocks(unlisted_sources, shuffled_blocks, fold).items():
        if not blocks:
            block_count = len({block_of(frame_id) for frame_id in ids})
            raise UserError(
                f"The {block_count} group(s) of images leave none for the split {name}. Change "
                f"its share, or the groups. {GROUPING_ADVICE}"
            )
        shares[name] = {frame_id for frame_id, block in block_by_id.items() if block in blocks}
    return shares


def _listed_ids(name: str, source: Source, ids: Collection[str], root: Path) -> set[str]:
    """Return the ids that a split lists, in a file of their own or in the data set's file."""
    assert source.ids is not None
    suffix = source.images.suffix
    if isinstance(source.ids, Path):
        list_name = str(root / source.ids)
        entries = read_ids(root / source.ids, ids, suffix)
    else:
        list_name = f"splits.{name}.ids"
        entries = source.ids
    return resolve_entries(entries, ids, list_name, str(root / source.images.path), suffix)


def _share_blocks(
    sources: Mapping[str, Source], blocks: list[str], fold: int
) -> dict[str, set[str]]:
    """Return the blocks of each split.

    A fold is taken first, and the fractions are fractions of what it leaves. Any split with neither
    has all the rest.
    """
    shares = {}
    for name, source in sources.items():
        if source.folds:
            require(
                len(blocks) >= source.folds,
                f"{len(blocks)} group(s) cannot fill {source.folds} folds. {GROUPING_ADVICE}",
            )
            shares[name] = set(blocks[fold :: source.folds])
            blocks = [block for block in blocks if block not in shares[name]]

    fractions = {name: sources[name].fraction for name in sorted(sources)}
    shares |= _share_by_fraction({name: part for name, part in fractions.items() if part}, blocks)

    rest = set(blocks).difference(*shares.values())
    for name in sources:
        shares.setdefault(name, rest)
    return shares


def _share_by_fraction(fractions: Mapping[str, float], blocks: list[str]) -> dict[str, set[str]]:
    """Return a run of consecutive blocks for each split: at least one, while any are left."""
    require(
        sum(fractions.values()) < 1 + _ROUNDING_TOLERANCE,
        "The fractions add up to more than 1. Lower one.",
    )
    shares = {}
    start = 0
    cumulative_fraction = 0.0
    # The training split comes last, so that it bears the rounding.
    for name in sorted(fractions, key=lambda name: name == "train"):
        cumulative_fraction += fractions[name]
        end = max(round(cumulative_fraction * len(blocks)), start + 1)
        shares[name] = set(blocks[start:end])
        start = end
    return shares
