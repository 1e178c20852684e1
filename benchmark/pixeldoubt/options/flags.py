"""The flags of `eval`, which are also the keywords of `evaluate` and the keys of a study.

Each field's docstring is its text in `--help`.
"""

import math
import os
import re
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator

from pixeldoubt.common.plugins import Plugin, split_plugin_names
from pixeldoubt.common.schemas import Schema, parse
from pixeldoubt.errors import UserError, flag_of, require
from pixeldoubt.options.corruptions import Corruption, corruptions_named
from pixeldoubt.options.variant import Variant, check_level

Align = Literal["median", "scale", "scale_shift", "inverse"]
"""The ways to fit a relative depth to the ground truth."""

NOVELTY = "novelty"
"""The name of a run's default score, which any other method can be given too."""
OBJECT_NOVELTY = "object_novelty"
"""The name of the score for objects that training never showed. Any method can be given it."""
WITH_DINOV2_NOVELTY = "with DINOv2 novelty"
"""What a method's name gains if its novelty maps come from a frozen DINOv2."""
NOVELTY_MAPS = NOVELTY, OBJECT_NOVELTY
EXAMPLES = 10
MOST_EXAMPLES = 200
_NEEDED_WITH = {
    "export_coarse": "export",
    "export_half": "export",
    "trained_on_root": "trained_on",
    "in_distribution": "trained_on",
}
"""For some options, the other option without which they mean nothing."""


class DataLocation(NamedTuple):
    """A data set's name or YAML file, and its folder if that is not the default."""

    name: str
    root: str | None


def _split_at_commas(value: Any) -> Any:
    return split_plugin_names(value) if isinstance(value, str) else value


def _in_standard_form(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(str(Plugin.named(name)) for name in names)


def _read_size(value: Any) -> tuple[int, int]:
    """Return the height and the width in text such as `512x1024`, or in a pair of numbers."""
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    match = re.fullmatch(r"([1-9]\d*)[x×]([1-9]\d*)", text)
    if match is None:
        raise ValueError(f"--size must be a height and a width, such as 512x1024, not {value}.")
    return int(match[1]), int(match[2])


InputSize = Annotated[tuple[int, int], BeforeValidator(_read_size)]
Names = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]
Plugins = Annotated[Names, AfterValidator(_in_standard_form)]


@dataclass(frozen=True)
class SamplingOptions(Schema):
    """How a method makes its maps."""

    samples: int | None = None
    """Dropout passes for each ensemble member, and again for its mirror image (default: the
    recipe's; for a wrapped network 1, or 20 with --sampler; for hf:, 20)."""
    mirror: bool = False
    """Sample the mirror image too."""
    sampler: str | None = None
    """How to sample a network: dropout, laplace, swag, tta or module:Class (default: dropout, or
    a run's own choice). For a run, single_pass turns dropout off."""
    scores: Plugins | None = None
    """Out-of-distribution maps, separated by commas: novelty, object_novelty, knn, mahalanobis,
    combined, max_logit, energy, max_softmax or module:Class. Only the first two work without a
    network."""
    fit_on: str | None = None
    """A folder or a data set of in-distribution photos, on which scores and samplers are fitted
    (default: the training split). The photos need no labels."""
    memory: float | None = None
    """MB for a batch of samples (default: 2000 on a GPU; on a CPU, one sample at a time)."""
    size: InputSize | None = None
    """The height and width of the input of a wrapped network or a Hugging Face model, such as
    1024x2048 (default: what wrap was given, or what the model's processor chooses)."""
    tile: int | None = None
    """Run the network on tiles with at most this side, in pixels."""
    recalibrated: bool = False
    """Apply temperature scaling, or two scales for depth. For a run, first use `pixeldoubt
    calibrate`."""
    conformal: float | None = None
    """Add conformal class sets or depth intervals with this coverage, such as 0.9. For a run, first
    use `pixeldoubt calibrate`."""

    @property
    def variant(self) -> Variant:
        """The options that change the method's name."""
        return Variant(
            self.mirror, self.recalibrated, self.conformal, self.tile, self.sampler, self.size
        )


