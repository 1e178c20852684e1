"""The data that a run was trained on, which some metrics need beside the split that they score."""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pixeldoubt.data import Copy, Split, open_copy
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.data.survey import Survey
from pixeldoubt.distributed import World
from pixeldoubt.errors import UserError
from pixeldoubt.evaluation.scoring import Scorer, predicting
from pixeldoubt.files import cache_folder, write_text
from pixeldoubt.metrics import summed
from pixeldoubt.metrics.definitions import DEFINITIONS
from pixeldoubt.runs import Method
from pixeldoubt.runs.log import finite
from pixeldoubt.seeding import name_of


class Home:
    """Without a `copy`, it is looked for where the run was trained from, or as usual.

    All ranks must ask for the same.
    """

    def __init__(self, method: Method, world: World, copy: Copy | None = None) -> None:
        self._method, self._run, self._world, self._copy = method, method.run, world, copy
        if copy is None:
            name, root = self._run.recipe.data.name, self._run.recipe.data.root
            root = root if root and Path(root).exists() else None
            with suppress(UserError):
                self._copy = open_copy(name, root, self._run.levels)

    @cached_property
    def reported(self) -> Survey | None:
        """Of the split that the data set's scores are reported on, if it is at hand."""
        split = self._split(self._run.recipe.spec.reported_split)
        return self._scorer(split).survey() if split else None

    @cached_property
    def mean_doubt(self) -> float | None:
        """The threshold of `pavpu`: the mean uncertainty on the data that training validated on.

        It is at the T of that validation, which has measured it for the run as it is. Any other
        is measured once, and cached.
        """
        run, method = self._run, self._method
        is_as_trained = not any(method.variant._replace(conformal=None))
        if is_as_trained and run.training.get("validation_doubt") is not None:
            return run.training["validation_doubt"]
        facts = json.dumps([run.recipe.essentials(), run.training["validation_fingerprint"]])
        name = name_of(DEFINITIONS, method.id, facts)
        path, stored = cache_folder() / "validation" / f"{name}.txt", None
        with suppress(OSError, ValueError):
            stored = float(path.read_text())
        if (stored := self._world.gather([stored])[0]) is not None:
            return stored
        measured = self._measure_doubt()
        if measured is not None and self._world.is_main:
            with suppress(OSError):  # it is only a saving
                write_text(path, repr(measured))
        return measured

    @cached_property
    def has_changed(self) -> bool:
        """Whether the validation data is at hand, and reads otherwise than it did in training."""
        found = self._validation and self._validation.survey().fingerprint.targets
        return found not in (None, self._run.training["validation_fingerprint"])

    @cached_property
    def _validation(self) -> Scorer | None:
        split = self._split(self._run.recipe.spec.validation_split)
        return self._scorer(split) if split else None

    def _measure_doubt(self) -> float | None:
        if not (scorer := self._validation) or self.has_changed:
            return None
        predictor = self._method.sampled(self._run.recipe.train.validation_samples)
        scored = scorer.score(predicting(self._run, predictor))
        return finite(scorer.metrics.mean_doubt(summed([frame.statistics for frame in scored])))

    def _scorer(self, split: Split) -> Scorer:
        return Scorer(split, split.spec.protocol(), self._world)

    def _split(self, name: str) -> Split | None:
        with suppress(UserError):
            if self._copy:
                return without_classes(self._copy.split(name), self._run.recipe.data.held_out)
        return None
