"""Adapters that yield samples, augmentation, and the built-in scenes."""

from pixeldoubt.data.catalogue import open_dataset, open_split
from pixeldoubt.data.dataset import Dataset, Frame, Sample, Split
from pixeldoubt.data.photo_files import Photo, read_photo
from pixeldoubt.data.spec import Protocol, Spec
from pixeldoubt.data.spec_files import load_spec

__all__ = [
    "Dataset",
    "Frame",
    "Photo",
    "Protocol",
    "Sample",
    "Spec",
    "Split",
    "load_spec",
    "open_dataset",
    "open_split",
    "read_photo",
]
