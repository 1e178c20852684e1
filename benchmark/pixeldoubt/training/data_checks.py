"""The checks of `pixeldoubt data check`, for a job that is about to train."""

from pixeldoubt.common.console import say
from pixeldoubt.data import Dataset, Split
from pixeldoubt.data.checks.survey import Survey, image_hashes_in_split
from pixeldoubt.data.description.spec import OwnSpec
from pixeldoubt.distributed import World
from pixeldoubt.errors import first_few, require


def check_data(dataset: Dataset, training: Survey, validation: Survey, world: World) -> list[str]:
    """Refuse data that cannot be trained on, and return the notes for the record.

    The notes are printed too. Every rank must call this.
    """
    training.check()
    is_segmentation = bool(dataset.spec.classes)
    require(
        not (training.degeneracy and is_segmentation),
        f"{training.degeneracy} There is nothing to learn from that. Check its masks.",
    )
    notes = list(training.caveats())

    if validation.degeneracy:  # No error, since a few held-out frames may well be degenerate.
        notes.append(f"{validation.degeneracy} It is no guide to the best step.")
    elif validation.valid:
        validation.check()

    shared_groups = _shared_groups(dataset, training.split, validation.split)
    if shared_groups:
        notes.append(
            f"{len(shared_groups)} group(s) both train and validate: {first_few(shared_groups)}."
        )
    for note in notes:
        say(note)

    if isinstance(dataset.spec, OwnSpec):  # Published splits are known not to overlap.
        _warn_of_test_leaks(dataset, training, validation, world)
    return notes


def _warn_of_test_leaks(
    dataset: Dataset, training: Survey, validation: Survey, world: World
) -> None:
    """Say if the run is about to learn from images, or groups of images, of the test split."""
    test_name = dataset.spec.reported_split
    used_images = training.fingerprint.images | validation.fingerprint.images
    leaked_images = used_images & image_hashes_in_split(dataset, test_name, world)
    if leaked_images:
        say(
            f"{len(leaked_images)} test image(s) are learnt from too, "
            "so its scores will not be ranked."
        )

    test_split = dataset.splits.get(test_name)
    if not test_split:
        return
    leaked_groups = _shared_groups(dataset, training.split, test_split)
    if leaked_groups:
        say(f"{len(leaked_groups)} test group(s) are learnt from too, so it will not be ranked.")


def _shared_groups(dataset: Dataset, training: Split, other: Split) -> list[str]:
    """Return the groups of frames, such as videos or patients, that are in both splits."""
    training_groups = {frame.block for frame in training.frames}
    other_groups = {frame.block for frame in dataset.frames_sharing_groups(other)}
    return sorted(training_groups & other_groups)
