"""Methods that were not trained here. They give named arrays, and each of those is checked."""

import inspect
import json
import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pixeldoubt.common.plugins import users_code
from pixeldoubt.common.precision import moved
from pixeldoubt.common.resampling import Size
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import name_of, seeded
from pixeldoubt.data import Frame, Photo, Split
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.dataset import Mapped
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.errors import blaming, require
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.arrays import (
    MOST_SAMPLES,
    Arrays,
    Form,
    check_upright,
    classes_in,
    distribution_of,
    unstacked,
)
from pixeldoubt.inference.prediction import MASKS, SCORE
from pixeldoubt.methods.base import BaseMethod, Facts, Use, Variant
from pixeldoubt.models.feature_cache import digest


@dataclass(frozen=True)
class Declared:
    """What its author says of a method from outside. None is not stated."""

    name: str | None = None
    """In records (default: that of its class, model or folder)."""
    seed: int | None = None
    """Of its training, and of its draws here (default: 0)."""
    pretrained: bool | None = None
    """Whether it descends from published weights."""
    parameters: int | None = None
    """How many it has."""
    seconds_per_image: float | None = None
    """What it takes, for stored predictions. Any other method is timed."""

    def __post_init__(self) -> None:
        costs = {"--parameters": self.parameters, "--seconds-per-image": self.seconds_per_image}
        for flag, cost in costs.items():
            require(cost is None or 0 < cost < math.inf, f"{flag} must be positive, not {cost}.")


class OutsideMethod(BaseMethod):
    """Its first image shows what it gives, and every other must be like that one."""

    origin: str | None = None
    """The class or the model that it was named by, which no reader of a record imports."""
    inputs: str | None = None
    """A hash of the files that it is made from, where a study must notice that they change."""
    code: str | None = None
    """A hash of the user's code, if it was named as `module:Class`."""
    form: Form

    def __init__(
        self,
        name: str,
        declared: Declared,
        data: DataConfig,
        device: torch.device,
        variant: Variant,
    ) -> None:
        super().__init__(data, declared.seed or 0, device, variant)
        self.name, self.declared = declared.name or name, declared
        self.notes: list[str] = []
        self._classes = None if data.spec.is_anomaly else len(data.spec.classes)
        """0 is for depth. On anomalies, the method may predict what it likes."""

    @abstractmethod
    def _given(self, image: Photo, key: str, side: int) -> Iterator[Mapping[str, Any]]:
        """Its own mappings, each of one or more samples. Side 1 is the mirror image."""

    def _place(self, key: str) -> str:
        return f"the output of {self.name} for the image '{key}'"

    def start(self, image: Photo, key: str) -> None:
        self._first, hashes = self._place(key), []
        for form, arrays in self._samples(image, key):
            self.form = form
            hashes.append(digest(*arrays.values()))
        self.samples = len(hashes)
        names = without_secrets([self.name, self.origin or ""])
        self._source = name_of(*names, str(self.form), *hashes)
        self.missing = self.form.missing(self.samples)
        require(
            not (self.data.spec.is_anomaly and self._classes == 2)
            or any(name.startswith(SCORE) for name in self.form.names),
            f"{self.name} gives two classes, whose entropy would be scored. If one is 'anomaly', "
            "give its probability as score_NAME. If not, say what they are with --trained-on.",
        )

    @property
    def source(self) -> str:
        return self._source

    @property
    def definition(self) -> str:
        names = without_secrets([self.name, self.origin or ""])
        weights = digest(*self._weights())
        additions = json.dumps(self.additions)
        return name_of(*names, self.code or "", weights, self.seed, str(self.form), additions)

    def _weights(self) -> Iterable[Tensor]:
        """Return the tensors of its networks."""
        return ()

    @property
    def score_names(self) -> list[str]:
        own = [name.removeprefix(SCORE) for name in self.form.names if name.startswith(SCORE)]
        return [*super().score_names, *own]

    def outputs(self, image: Photo, key: str) -> Iterator[Arrays]:
        count = 0
        for form, arrays in self._samples(image, key):
            self._require_alike(key, str(form), str(self.form))
            count += 1
            yield {name: x for name, x in arrays.items() if name != MASKS or self.keeps_masks}
        self._require_alike(key, f"{count} sample(s)", f"{self.samples} sample(s)")

    def read(self, outputs: Iterable[Arrays], key: str, size: Size | None) -> Iterator[Any]:
        return (distribution_of(arrays, self.form.family, size) for arrays in outputs)

    def __call__(
        self,
        image: Photo,
        key: str,
        target: Tensor | None = None,
        size: Size | None = None,
        outputs: Iterable[Arrays] | None = None,
    ) -> Prediction:
        found = super().__call__(image, key, target, size, outputs)
        require(
            found.is_finite,
            f"In {self._place(key)}: Its depth or its variance overflows. Check their units and "
            "the family.",
        )
        return found

    def facts(self, shift: Mapping[str, Any]) -> Facts:
        shown = {"source": self.origin, "inputs": self.inputs, "family": self.form.family}
        method = {
            "epistemic_given": "epistemic" in self.form.names,
            **{name: value for name, value in shown.items() if value},
            "pretrained": self.declared.pretrained,
            "parameters": self.declared.parameters,
            "variant": self.variant.words,
        }
        return Facts(self.name, self.seed, method | self.additions, list(self.notes))

    def _samples(self, image: Photo, key: str) -> Iterator[tuple[Form, Arrays]]:
        count = 0
        with blaming(self._place(key)):
            for side, photo in enumerate([image, image[:, ::-1]][: 1 + self.variant.mirror]):
                for given in self._given(photo.copy(), key, side):  # which it may write to
                    if self._classes is None:
                        self._classes = classes_in(given)
                        self.task = "segmentation" if self._classes else "depth"
                    used = {k: x for k, x in given.items() if k != MASKS or self.meets_raters}
                    form, samples = unstacked(used, self._classes, image.shape[:2])
                    for arrays in samples:
                        count += 1
                        require(count <= MOST_SAMPLES, f"It has over {MOST_SAMPLES} samples.")
                        check_upright(arrays, image.shape[:2])
                        placed = {name: moved(x, self.device) for name, x in arrays.items()}
                        yield form, {k: x.flip(-1) for k, x in placed.items()} if side else placed
            require(count > 0, "It has no sample.")

    def _require_alike(self, key: str, found: str, first: str) -> None:
        require(
            found == first,
            f"In {self._place(key)}: It has {found}, and {self._first} has {first}. Give the same "
            "for every image and sample.",
        )


