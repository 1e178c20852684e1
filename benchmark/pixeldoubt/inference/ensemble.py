"""Deep ensembles (Lakshminarayanan et al. 2017), whose members may be snapshots of one run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from torch import Tensor

from pixeldoubt.common.resampling import Size
from pixeldoubt.common.targets import Task
from pixeldoubt.errors import require
from pixeldoubt.inference.predictor import BasePredictor, Predictor


class Ensemble(BasePredictor):
    """The samples of every member, each read by its own likelihood and all weighted alike."""

    def __init__(self, members: Sequence[Predictor]) -> None:
        require(bool(members), "An ensemble needs at least one member.")
        forms = [f"{x.samples} sample(s) of {x.likelihood.family}" for x in members]
        for index, form in enumerate(forms):
            require(form == forms[0], f"Member {index} gives {form}, and member 0 {forms[0]}.")
        # One seed gives them all the same logit noise, whose sampling error would otherwise count
        # as disagreement. A stream each gives them dropout masks of their own.
        self.members = [replace(x, seed=members[0].seed, stream=i) for i, x in enumerate(members)]

    @property
    def task(self) -> Task:
        return self.members[0].task

    @property
    def samples(self) -> int:
        return sum(member.samples for member in self.members)

    def outputs(self, image: Tensor, key: str = "") -> Iterator[Tensor]:
        for member in self.members:
            yield from member.outputs(image, key)

    def read(self, outputs: Iterable[Tensor], key: str, size: Size | None) -> Iterator[Any]:
        outputs = iter(outputs)
        for member in self.members:
            yield from member.read(islice(outputs, member.samples), key, size)
