"""A run as a method: its networks, with what its training recorded and its folder stores."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.data import Photo, Split
from pixeldoubt.data.checks.fingerprint import combine_fingerprints, fingerprint_of
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.shifts import fraction_of
from pixeldoubt.errors import command_line, require
from pixeldoubt.inference import Prediction
from pixeldoubt.inference.laplace import LastLayerLaplace
from pixeldoubt.methods import NetworkMethod, PreparedMethod, ValidationFit
from pixeldoubt.methods.calibration import Calibration
from pixeldoubt.methods.interface import (
    DROPOUT,
    Description,
    MethodInfo,
    Request,
    Signature,
    TrainingHistory,
)
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.options.variant import PLAIN, Variant
from pixeldoubt.runs.description import describe_run
from pixeldoubt.runs.folder import Entry, RunFolder
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.run import Run


class Method(NetworkMethod):
    """A run under one way of sampling it.

    Args:
        samples: Dropout passes for each ensemble member, and again for its mirror image. The
            default is the recipe's.
        memory: The MB for a batch of samples, as `MCDropout` takes it.
        scores: Short names or plug-ins; by default the recipe's. The novelty map comes as well.
        fit_novelty: Fit the novelty map if the run has not stored it. Otherwise it is left out.
    """

    def __init__(
        self,
        run: Run,
        samples: int | None = None,
        variant: Variant = PLAIN,
        memory: float | None = None,
        scores: Sequence[str] | None = None,
        fit_novelty: bool = False,
    ) -> None:
        networks = run.networks(samples, variant, memory, scores, fit_novelty)
        super().__init__(_with_history(networks.info, run), networks.members, run.id)
        self.run = run
        self._asked_samples = samples
        self._asked_variant = variant
        self._memory = memory

    def predict(
        self, image: Photo | Path | str, key: str | None = None, probabilities: bool = True
    ) -> Prediction:
        """Return the maps of a photo of any size, at that size and on the CPU.

        Args:
            image: A file, or RGB bytes of shape (H, W, 3).
            key: The image's id; by default a file's name. With the seed, it decides the draws.
            probabilities: Keep the class probabilities. For a camera's photo they take gigabytes.
        """
        return self._prepared().predict(image, key, probabilities)

    def arrays(
        self, image: Photo, key: str = "", size: Size | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield the weight samples as a user's method would, at `size` or else at the head's."""
        return self._prepared().named_arrays(self.samples(image, Request(key)), size)

    def _prepared(self) -> PreparedMethod:
        calibration = self.stored_calibration() if self.info.variant.needs_calibration else None
        return PreparedMethod(self, self.signature, ValidationFit(calibration=calibration))

    @property
    def needs_fit(self) -> bool:
        """Whether a score or a Laplace approximation has not been stored with the run."""
        return any(self._member_needs_fit(index) for index in range(len(self.members)))

    def fit(self, data: FitData) -> None:
        """Fit what each member lacks, on its own share of the data, and store it with the run."""
        for index, run in enumerate(self.run.members or [self.run]):
            if not data.world.greatest(self._member_needs_fit(index)):
                continue
            own_data = _as_in_training(run, data)
            if (scores := self.members[index].scores) is not None:
                scores.fit(own_data)
            laplace = self._laplace_of(run.model)
            if laplace is not None and not laplace.state:
                state = laplace.fit_state(run.model.features, run.model.likelihood, own_data)
                run.model.fitted.keep(str(self.info.variant.sampler), state, data.world)

    def _member_needs_fit(self, index: int) -> bool:
        scores = self.members[index].scores
        if scores is not None and scores.needs_fit:
            return True
        laplace = self._laplace_of(self.run.models[index])
        return laplace is not None and not laplace.state

    def _laplace_of(self, model: Model) -> LastLayerLaplace | None:
        if self._sampler_name != "laplace":
            return None
        sampler = model.sampler(str(self.info.variant.sampler), 1).sampler
        assert isinstance(sampler, LastLayerLaplace)
        return sampler

    @property
    def _sampler_name(self) -> str:
        """The sampler's name without its settings."""
        return Plugin.named(self.info.variant.sampler or DROPOUT).name

    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        """Check that the seed decides the output of a user's own module."""
        for model in self.run.models:
            model.check_repeats(image)
        return self.signature

    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        """Return the run's recipe and training, and what a Laplace approximation has chosen."""
        description = describe_run(self.run, self.info, self.sample_count, shift)
        laplaces = [self._laplace_of(model) for model in self.run.models]
        chosen = [laplace.state["chosen"].tolist() for laplace in laplaces if laplace is not None]
        if chosen:
            description.method["prior_and_temperature"] = chosen
        return description

    def as_validated(self) -> "Method":
        """Return the method with the recipe's `train.validation_samples`."""
        samples = self.run.recipe.train.validation_samples
        return Method(self.run, samples, self._asked_variant, self._memory, scores=())

    def training_log(self) -> list[Entry]:
        """Return the run's log."""
        return self.run.log()

    def use_caches(self, read_only: bool) -> list[FeatureCache]:
        """Turn on the feature caches. An augmented view never comes twice, and is not added."""
        return self.run.use_caches(read_only or self._sampler_name == "tta")

    def stored_calibration(self) -> Calibration:
        """Return what `calibrate` has stored for these samples. Without it, the run is refused."""
        command = command_line("calibrate", self.run.folder, *self.sampling_flags)
        require(
            self.calibration_path.exists(),
            f"{self.run.folder} has not been calibrated for these weight samples. First run: "
            f"{command}",
        )
        return Calibration.load(self.calibration_path, self.run.id)

    @property
    def calibration_path(self) -> Path:
        """The file of the calibration for this number of samples, mirroring and sampler."""
        variant = self.info.variant
        parts = [f"T{self.sample_count}"]
        if variant.mirror:
            parts.append("mirrored")
        if variant.sampler:
            parts.append(hash_of(variant.sampler)[:8])
        return RunFolder(self.run.folder).calibrations / f"{'-'.join(parts)}.json"

    @property
    def sampling_flags(self) -> list[str]:
        """The command-line flags that select this method's calibration."""
        variant = self.info.variant
        flags = []
        if self._asked_samples is not None:
            flags += ["--samples", str(self._asked_samples)]
        if variant.sampler or self.run.recipe.eval.sampler:
            flags += ["--sampler", variant.sampler or DROPOUT]
        if variant.mirror:
            flags.append("--mirror")
        return flags


