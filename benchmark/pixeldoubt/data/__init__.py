"""Adapters that yield samples, augmentation, and the built-in scenes."""

from pixeldoubt.data.dataset import Dataset, Frame, Sample, Split
from pixeldoubt.data.description.catalogue import open_dataset, open_split
from pixeldoubt.data.description.spec import Protocol, Spec
from pixeldoubt.data.description.spec_files import load_spec
from pixeldoubt.data.files.photos import Photo, read_photo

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
