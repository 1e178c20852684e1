"""What `data check` would find, for a job that is about to train."""

from pixeldoubt.common.console import say
from pixeldoubt.data import Dataset
from pixeldoubt.data.checks.survey import Survey, images_in
from pixeldoubt.data.description.spec import OwnSpec
from pixeldoubt.distributed import World
from pixeldoubt.errors import first_few, require


def check_data(dataset: Dataset, training: Survey, validation: Survey, world: World) -> list[str]:
    """Refuse what cannot be trained on. Gives the notes for the record. All ranks must call it."""
    training.check()
    require(
        not (training.degeneracy and dataset.spec.classes),
        f"{training.degeneracy} There is nothing to learn from that. Check its masks.",
    )
    notes = list(training.caveats())
    if validation.degeneracy:  # as a few frames that are held out may well be
        notes.append(f"{validation.degeneracy} It is no guide to the best step.")
    elif validation.valid:
        validation.check()
    learnt_from = {frame.block for frame in training.split.frames}
    if shared := learnt_from & {frame.block for frame in dataset.relatives(validation.split)}:
        notes.append(
            f"{len(shared)} group(s) both train and validate: {first_few(sorted(shared))}."
        )
    for note in notes:
        say(note)
    if isinstance(dataset.spec, OwnSpec):  # the published splits are known to be apart
        learnt = training.fingerprint.images | validation.fingerprint.images
        if count := len(learnt & images_in(dataset, dataset.spec.reported_split, world)):
            say(f"{count} test image(s) are learnt from too, so its scores will not be ranked.")
        test = dataset.splits.get(dataset.spec.reported_split)
        if test and (shared := {frame.block for frame in dataset.relatives(test)} & learnt_from):
            say(f"{len(shared)} test group(s) are learnt from too, so it will not be ranked.")
    return notes
