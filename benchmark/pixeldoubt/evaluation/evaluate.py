"""Evaluating a run, on its own data or under a shift."""

import copy
import math
import statistics
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pixeldoubt.console import say
from pixeldoubt.data import Copy, Split, load_spec, open_copy
from pixeldoubt.data.corruptions import Corruption
from pixeldoubt.data.sample import evenly
from pixeldoubt.data.shifts import all_unseen, corrupted, without_classes, without_targets
from pixeldoubt.data.spec import OwnSpec
from pixeldoubt.data.survey import Survey, images_in
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.assessment import EXAMPLES, Assessment, Result
from pixeldoubt.evaluation.export import exporting
from pixeldoubt.evaluation.home import Home
from pixeldoubt.evaluation.scoring import predicting, suite_for
from pixeldoubt.files import check_writable
from pixeldoubt.locking import locked_by
from pixeldoubt.runs import Method, Run, Variant
from pixeldoubt.runs.method import PLAIN

_MOST_TIMED = 5
_NO_VALIDATION = "pavpu needs this run's validation data, which is not at hand."
_CHANGED_DATA = (
    "The validation data reads otherwise than when this run was trained. If you have since "
    "corrected its files or their description, the run has learnt the fault: train it again."
)
_UNKNOWN_DATA = (
    "This is taken for the run's own data set by its name alone. If it is another, give it its own "
    "`name`, so that it counts as a shift."
)


