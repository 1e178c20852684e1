"""The method interface: all that the evaluator knows of a method.

A method turns an image into weight samples. It holds none of the evaluator's state. What the
evaluator wants of one image is a `Request`, and what it fits on validation data is a value of its
own, which `PreparedMethod` applies.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from pixeldoubt.common.targets import Task
from pixeldoubt.data import Photo, Split
from pixeldoubt.data.config import DataConfig
from pixeldoubt.data.files.photos import Levels
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.errors import UserError, require
from pixeldoubt.inference.weight_samples import WeightSample
from pixeldoubt.methods.calibration import Calibration
from pixeldoubt.models.feature_cache import FeatureCache
from pixeldoubt.options.variant import PLAIN, Variant, check_level

Role = Literal["scored", "validation", "calibration", "in_distribution"]
"""What a split serves for. `in_distribution` gives the negatives for another data set."""


@dataclass(frozen=True)
class Request:
    """What the evaluator wants of one image."""

    id: str
    """The image's id in its split. With the method's seed, it decides every random draw."""
    role: Role = "scored"
    split_label: str = ""
    """Such as `camvid/val`. It is set only if a scored image has the same id as this one."""
    view: str = ""
    """How the pixels differ from the clean image's: a corruption, or the time of a video frame."""
    flipped: bool = False
    """Whether the image is mirrored."""
    scores: bool = True
    """Whether score maps are wanted. If they are not, the method may save itself their work."""
    masks: bool = False
    """Whether sampled masks are wanted, to be compared with several raters."""
    single_scale: bool = False
    """Skip a score's finer pass. When two data sets are compared, their photo sizes would
    otherwise give away which is which."""

    @property
    def key(self) -> str:
        """A name that no other image has, for a method that looks things up by it."""
        key = f"{self.split_label}/{self.id}" if self.split_label else self.id
        if self.view:
            key += f"+{self.view}"
        if self.flipped:
            key += "+mirrored"
        return key


DROPOUT = "dropout"
"""The name of the default sampler, Monte Carlo dropout."""
SINGLE_PASS = "single_pass"
"""The name of the sampler that turns a run's dropout off."""


@dataclass(frozen=True)
class TrainingHistory:
    """What a method's training recorded about the data that it saw."""

    seen: Mapping[str, frozenset[str]]
    """Hashes of the images that it used, under `training` and `validation`."""
    seen_ids: Mapping[str, set[str]]
    """The ids of those images, where the data set's files may have changed since."""
    validation_fingerprint: str
    """A hash of the validation split's targets."""
    mean_uncertainty: float | None
    """The mean uncertainty on the validation split, if training measured it for this variant."""
    class_shares: Sequence[float]
    """Each class's share of the training pixels."""


@dataclass(frozen=True)
class MethodInfo:
    """What is known of a method before it has seen an image."""

    data: DataConfig
    """The data set that it was trained on, whose task it predicts."""
    seed: int
    device: torch.device
    variant: Variant = PLAIN
    levels: Levels | None = None
    """The black and white levels of the 16-bit photos that it was trained on."""
    history: TrainingHistory | None = None
    """None if its training left no record. What it has seen must then be presumed."""
    scores: Sequence[str] = ()
    """The out-of-distribution scores that were asked of it."""
    novelty: str | None = None
    """The score behind its novelty map."""
    default_metrics: Sequence[str] = ()
    """The metrics to compute when the user chooses none. Empty means all."""
    plugins: Sequence[str] = ()
    """Each `module:Class` of the user's that it runs."""
    cache_key: str | None = None
    """Set if what is measured on its validation split stays true, and so may be cached."""
    depth_scale: Literal["metres", "inverse", "unknown"] = "unknown"
    """`inverse` is inverse depth up to a scale and a shift."""
    is_opaque: bool = False
    """Whether its predictions may change though no hash of it does."""
    is_precomputed: bool = False
    """Whether its predictions were made earlier. It then cannot be timed, or given new photos."""
    seconds_per_image: float | None = None
    """The declared time of a precomputed method."""
    advice: Sequence[str] = ()
    """Messages for the user that do not belong in a record."""
    mapped_to: DataConfig | None = None
    """Another data set than its own, onto whose classes its predictions are mapped."""

    @property
    def predicted(self) -> DataConfig:
        """The data set whose classes it predicts. Its held-out images calibrate the method."""
        return self.mapped_to or self.data

    def __post_init__(self) -> None:
        if self.variant.conformal is not None:
            check_level(self.variant.conformal)
        require(
            not (self.variant.mirror and self.data.spec.tells_left_from_right),
            "Its classes tell left from right, which a mirror swaps. Leave out --mirror.",
        )


