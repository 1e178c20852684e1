"""What evaluating a run and scoring stored predictions share: from a split to a result."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pixeldoubt.data import Protocol, Spec, Split
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.examples import Example
from pixeldoubt.evaluation.scoring import Predict, Scorer, suite_for
from pixeldoubt.metrics import Curve, Retention, Statistics, Suite, stacked
from pixeldoubt.metrics.bootstrap import ENOUGH_BLOCKS, resample
from pixeldoubt.metrics.breakdowns import STRATA
from pixeldoubt.metrics.definitions import DEFINITIONS
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.runs.log import Entry
from pixeldoubt.runs.provenance import code_version, hardware

FORMAT = 1
EXAMPLES, MOST_EXAMPLES = 10, 200


@dataclass(frozen=True)
class Result:
    spec: Spec
    record: dict[str, Any]
    """The content of result.json."""
    per_image: Statistics
    """The `ids`, the `blocks`, and each image's small sums."""
    strata: Statistics
    """The sums of the breakdowns, as (blocks, strata)."""
    replicates: dict[str, Floats]
    """Each metric in each bootstrap resample."""
    curves: list[Curve]
    retention: list[Retention]
    examples: list[Example]
    log: Sequence[Entry] = ()
    """Of the run's training."""


def check_examples(count: int) -> None:
    require(
        0 <= count <= MOST_EXAMPLES, f"--examples must be from 0 to {MOST_EXAMPLES}, not {count}."
    )


def judged(record: dict[str, Any]) -> dict[str, Any]:
    """A record whose scored pixels are all of one class is not complete, for whatever reason."""
    shares = (
        x["value"] for name, x in record["metrics"].items() if name.startswith("share/class/")
    )
    if not record["complete"] or 1 not in shares:
        return record
    note = "Every scored pixel is of one class, so a constant would be perfect."
    return record | {"complete": False, "notes": [*record["notes"], note]}


class Assessment(ABC):
    """Making one checks all the inputs that can be checked before the work."""

    samples: int

    def __init__(
        self, split: Split, protocol: Protocol, world: World, examples: int, targets: bool = True
    ) -> None:
        """Without `targets`, only the split's images are used."""
        check_examples(examples)
        self.split, self.protocol, self.world, self._examples = split, protocol, world, examples
        self._survey = survey = Scorer(split, protocol, world).survey()
        if targets:
            survey.check()
        self._doubts = list(survey.doubts()) if targets else []
        self._is_degenerate = targets and bool(survey.degeneracy)
        self.fingerprint = survey.fingerprint
        self._code = code_version()

    @property
    @abstractmethod
    def source(self) -> str:
        """A hash of what makes the predictions."""

    @property
    def shift(self) -> dict[str, Any] | None:
        return None

    @property
    def identity(self) -> dict[str, Any]:
        """The fields of the record that tell this evaluation from any other."""
        return {
            "run": self.source,
            "dataset": self.split.spec.name,
            "split": self.split.name,
            "protocol": self.protocol.name,
            "shift": self.shift,
            "samples": self.samples,
            "images": len(self.split.frames),
            "fingerprint": self.fingerprint.targets,
            "content_hash": self.fingerprint.content,
        }

    @abstractmethod
    def perform(self) -> Result:
        """Score every valid pixel. All ranks must call this, and all get the result."""

    def _measure(
        self,
        suite: Suite[Any],
        predict: Predict,
        facts: dict[str, Any],
        familiar: tuple[Split, Predict] | None = None,
    ) -> Result:
        """Score the split, and make its record.

        Args:
            facts: What the record says of the method.
            familiar: The negatives of the `ood_*` metrics, where they are not in the split itself.
        """
        start, frames = time.perf_counter(), self.split.frames
        scorer = Scorer(self.split, self.protocol, self.world)
        scored = scorer.score(predict, self._examples, suite.statistics)
        images = [frame.statistics for frame in scored]
        ids = [frame.id for frame in frames]
        blocks = [frames[index].block for index in self._survey.originals]  # a repeat is no news
        sums = stacked([{k: image[k] for k in image if "/" not in k} for image in images])
        splits = [blocks]
        if familiar:
            split, predict = familiar
            rules = split.spec.protocol()  # which of its pixels count is for its own to say
            reduce = suite_for(split.spec, rules).familiar
            known = Scorer(split, rules, self.world).score(predict, reduce=reduce)
            images += [frame.statistics for frame in known]
            splits.append([frame.block for frame in split.frames])
        found = resample(suite, images, splits)

        total, count = found.total, len(set(blocks))
        pixels = total["pixels"] or total.get("unfamiliar_pixels", [0, 0])[1]
        notes = [*facts["notes"], *self.split.notes, *self._doubts]
        if count < ENOUGH_BLOCKS:
            notes.append(
                f"The images form only {count} independent block(s), too few for an interval "
                "that can be trusted."
            )
        record = {
            "format": FORMAT,
            "definitions": DEFINITIONS,
            **self.identity,
            "task": self.split.spec.task,
            "pixels": int(pixels),
            "blocks": count,
            "copy": self.split.copy,
            **facts,
            "complete": self.split.complete and facts["complete"] and not self._is_degenerate,
            "notes": list(dict.fromkeys(notes)),
            "code": self._code,
            "hardware": hardware(self.world),
            "cost": {"seconds": round(time.perf_counter() - start, 1), **facts["cost"]},
            "metrics": found.estimates(),
        }
        return Result(
            self.split.spec,
            judged(record),
            {"ids": ids, "blocks": blocks, **sums},
            {k: x[:count] for k, x in found.by_block.items() if k.startswith(STRATA)},
            found.replicates,
            suite.metrics.curves(total),
            suite.sparsification.curves(total),
            [frame.example for frame in scored if frame.example],
        )
