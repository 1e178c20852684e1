"""A recipe: everything that decides what a run learns."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pixeldoubt.common.yaml_files import is_yaml
from pixeldoubt.data import Spec
from pixeldoubt.data.batching.augmentation import AugmentationConfig
from pixeldoubt.data.config import DataConfig
from pixeldoubt.errors import require
from pixeldoubt.likelihoods import LIKELIHOODS, Likelihood, LikelihoodConfig
from pixeldoubt.likelihoods.distilled import Distilled
from pixeldoubt.models import ModelConfig

_CIRCUMSTANTIAL = {
    "name",
    "data.root",
    "data.keep_subfolders",  # a run keeps its own, and training checks that its data is the same
    "data.in_memory",
    "data.workers",
    "model.cache_features",
    "model.checkpointing",
    "train.checkpoint_every",
    "train.micro_batch_size",
    "train.compile",
    "distill.teacher",  # training checks that its weights are the same
    "eval.sampler",  # each record says which it had
    "eval.novelty",
    "eval.scores",
    "eval.metrics",
    "wandb.enabled",
    "wandb.project",
    "wandb.entity",
    "wandb.offline",
}
"""Keys that fit a run to its machine and leave its meaning alone. They may change on resuming."""
_MOST_SNAPSHOTS, _ITERATES = 100, 20


def usual_decay(optimiser: str) -> float:
    """All but AdamW add the weight decay to the gradient, where it acts far more strongly."""
    return 0.05 if optimiser == "adamw" else 1e-4


@dataclass
class TrainConfig:
    """The optimiser, its schedule, and what is validated and saved on the way."""

    steps: int = 1000
    """Updates of the weights."""
    batch_size: int = 8
    """Images in a step, over all ranks together."""
    micro_batch_size: int | None = None
    """The most images that a rank takes in one pass. Gradients accumulate over its passes."""
    learning_rate: float = 1e-3
    """The rate at the end of the warm-up."""
    warmup: float = 0.05
    """The share of the steps over which the rate rises."""
    frozen_norm: float = 0.0
    """The share of the steps, at the end, in which BatchNorm keeps to its running statistics."""
    weight_decay: float | None = None
    """Of kernels and matrices, not of biases or normalisation (0.05 for adamw, or else 0.0001)."""
    clip_norm: float | None = 1.0
    """The greatest norm of the gradient. Null does not clip."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """Of the network; the loss is float32. auto is half precision on a GPU only."""
    compile: bool = False
    """Train through torch.compile."""
    start_from: str | None = None
    """The folder of a finished run, whose weights this one starts from."""
    keep: Literal["best", "last"] = "best"
    """The run's weights: those with the best validation miou or abs_rel, or the last."""
    validate_every: int = 500
    """Steps between validations. The last step always has one."""
    validation_samples: int = 4
    """T, the dropout passes for each validation image."""
    checkpoint_every: int = 100
    """Steps between saves of the resume state."""
    optimiser: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    """Only adamw keeps the weight decay apart from the gradient."""
    momentum: float = 0.9
    """Of sgd."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """What the rate does after the warm-up. The cosine falls to zero."""
    mean_warmup: float = 0.0
    """The share of the steps, at the start, that train the mean or the logits without noise."""
    whole_images: float = 0.0
    """The share of the steps, at the end, that leave out augmentation.crop."""
    whole_batch_size: int = 1
    """Images in each of those steps."""
    snapshots: int = 0
    """Run the schedule so many times over, and keep a run in RUN/snapshots at the end of each."""
    swag: float = 0.0
    """The share of the steps, at the end, that hold the rate and BatchNorm, and leave iterates."""
    class_balance: float = 0.0
    """Weigh each class by its share of the pixels to the power of minus this, from 0 to 1."""
    dice_weight: float = 0.0
    """Add so many times each image's soft Dice loss, over the classes other than background."""
    backbone_rate: float = 1.0
    """The pretrained backbone learns at this share of the rate."""
    layer_decay: float = 1.0
    """Each block of a ViT backbone learns at this share of the next block's rate."""

    def __post_init__(self) -> None:
        counts = "steps", "batch_size", "validate_every", "validation_samples", "checkpoint_every"
        for key in *counts, "micro_batch_size", "whole_batch_size", "learning_rate", "clip_norm":
            value = getattr(self, key)
            require(
                value is None or 0 < value < math.inf, f"train.{key} must be positive, not {value}."
            )
        for key in "backbone_rate", "layer_decay":
            share = getattr(self, key)
            require(0 < share <= 1, f"train.{key} must be above 0 and at most 1, not {share}.")
        for key in "warmup", "frozen_norm", "mean_warmup", "whole_images", "swag":
            share = getattr(self, key)
            require(0 <= share <= 1, f"train.{key} is a share from 0 to 1, not {share}.")
        require(
            0 <= self.class_balance <= 1,
            f"train.class_balance must be from 0 to 1, not {self.class_balance}.",
        )
        require(
            0 <= self.dice_weight < math.inf, f"train.dice_weight cannot be {self.dice_weight}."
        )
        if self.weight_decay is None:
            self.weight_decay = usual_decay(self.optimiser)
        require(self.weight_decay >= 0, f"train.weight_decay cannot be {self.weight_decay}.")
        require(0 <= self.momentum < 1, f"train.momentum must be in [0, 1), not {self.momentum}.")
        require(
            self.steps_of(self.mean_warmup) < self.steps,
            "train.mean_warmup leaves no step in which to learn the noise. Lower it.",
        )
        require(
            0 <= self.snapshots <= min(self.steps, _MOST_SNAPSHOTS),
            f"train.snapshots must be from 0 to {min(self.steps, _MOST_SNAPSHOTS)}, not "
            f"{self.snapshots}.",
        )
        require(
            self.steps_of(self.mean_warmup) < self.cycle_ends[0],
            "The first snapshot would have learnt no noise. Lower train.mean_warmup.",
        )
        require(
            not self.swag or (self.steps_of(self.swag) > 1 and not self.snapshots),
            "train.swag needs at least two steps, and no train.snapshots.",
        )
        if self.start_from is not None:
            self.start_from = str(Path(self.start_from).expanduser().resolve())

    @property
    def cycle_ends(self) -> list[int]:
        """The last step of each run through the schedule."""
        cycles = self.snapshots or 1
        return [self.steps * cycle // cycles for cycle in range(1, cycles + 1)]

    @property
    def keeps_best(self) -> bool:
        """SWAG's iterates go with the last statistics of BatchNorm."""
        return self.keep == "best" and not self.swag

    @property
    def swag_steps(self) -> range:
        """Those whose weights are kept."""
        count = self.steps_of(self.swag)
        return range(self.steps, self.steps - count, -max(count // _ITERATES, 1))[:_ITERATES]

    def steps_of(self, share: float) -> int:
        return round(share * self.steps)


@dataclass
class DistillConfig:
    """Learning a teacher's maps in place of the targets. `pixeldoubt distill` sets this up."""

    teacher: str | None = None
    """The folder of a finished run with dropout, or of an ensemble."""
    samples: int = 8
    """The teacher's dropout passes for each image and member."""
    altered: float = 0.5
    """The share of the images that are zoomed, turned, recoloured and mostly corrupted too."""
    views: int = 2
    """With model.cache_features, the altered forms that an image has."""

    def __post_init__(self) -> None:
        require(self.samples >= 2, f"distill.samples must be at least 2, not {self.samples}.")
        require(self.views >= 1, f"distill.views must be at least 1, not {self.views}.")
        require(0 <= self.altered <= 1, f"distill.altered must be from 0 to 1, not {self.altered}.")
        if self.teacher is not None:
            self.teacher = str(Path(self.teacher).expanduser().resolve())


@dataclass
class EvalConfig:
    """Defaults for eval and predict."""

    samples: int = 50
    """T, the dropout passes for each image."""
    sampler: str | None = None
    """A way to sample the weights in place of MC dropout: laplace, swag, tta or module:Class."""
    novelty: str | None = "combined"
    """The score that every evaluation and prediction has, under this name. Null has none."""
    scores: list[str] = field(default_factory=list)
    """Further scores: knn, mahalanobis, max_logit, energy, max_softmax or module:Class."""
    metrics: list[str] = field(default_factory=list)
    """As for --metrics: your own as module:Class, and the only ones of ours that are wanted."""

    def __post_init__(self) -> None:
        require(self.samples >= 1, f"eval.samples must be at least 1, not {self.samples}.")

    @property
    def stores_novelty(self) -> bool:
        """A plug-in's code may change, so nothing that is fitted for one is kept."""
        return bool(self.novelty) and ":" not in str(self.novelty)


@dataclass
class WandbConfig:
    """Weights & Biases. log.jsonl is written either way."""

    enabled: bool = False
    """Send it the recipe, curves, maps and calibration table."""
    project: str = "pixeldoubt"
    """The project that the run goes into."""
    entity: str | None = None
    """The user or team. Null is your default."""
    offline: bool = False
    """Only write to RUN/wandb, for `wandb sync`. That is also done with no key or no network."""


@dataclass
class Recipe:
    """Settings of the run. A flag overrides the recipe's value of the same key."""

    name: str = "custom"
    """The name in records; by default the shipped name, or the file's."""
    seed: int = 0
    """Decides the initial weights, the batches, augmentation and all noise."""
    data: DataConfig = field(default_factory=DataConfig)
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    likelihood: LikelihoodConfig = field(default_factory=LikelihoodConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    distill: DistillConfig = field(default_factory=DistillConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    def __post_init__(self) -> None:
        require(
            not self.spec.is_anomaly,
            f"{self.spec.name} is a set of anomalies, which only tests. Train on another, and "
            f"then: pixeldoubt eval RUN --dataset {self.data.name}",
        )
        is_student, kind = self.distill.teacher is not None, self.likelihood.kind
        require(
            is_student or not issubclass(kind, Distilled),
            f"'{self.likelihood.name}' is for a student. Train a run with another likelihood.name, "
            "and then: pixeldoubt distill RUN --out RUN2",
        )

        def suits(kind: type[Likelihood[Any]]) -> bool:
            return kind.task == self.spec.task and issubclass(kind, Distilled) == is_student

        suitable = [name for name, shipped in LIKELIHOODS.items() if suits(shipped)]
        require(
            suits(kind),
            f"{self.spec.name} is a {self.spec.task} data set, which '{self.likelihood.name}' "
            f"does not suit{' in a student' * is_student}. "
            f"Set likelihood.name to one of: {', '.join(suitable)}.",
        )
        require(
            not is_student
            or not (self.model.dropout or self.train.start_from or self.train.mean_warmup),
            "A student takes one pass, and starts from its teacher. "
            "Leave out model.dropout, train.start_from and train.mean_warmup.",
        )
        for key in "class_balance", "dice_weight":
            require(
                not getattr(self.train, key) or (self.spec.task != "depth" and not is_student),
                "Only the labels of a segmentation data set can be weighted, and a student sees "
                f"none. Add --train.{key} 0.",
            )
        self.data.check_held_out()
        require(
            self.augmentation.repeats or not self.model.cache_features,
            "With any augmentation but mirroring, no image comes twice and the feature cache "
            "would only fill the disk. Add --model.cache_features false, or set "
            "augmentation.views.",
        )

    @property
    def spec(self) -> Spec:
        return self.data.spec

    def as_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(asdict(self)))  # tuples become lists

    def essentials(self) -> dict[str, Any]:
        """The values, by dotted key, that make this the run that it is."""
        flat, spec = flattened(self.as_json()), self.spec
        if is_yaml(self.data.name):  # where that file is does not matter, and what it says does
            size = self.data.size or spec.size
            flat |= {"data.name": spec.name, "data.size": size and list(size)}
            flat |= {"data.classes": spec.classes}
        if self.train.start_from:  # likewise; training checks that its weights are the same
            flat |= {"train.start_from": Path(self.train.start_from).name}
        if self.data.ids:  # likewise
            flat |= {"data.ids": Path(self.data.ids).name}
        return {key: value for key, value in flat.items() if key not in _CIRCUMSTANTIAL}


def with_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Stored `essentials`, with the keys that were added since. Each default does as before."""
    return _default_essentials() | dict(stored)


def changed_keys(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    stored = with_defaults(stored)
    return [key for key in {**stored, **wanted} if stored.get(key) != wanted.get(key)]


@cache
def _default_essentials() -> dict[str, Any]:
    return Recipe().essentials()


def flattened(settings: dict[Any, Any]) -> dict[str, Any]:
    """A recipe's values by dotted key. A value that is itself a mapping stays whole."""
    flat: dict[str, Any] = {}
    for section, values in settings.items():
        if isinstance(values, dict):
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        else:
            flat[str(section)] = values
    return flat
