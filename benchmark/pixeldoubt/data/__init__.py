"""Adapters that yield samples, augmentation, and the built-in scenes."""

from pixeldoubt.data.catalogue import open_split
from pixeldoubt.data.images import read_photo
from pixeldoubt.data.sample import Frame, Photo, Sample, Split
from pixeldoubt.data.spec import Protocol, Spec, load_spec

__all__ = [
    "Frame",
    "Photo",
    "Protocol",
    "Sample",
    "Spec",
    "Split",
    "load_spec",
    "open_split",
    "read_photo",
]
