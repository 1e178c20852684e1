"""The keys of a study's file. docs/studies.md shows how they are used."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pixeldoubt.common.schemas import Listed, Schema
from pixeldoubt.common.yaml_files import is_null
from pixeldoubt.options import OutsideOptions, ScoringOptions
from pixeldoubt.runs.recipe import flattened

FORMAT = 1


def _with_dotted_keys(given: Any) -> Any:
    """Return recipe keys as `train.steps`, whether they were written so or in sections."""
    if not isinstance(given, dict):
        return given
    settings = {}
    for key, value in given.items():
        if "." in key:
            settings[key] = value
        else:
            settings |= flattened({key: value})
    return settings


def _with_labels(given: Any) -> list[tuple[Any, Any]]:
    """Return (label, evaluation) pairs. A file gives them under names, in a list, or one alone."""
    if isinstance(given, list):
        return [("", evaluation) for evaluation in given]
    has_names = isinstance(given, dict) and all(
        is_null(value) or isinstance(value, dict) for value in given.values()
    )
    return list(given.items()) if has_names else [("", given)]


def _empty_if_null(given: Any) -> Any:
    return {} if is_null(given) else given


def _text_as_method(given: Any) -> Any:
    """Read a bare text as `{method: text}`."""
    return {"method": given} if isinstance(given, str) else given


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


_Keys = Annotated[dict[str, Any], BeforeValidator(_empty_if_null)]
_Settings = Annotated[_Keys, AfterValidator(_with_dotted_keys)]
_Axes = Annotated[dict[str, Listed[Any]], BeforeValidator(_with_dotted_keys)]
_Prose = Annotated[str, AfterValidator(_on_one_line)]


@dataclass(frozen=True)
class EvaluationEntry(ScoringOptions):
    """One of the `evaluations`: the flags of `eval`, and which cells it is for."""

    methods: Listed[str] | None = None
    """The methods to evaluate so. By default, all of them."""
    ensemble: bool = False
    """Whether to score a method's seeds together, in place of one by one."""


@dataclass(frozen=True, kw_only=True)
class OutsideEntry(OutsideOptions, Schema):
    """One of the `outside` methods, which are not trained here."""

    method: str
    """A class, a Hugging Face model or a folder of predictions."""
    dataset: str | None = None
    """The data set that the method is for. By default, that of the part's own runs."""
    root: str | None = None
    seeds: Listed[int] = field(default_factory=lambda: [0])


@dataclass(frozen=True)
class SideEntry(Schema):
    """One side of a comparison, with None for each key that the file leaves out."""

    method: str | None = None
    evaluation: str | None = None
    metric: str | None = None
    per: str | None = None
    """A metric to divide by."""


_Side = Annotated[SideEntry, BeforeValidator(_text_as_method)] | None
_Outside = Annotated[OutsideEntry, BeforeValidator(_text_as_method)]
_Evaluations = Annotated[list[tuple[str, EvaluationEntry]], BeforeValidator(_with_labels)]


@dataclass(frozen=True)
class ComparisonEntry(SideEntry):
    """One of the `tests` or `controls`, which sets `of` against `below`, `above` or `near`.

    The keys that it inherits apply to both sides.
    """

    of: _Side = None
    below: _Side = None
    above: _Side = None
    near: _Side = None
    within: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    """The distance that counts as near."""


@dataclass(frozen=True)
class PartEntry(Schema):
    """The keys that may stand at the top of the file, or in one of its `parts`."""

    recipes: Listed[str] = field(default_factory=list)
    settings: _Settings = field(default_factory=dict)
    """Recipe keys for every cell."""
    methods: dict[str, _Settings] = field(default_factory=dict)
    """Named sets of recipe keys."""
    outside: dict[str, _Outside] = field(default_factory=dict)
    grid: _Axes = field(default_factory=dict)
    """Recipe keys, each with the values that it takes."""
    fractions: Listed[Any] | None = None
    seeds: Listed[int] | None = None
    evaluations: _Evaluations = field(default_factory=list)
    tests: Listed[ComparisonEntry] = field(default_factory=list)
    controls: Listed[ComparisonEntry] = field(default_factory=list)
    figures: Listed[str] = field(default_factory=list)
    inherits_tests: bool = True
    """Whether a part adds to the file's `tests`, `controls` and `figures`, or has only its own."""
    published: _Prose = ""


@dataclass(frozen=True)
class StudyFile(PartEntry):
    """A whole file: the keys that its parts start from, and those that describe the study."""

    format: int = FORMAT
    about: _Prose = ""
    claim: _Prose = ""
    source: _Prose = ""
    """The paper that makes the claim."""
    link: Annotated[str, Field(pattern=r"^(https?://[^\s<>]+)?$")] = ""
    titles: dict[str, _Prose] = field(default_factory=dict)
    """What the findings call each method, where its key would mean nothing to a reader."""
    parts: dict[str, _Keys] = field(default_factory=dict)
    """Each part's keys, unparsed, since only those that it gives replace the file's."""
