"""A method that is ready to predict, with what has been fitted for it on validation data."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from pixeldoubt.common.resampling import Size, size_of
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo, Protocol
from pixeldoubt.data.files.photos import PhotoSet
from pixeldoubt.errors import require
from pixeldoubt.inference import Prediction, SegmentationPrediction
from pixeldoubt.inference.alignment import Alignment
from pixeldoubt.inference.arrays import arrays_of
from pixeldoubt.inference.bands import JoinedBands, bands
from pixeldoubt.inference.combining import RunningScores, combine_samples
from pixeldoubt.inference.conformal import CONFORMAL, Conformal
from pixeldoubt.inference.postprocessing import Postprocessing, postprocess
from pixeldoubt.inference.recalibration import RECALIBRATIONS
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.methods.calibration import Calibration
from pixeldoubt.methods.interface import BaseMethod, MethodInfo, Request, Signature
from pixeldoubt.methods.memory import SampleMemory


@dataclass(frozen=True)
class ValidationFit:
    """What has been fitted to a method's predictions of held-out images."""

    variance: float | None = None
    """A constant variance, for a depth that comes without one."""
    calibration: Calibration | None = None
    """The recalibration and the conformal thresholds."""
    seen: Mapping[str, frozenset[str]] = field(default_factory=dict)
    """Hashes of the images that were fitted on, by what they were used for."""
    notes: Sequence[str] = ()
    """For the record."""


