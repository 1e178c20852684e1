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
    "data.keep_subfolders",  # training checks that the splits are the same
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
_MOST_SNAPSHOTS = 100
_SWAG_ITERATES = 20
_POSITIVE_KEYS = (
    *("steps", "batch_size", "validate_every", "validation_samples", "checkpoint_every"),
    *("micro_batch_size", "whole_batch_size", "learning_rate", "clip_norm"),
)


def usual_decay(optimiser: str) -> float:
    """Return the default weight decay.

    All optimisers but AdamW add the decay to the gradient, where it acts far more strongly.
    """
    return 0.05 if optimiser == "adamw" else 1e-4


@dataclass
class TrainConfig:
    """The optimiser, its schedule, and what is validated and saved on the way."""

    steps: int = 1000
    """The number of updates of the weights."""
    batch_size: int = 8
    """Images in a step, over all ranks together."""
    micro_batch_size: int | None = None
    """The most images that a rank takes in one pass. Gradients accumulate over its passes."""
    learning_rate: float = 1e-3
    """The learning rate at the end of the warm-up."""
    warmup: float = 0.05
    """The share of the steps over which the rate rises."""
    frozen_norm: float = 0.0
    """The share of the steps, at the end, in which BatchNorm keeps to its running statistics."""
    weight_decay: float | None = None
    """The weight decay of kernels and matrices, but not of biases or normalisation layers. Null
    means 0.05 for adamw, and 0.0001 for the others."""
    clip_norm: float | None = 1.0
    """The greatest norm of the gradient. Null does not clip."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The network's precision. auto is half precision on a GPU only. The loss is in float32."""
    compile: bool = False
    """Train through torch.compile."""
    start_from: str | None = None
    """The folder of a finished run, whose weights this one starts from."""
    keep: Literal["best", "last"] = "best"
    """Which weights to keep: those with the best validation miou or abs_rel, or the last."""
    validate_every: int = 500
    """Steps between validations. The last step always has one."""
    validation_samples: int = 4
    """T, the dropout passes for each validation image."""
    checkpoint_every: int = 100
    """Steps between saves of the resume state."""
    optimiser: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    """adamw, adam, sgd or rmsprop. Only adamw keeps the weight decay apart from the gradient."""
    momentum: float = 0.9
    """The momentum of sgd."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """The learning rate after the warm-up: a cosine that falls to zero, or constant."""
    mean_warmup: float = 0.0
    """The share of the steps, at the start, that train the mean or the logits without noise."""
    whole_images: float = 0.0
    """The share of the steps, at the end, that leave out augmentation.crop."""
    whole_batch_size: int = 1
    """Images in each step of train.whole_images."""
    snapshots: int = 0
    """Repeat the schedule this many times, and keep a run in RUN/snapshots after each cycle."""
    swag: float = 0.0
    """The share of the steps, at the end, in which SWAG collects weights. The learning rate and
    BatchNorm are held still in them."""
    class_balance: float = 0.0
    """An exponent from 0 to 1. Each class is weighted by its share of the pixels to the power of
    minus this."""
    dice_weight: float = 0.0
    """The weight of each image's soft Dice loss, over the classes other than the background."""
    backbone_rate: float = 1.0
    """The pretrained backbone learns at this share of the rate."""
    layer_decay: float = 1.0
    """Each block of a ViT backbone learns at this share of the next block's rate."""

    def __post_init__(self) -> None:
        for key in _POSITIVE_KEYS:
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
        """The last step of each cycle of the schedule."""
        cycles = self.snapshots or 1
        return [self.steps * cycle // cycles for cycle in range(1, cycles + 1)]

    @property
    def keeps_best(self) -> bool:
        """Whether the best weights are kept. SWAG's iterates need BatchNorm's last statistics."""
        return self.keep == "best" and not self.swag

    @property
    def swag_steps(self) -> range:
        """The steps whose weights SWAG keeps, from the last one backwards."""
        count = self.steps_of(self.swag)
        spacing = max(count // _SWAG_ITERATES, 1)
        return range(self.steps, self.steps - count, -spacing)[:_SWAG_ITERATES]

    def steps_of(self, share: float) -> int:
        """Return the number of steps in a share of the training."""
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
    """With model.cache_features, the number of altered forms of each image."""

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
    """A way to sample the weights in place of MC dropout: laplace, swag, tta or module:Class.
    single_pass takes one pass with dropout off."""
    novelty: str | None = "combined"
    """The score behind the novelty map of every evaluation and prediction. Null means no map."""
    scores: list[str] = field(default_factory=list)
    """Further scores: object_novelty, knn, mahalanobis, max_logit, energy, max_softmax or
    module:Class."""
    metrics: list[str] = field(default_factory=list)
    """The default of --metrics: the only built-in metrics to compute, and any module:Class."""

    def __post_init__(self) -> None:
        require(self.samples >= 1, f"eval.samples must be at least 1, not {self.samples}.")

    @property
    def stores_novelty(self) -> bool:
        """Whether the novelty map's fit is kept. A plug-in's is not, as its code may change."""
        return bool(self.novelty) and ":" not in str(self.novelty)


@dataclass
class WandbConfig:
    """Weights & Biases. log.jsonl is written either way."""

    enabled: bool = False
    """Send wandb the recipe, curves, maps and calibration table."""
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
        is_student = self.distill.teacher is not None
        self._check_likelihood(is_student)
        if is_student:
            require(
                not (self.model.dropout or self.train.start_from or self.train.mean_warmup),
                "A student takes one pass, and starts from its teacher. "
                "Leave out model.dropout, train.start_from and train.mean_warmup.",
            )
        if is_student or self.spec.task == "depth":
            for key in "class_balance", "dice_weight":
                require(
                    not getattr(self.train, key),
                    "Only the labels of a segmentation data set can be weighted, and a student "
                    f"sees none. Add --train.{key} 0.",
                )
        self.data.check_held_out()
        require(
            self.augmentation.repeats or not self.model.cache_features,
            "With any augmentation but mirroring, no image comes twice and the feature cache "
            "would only fill the disk. Add --model.cache_features false, or set "
            "augmentation.views.",
        )

    def _check_likelihood(self, is_student: bool) -> None:
        """Refuse a likelihood of the other task, or a student's in a run that has no teacher."""
        task = self.spec.task
        name = self.likelihood.name
        require(
            is_student or not issubclass(self.likelihood.kind, Distilled),
            f"'{name}' is for a student. Train a run with another likelihood.name, and then: "
            "pixeldoubt distill RUN --out RUN2",
        )

        def suits(kind: type[Likelihood[Any]]) -> bool:
            return kind.task == task and issubclass(kind, Distilled) == is_student

        suitable = [other for other, kind in LIKELIHOODS.items() if suits(kind)]
        where = " in a student" if is_student else ""
        require(
            suits(self.likelihood.kind),
            f"{self.spec.name} is a {task} data set, which '{name}' does not suit{where}. "
            f"Set likelihood.name to one of: {', '.join(suitable)}.",
        )

    @property
    def spec(self) -> Spec:
        """The facts of the data set."""
        return self.data.spec

    def as_json(self) -> dict[str, Any]:
        """Return the recipe as nested dicts and lists."""
        return json.loads(json.dumps(asdict(self)))  # tuples become lists

    def essentials(self) -> dict[str, Any]:
        """Return the values, by dotted key, that decide what the run learns.

        Paths are left out, so that a run can move. Training checks what they lead to.
        """
        values = flattened(self.as_json())
        if is_yaml(self.data.name):
            size = self.data.size or self.spec.size
            values["data.name"] = self.spec.name
            values["data.size"] = list(size) if size else None
            values["data.classes"] = self.spec.classes
        if self.train.start_from:
            values["train.start_from"] = Path(self.train.start_from).name
        if self.data.ids:
            values["data.ids"] = Path(self.data.ids).name
        return {key: value for key, value in values.items() if key not in _CIRCUMSTANTIAL}


def with_defaults(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return stored `essentials` with the keys that were added since, at their defaults.

    The default of a new key always keeps the earlier behaviour.
    """
    return _default_essentials() | dict(stored)


def changed_keys(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Return the keys in which stored `essentials` differ from the wanted ones."""
    stored = with_defaults(stored)
    return [key for key in {**stored, **wanted} if stored.get(key) != wanted.get(key)]


@cache
def _default_essentials() -> dict[str, Any]:
    return Recipe().essentials()


def flattened(settings: dict[Any, Any]) -> dict[str, Any]:
    """Return a recipe's values by dotted key. A value that is itself a mapping stays whole."""
    flat: dict[str, Any] = {}
    for section, values in settings.items():
        if isinstance(values, dict):
            flat |= {f"{section}.{key}": value for key, value in values.items()}
        else:
            flat[str(section)] = values
    return flat
