"""The split that is scored, and how it differs from what the method was trained on."""

import re
from collections.abc import Iterator

from pixeldoubt.common.console import say
from pixeldoubt.data import Dataset, load_spec
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.partition import group_of
from pixeldoubt.data.shifts import all_unseen, without_classes, without_targets
from pixeldoubt.data.spec import OwnSpec, Spec
from pixeldoubt.data.survey import images_in, images_of
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.loop import Scorer
from pixeldoubt.evaluation.options import Scoring
from pixeldoubt.evaluation.record import Shift
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.methods import BaseMethod
from pixeldoubt.metrics import SegmentationMetrics
from pixeldoubt.runs import Method

_CHANGED_DATA = (
    "The validation data reads otherwise than when this run was trained. If you have since "
    "corrected its files or their description, the run has learnt the fault: train it again."
)
_UNKNOWN_DATA = (
    "This is taken for the method's own data set by its name alone. If it is another, give it its "
    "own `name`, so that it counts as a shift."
)


class Setting:
    """Making one reads and checks the whole split. A data set is known by its photos."""

    def __init__(self, method: BaseMethod, options: Scoring, world: World) -> None:
        self._method, self._world, own = method, world, method.data.spec
        source = DataConfig(*method.data.located(options.dataset, options.root))
        spec = load_spec(source.name)
        self.protocol = spec.protocol(options.protocol, options.align)
        is_alike = (spec.task, spec.classes) == (own.task, own.classes)
        self.labels_apply = is_alike and not spec.is_anomaly
        """Whether the targets are what the method predicts."""
        self.is_foreign = spec.name != own.name and not spec.is_anomaly
        """Whether this is another data set, and so out of distribution as a whole."""
        self._check(spec, options)

        levels = method.levels if spec.name == own.name else None
        self._dataset = dataset = method.data.open(options.dataset, options.root, levels)
        for remark in dataset.remarks:
            say(remark)
        split = dataset.split(options.split or spec.reported_split)
        self.survey = Scorer(split, self.protocol, world).survey
        if is_scored := self.labels_apply or spec.is_anomaly:
            self.survey.check()
        self.notes = list(self.survey.doubts()) if is_scored else []
        self.is_complete = split.complete and not (is_scored and self.survey.degeneracy)

        self.split, self.training_data = split, TrainingData(method, world)
        self.in_distribution: Scorer | None = None
        """The negatives of the `ood_*` metrics, where they are not in the split itself."""
        self.origin: dict[str, str] = {}
        """For the record's `method`. On anomalies all methods meet, whatever they have learnt."""
        if not spec.is_anomaly:
            self._relate(source, dataset, options)
        elif not own.is_anomaly:
            self.origin = {"trained_on": own.name}
            self.notes.append(f"Trained on {own.name}.")
            self._presume_seen()

    def _relate(self, source: DataConfig, dataset: Dataset, options: Scoring) -> None:
        """Find which of the split's frames, and of its classes, the method was trained for."""
        method, world, split = self._method, self._world, self.split
        spec, own = dataset.spec, method.data.spec
        is_in_place = (source.name, source.root) == (method.data.name, method.data.root)
        self.training_data = TrainingData(
            method, world, options.align, dataset if is_in_place else None
        )
        self._presume_seen()
        if not (self.is_foreign or is_in_place):
            self.is_foreign = isinstance(spec, OwnSpec) and self._is_a_namesake(dataset)
        if not self.is_foreign:
            self.training_data = TrainingData(method, world, options.align, dataset)
            if isinstance(spec, OwnSpec) and isinstance(method, Method):
                stored = method.run.training["validation_fingerprint"]
                self.notes += [_CHANGED_DATA] * self.training_data.has_changed(stored)

        known = self._known_frames() if self.is_foreign else set()
        if len(known) == len(split.frames):  # its own data, under another name
            self.is_foreign = False
            require(
                self.labels_apply,
                f"{spec.name} has the photos of {own.name}, which this method was trained on, so "
                "they are no shift; and its targets are not of the method's kind. Nothing is left "
                "to score. Choose another --dataset.",
            )
        if self.labels_apply:
            split = without_classes(split, method.data.held_out)
        else:
            split = without_targets(split, own)
        self.split = all_unseen(split, but=known) if self.is_foreign else split
        if self.is_foreign:
            self.in_distribution = self.training_data.predictable("in_distribution")
        self.notes += self._about_the_shift(len(known))

    @property
    def shift(self) -> Shift:
        data = self._method.data
        found = Shift(trained_on=data.spec.name) if self.is_foreign else Shift()
        is_held_out = data.held_out and not self.split.spec.is_anomaly
        return {**found, "held_out": data.held_out} if is_held_out else found

    @property
    def dice_classes(self) -> list[str] | None:
        """The classes that count in `dice` and `ged`, where the split's labels are scored."""
        spec = self.split.spec
        if not (self.labels_apply and spec.classes):
            return None
        return SegmentationMetrics(spec.classes, spec.void_classes).dice_classes

    def leaks(self) -> list[str]:
        """What the method has met before, though the name of the split says otherwise."""
        own = {"training": "train", "validation": self.split.spec.validation_split}
        seen, scored = dict(self._method.seen), self.survey.fingerprint.images
        if calibration := self._method.calibration:
            seen["calibration"] = frozenset(calibration.seen)
        related = images_of(self._dataset.relatives(self.split), self._world)
        leaks = []
        for use, images in ((k, x) for k, x in seen.items() if self.split.name != own.get(k)):
            if count := len(images & scored):
                leaks.append(f"{count} of these images were used for {use}")
            elif images & related or self._has_met_a_group(use):
                leaks.append(f"Other images of these images' groups were used for {use}")
        return [f"{leak}, which flatters the scores." for leak in leaks]

    def _has_met_a_group(self, use: str) -> bool:
        """By the ids that a run remembers, since the data set may no longer list them."""
        method, pattern = self._method, self._dataset.spec.groups
        if not pattern or self.is_foreign or not isinstance(method, Method):
            return False
        ids = (key for key in method.run.ids.get(use, ()) if re.search(pattern, key))
        return not {x.block for x in self.split.frames}.isdisjoint(
            group_of(pattern, x) for x in ids
        )

    def _check(self, spec: Spec, options: Scoring) -> None:
        method, name = self._method, self._method.data.spec.name
        if spec.is_anomaly:
            options.refuse("a set of anomalies", "align", "conformal")
            require(
                not any(":" in name for name in options.metrics or ()),
                "Your own metric does not apply to a set of anomalies. Take it out of --metrics.",
            )
            return
        require(
            self.labels_apply or self.is_foreign,
            f"The task or the classes of {name} have changed since this method was trained. "
            "Restore them, or give the changed data set another name.",
        )
        require(
            not options.align or (method.task == "depth" and self.labels_apply),
            "Only a depth can be aligned, and only to a depth. Leave out --align.",
        )
        require(
            options.align == "inverse" or not (method.is_relative and self.labels_apply),
            "This model gives inverse depth, up to a scale and a shift. Add --align inverse.",
        )

    def _presume_seen(self) -> None:
        """A method from outside has met the images that its data set offers to learn from."""
        data = self.training_data
        if self._method.seen or not isinstance(self._method.data.spec, OwnSpec):
            return
        if data.validation:
            names = {"training": "train", "validation": data.validation.split.name}
        else:
            names = {"training": "train"} if data.test else {}
        self._method.seen = {k: images_in(data.dataset, x, self._world) for k, x in names.items()}
        if self.survey.split.name == "train":
            self._method.seen.pop("validation", None)

    def _is_a_namesake(self, dataset: Dataset) -> bool:
        """Whether a file of the name of the method's own, in another place, is of other photos."""
        validation = images_in(dataset, dataset.spec.validation_split, self._world)
        if not validation:
            self.notes.append(_UNKNOWN_DATA)
        return bool(validation) and not any(validation & x for x in self._method.seen.values())

    def _known_frames(self) -> set[str]:
        """The ids of those that are of the method's own data set, whatever this one is called."""
        test, known = self.training_data.test, frozenset().union(*self._method.seen.values())
        known |= test.survey.fingerprint.images if test else frozenset()
        is_a_copy = self.survey.split.spec.shares_files(self._method.data.spec)
        return {
            x.frame_id for x in self.survey.readings if is_a_copy or x.fingerprint.images <= known
        }

    def _about_the_shift(self, known: int) -> Iterator[str]:
        own = self._method.data.spec.name
        if not self.labels_apply:
            yield (
                f"The targets of {self.split.spec.name} are not those of {own}, so only "
                "uncertainty is scored."
            )
        if self.is_foreign and known:
            yield f"{known} of these images are those of {own}, and not out of distribution."
        if self.in_distribution:
            yield from self.in_distribution.split.notes
        elif self.is_foreign:
            yield f"The ood metrics need predictions for images of {own}, which are not at hand."
