"""The file of a threshold, and the rate that a user asks for. docs/thresholds.md describes both."""

from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, FiniteFloat

from pixeldoubt.common.files import check_writable, reading_json, write_json
from pixeldoubt.common.schemas import parse
from pixeldoubt.errors import UserError, flag_of, require

FORMAT = 1

RateName = Literal["false_alarms", "error_rate"]
Setting = bool | int | float | str
_Side = Annotated[int, Field(gt=0, le=2**15)]
_FIX = "Make one with `pixeldoubt threshold`."


class Goal(NamedTuple):
    """The rate that a threshold is to give."""

    name: RateName
    rate: float

    @classmethod
    def of(cls, false_alarms: float | None, error_rate: float | None, has_photos: bool) -> Self:
        """Return the one rate that a user has given."""
        if false_alarms is not None and error_rate is None:
            goal = cls("false_alarms", false_alarms)
        elif error_rate is not None and false_alarms is None:
            goal = cls("error_rate", error_rate)
        else:
            raise UserError("Give either --false-alarms or --error-rate.")
        require(
            0 < goal.rate < 1,
            f"{flag_of(goal.name)} must be a share between 0 and 1, such as 0.01 for 1%, not "
            f"{goal.rate:g}.",
        )
        require(
            not (has_photos and goal.name == "error_rate"),
            "--error-rate needs labels. Leave out the photos, and name a --dataset.",
        )
        return goal


@dataclass(frozen=True)
class Probe:
    """Some values of the map on a test pattern. They show changes that no hash can see."""

    size: tuple[_Side, _Side]
    """The pattern's height and width."""
    values: list[FiniteFloat]
    device: str | None
    """For a map with random draws, the device that repeats them. None means any device."""


@dataclass(frozen=True)
class MethodIdentity:
    """The method that a threshold belongs to."""

    name: str
    """For the user to read. It is never imported or opened."""
    hash: str
    settings: dict[str, Setting]
    """The number of samples, and whatever else changes the maps of one method."""
    scores: list[str]
    """The `--scores` that it had, and the score of the threshold's map with its settings."""
    probe: Probe | None

    @property
    def built_in_scores(self) -> list[str]:
        """The scores without any `module:Class`. Code that a file names is never imported."""
        return [score for score in self.scores if ":" not in score]


@dataclass(frozen=True)
class FittedOn:
    """The images on which a threshold was fitted."""

    name: str
    images: int
    blocks: int
    pixels: int
    sizes: Annotated[list[tuple[_Side, _Side]], Field(min_length=1)]
    """Each height and width that occurs."""
    hashes: list[str]
    """A hash of each photo, by which `eval` notices a leak. Frames of videos have none."""


@dataclass(frozen=True)
class Rates:
    """What a threshold does to some pixels."""

    rate: float
    """The share that is flagged or, for an error rate, the share of the kept that is wrong."""
    kept_share: float


@dataclass(frozen=True)
class HeldOut(Rates):
    """Cross-validated rates: each block is scored with a threshold fitted on the other blocks."""

    rate_interval: tuple[float, float] | None
    kept_share_interval: tuple[float, float] | None
    worst_image: str
    worst_rate: float


@dataclass(frozen=True)
class Threshold:
    """A value of one method's map. A pixel is flagged where the map is strictly above it."""

    map: str
    value: FiniteFloat
    goal: RateName
    wanted: float
    reached: Rates
    """On the images that it was fitted on."""
    held_out: HeldOut | None
    """None if the images were too few to leave any out."""
    notes: list[str]
    method: MethodIdentity
    fitted_on: FittedOn

    @property
    def id(self) -> str:
        """A hash that is equal for two files only if they flag the same pixels."""
        parts = self.map, self.value, self.method.hash, self.method.settings
        return sha256(repr(parts).encode()).hexdigest()[:16]

    @property
    def summary(self) -> dict[str, Any]:
        """What a record, a list of objects or an ONNX model says of its threshold."""
        return {
            "id": self.id,
            "map": self.map,
            "value": self.value,
            "goal": self.goal,
            "wanted": self.wanted,
            "fitted_on": self.fitted_on.name,
        }

    @classmethod
    def read(cls, path: Path | str) -> Self:
        """Return the threshold in a file."""
        path = Path(path)
        require(path.is_file(), f"There is no threshold file {path}. {_FIX}")
        with reading_json(path, FORMAT, _FIX) as content:
            try:
                return parse(cls, content)
            except UserError as error:
                cause = str(error).partition(". ")[0]
                raise UserError(f"{path} is not a threshold file ({cause}). {_FIX}") from error

    def write(self, path: Path) -> None:
        """Write the threshold as JSON."""
        write_json(path, {"format": FORMAT, **asdict(self)})


def check_free_for(path: Path, method_name: str, map_name: str) -> None:
    """Refuse to replace anything but an earlier threshold of the same method and map."""
    require(not path.is_dir(), f"{path} is a folder. --out names a file, such as alarm.json.")
    check_writable(path.parent)
    if not path.exists():
        return
    message = f"{path} exists, and is no threshold of this method and map. Choose another --out."
    try:
        stored = Threshold.read(path)
    except UserError as error:
        raise UserError(message) from error
    require((stored.method.name, stored.map) == (method_name, map_name), message)