class Evaluation(Assessment):
    """A run, a split, a protocol and a number of samples.

    Args:
        split: By default, the one that the data set's scores are reported on.
        dataset: A name or a YAML file; by default, the one that the run was trained on. If its
            targets are not of the run's kind, only its images are used.
        root: Its folder; by default the one that the run was trained from.
        protocol: By default, the data set's first.
        samples: The dropout passes for each member and side; by default the recipe's.
        examples: How many images are kept to be looked at.
        export: A folder for the weight samples of each image, as `score` reads them.
        variant: Mirroring, tiles, recalibration and a conformal level.
        memory: The MB for a batch of samples, as `MCDropout` takes it.
    """

    def __init__(
        self,
        run: Run,
        split: str | None = None,
        dataset: str | None = None,
        root: str | None = None,
        protocol: str | None = None,
        samples: int | None = None,
        world: World | None = None,
        examples: int = EXAMPLES,
        export: Path | None = None,
        variant: Variant = PLAIN,
        memory: float | None = None,
    ) -> None:
        trained_on, (dataset, root) = run.recipe.spec, run.data_source(dataset, root)
        spec, world = load_spec(dataset), world or World(run.device)
        rules = spec.protocol(protocol)
        self._labels_apply = (spec.task, spec.classes) == (trained_on.task, trained_on.classes)
        self._is_foreign = spec.name != trained_on.name
        require(
            self._labels_apply or self._is_foreign,
            f"The task or the classes of {spec.name} have changed since this run was trained. "
            "Restore them, or give the changed data set another name.",
        )
        self.run, self._log, self._export = run, run.log(), export
        self.method = Method(run, samples, variant, memory)
        self.samples = self.method.predictor.samples
        self._corruption: Corruption | None = None
        self._keeps_features = True
        found = open_copy(dataset, root, None if self._is_foreign else run.levels)
        for remark in found.remarks:
            say(remark)
        chosen = found.split(split or spec.reported_split)
        super().__init__(chosen, rules, world, examples, self._labels_apply)
        for model in run.models:
            model.check_repeats(chosen.frames[0].read().image)
        if isinstance(spec, OwnSpec) and not self._is_foreign:
            self._is_foreign = self._is_a_namesake(found, (dataset, root))
        self._home = Home(self.method, world, None if self._is_foreign else found)
        if isinstance(spec, OwnSpec) and not self._is_foreign and self._home.has_changed:
            self._doubts.append(_CHANGED_DATA)
        self._familiar_frames = self._own_frames() if self._is_foreign else set()
        if len(self._familiar_frames) == len(chosen.frames):  # its own data, under another name
            self._is_foreign = False
            require(
                self._labels_apply,
                f"{spec.name} has the photos of {trained_on.name}, which this run was trained on, "
                "so they are no shift; and its targets are not of the run's kind. Nothing is left "
                "to score. Choose another --dataset.",
            )

        if self._labels_apply:
            self.split = without_classes(self.split, run.recipe.data.held_out)
        else:
            self.split = without_targets(self.split, trained_on)
        if self._is_foreign:
            self.split = all_unseen(self.split, but=self._familiar_frames)

    def _is_a_namesake(self, found: Copy, source: tuple[str, str | None]) -> bool:
        """Whether a file of the name of the run's own, in another place, is of other photos."""
        data = self.run.recipe.data
        if source == (data.name, data.root):
            return False
        validation = images_in(found, found.spec.validation_split, self.world)
        if not validation:
            self._doubts.append(_UNKNOWN_DATA)
        return bool(validation) and not any(validation & seen for seen in self.run.seen.values())

    def _own_frames(self) -> set[str]:
        """The ids of those that are of the run's own data set, whatever this one is called."""
        reported, readings = self._home.reported, self._survey.readings
        known = frozenset().union(*self.run.seen.values())
        known |= reported.fingerprint.images if reported else frozenset()
        is_a_copy = self.split.spec.shares_files(self.run.recipe.spec)
        return {x.frame_id for x in readings if is_a_copy or x.fingerprint.images <= known}

    def under(self, corruption: Corruption, *, keep_features: bool = False) -> Self:
        """The same evaluation, with every image damaged.

        Args:
            keep_features: Add the damaged images to the feature cache, for other runs to meet.
        """
        other = copy.copy(self)
        other._keeps_features = keep_features
        other._corruption, other.split = corruption, corrupted(self.split, corruption)
        return other

    @property
    def source(self) -> str:
        return self.method.id

    @property
    def shift(self) -> dict[str, Any] | None:
        shift: dict[str, Any] = {}
        if self._is_foreign:
            shift["trained_on"] = self.run.recipe.spec.name
        if held_out := self.run.recipe.data.held_out:
            shift["held_out"] = held_out
        if self._corruption:
            shift |= {"corruption": self._corruption.name, "severity": self._corruption.severity}
        return shift or None

    @property
    def default_folder(self) -> Path:
        name = "{dataset}-{split}-{protocol}-T{samples}".format(**self.identity)
        words = (word.replace(" ", "") for word in self.method.variant.words)
        parts = name, *words, *([str(self._corruption)] if self._corruption else [])
        return self.run.folder / "eval" / "-".join(parts)

    def perform(self) -> Result:
        with ExitStack() as stack:
            if self._export:
                check_writable(self._export, "--export")
                stack.enter_context(locked_by(self.world, self._export, "--export"))
            return self._perform()

    def _perform(self) -> Result:
        run, predictor, start = self.run, self.method.predictor, time.perf_counter()
        predict = plain = predicting(run, predictor)
        reported = self._home.reported if self._is_foreign else None
        familiar, facts = reported and reported.split, self._facts(reported)
        if self._export:
            origin = self.identity | {"complete": facts["complete"]}
            predict = exporting(self._export, self.split, run, predictor, origin)

        caches = run.use_caches(not (self.world.is_first_on_node and self._keeps_features))
        threshold = facts["pavpu_threshold"] = self._home.mean_doubt if self._labels_apply else None
        if self._labels_apply and threshold is None:
            facts["notes"].append(_NO_VALIDATION)
        shares = self.run.training.get("class_shares", ())
        suite = suite_for(self.split.spec, self.protocol, threshold, shares)
        if self.method.conformal:
            suite.score_sets(self.method.conformal)
        result = self._measure(suite, predict, facts, (familiar, plain) if familiar else None)

        cost = result.record["cost"]
        computed = sum(self.world.gather([sum(cache.computed for cache in caches)]))
        cost["seconds"] = round(time.perf_counter() - start, 1)
        cost["features_computed"] = computed if caches else None
        for cache in caches:
            cache.bypassed = True
        cost["seconds_per_image"] = self._seconds_per_image()
        return replace(result, log=self._log)

    def _seconds_per_image(self) -> float:
        """The median time from a decoded photo to its maps, on some of the images."""
        frames, times = self.split.frames, []
        for frame in evenly(frames, min(math.ceil(len(frames) / 20), _MOST_TIMED)):
            sample, start = frame.read(), time.perf_counter()
            size = sample.target.shape[0], sample.target.shape[1]
            self.method.predictor(self.run.input(sample.image), size=size).total.cpu()
            times.append(time.perf_counter() - start)
        return float(f"{statistics.median(times):.3g}")

    def _facts(self, reported: Survey | None) -> dict[str, Any]:
        run, calibration, leaks = self.run, self.method.calibration, self._leaks()
        familiar = negatives = None
        if reported:
            familiar = reported.split
            negatives = {"split": familiar.name, "fingerprint": reported.fingerprint.targets}
        return {
            "recipe": run.recipe.name,
            "seed": run.recipe.seed,
            "complete": run.training["complete"]
            and (not calibration or calibration.complete)
            and not leaks
            and (familiar or self.split).complete,
            "notes": [*leaks, *self._notes(familiar), *self._calibration_notes()],
            "warnings": run.warnings,
            "method": self.method.describe(),
            "settings": run.recipe.essentials(),
            "training": run.training,
            "familiar": negatives,
            "cost": {},
        }

    def _leaks(self) -> list[str]:
        """What the run has met before, though the name of the split or the shift says otherwise."""
        own = {"training": "train", "validation": self.split.spec.validation_split}
        seen = dict(self.run.seen)
        if calibration := self.method.calibration:
            seen["calibration"] = frozenset(calibration.seen)
        distill = self.run.recipe.distill
        is_taught = bool(self._corruption and distill.teacher and distill.altered)
        return ["A student has met this kind of corruption; its teacher has not."] * is_taught + [
            f"{count} of these images were used for {use}, which flatters the scores."
            for use, images in seen.items()
            if self.split.name != own.get(use) and (count := len(images & self.fingerprint.images))
        ]

    def _notes(self, familiar: Split | None) -> list[str]:
        notes, home = list(self.run.training["notes"]), self.run.recipe.spec.name
        if not self._labels_apply:
            notes.append(
                f"The targets of {self.split.spec.name} are not those of {home}, so only "
                "uncertainty is scored."
            )
        if self._is_foreign and (count := len(self._familiar_frames)):
            notes.append(f"{count} of these images are those of {home}, and not unfamiliar.")
        if familiar:
            notes += familiar.notes
        elif self._is_foreign:
            notes.append(f"The ood metrics need images of {home}, which are not at hand.")
        if self.samples == 1 and self.run.uses_dropout:
            notes.append("One sample is one random dropout mask, and has no epistemic uncertainty.")
        origin, distill = self.run.training["started_from"], self.run.recipe.distill
        if origin and distill.teacher:
            teacher = origin["teacher"]
            notes.append(
                f"Its teacher takes {teacher['samples']} passes. The {teacher['seconds']:.0f} s "
                "that trained the teacher are not in this run's cost."
            )
        elif origin:
            notes.append(
                f"Training started from the weights of {origin['recipe']}, after its "
                f"{origin['kept_step']} steps on {origin['dataset']}."
            )
        return notes

    def _calibration_notes(self) -> list[str]:
        if not (calibration := self.method.calibration):
            return []
        notes, fitted, variant = list(calibration.notes), calibration.data, self.method.variant
        if variant.recalibrated:
            notes += calibration.factor_notes()
        spec = self.split.spec
        usual = fitted["split"], spec.reported_split, spec.validation_split
        is_shifted = self._is_foreign or self._corruption or self.split.name not in usual
        if variant.conformal and (
            is_shifted or variant.tile or self.protocol.name != fitted["protocol"]
        ):
            notes.append(
                "The conformal level is promised only for clean, untiled images like those of "
                f"the {fitted['split']} split, under the {fitted['protocol']} protocol."
            )
        return notes
