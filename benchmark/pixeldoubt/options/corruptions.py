"""The corruptions that a user can name. `data/shifts.py` applies them."""

from dataclasses import dataclass

from pixeldoubt.errors import require, unknown_name_error

CORRUPTION_NAMES = "noise", "blur", "fog", "darkness", "jpeg"
SEVERITIES = range(1, 6)
ALL = "all"
"""The name that stands for every corruption at every severity."""


@dataclass(frozen=True)
class Corruption:
    """One of the `CORRUPTION_NAMES`, at a severity from 1 to 5."""

    name: str
    severity: int

    def __post_init__(self) -> None:
        if self.name not in CORRUPTION_NAMES:
            raise unknown_name_error("corruption", self.name, CORRUPTION_NAMES)
        require(self.severity in SEVERITIES, f"A severity is from 1 to 5, not {self.severity}.")

    def __str__(self) -> str:
        return f"{self.name}{self.severity}"


def corruptions_named(name: str | None, severity: int | None) -> list[Corruption]:
    """Return the corruptions that a user's two options ask for.

    Args:
        name: A corruption's name, `ALL`, or None for no corruption.
        severity: None stands for every severity.
    """
    if name is None:
        require(severity is None, "A severity needs a corruption. Name one, or leave it out.")
        return []
    if severity is not None:
        require(name != ALL, "All corruptions run at every severity. Name one.")
        return [Corruption(name, severity)]
    names = list(CORRUPTION_NAMES) if name == ALL else [name]
    corruptions = []
    for corruption_name in names:
        corruptions += [Corruption(corruption_name, level) for level in SEVERITIES]
    return corruptions
