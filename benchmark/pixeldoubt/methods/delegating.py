"""The base of a method that adds something to another."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from typing_extensions import override

from pixeldoubt.data import Photo, Split
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.errors import UserError
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.methods.interface import (
    BaseMethod,
    Description,
    MethodInfo,
    Request,
    Role,
    Signature,
)
from pixeldoubt.models.feature_cache import FeatureCache


class DelegatingMethod(BaseMethod):
    """A method that passes every call on to an `inner` one. A subclass overrides what it changes.

    It has no stored calibration, because that is of the inner method's predictions.
    """

    def __init__(self, inner: BaseMethod, info: MethodInfo) -> None:
        super().__init__(info)
        self.inner = inner

    @property
    @override
    def needs_fit(self) -> bool:
        return self.inner.needs_fit

    @override
    def fit(self, data: FitData) -> None:
        self.inner.fit(data)

    @property
    @override
    def needs_photos(self) -> bool:
        return self.inner.needs_photos

    @override
    def fit_on_photos(self, data: FitData) -> None:
        self.inner.fit_on_photos(data)

    @override
    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        return self.inner.probe(image, request, split)

    @override
    def samples(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        return self.inner.samples(image, request)

    @override
    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        return self.inner.describe(split, shift)

    @override
    def can_predict(self, split: Split, role: Role) -> bool:
        return self.inner.can_predict(split, role)

    @override
    def stored_hash(self, request: Request) -> str:
        return self.inner.stored_hash(request)

    @override
    def training_log(self) -> Sequence[dict[str, Any]]:
        return self.inner.training_log()

    @override
    def use_caches(self, read_only: bool) -> list[FeatureCache]:
        return self.inner.use_caches(read_only)

    @override
    def not_finite_error(self, request: Request) -> UserError:
        return self.inner.not_finite_error(request)
