"""Data sets, from the files on disk to the batches that a network trains on.

`open_dataset` gives a `Dataset` of `Split`s. A split lists `Frame`s, and reading a frame gives a
`Sample`. Those four types are in `dataset.py`. The subpackages have one job each:

- `files` reads one file: a photo, a mask, a depth map, a video or a list of ids.
- `description` holds the facts about a data set (`Spec`), and finds or downloads a copy of it.
- `adapters` lists the frames of a copy, with a module for each family of data sets.
- `checks` reads a whole split, for its fingerprint and for signs that its files are misread.
- `batching` augments samples, and loads them in batches for training.
"""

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
