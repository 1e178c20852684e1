"""Tensors and a few facts about them, in a file that is never unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from pixeldoubt.errors import UserError
from pixeldoubt.files import check_format, replacing

FORMAT = 1


def save_tensors(path: Path, tensors: Mapping[str, Tensor], facts: dict[str, Any]) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    copies = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    metadata = {"pixeldoubt": json.dumps({"format": FORMAT, **facts})}
    with replacing(path) as temporary:
        temporary.write_bytes(save(copies, metadata))


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, framework="pt") as file:
            facts = json.loads((file.metadata() or {}).get("pixeldoubt", "{}"))
            check_format(path, facts.pop("format", None), FORMAT)
            return {name: file.get_tensor(name) for name in file.keys()}, facts  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise UserError(f"Cannot read {path} ({error}). Restore it, or train again.") from error
