"""A run of ours as a method: its weight samples, its scores, and what is stored with it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.resampling import Size
from pixeldoubt.common.seeding import name_of
from pixeldoubt.data import Photo, Sample
from pixeldoubt.errors import command_line, require
from pixeldoubt.inference.arrays import Arrays
from pixeldoubt.methods.base import PLAIN, BaseMethod, Facts, Variant
from pixeldoubt.methods.calibration import Calibration
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.runs.folder import RunFolder
from pixeldoubt.runs.scoring import RunScores

if TYPE_CHECKING:
    from pixeldoubt.runs.run import Run


class Method(BaseMethod):
    """A run under one way of sampling it.

    Args:
        samples: T, the dropout passes for each member and side; by default the recipe's.
        memory: The MB for a batch of samples, as `MCDropout` takes it.
        scores: Short names or plug-ins; by default the recipe's.
    """

    def __init__(
        self,
        run: "Run",
        samples: int | None = None,
        variant: Variant = PLAIN,
        memory: float | None = None,
        scores: Sequence[str] | None = None,
    ) -> None:
        config = run.recipe.eval
        sampler = variant.sampler or config.sampler
        variant = variant._replace(sampler=sampler and str(Plugin.named(sampler)))
        super().__init__(run.recipe.data, run.recipe.seed, run.device, variant)
        self.run, self.levels, self.seen = run, run.levels, dict(run.seen)
        self._passes, self._memory = samples, memory
        self.sample(samples)
        self._scores = RunScores(config.scores if scores is None else scores, run.models)
        self.scores, self.needs_fit = self._scores.names, self._scores.needs_fit

    def sample(self, passes: int | None) -> None:
        """From now on, take so many for each member and side."""
        mirror, *_, tile, sampler = self.variant
        self.predictor = self.run.predictor(passes, mirror, tile, self._memory, sampler)
        self.samples = self.predictor.samples

    def outputs(self, image: Photo, key: str) -> Iterator[Arrays]:
        scores = self._scores(image, key)
        for output in self.predictor.outputs(self.run.input(image), key):
            yield {"head": output, **scores}
            scores = {}
            del output  # before the next is made

    def read(self, outputs: Iterable[Arrays], key: str, size: Size | None) -> Iterator[Any]:
        return self.predictor.read((arrays.pop("head") for arrays in outputs), key, size)

    @property
    def source(self) -> str:
        return self.run.id

    def fit(self, samples: Sequence[Sample]) -> None:
        self._scores.fit(samples)

    def start(self, image: Photo, key: str) -> None:
        for model in self.run.models:
            model.check_repeats(image)

    def use_caches(self, read_only: bool) -> list[FeatureCache]:
        return self.run.use_caches(read_only)

    @property
    def calibration_path(self) -> Path:
        sampler = f"-{name_of(self.variant.sampler)[:8]}" if self.variant.sampler else ""
        name = f"T{self.samples}{'-mirrored' * self.variant.mirror}{sampler}.json"
        return RunFolder(self.run.folder).calibrations / name

    @property
    def sampling_flags(self) -> list[str]:
        """Those that decide which calibration is its own."""
        flags = ["--samples", str(self._passes)] * (self._passes is not None)
        flags += ["--sampler", self.variant.sampler] if self.variant.sampler else []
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
            run.training,
        )

    def _description(self) -> dict[str, Any]:
        run, recipe = self.run, self.run.recipe
        parameters = [p for model in run.models for p in model.parameters()]
        sampler = self.variant.sampler or "mc_dropout" * run.uses_dropout
        sources = filter(None, ["ensemble" * bool(run.members), sampler])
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
            **({"members": list(map(self._member, run.members))} if run.members else {}),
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
        if self.samples == 1 and self.run.uses_dropout and not self.variant.sampler:
            notes.append("One sample is one random dropout mask, and has no epistemic uncertainty.")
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