@dataclass(frozen=True)
class Signature:
    """What a method gives for every image. Some methods show it only once they have seen one."""

    task: Task
    samples: int
    """The number of weight samples, T."""
    identity: str
    """A hash that tells the method's records from those of any other method."""
    definition: str
    """A hash of the method that, unlike `identity`, never depends on the first image."""
    missing: tuple[str, ...] = ()
    """The maps that it cannot give, as `Prediction.missing` lists them."""
    score_names: Sequence[str] = ()
    """The names of its score maps."""
    classes: Sequence[str] = ()
    """The names of the classes that it predicts. Unnamed classes go by their indices."""


@dataclass(frozen=True)
class Description:
    """What a record says of the method. The names are those of the record's fields."""

    recipe: str
    seed: int
    method: dict[str, Any]
    notes: list[str]
    complete: bool = True
    warnings: list[dict[str, Any]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] | None = None


class BaseMethod(ABC):
    """Anything that turns an image into weight samples.

    The evaluator calls `fit` and `fit_on_photos` if the method needs them, then `probe` once, and
    then `samples` for each image.
    """

    def __init__(self, info: MethodInfo) -> None:
        self.info = info

    @property
    def needs_fit(self) -> bool:
        """Whether the method has something to learn from its training split."""
        return False

    def fit(self, data: FitData) -> None:  # noqa: B027
        """Learn from the training split. Every rank must call this."""

    @property
    def needs_photos(self) -> bool:
        """Whether a score or a sampler must be fitted on in-distribution photos."""
        return False

    def fit_on_photos(self, data: FitData) -> None:  # noqa: B027
        """Fit on the `--fit-on` photos, or else the training split. Every rank must call this."""

    @abstractmethod
    def probe(self, image: Photo, request: Request, split: Split | None) -> Signature:
        """Return what the method gives, and find on one image what would go wrong on all.

        Args:
            split: The split that will be scored, or None for a user's own photos.
        """

    @abstractmethod
    def samples(self, image: Photo, request: Request) -> Iterator[WeightSample]:
        """Yield the weight samples of an (H, W, 3) RGB image."""

    def describe(self, split: Split, shift: Mapping[str, Any]) -> Description:
        """Return what the record of an evaluation on this split says of the method."""
        return Description(type(self).__name__, self.info.seed, {}, [])

    def can_predict(self, split: Split, role: Role) -> bool:
        """Whether the method has predictions for a split other than the scored one."""
        return True

    def stored_hash(self, request: Request) -> str:
        """Return a hash of the file that holds an image's prediction, if it was made earlier."""
        return ""

    def stored_calibration(self) -> Calibration | None:
        """Return the calibration that is kept with the method. None means that one is fitted."""
        return None

    def as_validated(self) -> "BaseMethod":
        """Return the method with as many samples as its training took for validation."""
        return self

    def training_log(self) -> Sequence[dict[str, Any]]:
        """Return an entry for each step of training, for the report."""
        return ()

    def use_caches(self, read_only: bool) -> list[FeatureCache]:
        """Turn on the caches of a frozen backbone's features, and return them."""
        return []

    @abstractmethod
    def not_finite_error(self, request: Request) -> UserError:
        """Return the error for an image whose maps hold infinity or NaN."""
