"""Sharing out one folder of images between the splits that name it."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from pixeldoubt.common.seeding import seed_of
from pixeldoubt.data.description.spec import Source
from pixeldoubt.data.files.id_lists import among, read_ids
from pixeldoubt.errors import UserError, first_few, require

BlockOf = Callable[[str], str]

REGROUPING = (
    "A group is what `groups` captures in an id, or else a subfolder. If the images in a subfolder "
    "are independent of each other, write `blocks: images` in the data set's file."
)


def group_of(pattern: str, frame_id: str) -> str:
    """What the pattern captures, or else all that it matches."""
    if not (found := re.search(pattern, frame_id)):
        raise UserError(f"groups does not match the id '{frame_id}'. Correct the pattern.")
    return "/".join(filter(None, found.groups())) or found[0]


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
    """
    nested = set()
    for frame_id, subfolder in subfolders.items():
        inner, slash, _ = frame_id[len(subfolder) + 1 :].partition("/")
        if slash:
            nested.add((subfolder, inner))
    counts = Counter(inner for _, inner in nested)
    recurring = sorted(inner for inner, count in counts.items() if count > 1)
    if not recurring:
        return []

    outer = sorted(
        {subfolder for frame_id, subfolder in subfolders.items() if subfolder != frame_id}
    )
    wrappers = "[^/]+/" * outer[0].count("/")
    advice = (
        f"In the data set's file, write `groups: '^{wrappers}([^/]+)'` to keep each outer folder "
        f"in one split, or `groups: '^{wrappers}[^/]+/([^/]+)'` to keep each inner name in one."
    )
    require(
        len(outer) > len(recurring),
        f"The folders {first_few(recurring)} recur inside {first_few(outer)}, so either level could be the "
        f"groups, such as patients. {advice}",
    )
    return [
        f"The outer folders are the groups, but {len(recurring)} folder name(s) recur inside "
        f"them. If those name patients or videos, the splits leak. {advice}"
    ]


def partition(
    sources: Mapping[str, Source], ids: Collection[str], block_of: BlockOf, root: Path, fold: int
) -> dict[str, set[str]]:
    """The ids of each split.

    Lists take theirs first, then a fold, and then the fractions of what is left. These two take
    whole blocks, in an order that only the blocks' names decide. Any other split has the rest.
    """
    shares = {}
    for name, source in sources.items():
        if (listed := source.ids) is not None:
            what = str(root / listed) if isinstance(listed, Path) else f"splits.{name}.ids"
            if isinstance(listed, Path):
                listed = read_ids(root / listed, ids, source.images.suffix)
            shares[name] = among(
                listed, ids, what, str(root / source.images.path), source.images.suffix
            )
    free = {key: block_of(key) for key in set(ids).difference(*shares.values())}
    blocks = sorted(set(free.values()), key=lambda block: seed_of("split", block))

    def take(name: str, chosen: Collection[str]) -> None:
        require(
            bool(chosen),
            f"The {len(set(map(block_of, ids)))} group(s) of images leave none for the split "
            f"{name}. Change its share, or the groups. {REGROUPING}",
        )
        shares[name] = {key for key, block in free.items() if block in chosen}

    for name, folds in ((name, x.folds) for name, x in sources.items() if x.folds):
        require(
            len(blocks) >= folds, f"{len(blocks)} group(s) cannot fill {folds} folds. {REGROUPING}"
        )
        take(name, chosen := set(blocks[fold::folds]))
        blocks = [block for block in blocks if block not in chosen]

    fractions = {name: x.fraction for name, x in sorted(sources.items()) if x.fraction}
    require(sum(fractions.values()) < 1 + 1e-9, "The fractions add up to more than 1. Lower one.")
    start, running = 0, 0.0
    for name in sorted(fractions, key=lambda name: name == "train"):  # which bears the rounding
        running += fractions[name]
        end = max(round(running * len(blocks)), start + 1)
        take(name, set(blocks[start:end]))
        start = end

    for name in sources.keys() - shares.keys():
        if len(free) < len(ids) or len(blocks[start:]) < len(set(free.values())):
            take(name, set(blocks[start:]))
        else:
            shares[name] = set(ids)
    return shares
