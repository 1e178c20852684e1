"""log.jsonl: one line for each step."""

import json
import math
from pathlib import Path
from typing import Any

from pixeldoubt.errors import UserError

Entry = dict[str, Any]


def line_of(entry: Entry) -> str:
    return json.dumps(entry, allow_nan=False) + "\n"


def finite(value: float) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if math.isfinite(value) else None


def read_log(path: Path) -> list[Entry]:
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it, or delete it.") from error
