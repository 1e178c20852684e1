"""The split that is scored, and how it differs from what the method was trained on."""

from pixeldoubt.common.console import say
from pixeldoubt.common.resampling import Size
from pixeldoubt.data import Spec, load_spec
from pixeldoubt.data.checks.survey import image_hashes_in_split
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.description.spec import OwnSpec
from pixeldoubt.data.shifts import as_out_of_distribution, at_most, without_classes, without_targets
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.leaks import find_leaks, images_seen
from pixeldoubt.evaluation.record import Shift
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.evaluation.training_data import Seen, TrainingData
from pixeldoubt.methods import BaseMethod
from pixeldoubt.metrics import SegmentationMetrics
from pixeldoubt.options import ScoringOptions

_CHANGED_DATA = (
    "The validation data reads otherwise than when this run was trained. If you have since "
    "corrected its files or their description, the run has learnt the fault: train it again."
)
_UNKNOWN_DATA = (
    "This is taken for the method's own data set by its name alone. If it is another, give it its "
    "own `name`, so that it counts as a shift."
)


class Setting:
    """A method's situation on a split: whether its labels apply, and what is out of distribution.

    Making one reads and checks the whole split, so every rank must do it. A data set is told from
    the method's own by its photos. Renaming or copying a data set does not make it a new one.

    Attributes:
        split: The frames as they are scored, with held-out classes hidden and
            out-of-distribution pixels marked.
        labels_apply: Whether the targets are of the kind that the method predicts.
        is_other_dataset: Whether the whole split is out of distribution.
        in_distribution: The method's own test split, which gives the negatives of the `ood_*`
            metrics when the scored split is of another data set.
        seen: Hashes of the images that the method has learnt from.
    """

    def __init__(self, method: BaseMethod, options: ScoringOptions, world: World) -> None:
        self._method = method
        self._info = info = method.info
        self._world = world
        own = info.data.spec
        require(bool(options.dataset or own.name), "Give the data set to score with --dataset.")
        source = DataConfig(*info.data.located(options.dataset, options.root))
        spec = load_spec(source.name)
        self.protocol = spec.protocol(options.protocol, options.align)
        predicted = info.predicted.spec
        has_same_targets = (spec.task, spec.classes) == (predicted.task, predicted.classes)
        self.labels_apply = has_same_targets and not spec.is_anomaly
        self.is_other_dataset = spec.name != own.name and not spec.is_anomaly
        self._check_options(spec, options)

        levels = info.levels if spec.name == own.name else None
        self._dataset = info.data.open(options.dataset, options.root, levels)
        for remark in self._dataset.remarks:
            say(remark)
        self._limit = options.limit
        self.split = at_most(self._dataset.split(options.split or spec.reported_split), self._limit)
        self._as_stored = ScoredSplit(self.split, self.protocol, world)
        self.survey = self._as_stored.survey
        self.notes: list[str] = []
        self.is_degenerate = False
        if self.labels_apply or spec.is_anomaly:
            self.survey.check()
            self.notes += self.survey.caveats()
            self.is_degenerate = bool(self.survey.degeneracy)

        is_in_place = (source.name, source.root) == (info.data.name, info.data.root)
        own_dataset = self._dataset if is_in_place else None
        if spec.is_anomaly:
            self.training_data = TrainingData(info, world)
        else:
            self.training_data = TrainingData(info, world, options.align, own_dataset)
        self.seen = images_seen(info, self.training_data, self.split)

        self.in_distribution: ScoredSplit | None = None
        if not spec.is_anomaly:
            self._recognise_dataset(is_in_place)
            self._mark_out_of_distribution()
        elif self.trained_on:
            self.notes.append(f"Trained on {self.trained_on}.")

    def _check_options(self, spec: Spec, options: ScoringOptions) -> None:
        if spec.is_anomaly:
            instead = "Its metrics rank the uncertainty and score maps, which --scores adds to."
            options.refuse("a set of anomalies", "align", "conformal", instead=instead)
            require(
                not any(":" in name for name in options.metrics or ()),
                "Your own metric does not apply to a set of anomalies. Take it out of --metrics.",
            )
            return
        own = self._info.data.spec
        require(
            self.labels_apply or self.is_other_dataset,
            f"The task or the classes of {own.name} have changed since this method was trained. "
            "Restore them, or give the changed data set another name.",
        )
        if options.align:
            require(
                own.task == "depth" and self.labels_apply,
                "Only a depth can be aligned, and only to a depth. Leave out --align.",
            )
        if self._info.depth_scale == "inverse" and self.labels_apply:
            require(
                options.align == "inverse",
                "This model gives inverse depth, up to a scale and a shift. Add --align inverse, "
                "or --metres if it was trained for metres.",
            )

    def _recognise_dataset(self, is_in_place: bool) -> None:
        """Decide whether a data set with the name of the method's own really is that data set."""
        if self.is_other_dataset:
            return
        is_users_own = isinstance(self._dataset.spec, OwnSpec)
        if is_users_own and not is_in_place and self._has_other_photos():
            self.is_other_dataset = True
            return
        align = self.training_data.align
        self.training_data = TrainingData(self._info, self._world, align, self._dataset)
        if is_users_own and self.training_data.has_changed:
            self.notes.append(_CHANGED_DATA)

    def _has_other_photos(self) -> bool:
        """Whether the method has seen none of the data set's validation images."""
        validation = image_hashes_in_split(
            self._dataset, self._dataset.spec.validation_split, self._world
        )
        if not validation:
            self.notes.append(_UNKNOWN_DATA)
            return False
        return not any(validation & images for images in self.seen.values())

    def _mark_out_of_distribution(self) -> None:
        """Hide the targets that the method cannot predict, and mark what is new to it."""
        own = self._info.data.spec
        name = self.split.spec.name
        known_ids = self._ids_of_own_images() if self.is_other_dataset else set()
        if len(known_ids) == len(self.split.frames):  # its own data, under another name
            self.is_other_dataset = False
            require(
                self.labels_apply,
                f"{name} has the photos of {own.name}, which this method was trained on, so "
                "they are no shift; and its targets are not of the method's kind. Nothing is left "
                "to score. Choose another --dataset.",
            )

        if self.labels_apply:
            self.split = without_classes(self.split, self._info.data.held_out)
        else:
            self.split = without_targets(self.split, own)
            self.notes.append(
                f"The targets of {self.split.spec.name} are not those of {own.name}, so only "
                "uncertainty is scored."
            )
        if not self.is_other_dataset:
            return

        self.split = as_out_of_distribution(self.split, but=known_ids)
        if known_ids:
            self.notes.append(
                f"{len(known_ids)} of these images are those of {own.name}, and not out of "
                "distribution."
            )
        test = self.training_data.test
        if test is not None:
            test = test.limited(self._limit)
        if test is not None and self._method.can_predict(test.split, "in_distribution"):
            self.in_distribution = test
            self.notes += test.split.notes
        else:
            self.notes.append(
                f"The ood metrics need predictions for images of {own.name}, which are not at hand."
            )

    def _ids_of_own_images(self) -> set[str]:
        """Return the ids of the scored frames that are images of the method's own data set."""
        if self.split.spec.shares_files(self._info.data.spec):
            return {frame.id for frame in self.split.frames}
        own_images = frozenset[str]().union(*self.seen.values())
        if self.training_data.test is not None:
            own_images |= self.training_data.test.survey.fingerprint.images
        readings = self.survey.readings
        return {image.frame_id for image in readings if image.fingerprint.images <= own_images}

    @property
    def photo_sizes(self) -> set[Size]:
        """The heights and widths of the scored photos."""
        return {(reading.size[0], reading.size[1]) for reading in self.survey.readings}

    @property
    def shift(self) -> Shift:
        """How the split differs from the training data, apart from any corruption."""
        data = self._info.data
        shift = Shift()
        if self.is_other_dataset:
            shift["trained_on"] = data.spec.name
        if data.held_out and not self.split.spec.is_anomaly:
            shift["held_out"] = data.held_out
        return shift

    @property
    def trained_on(self) -> str | None:
        """The method's training set, if anomalies are scored or its classes are mapped.

        On anomalies it is no part of the `shift`, because all methods are ranked together.
        """
        own = self._info.data.spec
        if self._info.mapped_to is not None:
            return own.name
        return own.name if self.split.spec.is_anomaly and not own.is_anomaly else None

    @property
    def dice_classes(self) -> list[str] | None:
        """The classes that count in `dice` and `ged`, where the split's labels are scored."""
        spec = self.split.spec
        if not (self.labels_apply and spec.classes):
            return None
        return SegmentationMetrics(spec.classes, spec.void_classes).dice_classes

    def leaks(self, fitted_on: Seen) -> list[str]:
        """Return a note for each way in which the scored images were used before, as in training.

        Every rank must call this.

        Args:
            fitted_on: Hashes of the images that a score, a variance or a calibration has used.
        """
        history = self._info.history
        seen_ids = history.seen_ids if history and not self.is_other_dataset else {}
        leaks = find_leaks(self._as_stored, self._dataset, {**self.seen, **fitted_on}, seen_ids)
        if self.in_distribution is not None:
            negatives = self.in_distribution.survey.fingerprint.images
            for use, images in fitted_on.items():
                if shared := images & negatives:
                    leaks.append(
                        f"{len(shared)} of the in-distribution images were used for {use}, which "
                        "flatters the scores."
                    )
        return leaks
