"""Evaluating a run: from a split to a result record."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pixeldoubt.console import say
from pixeldoubt.data import Spec, Split, load_spec, open_copy
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.scoring import Example, Scorer
from pixeldoubt.metrics import Curve, estimate, stacked, summed
from pixeldoubt.runs import Run
from pixeldoubt.runs.log import Entry
from pixeldoubt.runs.provenance import code_version, hardware
from pixeldoubt.yaml_files import is_yaml

FORMAT = 1
EXAMPLES = 8
_ENOUGH_BLOCKS = 10


@dataclass(frozen=True)
class Result:
    spec: Spec
    record: dict[str, Any]
    """The content of result.json."""
    per_image: dict[str, NDArray[Any]]
    curves: list[Curve]
    examples: list[Example]
    log: list[Entry]
    """Of the run's training."""


class Evaluation:
    """A run, a split, a protocol and a number of samples. Making one checks all the inputs.

    Args:
        split: By default, the one that the data set's scores are reported on.
        dataset: A name or a YAML file; by default, the one that the run was trained on.
        root: Its folder; by default the one that the run was trained from.
        protocol: By default, the data set's first.
        samples: T; by default the recipe's.
    """

    def __init__(
        self,
        run: Run,
        split: str | None = None,
        dataset: str | None = None,
        root: str | None = None,
        protocol: str | None = None,
        samples: int | None = None,
        world: World | None = None,
    ) -> None:
        trained_on, source = run.recipe.spec, run.recipe.data.name
        require(
            bool(dataset) or not is_yaml(source) or Path(source).is_file(),
            f"This run was trained on {source}, which is not there now. Pass it as --dataset.",
        )
        spec = load_spec(dataset or source)
        require(
            (spec.task, spec.classes) == (trained_on.task, trained_on.classes),
            f"This run predicts the targets of {trained_on.name}, which are not those of "
            f"{spec.name}. Choose another --dataset, or use predict to see its maps there.",
        )
        self.run, self.world = run, world or World(run.model.device)
        self._log = run.log()
        self.protocol = spec.protocol(protocol)
        self.samples = run.model.predictor(samples).sampler.samples
        if root is None and dataset in (None, source):
            root = run.recipe.data.root
        copy = open_copy(dataset or source, root)
        for remark in copy.remarks:
            say(remark)
        self.split: Split = copy.split(split or spec.reported_split)
        self._scorer = Scorer(self.split, self.protocol, self.world)
        self.fingerprint = self._scorer.check_files()

    @property
    def identity(self) -> dict[str, Any]:
        """The fields of the record that tell this evaluation from any other."""
        return {
            "run": self.run.id,
            "dataset": self.split.spec.name,
            "split": self.split.name,
            "protocol": self.protocol.name,
            "samples": self.samples,
            "images": len(self.split.frames),
            "fingerprint": self.fingerprint.targets,
            "content_hash": self.fingerprint.content,
        }

    def perform(self) -> Result:
        """Score every valid pixel. All ranks must call this, and all get the result."""
        frames = self.split.frames
        ids, blocks = [frame.id for frame in frames], [frame.block for frame in frames]

        model, code = self.run.model, code_version()
        cache = model.use_cache(read_only=not self.world.is_first_on_node)
        start = time.perf_counter()
        scored = self._scorer.score(model, model.predictor(self.samples), EXAMPLES)
        seconds = time.perf_counter() - start

        statistics = [frame.statistics for frame in scored]
        total = summed(statistics)
        record = {
            "format": FORMAT,
            **self.identity,
            "recipe": self.run.recipe.name,
            "seed": self.run.recipe.seed,
            "pixels": int(total["pixels"]),
            "blocks": len(set(blocks)),
            "copy": self.split.copy,
            "complete": self.split.complete and self.run.training["complete"] and not self._leaks(),
            "shift": self._shift(),
            "notes": self._notes(len(set(blocks))),
            "warnings": self.run.warnings,
            "method": self._method(),
            "metrics": estimate(self._scorer.metrics, statistics, blocks),
            "settings": self.run.recipe.essentials(),
            "training": self.run.training,
            "code": code,
            "hardware": hardware(self.world),
            "cost": {
                "seconds": round(seconds, 1),
                "seconds_per_image": round(seconds / len(frames), 4),
                "features_computed": cache and sum(self.world.gather([cache.computed])),
            },
        }
        per_image = {"format": np.array(FORMAT), "ids": np.array(ids), "blocks": np.array(blocks)}
        return Result(
            self.split.spec,
            record,
            per_image | stacked(statistics),
            self._scorer.metrics.curves(total),
            [frame.example for frame in scored if frame.example],
            self._log,
        )

    def _shift(self) -> dict[str, str] | None:
        trained_on = self.run.recipe.spec.name
        return None if trained_on == self.split.spec.name else {"trained_on": trained_on}

    def _leaks(self) -> list[str]:
        """Images that the run has met before, in a split whose name does not say so."""
        own = {"training": "train", "validation": self.split.spec.validation_split}
        return [
            f"{count} of these images were used for {use}, which flatters the scores."
            for use, images in self.run.seen.items()
            if self.split.name != own[use] and (count := len(images & self.fingerprint.images))
        ]

    def _notes(self, blocks: int) -> list[str]:
        notes = [*self._leaks(), *self.run.training["notes"], *self.split.notes]
        if self.samples == 1 and self.run.recipe.model.dropout:
            notes.append("One sample is one random dropout mask, and has no epistemic uncertainty.")
        if origin := self.run.training["started_from"]:
            notes.append(
                f"Training started from the weights of {origin['recipe']}, after its "
                f"{origin['kept_step']} steps on {origin['dataset']}."
            )
        if blocks < _ENOUGH_BLOCKS:
            notes.append(
                f"The images form only {blocks} independent block(s), too few for an interval "
                "that can be trusted."
            )
        return list(dict.fromkeys(notes))

    def _method(self) -> dict[str, Any]:
        recipe, parameters = self.run.recipe, list(self.run.model.parameters())
        return {
            "likelihood": {"name": recipe.likelihood.name, **recipe.likelihood.settings()},
            "weight_samples": "mc_dropout" if recipe.model.dropout else None,
            "encoder": recipe.model.encoder,
            "decoder": recipe.model.decoder,
            "pretrained": self.run.pretrained,
            "parameters": sum(p.numel() for p in parameters),
            "trained_parameters": sum(p.numel() for p in parameters if p.requires_grad),
        }
