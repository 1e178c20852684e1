"""Weights & Biases. Training never waits for it, and goes on whatever becomes of it."""

import math
import queue
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pixeldoubt.common.console import say
from pixeldoubt.common.files import write_text
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.data import Photo, Spec
from pixeldoubt.evaluation import Example
from pixeldoubt.runs import Recipe
from pixeldoubt.runs.folder import Entry
from pixeldoubt.training.validation import Validation

DrawMaps = Callable[[Spec, Sequence[Example]], dict[str, Photo]]
"""Gives a picture for each example, by id."""

EXAMPLES = 4
_CONNECTING, _FINISHING = 15, 20  # in seconds


class Tracker:
    """Hands entries to a thread of its own, which makes every call to wandb."""

    def __init__(self, recipe: Recipe, run: Path, draw: DrawMaps | None) -> None:
        self._recipe, self._folder, self._draw = recipe, run, draw
        self._queue: queue.SimpleQueue[tuple[Entry, Validation | None] | None] = queue.SimpleQueue()
        self._summary: dict[str, Any] | None = None
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def send(self, entry: Entry, validation: Validation | None = None) -> None:
        if self._thread.is_alive():
            self._queue.put((entry, validation))

    def close(self, summary: dict[str, Any] | None) -> None:
        """Wait a little for the rest to be sent. Without a summary, the run has not finished."""
        self._summary = summary
        self._queue.put(None)
        self._thread.join(2 * _CONNECTING + 2 * _FINISHING)

    def _serve(self) -> None:
        try:
            import wandb

            with self._start(wandb) as run:
                while item := self._queue.get():
                    entry, validation = item
                    media = self._media(wandb, validation) if validation else {}
                    # The step is a value, not wandb's own counter, which could not go back.
                    run.log(_flat(entry) | media)
                run.summary.update(self._summary or {})
                run.finish(exit_code=int(self._summary is None))
        except Exception as error:
            say(f"wandb has failed ({error}). Training goes on, and log.jsonl has every step.")

    def _start(self, wandb: Any) -> Any:
        config, id_file = self._recipe.wandb, self._folder / "wandb" / "id.txt"
        if not id_file.exists():
            write_text(id_file, uuid.uuid4().hex[:16], durable=True)

        def start(**mode: str) -> Any:
            run = wandb.init(
                entity=config.entity,
                project=config.project,
                dir=self._folder,
                id=id_file.read_text(encoding="utf-8").strip(),
                name=self._folder.resolve().name,
                config=without_secrets(self._recipe.essentials()),
                resume="allow",  # offline too, or `wandb sync` puts each piece over the last
                allow_val_change=True,
                reinit="create_new",
                settings=wandb.Settings(
                    init_timeout=_CONNECTING, finish_timeout=_FINISHING, console="off", silent=True
                ),
                **mode,
            )
            run.define_metric("*", step_metric="step")
            return run

        if not config.offline and wandb.setup().settings.mode == "online":
            cause = "has no key"
            if wandb.login(prompt=False, verify=False):
                cause = "cannot reach its server, or was refused"
                with suppress(wandb.Error, OSError):
                    run = start()
                    say(f"wandb: {run.url}")
                    return run
                wandb.teardown()  # or the failed start would keep its hold on the id
            say(f"wandb {cause}. It is writing to {id_file.parent}, for `wandb sync` to send.")
        return start() if wandb.setup().settings.mode == "disabled" else start(mode="offline")

    def _media(self, wandb: Any, validation: Validation) -> dict[str, Any]:
        rows = [
            [curve.name, *(None if math.isnan(x) else float(x) for x in point), int(count)]
            for curve in validation.curves
            for *point, count in zip(curve.expected, curve.observed, curve.counts, strict=True)
        ]
        media = {"calibration": wandb.Table(["curve", "expected", "observed", "count"], rows)}
        if self._draw and validation.examples:
            pictures = self._draw(self._recipe.spec, validation.examples)
            media["maps"] = [wandb.Image(x, caption=key) for key, x in pictures.items()]
        return media


def _flat(entry: Entry) -> dict[str, Any]:
    """The numbers in an entry, under names such as validation/miou."""
    flat: dict[str, Any] = {}
    for key, value in entry.items():
        flat |= (
            {f"{key}/{k}": v for k, v in value.items()} if isinstance(value, dict) else {key: value}
        )
    return {key: value * 1 for key, value in flat.items() if isinstance(value, int | float)}