def _with_history(info: MethodInfo, run: Run) -> MethodInfo:
    """Return the info of a run's networks, with what the run knows of its training."""
    recipe = run.recipe
    fingerprint = run.training["validation_fingerprint"]
    # Conformal sets change no map, so they leave the mean uncertainty as training measured it.
    is_as_trained = info.variant._replace(conformal=None) == PLAIN
    history = TrainingHistory(
        seen=run.seen,
        seen_ids=run.ids,
        validation_fingerprint=fingerprint,
        mean_uncertainty=run.training.get("validation_doubt") if is_as_trained else None,
        class_shares=run.training.get("class_shares", ()),
    )
    names = [*info.scores, info.novelty, info.variant.sampler]
    plugins = [name for name in names if name and ":" in name]
    advice = []
    if recipe.eval.stores_novelty and not info.novelty:
        command = command_line("fit", run.folder)
        advice.append(f"This run has no novelty map yet. To add it: {command}")
    return replace(
        info,
        history=history,
        default_metrics=recipe.eval.metrics,
        plugins=plugins,
        cache_key=None if plugins else hash_of(json.dumps(recipe.essentials()), fingerprint),
        depth_scale="metres",
        advice=advice,
    )


def _as_in_training(run: Run, data: FitData) -> FitData:
    """Return the run's own share of the training split, and its validation split.

    Each is refused unless it holds the images and targets that the run was trained with.
    """

    def checked(split: Split, use: str, stored_fingerprint: str) -> Split:
        # Only the hashes of targets and images are compared, and those do not depend on an id.
        per_image = data.map_all_frames(
            lambda sample: fingerprint_of("", sample), split.frames, f"on {use} data"
        )
        fingerprint = combine_fingerprints(per_image)
        require(
            fingerprint.targets == stored_fingerprint and fingerprint.images <= run.seen[use],
            f"The {use} images or targets of {split.spec.name} differ from those that {run.folder} "
            "was trained with. Fit it on the original copy: "
            f"{command_line('fit', run.folder, '--data.root', 'DIR')}",
        )
        return split

    @cache
    def validation() -> Split:
        return checked(data.validation(), "validation", run.training["validation_fingerprint"])

    share = fraction_of(data.train, run.recipe.data.fraction, run.recipe.seed)
    if run.recipe.data.ids:  # The file of ids may have changed, so the run's own list is used.
        ids = run.ids["training"]
        share = replace(share, frames=[frame for frame in data.train.frames if frame.id in ids])
    return FitData(data.world, checked(share, "training", run.training["fingerprint"]), validation)
