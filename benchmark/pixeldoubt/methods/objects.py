"""A user's own object as a method."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor, nn

from pixeldoubt.common.plugins import users_code
from pixeldoubt.common.seeding import seeded
from pixeldoubt.common.user_code import code_hash
from pixeldoubt.data import Frame, Photo, Spec, Split
from pixeldoubt.data.dataset import LazyMap
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.errors import require
from pixeldoubt.methods.interface import MethodInfo, Request, Signature
from pixeldoubt.methods.outside import ArrayMethod, ArrayReader
from pixeldoubt.models.feature_cache import digest
from pixeldoubt.options import Declared


class ObjectMethod(ArrayMethod):
    """Any object that has `predict(image)`, and perhaps `fit(samples)`.

    Args:
        plugin: The `module:Class(...)` that the object was built from, if it was named by text.
        mapped_to: The data set onto which its classes will be mapped.
    """

    def __init__(
        self,
        instance: Any,
        info: MethodInfo,
        declared: Declared,
        plugin: str | None = None,
        mapped_to: Spec | None = None,
    ) -> None:
        require(
            callable(getattr(instance, "predict", None)) and not isinstance(instance, type),
            f"{instance!r:.80} is no method. Give an object, not a class, with predict(image).",
        )
        kind = type(instance)
        origin = plugin or f"{kind.__module__}:{kind.__name__}"
        info = replace(info, is_opaque=True, plugins=[plugin] if plugin else [])
        name = origin.partition(":")[2]
        super().__init__(info, ArrayReader(info, declared, name, origin, mapped_to=mapped_to))
        self._instance = instance
        self._takes_key = "key" in inspect.signature(instance.predict).parameters

    @property
    def needs_fit(self) -> bool:
        """Whether the object has a `fit`."""
        return callable(getattr(self._instance, "fit", None))

    def fit(self, data: FitData) -> None:
        """Give the object the training split's (image, target) pairs, one for each rater."""

        def read_pair(frame_and_rater: tuple[Frame, int]) -> tuple[Photo, Any]:
            frame, rater = frame_and_rater
            sample = frame.read()
            return sample.image.copy(), sample.targets[rater % len(sample.targets)].copy()

        frames = data.train.frames
        pairs = LazyMap(read_pair, [(x, rater) for x in frames for rater in range(x.raters)])
        with (
            seeded(self.info.device, self.info.seed, "fit"),
            users_code(f"The fit of {self._reader.name}"),
        ):
            self._instance.fit(pairs)

    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        """Predict one image, and return the signature that its samples show."""
        code_hashes = [code_hash(plugin) or "" for plugin in self.info.plugins]
        made_of = [*code_hashes, digest(*self._weights())]
        return self._reader.signature(self.samples(image, request), made_of)

    def _weights(self) -> Iterator[Tensor]:
        """Yield the parameters of the object, and of the networks among its attributes."""
        attributes = getattr(self._instance, "__dict__", {})
        for part in self._instance, *attributes.values():
            if isinstance(part, nn.Module):
                yield from part.parameters()

    def _mappings(self, image: Photo, request: Request) -> Iterator[Mapping[str, Any]]:
        arguments = {"key": request.key} if self._takes_key else {}
        with (
            seeded(self.info.device, self.info.seed, request.id, int(request.flipped)),
            users_code("Its predict"),
        ):
            returned = self._instance.predict(image, **arguments)
            is_single = isinstance(returned, Mapping | Tensor | np.ndarray)
            if is_single or not isinstance(returned, Iterable):
                returned = [returned]
            for named in returned:
                require(
                    isinstance(named, Mapping),
                    f"It is a {type(named).__name__}. Return a mapping, such as {{'logits': ...}} "
                    "or {'mean': ...}, or yield one for each weight sample.",
                )
                yield named
