"""Records that a study cut short on purpose, with the `limit` of one of its evaluations."""

import re

from pixeldoubt.evaluation import Record

_LIMIT_NOTE = re.compile(r"Only \d+ of the \d+ \S+ images are scored\.")
_HARMLESS_OPENINGS = (
    r"\d+ anomalies are too small",
    "It gives no variance, so one constant was fitted",
    "Its teacher takes",
    "No pixel of",
    "One sample is one random",
    "Only some metrics were chosen",
    "pavpu needs",
    "Recalibration's spread is",
    "The images form only",
    "The targets of",
    "There is no validation split",
    "This copy is renumbered",
    "Trained on",
    "Trained with class weights",
    "Training started from the weights of",
)
"""The first words of the usual notes that never make a record incomplete."""
_HARMLESS_NOTE = re.compile("|".join(_HARMLESS_OPENINGS))


def limit_notes(record: Record) -> list[str]:
    """Return the record's notes that say how many of a split's images were scored."""
    return [note for note in record.notes if _LIMIT_NOTE.fullmatch(note)]


def is_complete_but_for_limit(record: Record, limit: int | None) -> bool:
    """Return whether the study's own `limit` is the only reason why a record is not complete.

    A record does not list its reasons, but each reason leaves a note. So any note that is not
    known to be harmless counts against the record.
    """
    on_limit = limit_notes(record)
    if limit is None or record.limit != limit or not on_limit:
        return False
    if record.training and not record.training.get("complete", True):
        return False
    # A record that is incomplete already gets no note for having pixels of one class alone.
    for name, estimate in record.metrics.items():
        if name.startswith("share/class/") and estimate.value == 1:
            return False
    return all(note in on_limit or _HARMLESS_NOTE.match(note) for note in record.notes)
