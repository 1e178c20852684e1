"""Predictions from any framework, as one `<id>.npz` for each image."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pixeldoubt.common.array_files import ArrayFile
from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_format
from pixeldoubt.data import Photo, Split
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import UserError, require, some
from pixeldoubt.inference.arrays import is_known
from pixeldoubt.inference.axes import SAMPLE_COUNT
from pixeldoubt.inference.prediction import MASKS
from pixeldoubt.methods.base import Facts, Use, Variant
from pixeldoubt.methods.outside import Declared, OutsideMethod

FORMAT = 1
LOG_PROBS = "log_probs"
"""How a small export holds `probs`."""
_MOST_BYTES = 8 * 2**30


class FileMethod(OutsideMethod):
    """`folders` has one for each use that it has predictions for."""

    def __init__(
        self,
        folders: Mapping[Use, Path],
        declared: Declared,
        data: DataConfig,
        device: torch.device,
        variant: Variant,
    ) -> None:
        for folder in folders.values():
            require(folder.is_dir(), f"{folder} is not a folder. Check the path.")
        require(
            len({folder.resolve() for folder in folders.values()}) == len(folders),
            "One folder is given for two splits. Keep each split's predictions in its own.",
        )
        super().__init__(folders["scored"].resolve().name, declared, data, device, variant)
        self._folders = folders

    def takes(self, split: Split, use: Use) -> bool:
        """Checks what every file declares. Its values are checked as they are read."""
        if use not in self._folders:
            return False
        paths = [self._folders[use] / f"{frame.id}.npz" for frame in split.frames]
        if missing := [path for path in paths if not path.is_file()]:
            raise UserError(
                f"{missing[0]} is missing. Each {split.name} image of {split.spec.name} needs its "
                f"<id>.npz, and {len(missing)} of the {len(paths)} have none."
            )
        files = [ArrayFile(path, _MOST_BYTES) for path in paths]
        origins = {file.path: origin for file in files if (origin := _origin(file))}
        for path, origin in origins.items():
            is_damaged = use != "scored" and "corruption" in (origin.get("shift") or ())
            require(
                origin.get("split") == split.name and not is_damaged,
                f"{path} was not exported from the plain {split.name} split. Check the path.",
            )
        if use == "scored":
            self._origins, self._checksums = origins, [file.checksums for file in files]
            unread = {x for x in files[0].headers if not self._reads(x)} - {"format", "evaluation"}
            if unread:
                say(f"Passing over {some(sorted(unread))}. A score is named score_NAME.")
        return True

    @property
    def source(self) -> str:
        return hashlib.blake2b(repr(self._checksums).encode(), digest_size=16).hexdigest()

    def facts(self, shift: Mapping[str, Any]) -> Facts:
        for path, origin in self._origins.items():
            require(
                (origin.get("shift") or {}) == shift,
                f"{path} was exported under the shift {origin.get('shift')}, and is scored under "
                f"{shift or None}. Give the same with --corruption, --severity, --trained-on and "
                "--held-out.",
            )
        facts, origins = super().facts(shift), self._origins.values()
        is_complete = all(origin.get("complete", True) for origin in origins)
        notes = ["These are exported from an incomplete record."] * (not is_complete)
        if any(origin.get("reduced") for origin in origins):
            notes.append("These were exported small, so they score a little unlike their source.")
        first = next(iter(origins), {})
        notes += [f"Of their source: {note}" for note in first.get("notes", ())]
        method = facts.method | {
            "variant": [*map(str, first.get("variant", ())), *self.variant.words]
        }
        return replace(facts, complete=is_complete, notes=facts.notes + notes, method=method)

    def _place(self, key: str) -> str:
        return str(self._folders[self._use] / f"{key}.npz")

    def _reads(self, name: str) -> bool:
        is_wanted = name != MASKS or self.meets_raters
        return name == LOG_PROBS or (is_wanted and is_known(name, self._classes))

    def _given(self, image: Photo, key: str, side: int) -> Iterator[Mapping[str, Any]]:
        file = ArrayFile(Path(self._place(key)), _MOST_BYTES)
        known = list(filter(self._reads, file.headers))
        arrays = {name: file.load(name) for name in known or file.headers}
        if LOG_PROBS in arrays:
            arrays["probs"] = np.exp(arrays.pop(LOG_PROBS), dtype=np.float32)
        if "mean" in arrays and arrays["mean"].ndim == 3 and _origin(file):
            # The leading axis of an export is always one of samples.
            arrays[SAMPLE_COUNT] = np.array(len(arrays["mean"]))
        yield arrays


def _origin(file: ArrayFile) -> dict[str, Any]:
    """What `eval --export` noted of its evaluation. Anyone else's file says nothing."""
    if "format" not in file.headers:
        return {}
    try:
        check_format(file.path, file.load("format").tolist(), FORMAT)
        is_ours = "evaluation" in file.headers
        return dict(json.loads(file.load("evaluation").item())) if is_ours else {}
    except UserError:
        raise
    except (ValueError, TypeError) as error:
        raise UserError(f"{file.path} has an 'evaluation' that is not ours.") from error
