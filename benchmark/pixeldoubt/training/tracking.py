"""Logging to Weights & Biases. Training never waits for wandb, and goes on if wandb fails."""

import math
import queue
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pixeldoubt.common.console import say
from pixeldoubt.common.files import write_text
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.data import Photo, Spec
from pixeldoubt.evaluation import Example
from pixeldoubt.metrics import Curve
from pixeldoubt.runs import Recipe
from pixeldoubt.runs.folder import Entry
from pixeldoubt.training.validation import Validation

DrawMaps = Callable[[Spec, Sequence[Example]], dict[str, Photo]]
"""A function that returns a picture of each example, by the example's id."""

EXAMPLES = 4
"""The number of validation images whose maps are sent."""
CONNECT_SECONDS = 15
FINISH_SECONDS = 20


class Summary(NamedTuple):
    """How a finished run ended. The names are keys of its summary in wandb."""

    kept_step: int
    warnings: list[str]


class _Message(NamedTuple):
    entry: Entry
    validation: Validation | None


class Tracker:
    """A sender of log entries to wandb. A thread of its own makes every call to wandb.

    wandb is slow to import, so that thread imports it, and passes the module on as `wandb`.

    Args:
        folder: The run's folder, in which wandb keeps its files.
        draw_maps: Without it, no pictures are sent.
    """

    def __init__(self, recipe: Recipe, folder: Path, draw_maps: DrawMaps | None) -> None:
        self._recipe = recipe
        self._folder = folder
        self._draw_maps = draw_maps
        self._id_file = folder / "wandb" / "id.txt"
        """It holds the run's id in wandb, so that a resumed job continues the same run there."""
        self._queue: queue.SimpleQueue[_Message | None] = queue.SimpleQueue()
        """The messages that are yet to be sent. None marks their end."""
        self._summary: Summary | None = None
        self._thread = threading.Thread(target=self._send_all, daemon=True)
        self._thread.start()

    def send(self, entry: Entry, validation: Validation | None = None) -> None:
        """Queue a step's log entry, and any validation's curves and maps."""
        if self._thread.is_alive():
            self._queue.put(_Message(entry, validation))

    def close(self, summary: Summary | None) -> None:
        """Wait a little for the rest to be sent. Without a summary, the run has not finished."""
        self._summary = summary
        self._queue.put(None)
        self._thread.join(timeout=2 * CONNECT_SECONDS + 2 * FINISH_SECONDS)

    def _send_all(self) -> None:
        """Start a wandb run, and send it each message until the tracker is closed."""
        try:
            import wandb

            with self._start_run(wandb) as run:
                for entry, validation in iter(self._queue.get, None):
                    values: dict[str, Any] = _numbers_in(entry)
                    if validation is not None:
                        values |= self._media(wandb, validation)
                    # The step is one of the values, since wandb's own counter could not go back.
                    run.log(values)
                if self._summary is None:
                    run.finish(exit_code=1)
                else:
                    run.summary.update(self._summary._asdict())
                    run.finish(exit_code=0)
        except Exception as error:
            say(f"wandb has failed ({error}). Training goes on, and log.jsonl has every step.")

    def _start_run(self, wandb: Any) -> Any:
        """Return a wandb run: an online one if that is wanted and possible, or else offline."""
        if not self._id_file.exists():
            write_text(self._id_file, uuid.uuid4().hex[:16], durable=True)

        if not self._recipe.wandb.offline and wandb.setup().settings.mode == "online":
            if wandb.login(prompt=False, verify=False):
                with suppress(wandb.Error, OSError):
                    run = self._init(wandb)
                    say(f"wandb: {run.url}")
                    return run
                wandb.teardown()  # or the failed start would keep its hold on the id
                cause = "cannot reach its server, or was refused"
            else:
                cause = "has no key"
            say(
                f"wandb {cause}. It is writing to {self._id_file.parent}, for `wandb sync` to send."
            )

        if wandb.setup().settings.mode == "disabled":
            return self._init(wandb)
        return self._init(wandb, mode="offline")

    def _init(self, wandb: Any, mode: str | None = None) -> Any:
        """Start or continue the wandb run. Without a `mode`, wandb's own settings choose it."""
        run = wandb.init(
            entity=self._recipe.wandb.entity,
            project=self._recipe.wandb.project,
            dir=self._folder,
            id=self._id_file.read_text(encoding="utf-8").strip(),
            name=self._folder.resolve().name,
            config=without_secrets(self._recipe.essentials()),
            mode=mode,
            resume="allow",  # offline too, or `wandb sync` would put each job's piece over the last
            allow_val_change=True,
            reinit="create_new",
            settings=wandb.Settings(
                init_timeout=CONNECT_SECONDS,
                finish_timeout=FINISH_SECONDS,
                console="off",
                silent=True,
            ),
        )
        run.define_metric("*", step_metric="step")
        return run

    def _media(self, wandb: Any, validation: Validation) -> dict[str, Any]:
        """Return a validation's table of calibration curves, and any pictures of its maps."""
        columns = ["curve", "expected", "observed", "count"]
        media = {"calibration": wandb.Table(columns, _calibration_rows(validation.curves))}
        if self._draw_maps is not None and validation.examples:
            pictures = self._draw_maps(self._recipe.spec, validation.examples)
            media["maps"] = [wandb.Image(picture, caption=key) for key, picture in pictures.items()]
        return media


def _calibration_rows(curves: Sequence[Curve]) -> list[list[str | float | None]]:
    """Return the curve's name, the expected and observed values, and the count, of every point."""
    rows: list[list[str | float | None]] = []
    for curve in curves:
        points = zip(curve.expected, curve.observed, curve.counts, strict=True)
        for expected, observed, count in points:
            rows.append([curve.name, _none_if_nan(expected), _none_if_nan(observed), int(count)])
    return rows


def _none_if_nan(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _numbers_in(entry: Entry) -> dict[str, float]:
    """Return the numbers in a log entry, under names such as `validation/miou`."""
    flat = {}
    for key, value in entry.items():
        if isinstance(value, dict):
            flat.update({f"{key}/{name}": inner for name, inner in value.items()})
        else:
            flat[key] = value

    numbers: dict[str, float] = {}
    for key, value in flat.items():
        if isinstance(value, bool):
            numbers[key] = int(value)
        elif isinstance(value, int | float):
            numbers[key] = value
    return numbers
