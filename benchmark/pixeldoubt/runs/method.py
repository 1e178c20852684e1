"""A run of ours as a method: its weight samples, its scores, and what is stored with it."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.resampling import Size, resample
from pixeldoubt.common.seeding import name_of, seeded
from pixeldoubt.data import Photo, Split
from pixeldoubt.data.fingerprint import combined, fingerprint_of
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.shifts import fraction_of
from pixeldoubt.errors import command_line, require
from pixeldoubt.inference.accumulators import RunningScores
from pixeldoubt.inference.arrays import Arrays
from pixeldoubt.inference.laplace import LastLayerLaplace
from pixeldoubt.inference.prediction import MASKS, NOVELTY
from pixeldoubt.likelihoods.distributions import at_least_single
from pixeldoubt.likelihoods.segmentation import SegmentationLikelihood
from pixeldoubt.methods.base import PLAIN, BaseMethod, Facts, Variant
from pixeldoubt.methods.calibration import Calibration
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.runs.folder import RunFolder
from pixeldoubt.runs.model import Model
from pixeldoubt.runs.scoring import Scores

if TYPE_CHECKING:
    from pixeldoubt.runs.run import Run

_DROPOUT = "dropout"
_MASKS = 20
"""The least number that is sampled for an image."""


class Method(BaseMethod):
    """A run under one way of sampling it.

    Args:
        samples: T, the dropout passes for each member and side; by default the recipe's.
        memory: The MB for a batch of samples, as `MCDropout` takes it.
        scores: Short names or plug-ins; by default the recipe's. Novelty comes beside them.
        fit_novelty: If the run has not stored it, ask for a `fit`. Or else it is left out.
    """

    def __init__(
        self,
        run: "Run",
        samples: int | None = None,
        variant: Variant = PLAIN,
        memory: float | None = None,
        scores: Sequence[str] | None = None,
        fit_novelty: bool = False,
    ) -> None:
        config = run.recipe.eval
        sampler = variant.sampler or config.sampler
        sampler = str(Plugin.named(sampler)) if sampler and sampler != _DROPOUT else None
        variant = variant._replace(sampler=sampler)
        super().__init__(run.recipe.data, run.recipe.seed, run.device, variant)
        self.run, self.levels, self.seen = run, run.levels, dict(run.seen)
        self._passes, self._memory = samples, memory
        self.sample(samples)
        names = (str(Plugin.named(x)) for x in (config.scores if scores is None else scores))
        self.scores = [name for name in dict.fromkeys(names) if name != NOVELTY]
        self.novelty = config.novelty and str(Plugin.named(config.novelty))
        self._scores = [Scores(model, self.scores, self.novelty) for model in run.models]
        self._scores[0].check_names()
        if not (fit_novelty or all(each.has_novelty for each in self._scores)):
            self.novelty, self._scores = None, [Scores(x, self.scores) for x in run.models]
        self.needs_fit = any(x.needs_fit or self._unfitted(x.model) for x in self._scores)

    def sample(self, passes: int | None) -> None:
        """From now on, take so many for each member and side."""
        mirror, *_, tile, sampler = self.variant
        self.predictor = self.run.predictor(passes, mirror, tile, self._memory, sampler)
        self.samples = self.predictor.samples

    def outputs(self, image: Photo, key: str) -> Iterator[Arrays]:
        with ExitStack() as stack:
            for model in self.run.models:
                stack.enter_context(model.network.remembering())
            scores = self._mean_scores(image, key) if self.gives_scores else {}
            for index, output in enumerate(self.predictor.outputs(self.run.input(image), key)):
                masks = self._masks(output, image.shape[:2], key, index) if self.keeps_masks else {}
                yield {"head": output, **scores, **masks}
                scores = {}
                del output  # before the next is made

    def _masks(self, output: Tensor, size: Size, key: str, index: int) -> Arrays:
        """Under noise on the logits, a weight sample gives its share of the masks."""
        likelihood, count = self.run.models[0].likelihood, math.ceil(_MASKS / self.samples)
        assert isinstance(likelihood, SegmentationLikelihood)
        with seeded(self.device, self.seed, key, MASKS, index), torch.no_grad():
            draws = likelihood.sample_logits(at_least_single(output).contiguous(), count) or ()
            masks = [resample(x.softmax(1), size).max(1).indices.to(torch.uint8) for x in draws]
        return {MASKS: torch.stack(masks, dim=1)} if masks else {}

    def _mean_scores(self, image: Photo, key: str) -> Arrays:
        """Over the members, each of which has its own."""
        members = RunningScores(None)
        room = 1 if self.is_compared else self.run.models[0].room_to_zoom(image)
        deque(members(each(image, key, room, self.variant.tile) for each in self._scores), maxlen=0)
        return {name: plane[None, None] for name, plane in members.planes.items()}

    def read(self, outputs: Iterable[Arrays], key: str, size: Size | None) -> Iterator[Any]:
        return self.predictor.read((arrays.pop("head") for arrays in outputs), key, size)

    @property
    def source(self) -> str:
        return self.run.id

    def fit(self, data: FitData) -> None:
        for run, scores in zip(self.run.members or [self.run], self._scores, strict=True):
            model, laplace = run.model, self._unfitted(run.model)
            if not data.world.greatest(scores.needs_fit or bool(laplace)):
                continue
            scores.fit(own := _as_in_training(run, data))
            if laplace:
                state = laplace.learn(model.features, model.likelihood, own)
                model.fitted.keep(self.variant.sampler or "", state, data.world)
        self.needs_fit = False

    def _laplace(self, model: Model) -> LastLayerLaplace | None:
        name = self.variant.sampler
        found = name and Plugin.named(name).name == "laplace" and model.sampler(name, 1).sampler
        return found if isinstance(found, LastLayerLaplace) else None

    def _unfitted(self, model: Model) -> LastLayerLaplace | None:
        return found if (found := self._laplace(model)) and not found.state else None

    @property
    def advice(self) -> list[str]:
        """For the user, and not for a record."""
        is_lacking = self.run.recipe.eval.stores_novelty and not self.novelty
        command = command_line("fit", self.run.folder)
        return [f"This run has no novelty map yet. To add it: {command}"] * bool(is_lacking)

    def start(self, image: Photo, key: str) -> None:
        for model in self.run.models:
            model.check_repeats(image)

    def use_caches(self, read_only: bool) -> list[FeatureCache]:
        is_augmented = Plugin.named(self.variant.sampler or "").name == "tta"  # no view comes twice
        return self.run.use_caches(read_only or is_augmented)

    @property
    def calibration_path(self) -> Path:
        sampler = f"-{name_of(self.variant.sampler)[:8]}" if self.variant.sampler else ""
        name = f"T{self.samples}{'-mirrored' * self.variant.mirror}{sampler}.json"
        return RunFolder(self.run.folder).calibrations / name

    @property
    def sampling_flags(self) -> list[str]:
        """Those that decide which calibration is its own."""
        flags = ["--samples", str(self._passes)] * (self._passes is not None)
        if self.variant.sampler or self.run.recipe.eval.sampler:
            flags += ["--sampler", self.variant.sampler or _DROPOUT]
        return flags + ["--mirror"] * self.variant.mirror

    @cached_property
    def calibration(self) -> Calibration | None:
        if not self.variant.needs_calibration:
            return None
        require(
            self.calibration_path.exists(),
            f"{self.run.folder} has not been calibrated for these weight samples. First run: "
            + command_line("calibrate", self.run.folder, *self.sampling_flags),
        )
        return Calibration.load(self.calibration_path, self.run.id)

    def facts(self, shift: Mapping[str, Any]) -> Facts:
        run, recipe = self.run, self.run.recipe
        is_taught = bool(
            "corruption" in shift and recipe.distill.teacher and recipe.distill.altered
        )
        notes = ["A student has met this kind of corruption; its teacher has not."] * is_taught
        return Facts(
            recipe.name,
            recipe.seed,
            self._description(),
            notes + self._notes(),
            run.training["complete"] and not is_taught,
            run.warnings,
            recipe.essentials(),
            {key: value for key, value in run.training.items() if key != "ids"},
        )

    def _description(self) -> dict[str, Any]:
        run, recipe = self.run, self.run.recipe
        parameters = [p for model in run.models for p in model.parameters()]
        sampler = self.variant.sampler or "mc_dropout" * run.uses_dropout
        sources = filter(None, ["ensemble" * bool(run.members), sampler])
        network = ["module"] if recipe.model.module else ["encoder", "decoder"]
        chosen = [x.state["chosen"].tolist() for x in map(self._laplace, run.models) if x]
        is_snapshot, step = run.training.get("is_snapshot"), run.training["kept_step"]
        return {
            "likelihood": {"name": recipe.likelihood.name, **recipe.likelihood.settings()},
            "weight_samples": " and ".join(sources) or None,
            **{key: getattr(recipe.model, key) for key in network},
            "pretrained": run.pretrained,
            "parameters": sum(p.numel() for p in parameters),
            "trained_parameters": sum(p.numel() for p in parameters if p.requires_grad),
            "variant": [f"snapshot of step {step}"] * bool(is_snapshot) + self.variant.words,
            **({"members": list(map(self._member, run.members))} if run.members else {}),
            **({"novelty": self.novelty} if self.novelty else {}),
            **({"prior_and_temperature": chosen} if chosen else {}),
            **self.additions,
        }

    def _member(self, member: "Run") -> dict[str, Any]:
        """Its `settings` are those in which it differs from the first."""
        common = self.run.recipe.essentials() | {"seed": member.recipe.seed}
        return {
            "run": member.id,
            "seed": member.recipe.seed,
            "kept_step": member.training["kept_step"],
            "is_snapshot": bool(member.training.get("is_snapshot")),
            "settings": {k: x for k, x in member.recipe.essentials().items() if x != common.get(k)},
        }

    def _notes(self) -> list[str]:
        notes, origin = list(self.run.training["notes"]), self.run.training["started_from"]
        if self.samples == 1 and (self.run.uses_dropout or self.variant.sampler):
            draw = f"draw of {self.variant.sampler}" if self.variant.sampler else "dropout mask"
            notes.append(f"One sample is one random {draw}, and has no epistemic uncertainty.")
        if origin and self.run.recipe.distill.teacher:
            notes.append(
                "Its teacher takes {samples} passes. The {seconds:.0f} s that trained the teacher "
                "are not in this run's cost.".format(**origin["teacher"])
            )
        elif origin:
            notes.append(
                "Training started from the weights of {recipe}, after its {kept_step} steps on "
                "{dataset}.".format(**origin)
            )
        return notes


def _as_in_training(run: "Run", data: FitData) -> FitData:
    """With the run's own share of the training split. Both splits must be those that it knows."""

    def known(split: Split, use: str, fingerprint: str) -> Split:
        found = combined(data.all(lambda x: fingerprint_of("", x), split.frames, f"on {use} data"))
        require(
            found.targets == run.training[fingerprint] and found.images <= run.seen[use],
            f"{run.folder} had other images or targets of {split.spec.name} for {use} than these. "
            f"Fit it on its own copy: {command_line('fit', run.folder, '--data.root', 'DIR')}",
        )
        return split

    share = fraction_of(data.train, run.recipe.data.fraction, run.recipe.seed)
    if run.recipe.data.ids:  # whose file may have changed since
        ids = run.ids["training"]
        share = replace(share, frames=[frame for frame in data.train.frames if frame.id in ids])
    validation = cache(lambda: known(data.validation(), "validation", "validation_fingerprint"))
    return FitData(data.world, known(share, "training", "fingerprint"), validation)
