"""The flags of `eval`, which are also the keywords of `evaluate` and the keys of a study."""

import os
from dataclasses import dataclass, fields
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator

from pixeldoubt.common.plugins import Plugin, names_in
from pixeldoubt.common.schemas import Schema, parse
from pixeldoubt.data.shifts import Corruption, corruptions_named
from pixeldoubt.data.spec import Align
from pixeldoubt.errors import flag_of, require
from pixeldoubt.methods import Declared, Variant
from pixeldoubt.methods.calibration import check_level

EXAMPLES, MOST_EXAMPLES = 10, 200

Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda x: names_in(x) if isinstance(x, str) else x)
]
Plugins = Annotated[Names, AfterValidator(lambda x: tuple(str(Plugin.named(name)) for name in x))]


@dataclass(frozen=True)
class Sampling(Schema):
    """How a method makes its maps."""

    samples: int | None = None
    """Dropout passes for each member and side (default: the recipe's; for hf:, 20)."""
    mirror: bool = False
    """Sample the mirror image too."""
    sampler: str | None = None
    """For a run: dropout, laplace, swag, tta or module:Class (default: the recipe's)."""
    scores: Plugins | None = None
    """For a run, beside novelty: any of knn, mahalanobis, combined, max_logit, energy, max_softmax
    and module:Class, with commas between."""
    memory: float | None = None
    """MB for a batch of samples (default: 2000 on a GPU; on a CPU, one at a time)."""
    tile: int | None = None
    """Run on tiles of at most this side, in pixels."""
    recalibrated: bool = False
    """Apply temperature scaling, or two scales for depth. A run needs calibrate first."""
    conformal: float | None = None
    """Add class sets or depth intervals of this coverage, such as 0.9. Likewise."""

    @property
    def variant(self) -> Variant:
        return Variant(*(getattr(self, name) for name in Variant._fields))


@dataclass(frozen=True)
class Scoring(Sampling):
    """And what it is scored on."""

    dataset: str | None = None
    """A name or a YAML file (default: a run's training data set)."""
    root: str | None = None
    """Its folder (default: a run's own, or else under $PIXELDOUBT_DATA)."""
    split: str | None = None
    """(default: test; for Cityscapes, val)"""
    protocol: str | None = None
    """(default: the data set's first)"""
    align: Align | None = None
    """Fit a relative depth to each image's ground truth: median, scale, scale_shift or inverse."""
    corruption: str | None = None
    """Damage the images: noise, blur, fog, darkness, jpeg or all."""
    severity: int | None = None
    """1 to 5 (default: each in turn)."""
    metrics: Plugins | None = None
    """Only these of ours, such as miou,ece,ause (default: all); and your own, as module:Class."""

    def __post_init__(self) -> None:
        require(
            self.samples is None or self.samples > 0,
            f"--samples must be at least 1, not {self.samples}.",
        )
        if self.conformal is not None:
            check_level(self.conformal)
        corruptions_named(self.corruption, self.severity)

    @property
    def corruptions(self) -> list[Corruption]:
        return corruptions_named(self.corruption, self.severity)

    def refuse(self, what: str, *names: str) -> None:
        """If any of these is given."""
        for option in fields(self):
            is_default = option.name not in names or getattr(self, option.name) == option.default
            require(is_default, f"{flag_of(option.name)} does not apply to {what}. Leave it out.")


@dataclass(frozen=True)
class Background(Declared):
    """What must be said of a method from outside, since only a run knows it of itself."""

    trained_on: str | None = None
    """Its training data set, if that is not --dataset, which is then out of distribution."""
    trained_on_root: str | None = None
    """The folder of that."""
    fold: int | None = None
    """The one that it was trained for, where its data set has folds (default: 0)."""
    held_out: Names = ()
    """Classes that it has not learnt, which are then out of distribution."""
    classes: str | None = None
    """For hf:, a YAML file that lists the model's classes for each of the data set's."""
    validation: str | None = None
    """For stored predictions: those of the validation split, to recalibrate or fit a variance."""
    in_distribution: str | None = None
    """For stored predictions with --trained-on: those of that data set's test split."""


@dataclass(frozen=True)
class Options(Background, Scoring):
    """And what is kept."""

    examples: int = EXAMPLES
    """Typical images for the report, which adds a fifth as many of the worst, the best and the most
    confidently wrong (default: 10)."""
    export: str | None = None
    """A folder for the samples, as score reads them."""
    export_coarse: bool = False
    """Export at the head's size, and not at the ground truth's."""
    export_half: bool = False
    """Export in float16."""

    def __post_init__(self) -> None:
        Background.__post_init__(self)
        Scoring.__post_init__(self)
        require(
            0 <= self.examples <= MOST_EXAMPLES,
            f"--examples must be from 0 to {MOST_EXAMPLES}, not {self.examples}.",
        )
        for flag, needed in _NEEDS.items():
            is_met = not getattr(self, flag) or getattr(self, needed)
            require(is_met, f"{flag_of(flag)} needs {flag_of(needed)}.")
        require(
            not self.export or (len(self.corruptions) < 2 and not self.align),
            "--export saves one evaluation's own samples. Give it one --corruption and one "
            "--severity at most, and no --align.",
        )

    @classmethod
    def of(cls, **given: Any) -> Self:
        return parse(
            cls, {k: os.fspath(x) if isinstance(x, os.PathLike) else x for k, x in given.items()}
        )


_NEEDS = {
    "export_coarse": "export",
    "export_half": "export",
    "trained_on_root": "trained_on",
    "in_distribution": "trained_on",
}


def names_of(kind: type) -> list[str]:
    return [option.name for option in fields(kind)]
