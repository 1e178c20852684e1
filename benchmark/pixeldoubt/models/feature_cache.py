"""A frozen encoder's features, kept on disk for later runs and seeds."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from pixeldoubt.common.files import atomic_write, cache_folder
from pixeldoubt.errors import UserError


def digest(*tensors: Tensor) -> str:
    """Return a hash of the shapes, types and values of some tensors, as 32 hexadecimal digits."""
    hasher = hashlib.blake2b(digest_size=16)
    for tensor in tensors:
        hasher.update(repr((tuple(tensor.shape), tensor.dtype)).encode())
        raw_bytes = tensor.detach().cpu().contiguous().view(-1).view(torch.uint8)
        hasher.update(raw_bytes.numpy().data)
    return hasher.hexdigest()


class FeatureCache:
    """A folder with one encoder's features: a file for each image, named by the image's hash.

    Nothing is keyed by path or date, so an entry cannot go stale and any may be deleted.

    Args:
        encoder: The folder's name, which must change whenever the encoder's features would.
    """

    def __init__(self, encoder: str) -> None:
        self.folder = cache_folder() / "features" / encoder
        self.computed = 0
        """How many images were not in the cache."""
        self.read_only = False
        """Whether features that had to be computed are left unwritten."""
        self._is_bypassed = False

    @contextmanager
    def bypassed(self) -> Iterator[None]:
        """Compute every image in the block, and neither read nor write the files."""
        self._is_bypassed = True
        try:
            yield
        finally:
            self._is_bypassed = False

    def get(self, image: Tensor, compute: Callable[[Tensor], Tensor]) -> Tensor:
        """Return an image's stored features. If there are none, compute them and store them."""
        if self._is_bypassed:
            return compute(image)
        path = self.folder / f"{digest(image)}.safetensors"
        with suppress(OSError, SafetensorError):  # the file is absent or corrupt
            return load(path.read_bytes())["features"].to(image.device)
        features = compute(image)
        self.computed += 1
        if not self.read_only:
            self._write(path, features)
        return features

    def _write(self, path: Path, features: Tensor) -> None:
        try:
            with atomic_write(path) as temporary:
                temporary.write_bytes(save({"features": features}))
        except OSError as error:
            raise UserError(
                f"Cannot write features to {self.folder} ({error.strerror}). "
                "Set PIXELDOUBT_CACHE to a writable folder with free space."
            ) from error
