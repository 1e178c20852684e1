"""The data set that a method was trained on, which is needed beside the split that is scored."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pixeldoubt.common.console import say
from pixeldoubt.data import Dataset, open_dataset
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.data.spec import Align
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.loop import Scorer
from pixeldoubt.methods import BaseMethod, Variant
from pixeldoubt.methods.base import Use
from pixeldoubt.runs import Method, Run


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
        require(
            not data.spec.is_anomaly,
            f"{data.spec.name} only tests. Name the data set to fit on with --trained-on.",
        )
        levels = self._method.levels
        with suppress(UserError):  # it may have moved to where data sets are kept
            if data.root and not Path(data.root).exists():
                return open_dataset(data.name, None, levels, data.fold, data.keep_subfolders)
        return open_dataset(data.name, data.root, levels, data.fold, data.keep_subfolders)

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


def fit(
    run: Run,
    scores: Sequence[str] | None = None,
    sampler: str | None = None,
    dataset: str | None = None,
    root: str | None = None,
    world: World | None = None,
) -> None:
    """Fit and store what a run lacks of its novelty, and of these or else its recipe's others.

    Under torchrun, every rank must call this.

    Args:
        dataset: The run's own data set, and `root` its folder, if they have moved.
    """
    config = run.recipe.eval
    stored = [name for name in (config.scores if scores is None else scores) if ":" not in name]
    sampler = sampler or config.sampler
    variant = Variant(sampler=sampler if sampler and ":" not in sampler else "dropout")
    method = Method(run, None, variant, scores=stored, fit_novelty=config.stores_novelty)
    found = run.recipe.data.open(dataset, root, run.levels) if dataset or root else None
    fit_if_needed(method, TrainingData(method, world or World(run.device), dataset=found))
    for model in run.models:
        model.fitted.store()


def fit_if_needed(method: BaseMethod, data: TrainingData) -> None:
    if data.world.greatest(method.needs_fit):
        train = data.scorer("train").split
        say(f"Fitting on the training images of {train.spec.name}.")
        method.use_caches(read_only=not data.world.is_first_on_node)
        method.fit(
            FitData(data.world, train, lambda: data.scorer(train.spec.validation_split).split)
        )
