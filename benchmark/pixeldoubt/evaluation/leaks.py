"""Finding scored images that a method has met before."""

import re
from collections.abc import Collection, Mapping

from pixeldoubt.data import Dataset, Split
from pixeldoubt.data.checks.survey import image_hashes_in_split, image_hashes_of
from pixeldoubt.data.description.partition import group_of
from pixeldoubt.data.description.spec import OwnSpec
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.training_data import Seen, TrainingData
from pixeldoubt.methods import MethodInfo


def images_seen(info: MethodInfo, data: TrainingData, scored: Split) -> Seen:
    """Return the images that a method has learnt from. Every rank must call this.

    Without a record of its training, a method is presumed to have used all the training and
    validation images of its data set.
    """
    if info.history is not None:
        return info.history.seen
    # The official splits of the built-in data sets share no image, and are slow to read.
    if not isinstance(info.data.spec, OwnSpec) and not isinstance(scored.spec, OwnSpec):
        return {}
    if data.validation is None and data.test is None:
        return {}
    seen = {"training": image_hashes_in_split(data.dataset, "train", data.world)}
    # The validation frames may have been held out of a training split that is scored whole.
    if data.validation is not None and scored.name != "train":
        seen["validation"] = image_hashes_in_split(
            data.dataset, data.validation.split.name, data.world
        )
    return seen


def find_leaks(
    scored: ScoredSplit, dataset: Dataset, seen: Seen, seen_ids: Mapping[str, Collection[str]]
) -> list[str]:
    """Return a note for each use that the scored images, or others of their groups, have had.

    The training split is not said to leak into training, nor the validation split into validation.
    Every rank must call this.

    Args:
        seen_ids: The ids of the images of `seen`, if they are of this data set. They still show a
            shared group when the data set no longer lists those images.
    """
    split = scored.split
    usual_split = {"training": "train", "validation": split.spec.validation_split}
    scored_images = scored.survey.fingerprint.images
    same_group_images = image_hashes_of(dataset.frames_sharing_groups(split), scored.world)
    leaks = []
    for use, images in seen.items():
        if split.name == usual_split.get(use):
            continue
        shared = images & scored_images
        if shared:
            leaks.append(f"{len(shared)} of these images were used for {use}")
        elif images & same_group_images or _share_a_group(split, dataset, seen_ids.get(use, ())):
            leaks.append(f"Other images of these images' groups were used for {use}")
    return [f"{leak}, which flatters the scores." for leak in leaks]


def _share_a_group(split: Split, dataset: Dataset, ids: Collection[str]) -> bool:
    pattern = dataset.spec.groups
    if not pattern:
        return False
    groups = {group_of(pattern, image_id) for image_id in ids if re.search(pattern, image_id)}
    return any(frame.block in groups for frame in split.frames)
