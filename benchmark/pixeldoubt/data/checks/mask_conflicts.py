"""Masks that can each be read alone, but that cannot all mean what they were read as.

A class's *look* is how one mask's file shows it: a colour such as "#ff0000" or, for the second of
two classes, "1" or "white".
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations

from pixeldoubt.data.dataset import Frame
from pixeldoubt.errors import UserError

_FirstFrames = defaultdict[int, dict[str, str]]
"""The first frame in which each label has each of its looks: by label, and then by look."""


def mask_conflicts(
    looks_by_frame: Mapping[str, Mapping[int, str]], neighbours: Sequence[Frame]
) -> Iterator[str]:
    """Yield a message for each way in which a split's masks contradict each other.

    Args:
        looks_by_frame: The look of each label in each frame of the split, by the frame's id.
        neighbours: A few frames of other splits, whose colours must mean the same.
    """
    first_frames: _FirstFrames = defaultdict(dict)
    for frame_id, looks in looks_by_frame.items():
        _add_looks(first_frames, looks, frame_id)

    second_class = first_frames[1]
    if "1" in second_class and "white" in second_class:
        yield (
            f"The mask of {second_class['1']} holds 0 and 1, and that of {second_class['white']} "
            "holds white. Add 255 to `ignore` if it means no label, or give each value its "
            "class in `labels`."
        )

    for frame in neighbours:
        try:
            looks = frame.read().looks
        except UserError:
            continue  # The file will be named when its own split is read.
        _add_looks(first_frames, looks, f"{frame.id} in another split")

    conflict = _colour_with_two_labels(first_frames.values())
    if conflict is not None:
        yield conflict


def _add_looks(first_frames: _FirstFrames, looks: Mapping[int, str], frame_name: str) -> None:
    for label, look in looks.items():
        first_frames[label].setdefault(look, frame_name)


def _colour_with_two_labels(labels: Iterable[Mapping[str, str]]) -> str | None:
    """Return a message if one colour has one label in one mask, and another label in another.

    Args:
        labels: For each label, the first frame in which it has each of its looks.
    """
    for first, second in combinations(labels, 2):
        shared_colours = first.keys() & second.keys()
        conflicts = sorted(colour for colour in shared_colours if first[colour] != second[colour])
        # Two labels that always have the same colour are only classes that a palette draws alike.
        has_changing_colours = len(first) > 1 or len(second) > 1
        if conflicts and has_changing_colours:
            colour = conflicts[0]
            return (
                f"The colour {colour} has one value in the mask of {first[colour]} and another in "
                f"that of {second[colour]}, so the values are not the labels. Give each colour its "
                f'class, as in `labels: {{"{colour}": NAME}}`.'
            )
    return None
