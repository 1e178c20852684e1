"""The data that a run was trained on, which some metrics need beside the split that they score."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pixeldoubt.data import Copy, Split, open_copy
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError, require
from pixeldoubt.evaluation.scoring import Scorer, predicting
from pixeldoubt.metrics import summed
from pixeldoubt.runs import Method, Run
from pixeldoubt.yaml_files import is_yaml


def source_of(run: Run, dataset: str | None, root: str | None) -> tuple[str, str | None]:
    """A data set and its folder. What is not given is as the run was trained."""
    own = run.recipe.data.name
    require(
        bool(dataset) or not is_yaml(own) or Path(own).is_file(),
        f"This run was trained on {own}, which is not there now. Pass it as --dataset.",
    )
    if root is None and dataset in (None, own):
        root = run.recipe.data.root
    return dataset or own, root


class Home:
    """Without a `copy`, it is looked for where the run was trained from, or as usual."""

    def __init__(self, method: Method, world: World, copy: Copy | None = None) -> None:
        self._run, self._predictor, self._world, self._copy = (
            method.run,
            method.predictor,
            world,
            copy,
        )
        if copy is None:
            name, root = self._run.recipe.data.name, self._run.recipe.data.root
            with suppress(UserError):
                self._copy = open_copy(name, root if root and Path(root).exists() else None)

    @property
    def reported(self) -> Split | None:
        """The split that the data set's scores are reported on, if it is at hand."""
        return self._split(self._run.recipe.spec.reported_split)

    @cached_property
    def mean_uncertainty(self) -> float | None:
        """Of the total, on the very data that training validated on. All ranks must ask."""
        split = self._split(self._run.recipe.spec.validation_split)
        if not split:
            return None
        scorer = Scorer(split, split.spec.protocol(), self._world)
        if scorer.check_files().targets != self._run.training["validation_fingerprint"]:
            return None
        scored = scorer.score(predicting(self._run, self._predictor))
        total = summed([frame.statistics for frame in scored])
        if not total["pixels"]:
            return None
        return float((total["aleatoric"] + total["epistemic"]) / total["pixels"])

    def _split(self, name: str) -> Split | None:
        with suppress(UserError):
            if self._copy:
                return without_classes(self._copy.split(name), self._run.recipe.data.held_out)
        return None
