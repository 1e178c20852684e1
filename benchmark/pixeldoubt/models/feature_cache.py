"""A frozen encoder's features, kept on disk for later runs and seeds."""

import hashlib
from collections.abc import Callable
from contextlib import suppress

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from pixeldoubt.common.files import atomic_write, cache_folder
from pixeldoubt.errors import UserError


def digest(*tensors: Tensor) -> str:
    """A name for the shapes and values of some tensors."""
    hasher = hashlib.blake2b(digest_size=16)
    for tensor in tensors:
        hasher.update(repr((tuple(tensor.shape), tensor.dtype)).encode())
        hasher.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


class FeatureCache:
    """One file for each image, named by its size and content, in a folder for each encoder.

    Nothing is keyed by path or date, so an entry cannot go stale and any may be deleted.
    """

    def __init__(self, encoder: str) -> None:
        self.folder = cache_folder() / "features" / encoder
        self.computed = 0
        """How many images were not in the cache."""
        self.read_only = False
        self.bypassed = False

    def get(self, image: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        if self.bypassed:
            return compute(image)
        path = self.folder / f"{digest(image)}.safetensors"
        with suppress(OSError, SafetensorError):  # absent or damaged
            return load(path.read_bytes())["features"].to(image.device)
        features = compute(image)
        self.computed += 1
        if self.read_only:
            return features
        try:
            with atomic_write(path) as temporary:
                temporary.write_bytes(save({"features": features}))
        except OSError as error:
            raise UserError(
                f"Cannot write features to {self.folder} ({error.strerror}). "
                "Set PIXELDOUBT_CACHE to a folder with room."
            ) from error
        return features
