"""Making a method ready to predict: all that is fitted or measured on its held-out images."""

import json
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from pixeldoubt.common.console import say
from pixeldoubt.common.files import cache_folder, write_text
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.calibrating import fit_calibration
from pixeldoubt.evaluation.loop import score_split
from pixeldoubt.evaluation.measuring import fit_variance, map_thresholds, threshold_frames
from pixeldoubt.evaluation.passes import SplitPass
from pixeldoubt.evaluation.progress import Progress
from pixeldoubt.evaluation.requests import RequestMaker
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.training_data import TrainingData, fit_if_needed, fit_on_photos_if_needed
from pixeldoubt.methods import BaseMethod, PreparedMethod, Request, ValidationFit
from pixeldoubt.methods.memory import SampleMemory
from pixeldoubt.metrics import summed
from pixeldoubt.metrics.glossary import DEFINITIONS_VERSION
from pixeldoubt.options.flags import DataLocation

T = TypeVar("T")


class Validation:
    """Fits a method, and then its variance, its calibration and its thresholds.

    The method predicts each held-out image once: a `SampleMemory` keeps the samples for the steps
    that follow. The thresholds are measured only when they are first asked for, so that a mistake
    in the command is refused before that work. Every rank must make the same calls.

    Args:
        first_image: The first image that will be predicted, with its request.
        trained_on: Hashes of the method's training images, to notice a calibration on them.
        fit_on: The photos on which scores and samplers are fitted; by default the training split.
        limit: The most images on which the threshold of `pavpu` is measured.

    Attributes:
        progress: Where the passes over held-out images save their work. It may be replaced.
        training_data: The data set that the method was trained on.
    """

    def __init__(
        self,
        method: BaseMethod,
        data: TrainingData,
        request_maker: RequestMaker,
        first_image: tuple[Photo, Request],
        trained_on: frozenset[str] = frozenset(),
        fit_on: DataLocation | None = None,
        limit: int | None = None,
        progress: Progress | None = None,
    ) -> None:
        self.progress = progress or Progress()
        self.training_data = data
        self._method = method
        self._data = data.of_predicted_classes()
        self._limit = limit
        self._request_maker = request_maker
        self._trained_on = trained_on
        self._memory = SampleMemory(data.world.size)

        fit_if_needed(method, data)
        seen = fit_on_photos_if_needed(method, data, fit_on)
        for advice in method.info.advice:
            say(advice)
        image, request = first_image
        signature = method.probe(image, request, request_maker.scored_split)
        plain = PreparedMethod(method, signature, ValidationFit(seen=seen))
        self.prepared = self._with_calibration(self._with_variance(plain))
        """The method with its `ValidationFit`."""

    def _with_variance(self, method: PreparedMethod) -> PreparedMethod:
        """Return the method with a constant variance, if it gives a depth without one."""
        lacks_variance = method.missing and "prediction" not in method.missing
        if not lacks_variance or method.info.data.spec.is_anomaly:
            return method
        split = self._validation_split
        if split is None:
            note = (
                f"It gives no variance. To fit one and score its calibration, give {self._needed}."
            )
            return replace(method, fit=replace(method.fit, notes=[note]))

        split.survey.check()
        self._memory.will_repeat(self._validation_requests.values())
        variance = fit_variance(self._pass(method, split, self._validation_requests))
        notes = ["It gives no variance, so one constant was fitted on validation data."]
        notes += self._assumption_about(split)
        seen = {**method.fit.seen, "its variance": split.survey.fingerprint.images}
        return replace(method, fit=ValidationFit(variance, seen=seen, notes=notes))

    def _with_calibration(self, method: PreparedMethod) -> PreparedMethod:
        """Return the method with a stored or a new calibration, if its variant needs one."""
        if not method.info.variant.needs_calibration:
            return method
        require(
            "prediction" not in method.missing,
            "Scores alone cannot be calibrated. Give a prediction too.",
        )
        # A stored calibration is of depths that were not aligned.
        calibration = None if self._data.align else self._method.stored_calibration()
        notes = list(method.fit.notes)
        if calibration is None:
            split, requests = self._calibration_images()
            require(
                not method.missing,
                f"To calibrate a depth without a variance, this needs {self._needed}.",
            )
            split.survey.check()
            self._memory.will_repeat(requests.values())
            calibration = fit_calibration(self._pass(method, split, requests), self._trained_on)
            notes += [note for note in self._assumption_about(split) if note not in notes]
        seen = {**method.fit.seen, "calibration": frozenset(calibration.seen)}
        return replace(method, fit=ValidationFit(method.fit.variance, calibration, seen, notes))

    def _calibration_images(self) -> tuple[ScoredSplit, Mapping[str, Request]]:
        """Return the data set's calibration split or else its validation split, with requests."""
        split = self._data.calibration
        if split is not None and self._method.can_predict(split.split, "calibration"):
            return split, self._request_maker.for_split(split.split, "calibration", scores=False)
        if self._validation_split is None:
            name = self._method.info.predicted.spec.name or "a network of unknown data"
            raise UserError(f"To calibrate {name}, this needs {self._needed}.")
        return self._validation_split, self._validation_requests

    @cached_property
    def mean_uncertainty(self) -> float | None:
        """The threshold of `pavpu`: the mean uncertainty on the validation split, if at hand.

        For a run it is taken at the number of samples with which training validated.
        """
        history = self._method.info.history
        if self.prepared.missing:
            return None
        if history and history.mean_uncertainty is not None and not self._data.align:
            return history.mean_uncertainty
        return self._cached(self._measure_mean_uncertainty, "mean uncertainty", self._limit or 0)

    def _measure_mean_uncertainty(self) -> float | None:
        split = self._validation_split
        if split is None or self._data.has_changed:
            return None
        requests = self._validation_requests
        as_validated = self._method.as_validated()
        if as_validated is self._method:
            method = replace(self.prepared, memory=self._memory)
            self._memory.will_repeat(requests[frame.id] for frame in threshold_frames(split))
        else:  # Its samples are not those that the other steps need.
            method = replace(self.prepared, method=as_validated)
            requests = self._request_maker.for_split(split.split, "validation", scores=False)
        split = split.limited(self._limit)
        held_out = SplitPass(method.under(split.protocol), split, requests, self.progress)
        mean = split.metrics.mean_uncertainty(summed(score_split(held_out, split.basic_statistics)))
        return mean if math.isfinite(mean) else None

    @cached_property
    def map_thresholds(self) -> dict[str, float]:
        """For each map, the value above which a pixel counts as uncertain.

        This is empty if the validation split is not at hand.
        """
        split = self._validation_split
        if split is None:
            return {}
        info = self._method.info

        def measure() -> dict[str, float]:
            return map_thresholds(self._pass(self.prepared, split, self._validation_requests))

        if info.cache_key is None:
            return measure()
        return self._cached(
            measure,
            "map thresholds",
            split.survey.fingerprint.content,
            self.prepared.signature.samples,
            self._request_maker.single_scale,
            info.novelty or "",
            *info.scores,
        )

    def forget_samples(self) -> None:
        """Free the temporary file of held-out samples, once the thresholds have been asked for."""
        self._memory.clear()

    def _cached(self, measure: Callable[[], T], *key: int | str) -> T:
        """Return a measurement from the user's cache folder, or else make it and keep it there."""
        cache_key = self._method.info.cache_key
        if cache_key is None:
            return measure()
        world = self._data.world
        name = hash_of(
            DEFINITIONS_VERSION, self.prepared.identity, cache_key, self._data.align or "", *key
        )
        path = cache_folder() / "validation" / f"{name}.json"
        stored = None
        with suppress(OSError, ValueError):
            stored = json.loads(path.read_bytes())
        stored_on_main = world.gather([stored])[0]
        if stored_on_main is not None:
            return stored_on_main
        measured = measure()
        if measured is not None and world.is_main:
            with suppress(OSError):  # The cache only saves time.
                write_text(path, json.dumps(measured))
        return measured

    @cached_property
    def _validation_split(self) -> ScoredSplit | None:
        """The validation split, if it is at hand and the method has predictions for it."""
        split = self._data.validation
        if split is None or not self._method.can_predict(split.split, "validation"):
            return None
        return split

    @cached_property
    def _validation_requests(self) -> dict[str, Request]:
        """Requests that serve every step. They ask for score maps only of the threshold frames."""
        split = self._validation_split
        assert split is not None
        requests = self._request_maker.for_split(split.split, "validation", scores=False)
        for frame in threshold_frames(split):
            requests[frame.id] = replace(requests[frame.id], scores=True)
        return requests

    def _pass(
        self, method: PreparedMethod, split: ScoredSplit, requests: Mapping[str, Request]
    ) -> SplitPass:
        """Return a pass over a held-out split, under its protocol and with the sample memory."""
        method = replace(method, memory=self._memory).under(split.protocol)
        return SplitPass(method, split, requests, self.progress)

    @property
    def _needed(self) -> str:
        """What the user must give, for a message, when no held-out images are at hand."""
        data = self._method.info.data
        if data.spec.is_anomaly or not data.name:
            return "--trained-on"
        return "the validation split and, for stored predictions, its folder as --validation"

    def _assumption_about(self, split: ScoredSplit) -> list[str]:
        """Return a note that the split is taken to be held out, unless training recorded that."""
        if self._method.info.history is not None or self._method.info.mapped_to:
            return []
        return [
            f"This assumes that it was not trained on the {split.split.name} split. If it was, the "
            "fitted uncertainty is too small."
        ]
