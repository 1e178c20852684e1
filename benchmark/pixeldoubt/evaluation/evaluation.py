"""An evaluation: a method, a split and a shift give a result."""

import copy
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pixeldoubt.common.files import check_writable
from pixeldoubt.common.locking import locked_by
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import hash_of
from pixeldoubt.common.user_code import code_hashes
from pixeldoubt.data import Split
from pixeldoubt.data.shifts import corrupted
from pixeldoubt.distributed import World
from pixeldoubt.evaluation.cost import measure_cost
from pixeldoubt.evaluation.describing import describe
from pixeldoubt.evaluation.detection_curves import detection_curves
from pixeldoubt.evaluation.figures import SplitSums, compute_figures, small_sums
from pixeldoubt.evaluation.gallery import Gallery
from pixeldoubt.evaluation.loop import score_split
from pixeldoubt.evaluation.passes import SplitPass
from pixeldoubt.evaluation.progress import Progress, source_hash
from pixeldoubt.evaluation.record import Record, Result, Shift, extras_of
from pixeldoubt.evaluation.records import RECORD
from pixeldoubt.evaluation.remarks import notes_on_figures, threshold_notes
from pixeldoubt.evaluation.requests import RequestMaker
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.setting import Setting
from pixeldoubt.evaluation.suites import ChosenMetrics, suite_for
from pixeldoubt.evaluation.validation import Validation
from pixeldoubt.methods import BaseMethod, Request
from pixeldoubt.methods.export import Exporter
from pixeldoubt.methods.thresholds import check_method
from pixeldoubt.metrics import SegmentationMetrics, Suite
from pixeldoubt.metrics.anomalies import AnomalySuite
from pixeldoubt.metrics.breakdowns import STRATA_PREFIX
from pixeldoubt.metrics.flagging import THRESHOLD_METRICS
from pixeldoubt.metrics.images import ImageScores
from pixeldoubt.metrics.measures import ConformalMetrics
from pixeldoubt.metrics.raters import Raters
from pixeldoubt.opening import device_of, name_of, open_files, open_method
from pixeldoubt.options import Options
from pixeldoubt.options.corruptions import Corruption
from pixeldoubt.options.thresholds import Threshold
from pixeldoubt.runs.provenance import code_version, hardware

_MOST_METRICS_IN_A_NAME = 3
_EXAMPLES_PER_EXTREME = 5