class ObjectMethod(OutsideMethod):
    """Any object that can `predict(image)`, and perhaps `fit(samples)` first."""

    is_opaque = True

    def __init__(
        self,
        given: Any,
        declared: Declared,
        data: DataConfig,
        device: torch.device,
        variant: Variant,
    ) -> None:
        name = type(given).__name__
        require(
            callable(getattr(given, "predict", None)) and not isinstance(given, type),
            f"{given!r:.80} is no method. Give an object, not a class, with predict(image).",
        )
        super().__init__(name, declared, data, device, variant)
        self._object, self.origin = given, f"{type(given).__module__}:{name}"
        self.needs_fit = callable(getattr(given, "fit", None))
        self._takes_key = "key" in inspect.signature(given.predict).parameters
        self._splits: dict[Use, str] = {}
        self._scored_ids: set[str] = set()

    def takes(self, split: Split, use: Use) -> bool:
        self._splits[use] = f"{split.spec.name}/{split.name}"
        if use == "scored":
            self.will_predict(frame.id for frame in split.frames)
        return True

    def will_predict(self, keys: Iterable[str]) -> None:
        self._scored_ids = set(keys)

    def fit(self, data: FitData) -> None:
        def pair(place: tuple[Frame, int]) -> tuple[Photo, Any]:
            sample = place[0].read()
            return sample.image.copy(), sample.targets[place[1] % len(sample.targets)].copy()

        pairs = Mapped(pair, [(x, rater) for x in data.train.frames for rater in range(x.raters)])
        with seeded(self.device, self.seed, "fit"), users_code(f"The fit of {self.name}"):
            self._object.fit(pairs)

    def _weights(self) -> Iterator[Tensor]:
        for part in self._object, *getattr(self._object, "__dict__", {}).values():
            if isinstance(part, nn.Module):
                yield from part.parameters()

    def _given(self, image: Photo, key: str, side: int) -> Iterator[Mapping[str, Any]]:
        # A method that caches by key must never meet two different images under one key.
        parts = [self._own(key), self.view, "mirrored" if side else ""]
        arguments = {"key": "+".join(filter(None, parts))} if self._takes_key else {}
        with seeded(self.device, self.seed, key, side), users_code("Its predict"):
            found = self._object.predict(image, **arguments)
            is_several = isinstance(found, Iterable) and not isinstance(found, _SINGLE)
            for each in found if is_several else [found]:
                require(
                    isinstance(each, Mapping),
                    f"It is a {type(each).__name__}. Return a mapping, such as {{'logits': ...}} "
                    "or {'mean': ...}, or yield one for each weight sample.",
                )
                yield each

    def _own(self, key: str) -> str:
        """An id that no other image has, for a method that looks things up by it."""
        split = self._splits.get(self._use)
        if split == self._splits.get("scored") or key not in self._scored_ids:
            return key
        return f"{split}/{key}"


_SINGLE = Mapping, Tensor, np.ndarray
