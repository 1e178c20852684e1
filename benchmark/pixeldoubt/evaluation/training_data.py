"""The data set that a method was trained on, which is needed beside the split that is scored."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from pixeldoubt.common.console import say
from pixeldoubt.data import Dataset, open_dataset
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.data.unlabelled import open_photos
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.scored_split import ScoredSplit
from pixeldoubt.methods import BaseMethod, MethodInfo
from pixeldoubt.options import Align
from pixeldoubt.options.flags import DataLocation

Seen = Mapping[str, frozenset[str]]
"""Hashes of images, by what they were used for, such as `training`."""


class TrainingData:
    """The splits of a method's own data set, each opened when it is first needed.

    Every rank must ask for the same splits.

    Args:
        align: How depth is aligned when these splits are scored.
        dataset: The data set, if it is open already. Otherwise it is looked for where the method
            was trained from, and then where data sets are usually kept.
    """

    def __init__(
        self,
        info: MethodInfo,
        world: World,
        align: Align | None = None,
        dataset: Dataset | None = None,
    ) -> None:
        self.world = world
        self.align = align
        self._info = info
        self._given = dataset

    @cached_property
    def dataset(self) -> Dataset:
        """The data set. A `UserError` says why, if it is not at hand."""
        if self._given is not None:
            return self._given
        data = self._info.data
        require(bool(data.name), "Its training data is unknown. Name that with --trained-on.")
        require(
            not data.spec.is_anomaly,
            f"{data.spec.name} only tests. Name the data set to fit on with --trained-on.",
        )
        if data.root and not Path(data.root).exists():
            with suppress(UserError):  # The error about the run's own folder will help more.
                return self._open(root=None)
        return self._open(data.root)

    def _open(self, root: str | None) -> Dataset:
        data = self._info.data
        return open_dataset(data.name, root, self._info.levels, data.fold, data.keep_subfolders)

    def split(self, name: str) -> ScoredSplit:
        """Return a split without the method's held-out classes, under the default protocol."""
        split = without_classes(self.dataset.split(name), self._info.data.held_out)
        return ScoredSplit(split, split.spec.protocol(align=self.align), self.world)

    def fit_data(self) -> FitData:
        """Return the training and validation splits, for a method to learn from."""
        train = self.split("train").split
        return FitData(self.world, train, lambda: self.split(train.spec.validation_split).split)

    def of_predicted_classes(self) -> "TrainingData":
        """Return the data that calibrates the method: its own, unless its classes are mapped."""
        mapped_to = self._info.mapped_to
        if mapped_to is None:
            return self
        info = replace(self._info, data=mapped_to, mapped_to=None, levels=None, history=None)
        return TrainingData(info, self.world)

    @cached_property
    def validation(self) -> ScoredSplit | None:
        """The validation split, if it is at hand."""
        return self._if_at_hand(self._info.data.spec.validation_split)

    @cached_property
    def calibration(self) -> ScoredSplit | None:
        """The split that is set aside for calibration, if the data set has one."""
        name = self._info.data.spec.calibration_split
        return None if name is None else self._if_at_hand(name)

    @cached_property
    def test(self) -> ScoredSplit | None:
        """The split that the data set's scores are reported on, if it is at hand."""
        return self._if_at_hand(self._info.data.spec.reported_split)

    def _if_at_hand(self, name: str) -> ScoredSplit | None:
        try:
            return self.split(name)
        except UserError:
            return None

    @property
    def has_changed(self) -> bool:
        """Whether the validation split is at hand, and has other targets than training recorded."""
        history = self._info.history
        if history is None or self.validation is None:
            return False
        return self.validation.survey.fingerprint.targets != history.validation_fingerprint


def fit_on_photos_if_needed(
    method: BaseMethod, data: TrainingData, fit_on: DataLocation | None
) -> Seen:
    """Fit a method's scores and sampler, if it needs that. Every rank must call this.

    Returns the hashes of the photos that `fit_on` names. The default is the training split.
    """
    if not data.world.greatest(method.needs_photos):
        return {}
    # The method's own data set keeps its fold and its held-out classes.
    if fit_on and DataConfig(fit_on.name).name != method.info.data.name:
        photos = open_photos(fit_on.name, fit_on.root, data.world)
        method.fit_on_photos(photos)
        return {"fitting": photos.fingerprint.images}
    try:
        photos = data.fit_data()
        photos.validation()
    except UserError as error:
        raise UserError(
            "Its scores or its sampler must be fitted on photos like those of training. Give a "
            "folder of them, or a data set, with --fit-on. The training split cannot serve: "
            f"{error} The folder of a --trained-on data set is --trained-on-root."
        ) from error
    method.fit_on_photos(photos)
    return {}


def fit_if_needed(method: BaseMethod, data: TrainingData) -> None:
    """Let a method learn from its training split, if it needs to. Every rank must call this."""
    if not data.world.greatest(method.needs_fit):
        return
    fit_data = data.fit_data()
    say(f"Fitting on the training images of {fit_data.train.spec.name}.")
    method.use_caches(read_only=not data.world.is_first_on_node)
    method.fit(fit_data)