class Evaluation:
    """A method on a split, ready to be scored by `perform`.

    Making one checks all that can be checked before the work, and fits what must be fitted. Under
    torchrun, every rank must make it.

    Args:
        method: Anything that `pixeldoubt.evaluate` takes.
        inputs_hash: A hash of the files that the method is made from, for the record of a study.
        out: The output folder. Fitting saves its progress there, unless it holds a record.
        flags: The options of `eval`, which `Options` lists.
    """

    def __init__(
        self,
        method: Any,
        split: str | None = None,
        dataset: str | Path | None = None,
        *,
        world: World | None = None,
        inputs_hash: str | None = None,
        out: Path | None = None,
        **flags: Any,
    ) -> None:
        self.options = Options.of(split=split, dataset=dataset, **flags)
        self._threshold = None
        needed_scores = []
        if self.options.threshold is not None:
            self._threshold = Threshold.read(self.options.threshold)
            needed_scores = self._threshold.method.built_in_scores
        device = device_of(method)
        self.world = world or (World() if device is None else World(device))
        self._inputs_hash = inputs_hash
        opened = self._open(method, needed_scores)
        self._code = code_version()
        self.setting = Setting(opened, self.options, self.world)
        self._chosen = self._choose_metrics(opened)
        plugins = [*opened.info.plugins, *(plugin.name for plugin in self._chosen.plugins)]
        if hashes := code_hashes(plugins):
            self._code["plugins"] = hashes
        self._progress_key = repr((self.options, hashes, inputs_hash, source_hash(method)))
        # Nothing is saved beside a record until `check_free_for` has accepted its folder.
        if out is not None and self.world.greatest((out / RECORD).exists()):
            out = None

        self._corruption: Corruption | None = None
        self._keeps_features = True
        self._request_maker = RequestMaker(
            scored_ids=[frame.id for frame in self.split.frames],
            scored_split=self.split,
            single_scale=self.setting.in_distribution is not None,
        )
        first = self.split.frames[0]
        self._validation = Validation(
            opened,
            self.setting.training_data,
            self._request_maker,
            first_image=(first.read().image, self._requests()[first.id]),
            trained_on=self.setting.seen.get("training", frozenset()),
            fit_on=self.options.fit_on_location,
            limit=self.options.limit,
            progress=Progress(out, key=self._progress_key),
        )
        self.method = self._validation.prepared
        self._chosen.check_scores(self.method.signature.score_names)
        if self._threshold is not None:
            self._take_threshold(self._threshold, name_of(method, self.options))
        self._identity_on_main = self.world.gather([self.method.identity])[0]

        if len(self.options.corruptions) == 1:
            self._corruption = self.options.corruptions[0]
            self._keeps_features = False

    def _open(self, method: Any, needed_scores: Sequence[str]) -> BaseMethod:
        return open_method(method, self.options, self.world.device, needed_scores)

    def _choose_metrics(self, method: BaseMethod) -> ChosenMetrics:
        spec = self.setting.split.spec
        names = self.options.metrics
        if names is None:
            names = () if spec.is_anomaly else tuple(method.info.default_metrics)
        built_in = {name for name in names if ":" not in name}
        leaves_out_threshold = bool(built_in) and built_in.isdisjoint(THRESHOLD_METRICS)
        if self._threshold is not None and leaves_out_threshold:
            names = (*names, *THRESHOLD_METRICS)
        return ChosenMetrics(names, spec.task)

    def _take_threshold(self, threshold: Threshold, method_name: str) -> None:
        """Refuse another method's threshold, and count its images among those that were seen."""
        check_method(threshold, self.method, method_name, self.setting.protocol.align)
        seen = {**self.method.fit.seen, "the threshold": frozenset(threshold.fitted_on.hashes)}
        self.method = replace(self.method, fit=replace(self.method.fit, seen=seen))

    def under(self, corruption: Corruption, *, keep_features: bool = False) -> Self:
        """Return the same evaluation of corrupted images. It shares all that has been fitted.

        Args:
            keep_features: Add the corrupted images to the feature cache, for other runs to use.
        """
        other = copy.copy(self)
        other._corruption = corruption
        other._keeps_features = keep_features
        return other

    @property
    def split(self) -> Split:
        """The frames that are scored, with any corruption."""
        if self._corruption is None:
            return self.setting.split
        return corrupted(self.setting.split, self._corruption)

    @property
    def shift(self) -> Shift:
        """How the scored images differ from the method's training images."""
        shift = self.setting.shift
        if self._corruption is not None:
            shift["corruption"] = self._corruption.name
            shift["severity"] = self._corruption.severity
        return shift

    @property
    def identity(self) -> dict[str, Any]:
        """The fields of the record that tell this evaluation from any other."""
        split = self.setting.split
        return {
            "run": self._identity_on_main,
            "dataset": split.spec.name,
            "split": split.name,
            "protocol": self.setting.protocol.name,
            "shift": self.shift or None,
            "samples": self.method.signature.samples,
            "images": len(split.frames),
            "fingerprint": self.setting.survey.fingerprint.targets,
            "content_hash": self.setting.survey.fingerprint.content,
        }

    @property
    def has_users_code(self) -> bool:
        """Whether the figures may change though the `identity` does not."""
        return self.method.info.is_opaque or "plugins" in self._code

    @property
    def extras(self) -> set[str]:
        """The scores and metrics that were asked for, as `Record.extras` names them."""
        info = self.method.info
        plugins = [plugin.name for plugin in self._chosen.plugins]
        threshold_id = self._threshold.id if self._threshold else None
        extras = extras_of(info.scores, plugins, info.novelty, self._chosen.built_in, threshold_id)
        return without_secrets(extras)

    @property
    def name(self) -> str:
        """A name for the evaluation's folder, such as `camvid-test-full-T50-mirrored-fog3`."""
        parts = ["{dataset}-{split}-{protocol}-T{samples}".format(**self.identity)]
        for word in without_secrets(self.method.info.variant.words):
            parts.append("".join(letter for letter in word if letter not in " /\\*"))
        if self._corruption is not None:
            parts.append(str(self._corruption))
        if self.options.limit is not None:
            parts.append(f"limit{self.options.limit}")
        if self._threshold is not None:
            parts.append(f"threshold{self._threshold.id[:8]}")
        metrics = self._chosen.built_in
        if len(metrics) > _MOST_METRICS_IN_A_NAME:
            metrics = [hash_of(*metrics)[:8]]
        return "-".join(parts + metrics)

    def perform(self, out: Path | None = None) -> Result:
        """Score every valid pixel. Every rank must call this, and every rank gets the result.

        Args:
            out: A folder in which finished images are saved, and taken over if they are there
                already. Once the result is safe, delete them with `Progress(out).clear()`.
        """
        started = time.perf_counter()
        progress = Progress(out, key=self._progress_key)
        self._validation.progress = progress
        split = ScoredSplit(self.split, self.setting.protocol, self.world)
        method = self.method.under(split.protocol)
        requests = self._requests()
        fields = self.identity | describe(self.method, self.setting, self.shift, self._chosen)
        fields |= {
            "code": self._code,
            "hardware": hardware(self.world),
            "limit": self.options.limit,
        }
        if self._inputs_hash:
            fields["method"]["inputs"] = self._inputs_hash
        if self._threshold is not None:
            fields["threshold"] = self._threshold.summary
            fields["notes"] += threshold_notes(self._threshold, self.setting)
        gallery = self._gallery()

        with self._exporter(fields["complete"]) as exporter:
            writes_cache = self.world.is_first_on_node and self._keeps_features
            caches = method.method.use_caches(read_only=not writes_cache)
            suite = self._suite()
            key = self._suite_key, fields["method"], fields["settings"]
            self._validation.forget_samples()
            sums = score_split(
                SplitPass(method, split, requests, progress),
                suite.statistics,
                key=key,
                prepare_truth=suite.prepared,
                keep_probabilities=suite.needs_probabilities,
                gallery=gallery,
                exporter=exporter,
                anomalies=suite if isinstance(suite, AnomalySuite) else None,
            )
        if method.alignment and (warning := method.alignment.warning(self.world.gather)):
            fields["complete"] = False
            fields["only_limited"] = False
            fields["notes"].insert(0, warning)

        frames = split.split.frames
        # A frame that repeats another is no new evidence, so it joins that frame's block.
        blocks = [frames[index].block for index in self.setting.survey.first_occurrences]
        block_count = len(set(blocks))
        scored = SplitSums(suite.completed(list(sums), self.world.gather), blocks)
        has_errors = self.setting.labels_apply and "prediction" not in method.missing
        negatives = self._negatives(suite, progress, key)
        figures, table = compute_figures(suite, [scored, *negatives], has_errors)

        notes = fields["notes"] + notes_on_figures(
            figures, block_count, self._chosen, self.setting, method.info, self._pavpu_threshold
        )
        total = figures.total
        started -= progress.recalled_seconds
        fields = without_secrets(fields | {"notes": list(dict.fromkeys(notes))}) | {
            "pixels": int(total["pixels"] or total.get("ood_pixels", [0, 0])[1]),
            "blocks": block_count,
            "cost": measure_cost(self.method, split.split, requests, caches, started, self.world),
            "pavpu_threshold": self._pavpu_threshold,
            "metrics": figures.estimates(),
        }
        curves, retention = suite.curves(total)
        return Result(
            spec=split.split.spec,
            record=Record.of(fields),
            per_image={"ids": [frame.id for frame in frames], "blocks": blocks, **small_sums(sums)},
            strata={
                name: by_block[:block_count]
                for name, by_block in figures.by_block.items()
                if name.startswith(STRATA_PREFIX)
            },
            replicates=figures.replicates,
            curves=curves,
            retention=retention,
            detection=detection_curves(total),
            examples=gallery.gathered(self.world),
            log=method.method.training_log(),
            table={name: column[: len(frames)] for name, column in table.items()},
        )

    def _requests(self) -> dict[str, Request]:
        return self._request_maker.for_split(
            self.setting.split,
            view=str(self._corruption or ""),
            masks=self._has_multiple_raters,
        )

    @property
    def _has_multiple_raters(self) -> bool:
        """Whether sampled masks are compared with those of several raters."""
        return self.setting.split.has_raters and self._chosen.wants("ged*", "rater_*")

    @property
    def _pavpu_threshold(self) -> float | None:
        if self.setting.labels_apply and self._chosen.wants("pavpu"):
            return self._validation.mean_uncertainty
        return None

    @property
    def _map_thresholds(self) -> dict[str, float]:
        wants = self._chosen.wants
        return self._validation.map_thresholds if wants("image_*") and wants("*_above*") else {}

    @property
    def _class_shares(self) -> Sequence[float]:
        history = self.method.info.history
        return history.class_shares if history else ()

    @property
    def _suite_key(self) -> object:
        """All that `_suite` depends on, apart from the options, the method and the split."""
        shares = list(self._class_shares)
        thresholds = self._pavpu_threshold, self._map_thresholds, self._threshold
        return self._chosen.wants.names, thresholds, shares

    def _gallery(self) -> Gallery:
        typical = self.options.examples
        extremes = math.ceil(typical / _EXAMPLES_PER_EXTREME) if self.setting.labels_apply else 0
        return Gallery(self.setting.split.frames, typical, extremes)

    def _suite(self) -> Suite[Any]:
        """Return the metrics to compute, with the thresholds that they need."""
        wants = self._chosen.wants
        suite = suite_for(
            self.setting.split.spec,
            self.setting.protocol,
            self._pavpu_threshold,
            self._class_shares,
            only=wants.names,
        )
        conformal = self.method.conformal
        if conformal is not None and wants("conformal_*"):
            suite.measures.insert(0, ConformalMetrics(conformal))
        suite.measures += self._chosen.plugins
        if self._threshold is not None:
            suite.add_threshold(self._threshold.map, self._threshold.value)
        if wants("image_*"):
            suite.image_measures.append(ImageScores(self._map_thresholds))
        if self._has_multiple_raters:
            assert isinstance(suite.metrics, SegmentationMetrics)
            suite.image_measures.append(Raters(suite.metrics))
        return suite

    def _negatives(self, suite: Suite[Any], progress: Progress, key: object) -> list[SplitSums]:
        """Score the in-distribution split, if there is one and a chosen metric needs it."""
        split = self.setting.in_distribution
        need_negatives = "ood_*", "image_*", "*_seen", "*_ratio", "false_alarm_rate"
        if split is None or not self._chosen.wants(*need_negatives):
            return []
        # That split's own protocol says which of its pixels count.
        own_suite = suite_for(split.split.spec, split.protocol, only=self._chosen.built_in)
        own_suite.image_measures = suite.image_measures
        if self._threshold is not None:
            own_suite.add_threshold(self._threshold.map, self._threshold.value)
        requests = self._request_maker.for_split(split.split, "in_distribution")
        method = self.method.under(split.protocol)
        split_pass = SplitPass(method, split, requests, progress)
        sums = score_split(split_pass, own_suite.in_distribution, key=key)
        return [SplitSums(sums, [frame.block for frame in split.split.frames])]

    @contextmanager
    def _exporter(self, is_complete: bool) -> Iterator[Exporter | None]:
        """Lock the folder of `--export` and yield its writer, or else yield None."""
        options = self.options
        if not options.export:
            yield None
            return
        origin = self.identity | {"complete": is_complete}
        # Conformal sets are made of the samples, and are not in them.
        if words := self.method.info.variant._replace(conformal=None).words:
            origin["variant"] = without_secrets(words)
        if self.method.fit.notes:
            origin["notes"] = self.method.fit.notes
        folder = Path(options.export)
        check_writable(folder, "--export")
        with locked_by(self.world, folder, "--export"):
            yield Exporter(
                self.method, folder, self.split, origin, options.export_coarse, options.export_half
            )


class Submission(Evaluation):
    """An evaluation of a folder that has an `<id>.npz` for each image of a split."""

    def __init__(
        self, folder: Path | str, dataset: str | Path, split: str | None = None, **flags: Any
    ) -> None:
        super().__init__(folder, split, dataset, **flags)

    def _open(self, method: Any, needed_scores: Sequence[str]) -> BaseMethod:
        return open_files(Path(method), self.options, self.world.device, needed_scores)
