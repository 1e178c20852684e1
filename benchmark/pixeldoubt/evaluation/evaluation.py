"""A method, a split and a shift, to a result."""

import copy
import math
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from pixeldoubt.common.files import check_writable
from pixeldoubt.common.locking import locked_by
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import name_of
from pixeldoubt.data.dataset import evenly
from pixeldoubt.data.shifts import Corruption, corrupted
from pixeldoubt.distributed import World
from pixeldoubt.errors import look_up, require
from pixeldoubt.evaluation.fitting import mean_doubt, prepare
from pixeldoubt.evaluation.gallery import Gallery
from pixeldoubt.evaluation.loop import Predict, Scorer, suite_for
from pixeldoubt.evaluation.opening import open_files, open_method, plugin_hashes
from pixeldoubt.evaluation.options import Options
from pixeldoubt.evaluation.record import FORMAT, Record, Result, Shift, extras_of
from pixeldoubt.evaluation.setting import Setting
from pixeldoubt.evaluation.thresholds import thresholds_of
from pixeldoubt.methods import BaseMethod, FileMethod
from pixeldoubt.methods.export import Exporting
from pixeldoubt.metrics import SegmentationMetrics, Statistics, Suite, stacked
from pixeldoubt.metrics.bootstrap import ENOUGH_BLOCKS, Resampled, resample
from pixeldoubt.metrics.breakdowns import STRATA
from pixeldoubt.metrics.glossary import DEFINITIONS, choice_of, score_in
from pixeldoubt.metrics.images import ImageScores, columns_in, ranking_metrics
from pixeldoubt.metrics.measures import ConformalMetrics
from pixeldoubt.metrics.plugins import Checked
from pixeldoubt.metrics.raters import Raters
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.metrics.suite import checked_choice
from pixeldoubt.runs import Method, Run
from pixeldoubt.runs.provenance import code_version, hardware

_MOST_TIMED, _MOST_NAMED = 5, 3
_FAR_OFF = 0.25
"""A `delta1` under which a depth is likely to be of another scale."""


