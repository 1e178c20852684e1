"""The keys of a study's file. docs/comparing.md says what they mean."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pixeldoubt.common.schemas import Listed, Schema
from pixeldoubt.common.yaml_files import is_null
from pixeldoubt.options import OutsideOptions, ScoringOptions
from pixeldoubt.runs.recipe import flattened

FORMAT = 1


def _flat(given: dict[str, Any]) -> dict[str, Any]:
    """By dotted key, whether they were written so or in sections."""
    parts = ({key: x} if "." in key else flattened({key: x}) for key, x in given.items())
    return {key: value for part in parts for key, value in part.items()}


def _labelled(given: Any) -> list[Any]:
    """Evaluations are under names, in a list, or one alone."""
    if isinstance(given, dict) and all(is_null(x) or isinstance(x, dict) for x in given.values()):
        return list(given.items())
    return [("", each) for each in (given if isinstance(given, list) else [given])]


_OR_EMPTY = BeforeValidator(lambda given: {} if is_null(given) else given)
_OR_ITS_METHOD = BeforeValidator(
    lambda given: {"method": given} if isinstance(given, str) else given
)
Settings = Annotated[dict[str, Any], _OR_EMPTY, AfterValidator(_flat)]
Prose = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]


@dataclass(frozen=True)
class EvaluationEntry(ScoringOptions):
    methods: Listed[str] | None = None
    ensemble: bool = False


@dataclass(frozen=True, kw_only=True)
class OutsideEntry(OutsideOptions, Schema):
    method: str
    dataset: str | None = None
    root: str | None = None
    seeds: Listed[int] = field(default_factory=lambda: [0])


@dataclass(frozen=True)
class SideEntry(Schema):
    method: str | None = None
    evaluation: str | None = None
    metric: str | None = None
    per: str | None = None


_Side = Annotated[SideEntry, _OR_ITS_METHOD] | None


@dataclass(frozen=True)
class ComparisonEntry(SideEntry):
    of: _Side = None
    below: _Side = None
    above: _Side = None
    near: _Side = None
    within: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


@dataclass(frozen=True)
class PartEntry(Schema):
    recipes: Listed[str] = field(default_factory=list)
    settings: Settings = field(default_factory=dict)
    methods: dict[str, Settings] = field(default_factory=dict)
    outside: dict[str, Annotated[OutsideEntry, _OR_ITS_METHOD]] = field(default_factory=dict)
    grid: Annotated[
        dict[str, Listed[Any]], BeforeValidator(lambda x: _flat(x) if isinstance(x, dict) else x)
    ] = field(default_factory=dict)
    fractions: Listed[Any] | None = None
    seeds: Listed[int] | None = None
    evaluations: Annotated[list[tuple[str, EvaluationEntry]], BeforeValidator(_labelled)] = field(
        default_factory=list
    )
    tests: Listed[ComparisonEntry] = field(default_factory=list)
    controls: Listed[ComparisonEntry] = field(default_factory=list)
    figures: Listed[str] = field(default_factory=list)
    published: Prose = ""


@dataclass(frozen=True)
class StudyFile(PartEntry):
    format: int = FORMAT
    about: Prose = ""
    claim: Prose = ""
    source: Prose = ""
    link: Annotated[str, Field(pattern=r"^(https?://[^\s<>]+)?$")] = ""
    parts: dict[str, Annotated[dict[str, Any], _OR_EMPTY]] = field(default_factory=dict)
