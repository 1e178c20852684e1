"""A run as it is used: its weight samples, and any recalibration and conformal sets on top."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.data import Photo
from pixeldoubt.inference import BasePredictor, Prediction, Recalibrated
from pixeldoubt.inference.conformal import CONFORMAL, Conformal
from pixeldoubt.inference.recalibration import RECALIBRATIONS
from pixeldoubt.runs.calibration import Calibration, check_level, load_calibration
from pixeldoubt.runs.ensembles import describe_members
from pixeldoubt.runs.run import Run
from pixeldoubt.seeding import name_of


class Variant(NamedTuple):
    mirror: bool = False
    recalibrated: bool = False
    conformal: float | None = None
    """The level."""
    tile: int | None = None
    """The greatest side, in pixels, of what the network sees at once."""

    @property
    def needs_calibration(self) -> bool:
        return self.recalibrated or self.conformal is not None

    @property
    def words(self) -> list[str]:
        """What it adds to a method's name."""
        words = [f"tiles of {self.tile}"] * bool(self.tile)
        words += ["mirrored"] * self.mirror + ["recalibrated"] * self.recalibrated
        return words + ([] if self.conformal is None else [f"conformal {self.conformal:g}"])


PLAIN = Variant()


class Method:
    """A run under one way of sampling it.

    Args:
        samples: T, the dropout passes for each member and side; by default the recipe's.
        memory: The MB for a batch of samples, as `MCDropout` takes it.
    """

    def __init__(
        self,
        run: Run,
        samples: int | None = None,
        variant: Variant = PLAIN,
        memory: float | None = None,
    ) -> None:
        self.run, self.variant, self._memory = run, variant, memory
        self.calibration: Calibration | None = None
        self.conformal: Conformal[Any] | None = None
        self._additions: dict[str, Any] = {"mirrored": True} if variant.mirror else {}
        if variant.tile:
            self._additions["tile"] = variant.tile
        if variant.conformal is not None:
            check_level(variant.conformal)
        if variant.needs_calibration:
            self.calibration = load_calibration(run, samples, variant.mirror)
            self._apply(self.calibration)
        self.predictor = self.sampled(samples)

    def sampled(self, samples: int | None) -> BasePredictor:
        """Its predictor, at any T."""
        plain = self.run.predictor(samples, self.variant.mirror, self.variant.tile, self._memory)
        if not (self.calibration and self.variant.recalibrated):
            return plain
        return Recalibrated(plain, RECALIBRATIONS[plain.task](**self.calibration.factors))

    @property
    def id(self) -> str:
        """A hash of the weights, and of whatever this variant does to their predictions."""
        return name_of(self.run.id, json.dumps(self._additions)) if self._additions else self.run.id

    def predict(self, image: Photo | Path | str, key: str | None = None) -> Prediction:
        """As `Run.predict`. Under a conformal level, the maps come with their `bounds`."""
        return self.run.maps_by(self.predictor, image, key, self.conformal)

    def describe(self) -> dict[str, Any]:
        """For the record."""
        run, recipe = self.run, self.run.recipe
        parameters = [p for model in run.models for p in model.parameters()]
        sources = ["ensemble"] * bool(run.members) + ["mc_dropout"] * run.uses_dropout
        network = ["module"] if recipe.model.module else ["encoder", "decoder"]
        is_snapshot, step = run.training.get("is_snapshot"), run.training["kept_step"]
        return {
            "likelihood": {"name": recipe.likelihood.name, **recipe.likelihood.settings()},
            "weight_samples": " and ".join(sources) or None,
            **{key: getattr(recipe.model, key) for key in network},
            "pretrained": run.pretrained,
            "parameters": sum(p.numel() for p in parameters),
            "trained_parameters": sum(p.numel() for p in parameters if p.requires_grad),
            "variant": [f"snapshot of step {step}"] * bool(is_snapshot) + self.variant.words,
            **({"members": describe_members(run)} if run.members else {}),
            **self._additions,
        }

    def _apply(self, calibration: Calibration) -> None:
        task, recalibrated, level = (
            self.run.recipe.spec.task,
            self.variant.recalibrated,
            self.variant.conformal,
        )
        self._additions["calibrated_on"] = calibration.data
        if recalibrated:
            self._additions["recalibration"] = calibration.factors
        if level is not None:
            self.conformal = CONFORMAL[task](calibration.threshold(level, recalibrated))
            self._additions["conformal"] = {"level": level, "threshold": self.conformal.threshold}