class Evaluation:
    """Making one checks all that can be checked before the work, and fits what must be fitted.

    Args:
        method: Anything that `pixeldoubt.evaluate` takes.
        flags: Those of `eval`, which `Options` lists.
    """

    def __init__(
        self,
        method: Any,
        split: str | None = None,
        dataset: str | Path | None = None,
        *,
        world: World | None = None,
        **flags: Any,
    ) -> None:
        self.options = options = Options.of(split=split, dataset=dataset, **flags)
        is_placed = isinstance(method, Run | BaseMethod)
        self.world = world or (World(method.device) if is_placed else World())
        self.method, self._code = self._open(method), code_version()
        run = self.method.run if isinstance(self.method, Method) else None
        self._log = run.log() if run else []
        if plugins := plugin_hashes(method, options, run.recipe if run else None):
            self._code["plugins"] = plugins
        self.setting = setting = Setting(self.method, options, self.world)
        self.split, first = setting.split, setting.split.frames[0]

        usual = run.recipe.eval.metrics if run and not self.split.spec.is_anomaly else ()
        metrics = usual if options.metrics is None else options.metrics
        self._plugins = [Checked(name) for name in metrics if ":" in name]
        ours = sorted({name for name in metrics if ":" not in name})
        self._wants = checked_choice(ours, self.split.spec.task)
        names = [name for plugin in self._plugins for name in plugin.better]
        require(len(set(names)) == len(names), "Two of --metrics share a name. Keep one.")

        self.method.is_compared = bool(setting.in_distribution)
        self.method.meets_raters = self.split.has_raters and self._wants("ged*", "rater_*")
        self.method.takes(self.split, "scored")
        self._notes = prepare(self.method, setting.training_data, first.read().image, first.id)
        for score in filter(None, map(score_in, ours)):
            look_up("score of this method", score, dict.fromkeys(self.method.score_names))
        self._source = self.world.gather([self.method.id])[0]
        self._threshold: list[float | None] = []  # shared with the copies that `under` makes
        self._thresholds = lru_cache(partial(thresholds_of, self.method, setting.training_data))
        self._corruption: Corruption | None = None
        self._keeps_features = True
        if len(options.corruptions) == 1:
            self._damage(options.corruptions[0], keep_features=False)

    def _open(self, method: Any) -> BaseMethod:
        return open_method(method, self.options, self.world.device)

    def under(self, corruption: Corruption, *, keep_features: bool = False) -> Self:
        """The same evaluation, with every image damaged.

        Args:
            keep_features: Add the damaged images to the feature cache, for other runs to meet.
        """
        (other := copy.copy(self))._damage(corruption, keep_features)
        return other

    def _damage(self, corruption: Corruption, keep_features: bool) -> None:
        self._corruption, self.split = corruption, corrupted(self.setting.split, corruption)
        self._keeps_features = keep_features

    @property
    def has_users_code(self) -> bool:
        """Whether the figures may change though the `identity` does not."""
        return self.method.is_opaque or "plugins" in self._code

    @property
    def _view(self) -> str:
        return str(self._corruption or "")

    @property
    def shift(self) -> Shift:
        shift, damage = self.setting.shift, self._corruption
        return (
            {**shift, "corruption": damage.name, "severity": damage.severity} if damage else shift
        )

    @property
    def identity(self) -> dict[str, Any]:
        """The fields of the record that tell this evaluation from any other."""
        return {
            "run": self._source,
            "dataset": self.split.spec.name,
            "split": self.split.name,
            "protocol": self.setting.protocol.name,
            "shift": self.shift or None,
            "samples": self.method.samples,
            "images": len(self.split.frames),
            "fingerprint": self.setting.survey.fingerprint.targets,
            "content_hash": self.setting.survey.fingerprint.content,
        }

    @property
    def extras(self) -> set[str]:
        """As a record has them."""
        novelty = self.method.novelty if isinstance(self.method, Method) else None
        plugins = (plugin.name for plugin in self._plugins)
        return without_secrets(extras_of(self.method.scores, plugins, novelty, self._wants.names))

    @property
    def name(self) -> str:
        """For its folder."""
        name = "{dataset}-{split}-{protocol}-T{samples}".format(**self.identity)
        shown = without_secrets(self.method.variant.words)
        words = ("".join(x for x in word if x not in " /\\*") for word in shown)
        damage, chosen = [str(self._corruption)] * bool(self._corruption), self._wants.names
        few = list(chosen) if len(chosen) <= _MOST_NAMED else [name_of(*chosen)[:8]]
        return "-".join([name, *words, *damage, *few])

    def perform(self) -> Result:
        """Score every valid pixel. All ranks must call this, and all get the result."""
        start, method, setting = time.perf_counter(), self.method, self.setting
        facts, shown = self._facts(), self.options.examples
        gallery = Gallery(self.split.frames, shown, math.ceil(shown / 5) * setting.labels_apply)
        with ExitStack() as stack:
            placed = method.on(setting.protocol, "scored").viewing(self._view)
            predict: Predict = placed
            if self.options.export:
                predict = self._exporting(placed, facts["complete"], stack)
            caches = method.use_caches(not (self.world.is_first_on_node and self._keeps_features))
            suite = self._suite(facts["training"])
            scorer = Scorer(self.split, setting.protocol, self.world)
            scored = scorer.score(predict, suite.statistics, gallery, suite.prepared)
        if placed.alignment and (fault := placed.alignment.fault(self.world.gather)):
            facts |= {"complete": False, "notes": [fault, *facts["notes"]]}
        frames = self.split.frames
        blocks = [frames[index].block for index in setting.survey.originals]  # a repeat is no news
        found, table = self._resampled(suite, scored, blocks)

        total, count = found.total, len(set(blocks))
        computed = sum(self.world.gather([sum(cache.computed for cache in caches)]))
        cost = {"seconds": round(time.perf_counter() - start, 1)}
        for cache in caches:
            cache.bypassed = True
        notes = list(dict.fromkeys([*facts["notes"], *self._remarks(found, count)]))
        measured = {
            "pixels": int(total["pixels"] or total.get("ood_pixels", [0, 0])[1]),
            "blocks": count,
            "cost": cost | {"features_computed": computed if caches else None} | self._timing(),
            "pavpu_threshold": self._threshold[0],
            "metrics": found.estimates(),
        }
        sums = _small_sums(scored)
        return Result(
            self.split.spec,
            Record.of(without_secrets(facts) | measured | {"notes": without_secrets(notes)}),
            {"ids": [frame.id for frame in frames], "blocks": blocks, **sums},
            {k: x[:count] for k, x in found.by_block.items() if k.startswith(STRATA)},
            found.replicates,
            *suite.curves(total),
            gallery.gathered(self.world),
            self._log,
            {name: column[: len(frames)] for name, column in table.items()},
        )

    def _suite(self, training: dict[str, Any] | None) -> Suite[Any]:
        setting, wants = self.setting, self._wants
        if not self._threshold:
            is_needed = setting.labels_apply and wants("pavpu")
            self._threshold.append(
                mean_doubt(self.method, setting.training_data) if is_needed else None
            )
        shares = (training or {}).get("class_shares", ())
        suite = suite_for(
            self.split.spec, setting.protocol, self._threshold[0], shares, wants.names
        )
        if (conformal := self.method.conformal) and wants("conformal_*"):
            suite.measures.insert(0, ConformalMetrics(conformal))
        suite.measures += self._plugins
        if wants("image_*"):
            suite.image_measures.append(
                ImageScores(self._thresholds() if wants("*_above*") else {})
            )
        if self.method.meets_raters:
            suite.image_measures.append(Raters(cast(SegmentationMetrics, suite.metrics)))
        return suite

    def _resampled(
        self, suite: Suite[Any], scored: list[Statistics], blocks: list[str]
    ) -> tuple[Resampled, dict[str, Floats]]:
        """With the table of images, in which any that are in distribution come last."""
        splits, images = [blocks], suite.completed(list(scored), self.world.gather)
        scorer = self.setting.in_distribution  # which of its pixels count is for it to say
        if scorer and self._wants("ood_*", "image_*", "*_seen", "*_ratio"):
            negatives = suite_for(scorer.split.spec, scorer.protocol, only=self._wants.names)
            negatives.image_measures, reduce = suite.image_measures, negatives.in_distribution
            predict = self.method.on(scorer.protocol, "in_distribution")
            images += scorer.score(predict, reduce)
            splits.append([frame.block for frame in scorer.split.frames])
        found = resample(suite, images, splits)
        if not self._wants("image_*"):
            return found, {}
        sums, errors = _small_sums(images), np.full(len(images), np.nan)
        has_errors = self.setting.labels_apply and "prediction" not in self.method.missing
        if has_errors and self._wants("image_aurc*"):
            errors = suite.metrics.image_errors(sums)
        found = found.adding(lambda counts: suite.chosen(ranking_metrics(sums, errors, counts)))
        return found, {suite.metrics.image_error_name: errors, **columns_in(sums)}

    def _exporting(self, method: BaseMethod, is_complete: bool, stack: ExitStack) -> Exporting:
        check_writable(folder := Path(self.options.export or ""), "--export")
        stack.enter_context(locked_by(self.world, folder, "--export"))
        options, variant = self.options, self.method.variant._replace(conformal=None)
        carried = without_secrets({"variant": variant.words, "notes": self._notes})
        origin = self.identity | {"complete": is_complete} | {k: x for k, x in carried.items() if x}
        return Exporting(
            method, folder, self.split, origin, options.export_coarse, options.export_half
        )

    def _facts(self) -> dict[str, Any]:
        """The fields of the record that are known before the work."""
        method, setting, negatives = self.method, self.setting, self.setting.in_distribution
        facts, leaks, calibration = method.facts(self.shift), setting.leaks(), method.calibration
        parts = facts, calibration or facts, negatives.split if negatives else facts
        chosen = list(self._wants.names)
        notes = [
            *leaks,
            *["Only some metrics were chosen."] * bool(chosen),
            *facts.notes,
            *self._notes,
            *self._about_calibration(),
        ]
        return {
            "format": FORMAT,
            "definitions": DEFINITIONS,
            **self.identity,
            **vars(facts),
            "task": self.split.spec.kind,
            "copy": self.split.copy,
            "complete": all(x.complete for x in parts) and setting.is_complete and not leaks,
            "notes": [*notes, *self.split.notes, *setting.notes],
            "method": facts.method | setting.origin,
            "familiar": negatives
            and {
                "split": negatives.split.name,
                "fingerprint": negatives.survey.fingerprint.targets,
            },
            "code": self._code,
            "hardware": hardware(self.world),
            "scores": list(method.scores),
            "chosen_metrics": chosen,
            "dice_classes": setting.dice_classes,
            "own_metrics": {
                name: {"plugin": plugin.name, "better": better}
                for plugin in self._plugins
                for name, better in plugin.better.items()
            },
        }

    def _about_calibration(self) -> Iterator[str]:
        if not (calibration := self.method.calibration):
            return
        fitted, variant, spec = calibration.data, self.method.variant, self.split.spec
        yield from calibration.notes + calibration.factor_notes() * variant.recalibrated
        usual = fitted["split"], spec.reported_split, spec.validation_split
        is_shifted = self.setting.is_foreign or self._corruption or self.split.name not in usual
        is_other = variant.tile or self.setting.protocol.name != fitted["protocol"]
        if variant.conformal and (is_shifted or is_other):
            yield (
                "The conformal level is promised only for clean, untiled images like those of "
                f"the {fitted['split']} split, under the {fitted['protocol']} protocol."
            )

    def _remarks(self, found: Resampled, blocks: int) -> Iterator[str]:
        values, is_run = found.values, isinstance(self.method, Method)
        if absent := sorted(set(self._wants.names) - set(map(choice_of, values))):
            yield f"This method and split have no {', '.join(absent)}."
        elif not values:
            yield "It gives scores alone, which have no metric without out-of-distribution pixels."
        elif blocks < ENOUGH_BLOCKS:
            yield (
                f"The images form only {blocks} independent block(s), too few for an interval "
                "that can be trusted."
            )
        if small := int(found.total.get("small_anomalies", 0)):
            yield (
                f"{small} anomalies are too small to count in the component metrics of the "
                f"protocol {self.setting.protocol.name}."
            )
        if (
            is_run
            and self.setting.labels_apply
            and "pavpu" in values
            and self._threshold[0] is None
        ):
            yield "pavpu needs this run's validation data, which is not at hand."
        if found.total["pixels"] and not math.isfinite(values.get("nll", 0)):
            yield "nll is undefined, since a variance is 0 or next to it."
        if values.get("delta1", 1) < _FAR_OFF and not (is_run or self.options.align):
            yield "Most of its depths are far off. If they are relative, add --align."

    def _timing(self) -> dict[str, float | None]:
        """The median time from a decoded photo to its maps, on some of the images."""
        if isinstance(self.method, FileMethod):
            return {"seconds_per_image": self.method.declared.seconds_per_image}
        frames, times = self.split.frames, []
        method = self.method.viewing(self._view)
        for frame in evenly(frames, min(math.ceil(len(frames) / 20), _MOST_TIMED)):
            sample, start = frame.read(), time.perf_counter()
            method(sample.image, frame.id, size=sample.target.shape[:2]).total.cpu()
            times.append(time.perf_counter() - start)
        return {"seconds_per_image": float(f"{statistics.median(times):.3g}")}


def _small_sums(images: list[Statistics]) -> Statistics:
    return stacked(images, dict.fromkeys(x for image in images for x in image if "/" not in x))


class Submission(Evaluation):
    """The same on a folder with an `<id>.npz` for each image of a split."""

    def __init__(
        self, folder: Path | str, dataset: str | Path, split: str | None = None, **flags: Any
    ) -> None:
        super().__init__(folder, split, dataset, **flags)

    def _open(self, method: Any) -> BaseMethod:
        return open_files(Path(method), self.options, self.world.device)