@dataclass(frozen=True)
class ScoringOptions(SamplingOptions):
    """How a method makes its maps, and what they are scored on."""

    dataset: str | None = None
    """The data set: a name or a YAML file (default: a run's training data set)."""
    root: str | None = None
    """The data set's folder (default: a run's own, or else under $PIXELDOUBT_DATA)."""
    split: str | None = None
    """The split to use (default: test; for Cityscapes, val)."""
    protocol: str | None = None
    """The rules for which pixels count (default: the data set's first protocol)."""
    align: Align | None = None
    """Fit a relative depth to each image's ground truth: median, scale, scale_shift or inverse."""
    corruption: str | None = None
    """Corrupt the images: noise, blur, fog, darkness, jpeg or all."""
    severity: int | None = None
    """The corruption's strength, from 1 to 5 (default: each in turn)."""
    limit: int | None = None
    """Score only this many images, at even steps. Such a record is not ranked."""
    metrics: Plugins | None = None
    """Compute only these metrics, such as miou,ece,ause (default: all). Add your own as
    module:Class."""

    def __post_init__(self) -> None:
        require(
            self.samples is None or self.samples > 0,
            f"--samples must be at least 1, not {self.samples}.",
        )
        require(
            self.limit is None or self.limit > 0, f"--limit must be at least 1, not {self.limit}."
        )
        if self.conformal is not None:
            check_level(self.conformal)
        corruptions_named(self.corruption, self.severity)  # refuses an unknown one

    @property
    def corruptions(self) -> list[Corruption]:
        """The corruptions that were asked for. More than one make a sweep."""
        return corruptions_named(self.corruption, self.severity)

    @property
    def fit_on_location(self) -> DataLocation | None:
        """What --fit-on names. If that is the scored data set, it is in the same folder."""
        if not self.fit_on:
            return None
        return DataLocation(self.fit_on, self.root if self.fit_on == self.dataset else None)

    def refuse(self, what: str, *names: str, instead: str) -> None:
        """Raise a `UserError` if one of these options is set, since it does not apply to `what`.

        Args:
            instead: A sentence that says what to use in the option's place.
        """
        for option in fields(self):
            if option.name in names and getattr(self, option.name) != option.default:
                flag = flag_of(option.name)
                raise UserError(f"{flag} does not apply to {what}. Leave it out. {instead}")


@dataclass(frozen=True)
class Declared:
    """What its author says of a method that was not trained here. None means not stated."""

    name: str | None = None
    """The method's name in records (default: that of its class, model or folder)."""
    seed: int | None = None
    """The seed of its training, which also seeds its random draws here (default: 0)."""
    pretrained: bool | None = None
    """Whether it descends from published weights."""
    parameters: int | None = None
    """Its number of parameters."""
    seconds_per_image: float | None = None
    """The time that stored predictions took to make. Any other method is timed."""

    def __post_init__(self) -> None:
        costs = {"--parameters": self.parameters, "--seconds-per-image": self.seconds_per_image}
        for flag, cost in costs.items():
            require(cost is None or 0 < cost < math.inf, f"{flag} must be positive, not {cost}.")


@dataclass(frozen=True)
class OutsideOptions(Declared):
    """What must be said of a method that was not trained here. A run knows these things itself."""

    trained_on: str | None = None
    """The method's training data set, if that is not --dataset. --dataset is then out of
    distribution."""
    trained_on_root: str | None = None
    """The folder of the --trained-on data set."""
    fold: int | None = None
    """The fold that the method was trained for, if its data set has folds (default: 0)."""
    held_out: Names = ()
    """Classes that the method has not learnt. They are scored as out of distribution."""
    classes: str | None = None
    """A YAML file that lists the method's classes for each class of the data set (default: a
    shipped mapping, as from Cityscapes to CamVid, or else a match by name)."""
    metres: bool = False
    """Take a Hugging Face model's depth for metres, where its config suggests inverse depth."""
    validation: str | None = None
    """For stored predictions, the folder of the validation split's predictions. It is needed to
    recalibrate, or to fit a variance."""
    in_distribution: str | None = None
    """For stored predictions with --trained-on, the folder of predictions for that data set's test
    split."""


@dataclass(frozen=True)
class Options(OutsideOptions, ScoringOptions):
    """Every option of an evaluation."""

    threshold: str | None = None
    """Flag the pixels above the threshold in this file, which `pixeldoubt threshold` wrote for the
    same method and flags."""
    examples: int = EXAMPLES
    """The number of typical images in the report (default: 10). The report adds a fifth as many
    of the worst, the best and the most confidently wrong."""
    export: str | None = None
    """Write the samples to this folder, in the form that `pixeldoubt score` reads."""
    export_coarse: bool = False
    """Export at the size of the network's output, and not at the ground truth's."""
    export_half: bool = False
    """Export in float16."""

    def __post_init__(self) -> None:
        OutsideOptions.__post_init__(self)
        ScoringOptions.__post_init__(self)
        require(
            0 <= self.examples <= MOST_EXAMPLES,
            f"--examples must be from 0 to {MOST_EXAMPLES}, not {self.examples}.",
        )
        for name, needed in _NEEDED_WITH.items():
            if getattr(self, name):
                require(bool(getattr(self, needed)), f"{flag_of(name)} needs {flag_of(needed)}.")
        if self.export:
            require(
                len(self.corruptions) < 2 and not self.align,
                "--export saves one evaluation's own samples. Give it one --corruption and one "
                "--severity at most, and no --align.",
            )

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Return checked options. A path may be given as a `Path`."""
        for name, value in given.items():
            if isinstance(value, os.PathLike):
                given[name] = os.fspath(value)
        return parse(cls, given)


def names_of(kind: type) -> list[str]:
    """Return the names of the options in one of the classes above."""
    return [option.name for option in fields(kind)]