@dataclass(frozen=True)
class PreparedMethod:
    """A method with its signature and its validation fit. It turns samples into predictions."""

    method: BaseMethod
    signature: Signature
    fit: ValidationFit = field(default_factory=ValidationFit)
    alignment: Alignment | None = None
    """Set by `under`, for a protocol that aligns depth to the ground truth."""
    memory: SampleMemory | None = None
    """Holds the samples of images that will be asked for again."""

    @property
    def info(self) -> MethodInfo:
        """The method's `info`."""
        return self.method.info

    def under(self, protocol: Protocol) -> Self:
        """Return the method with the alignment that a protocol asks for, or with none."""
        if protocol.align is None:
            return replace(self, alignment=None)
        farthest = protocol.depth_range[1] if protocol.depth_range else None
        return replace(self, alignment=Alignment(protocol.align, farthest))

    def samples(self, image: Photo, request: Request) -> Iterable[WeightSample]:
        """Return the method's weight samples of an image."""
        if self.memory is not None:
            return self.memory.samples(self.method, image, request)
        return self.method.samples(image, request)

    def combine(
        self,
        samples: Iterable[WeightSample],
        request: Request,
        size: Size,
        target: Tensor | None = None,
        keep_probabilities: bool = False,
    ) -> Prediction:
        """Post-process an image's samples, and combine them as `combine_samples` does."""
        return combine_samples(
            samples,
            self.signature.task,
            size,
            postprocessing=self.postprocessing,
            target=target,
            image_id=request.id,
            missing=self.missing,
            keep_masks=request.masks,
            keep_probabilities=keep_probabilities,
        )

    def distributions(self, image: Photo, request: Request, target: Tensor) -> Iterator[Any]:
        """Yield the post-processed distribution of each sample, at the size of the target."""
        size = size_of(target)
        decoded = (sample.distribution(size) for sample in self.samples(image, request))
        return postprocess(decoded, self.postprocessing, target, request.id)

    def named_arrays(
        self, samples: Iterable[WeightSample], size: Size | None
    ) -> Iterator[dict[str, Any]]:
        """Yield post-processed samples as a user's method would give them.

        Each comes with the mean of the score maps so far, so the last one has their whole mean.

        Args:
            size: The size of the arrays. By default they keep their own.
        """
        scores = RunningScores(size)
        samples = scores.taken_from(samples)
        if "prediction" in self.missing:
            for _ in samples:
                yield scores.planes
            return
        decoded = (sample.distribution(size) for sample in samples)
        for distribution in postprocess(decoded, self.postprocessing):
            yield arrays_of(distribution) | scores.planes

    def predict(
        self,
        image: Photo | Path | str,
        key: str | None = None,
        probabilities: bool = True,
        view: str = "",
    ) -> Prediction:
        """Return the maps of a photo of any size, at that size and on the CPU.

        They are the maps that `eval` would score.

        Args:
            image: A file, or RGB bytes of shape (H, W, 3).
            key: The image's id; by default a file's name. With the seed, it decides the draws.
            probabilities: Keep the class probabilities. For a camera's photo they take gigabytes.
            view: Tells apart the frames of a video, which share their id.
        """
        if isinstance(image, Path | str):
            path = Path(image)
            image = PhotoSet([path], self.info.levels).read(path)
            key = path.stem if key is None else key
        require(
            image.dtype == "uint8" and image.ndim == 3 and image.shape[2] == 3,
            f"An image must be uint8 RGB of shape (H, W, 3), not {image.dtype} {image.shape}.",
        )
        request = Request(key or "", view=view)
        if "prediction" in self.missing:
            scores = self.combine(self.samples(image, request), request, image.shape[:2])
            return Prediction.from_planes(
                {name: plane.cpu() for name, plane in scores.planes.items()}
            )
        return self._predict_in_bands(image, request, probabilities)

    def _predict_in_bands(self, image: Photo, request: Request, probabilities: bool) -> Prediction:
        size = image.shape[:2]
        conformal = self.conformal
        scores = RunningScores(size)
        joined = JoinedBands(size, torch.device("cpu"))
        for band in bands(scores.taken_from(self.samples(image, request)), size):
            prediction = self.combine(band.samples, request, band.size, keep_probabilities=True)
            parts = prediction.planes
            if conformal is not None:
                parts |= conformal.bounds(prediction)
            if probabilities and isinstance(prediction, SegmentationPrediction):
                parts["probabilities"] = prediction.probabilities
            joined.add(band.rows, parts)

        maps = joined.maps
        whole = Prediction.from_planes(
            maps | {name: plane.cpu() for name, plane in scores.planes.items()}
        )
        if "probabilities" in maps:
            whole = SegmentationPrediction(**vars(whole), probabilities=maps.pop("probabilities"))
        bounds = {name: plane for name, plane in maps.items() if name not in whole.planes}
        return replace(whole, bounds=bounds)

    @property
    def missing(self) -> tuple[str, ...]:
        """The maps that its predictions lack. A fitted variance supplies both uncertainties."""
        return self.signature.missing if self.fit.variance is None else ()

    @property
    def postprocessing(self) -> Postprocessing:
        """The alignment, constant variance and recalibration to apply to each sample."""
        recalibrations = []
        if self.fit.calibration is not None and self.info.variant.recalibrated:
            kind = RECALIBRATIONS[self.signature.task]
            recalibrations.append(kind(**self.fit.calibration.factors))
        return Postprocessing(self.alignment, self.fit.variance, recalibrations)

    @property
    def conformal(self) -> Conformal[Any] | None:
        """Its conformal class sets or depth intervals, if the variant asks for them."""
        variant = self.info.variant
        if self.fit.calibration is None or variant.conformal is None:
            return None
        threshold = self.fit.calibration.threshold(variant.conformal, variant.recalibrated)
        return CONFORMAL[self.signature.task](threshold)

    @property
    def additions(self) -> dict[str, Any]:
        """Everything that sets these predictions apart from the plain method's, for a record."""
        variant = self.info.variant
        additions: dict[str, Any] = {}
        if variant.mirror:
            additions["mirrored"] = True
        if variant.size:
            additions["size"] = list(variant.size)
        if variant.tile:
            additions["tile"] = variant.tile
        if variant.sampler:
            additions["sampler"] = variant.sampler
        if self.fit.variance is not None:
            additions["fitted_variance"] = self.fit.variance
        if self.fit.calibration is not None:
            additions["calibrated_on"] = self.fit.calibration.data
            if variant.recalibrated:
                additions["recalibration"] = self.fit.calibration.factors
        if conformal := self.conformal:
            additions["conformal"] = {"level": variant.conformal, "threshold": conformal.threshold}
        return additions

    @property
    def identity(self) -> str:
        """The signature's `identity`, changed by any `additions`."""
        return self._with_additions(self.signature.identity)

    @property
    def definition(self) -> str:
        """The signature's `definition`, changed by any `additions`."""
        return self._with_additions(self.signature.definition)

    def _with_additions(self, plain_hash: str) -> str:
        additions = self.additions
        return hash_of(plain_hash, json.dumps(additions)) if additions else plain_hash
