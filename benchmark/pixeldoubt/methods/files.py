"""Predictions from any framework as a method: one `<id>.npz` for each image."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_format
from pixeldoubt.data import Photo, Spec, Split
from pixeldoubt.errors import UserError, first_few, require
from pixeldoubt.inference.arrays import is_known_key
from pixeldoubt.inference.axes import SAMPLE_COUNT
from pixeldoubt.inference.prediction import MASKS
from pixeldoubt.methods.interface import Description, MethodInfo, Request, Role, Signature
from pixeldoubt.methods.outside import ArrayMethod, ArrayReader
from pixeldoubt.options import Declared

FORMAT = 1
LOG_PROBS = "log_probs"
"""The name under which a float16 export holds the logarithm of `probs`."""
_MOST_BYTES = 8 * 2**30


class FileMethod(ArrayMethod):
    """Stored predictions.

    Args:
        folders: The folder of the scored split, and of each other split that has predictions.
            The validation folder may also hold those of a calibration split.
        mapped_to: The data set onto which its classes will be mapped.
    """

    def __init__(
        self,
        folders: Mapping[Role, Path],
        info: MethodInfo,
        declared: Declared,
        mapped_to: Spec | None = None,
    ) -> None:
        for folder in folders.values():
            require(folder.is_dir(), f"{folder} is not a folder. Check the path.")
        require(
            len({folder.resolve() for folder in folders.values()}) == len(folders),
            "One folder is given for two splits. Keep each split's predictions in its own.",
        )
        info = replace(info, is_precomputed=True, seconds_per_image=declared.seconds_per_image)
        name = folders["scored"].resolve().name
        super().__init__(info, ArrayReader(info, declared, name, mapped_to=mapped_to))
        self._folders = dict(folders)
        if "validation" in folders:
            self._folders["calibration"] = folders["validation"]

    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        """Check every file's header and the first file's values. The files are the identity."""
        assert split is not None
        files = self._checked_files(split, "scored")
        unread = set(files[0].headers) - set(self._names_to_read(files[0], request))
        unread -= {"format", "evaluation"}
        if unread:
            say(f"Skipping {first_few(sorted(unread))}. A score is named score_NAME.")
        checksums = repr([file.checksums for file in files])
        identity = hashlib.blake2b(checksums.encode(), digest_size=16).hexdigest()
        signature = self._reader.signature(self.samples(image, request), made_of=[])
        return replace(signature, identity=identity, definition=identity)

    def can_predict(self, split: Split, role: Role) -> bool:
        """Whether a folder was given for the split. One that lacks some of its files is refused."""
        if role not in self._folders:
            return False
        if role == "calibration" and not any(map(Path.is_file, self._paths(split, role))):
            return False
        self._checked_files(split, role)
        return True

    def stored_hash(self, request: Request) -> str:
        """Return the checksums of the arrays in an image's file."""
        return repr(ArrayFile(Path(self._place_of(request)), _MOST_BYTES).checksums)

    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        """Return the description, with the notes that `eval --export` has stored.

        Files that were exported under another shift are refused.
        """
        origins = _export_origins(self._checked_files(split, "scored"))
        for path, origin in origins.items():
            require(
                (origin.get("shift") or {}) == shift,
                f"{path} was exported under the shift {origin.get('shift')}, and is scored under "
                f"{shift or None}. Give the same with --corruption, --severity, --trained-on and "
                "--held-out.",
            )
        notes = []
        is_complete = all(origin.get("complete", True) for origin in origins.values())
        if not is_complete:
            notes.append("These are exported from an incomplete record.")
        if any(origin.get("reduced") for origin in origins.values()):
            notes.append(
                "These were exported at a lower resolution or precision, so their scores differ "
                "slightly from the original's."
            )
        first_origin = next(iter(origins.values()), {})
        notes += [f"From the exported evaluation: {note}" for note in first_origin.get("notes", ())]

        description = self._reader.description(notes)
        variant = [*map(str, first_origin.get("variant", ())), *self.info.variant.words]
        method = description.method | {"variant": variant}
        return replace(description, complete=is_complete, method=method)

    def _paths(self, split: Split, role: Role) -> list[Path]:
        return [self._folders[role] / f"{frame.id}.npz" for frame in split.frames]

    def _checked_files(self, split: Split, role: Role) -> list[ArrayFile]:
        """Return a split's files, if all are there and none was exported from another split."""
        paths = self._paths(split, role)
        missing = [path for path in paths if not path.is_file()]
        if missing:
            raise UserError(
                f"{missing[0]} is missing. Each {split.name} image of {split.spec.name} needs its "
                f"<id>.npz, and {len(missing)} of the {len(paths)} have none."
            )
        files = [ArrayFile(path, _MOST_BYTES) for path in paths]
        for path, origin in _export_origins(files).items():
            is_corrupted = "corruption" in (origin.get("shift") or ())
            require(
                origin.get("split") == split.name and (role == "scored" or not is_corrupted),
                f"{path} was not exported from the plain {split.name} split. Check the path.",
            )
        return files

    def _place_of(self, request: Request) -> str:
        return str(self._folders[request.role] / f"{request.id}.npz")

    def _names_to_read(self, file: ArrayFile, request: Request) -> list[str]:
        return [
            name
            for name in file.headers
            if name == LOG_PROBS or is_known_key(name, self._reader.classes)
            if name != MASKS or request.masks
        ]

    def _mappings(self, image: Photo, request: Request) -> Iterator[Mapping[str, Any]]:
        file = ArrayFile(Path(self._place_of(request)), _MOST_BYTES)
        # A file without any known name is read whole, so that the error can suggest the right one.
        names = self._names_to_read(file, request) or file.headers
        arrays = {name: file.load(name) for name in names}
        if LOG_PROBS in arrays:
            arrays["probs"] = np.exp(arrays.pop(LOG_PROBS), dtype=np.float32)
        if "mean" in arrays and arrays["mean"].ndim == 3 and _export_origins([file]):
            # The leading axis of an export is always one of samples.
            arrays[SAMPLE_COUNT] = np.array(len(arrays["mean"]))
        yield arrays


def _export_origins(files: list[ArrayFile]) -> dict[Path, dict[str, Any]]:
    """Return what `eval --export` noted in each file. Files from elsewhere are left out."""
    origins = {}
    for file in files:
        if "format" not in file.headers:
            continue
        try:
            check_format(file.path, file.load("format").tolist(), FORMAT)
            if "evaluation" in file.headers:
                origins[file.path] = dict(json.loads(file.load("evaluation").item()))
        except UserError:
            raise
        except (ValueError, TypeError) as error:
            raise UserError(f"{file.path} has an 'evaluation' that is not ours.") from error
    return origins
