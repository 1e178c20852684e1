"""Tensors and a few facts about them, in a file that is never unpickled and knows its checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pixeldoubt.common.files import atomic_write, check_format
from pixeldoubt.errors import UserError
from pixeldoubt.models.feature_cache import digest

FORMAT = 1


class DamagedError(UserError):
    """A file of tensors is cut off, or does not match its checksum."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged ({cause}).")


def save_tensors(path: Path, tensors: Mapping[str, Tensor], facts: dict[str, Any]) -> None:
    """Write tensors as safetensors, with the facts as JSON in the file's metadata."""
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    text = json.dumps({"format": FORMAT, **facts})
    metadata = {"pixeldoubt": text, "checksum": _checksum(copies, text)}
    with atomic_write(path, durable=True) as temporary:
        temporary.write_bytes(save(copies, metadata))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the facts that `save_tensors` wrote."""
    path.open("rb").close()  # safetensors would report a lack of permission as a missing file
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise DamagedError(path, error) from error
    text = metadata.get("pixeldoubt", "")
    if metadata.get("checksum") != _checksum(tensors, text):
        raise DamagedError(path, "it does not match its checksum")
    facts = json.loads(text)
    check_format(path, facts.pop("format"), FORMAT)
    return tensors, facts


def _checksum(tensors: Mapping[str, Tensor], text: str) -> str:
    """Return a hash of the tensors and the facts.

    Every later format must keep this hash, or its files would pass for damaged ones here.
    """
    listing = "".join(f"{name} {digest(tensors[name])}\n" for name in sorted(tensors))
    return hashlib.sha256((listing + text).encode()).hexdigest()
