"""The data set that a method was trained on, which is needed beside the split that is scored."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pixeldoubt.data import Dataset, open_dataset
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.data.spec import Align
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation.loop import Scorer
from pixeldoubt.methods import BaseMethod
from pixeldoubt.methods.base import Use


class TrainingData:
    """Without a `dataset`, it is looked for where the method was trained from, or as usual.

    All ranks must ask for the same.
    """

    def __init__(
        self,
        method: BaseMethod,
        world: World,
        align: Align | None = None,
        dataset: Dataset | None = None,
    ) -> None:
        self._method, self.world, self.align = method, world, align
        if dataset:
            self.dataset = dataset

    @cached_property
    def dataset(self) -> Dataset:
        data = self._method.data
        with suppress(UserError):  # it may have moved to where data sets are kept
            if data.root and not Path(data.root).exists():
                return open_dataset(data.name, None, self._method.levels)
        return open_dataset(data.name, data.root, self._method.levels)

    def scorer(self, name: str) -> Scorer:
        split = without_classes(self.dataset.split(name), self._method.data.held_out)
        return Scorer(split, split.spec.protocol(align=self.align), self.world)

    @cached_property
    def validation(self) -> Scorer | None:
        return self._at_hand(self._method.data.spec.validation_split)

    @cached_property
    def test(self) -> Scorer | None:
        """Of the split that the data set's scores are reported on."""
        return self._at_hand(self._method.data.spec.reported_split)

    def predictable(self, use: Use) -> Scorer | None:
        """One of those two, if it is at hand and the method can predict it."""
        scorer = self.validation if use == "validation" else self.test
        return scorer if scorer and self._method.takes(scorer.split, use) else None

    def has_changed(self, fingerprint: str) -> bool:
        """Whether the validation data is at hand, and reads otherwise than that says."""
        return bool(self.validation and self.validation.survey.fingerprint.targets != fingerprint)

    def _at_hand(self, name: str) -> Scorer | None:
        with suppress(UserError):
            return self.scorer(name)
        return None
