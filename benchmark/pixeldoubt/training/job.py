"""A training job from end to end: its checks, its lock on the run's folder, and how it ends."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pixeldoubt.common.console import say
from pixeldoubt.common.files import remove_leftovers
from pixeldoubt.common.locking import locked
from pixeldoubt.common.signals import deferring_signals
from pixeldoubt.distributed import World
from pixeldoubt.errors import Interrupted, UserError, require
from pixeldoubt.evaluation import fit
from pixeldoubt.runs import Recipe, RunFolder, load_run
from pixeldoubt.training.bookkeeping import Bookkeeping
from pixeldoubt.training.inputs import Inputs
from pixeldoubt.training.loop import Learner, train_to
from pixeldoubt.training.tracking import DrawMaps, Tracker


def train(
    recipe: Recipe,
    out: Path | str,
    world: World | None = None,
    stop_at: int | None = None,
    draw_maps: DrawMaps | None = None,
) -> None:
    """Train a recipe into the folder `out`, or resume the run that is there.

    SIGTERM, SIGUSR1 and Ctrl-C save the run after the current step, and raise `Interrupted`.

    Args:
        world: The job's ranks, all of which must call this. By default, this process alone.
        stop_at: Save and return after this step, leaving the run to be resumed.
        draw_maps: For map panels in wandb, pass `pixeldoubt.reporting.draw_maps`.
    """
    if world is None:
        world = World()
    require(stop_at is None or stop_at > 0, f"--stop-at must be positive, not {stop_at}.")
    steps = recipe.train.steps
    last_step = steps if stop_at is None else min(stop_at, steps)

    folder = RunFolder(Path(out))
    folder.check_free_for(recipe)
    recipe = folder.with_own_splits(recipe)
    inputs = Inputs(recipe, folder, world)  # for a finished run too, to check its data

    with _holding_folder(folder, recipe, world):
        world.barrier()
        has_finished = world.greatest(world.is_main and folder.has_finished())  # as rank 0 sees it
        if has_finished:
            _report_finished(inputs, folder)
            _fit_scores(recipe, folder, world)
            return

        learner = Learner(inputs.model, world)
        bookkeeping = Bookkeeping(inputs, folder, learner.optimiser)
        if world.is_main and recipe.wandb.enabled:
            bookkeeping.tracker = Tracker(recipe, folder.path, draw_maps)
        signal_number = _take_steps(last_step, learner, bookkeeping)
    world.barrier()

    step = bookkeeping.progress.step
    paused = f"after step {step} of {steps}, and saved. Give the same command again to resume."
    if signal_number:
        signal_name = signal.Signals(signal_number).name
        raise Interrupted(f"Stopped by {signal_name} {paused}", signal_number)
    if step < steps:
        say(f"Stopped {paused}")
        return
    say(f"Trained in {bookkeeping.progress.seconds:.0f} s.")
    _fit_scores(recipe, folder, world)


@contextmanager
def _holding_folder(folder: RunFolder, recipe: Recipe, world: World) -> Iterator[None]:
    """On rank 0, lock the folder of an unfinished run, and clear up after any killed job."""
    if not world.is_main or folder.has_finished():
        yield
        return
    with locked(folder.path):
        folder.check_free_for(recipe)  # Another job may have come and gone since the first check.
        remove_leftovers(folder.path)
        remove_leftovers(folder.checkpoint(0).parent)
        yield


def _take_steps(last_step: int, learner: Learner, bookkeeping: Bookkeeping) -> int:
    """Run the loop, and return the number of the signal that stopped it early, or 0."""
    try:
        with deferring_signals() as stop_request:
            return train_to(last_step, learner, bookkeeping, stop_request)
    except OSError as error:
        if error.filename is None:
            raise
        raise UserError(
            f"Cannot use {error.filename}: {error.strerror}. The last checkpoint is "
            "untouched. Put that right, and give the same command again to resume."
        ) from error
    finally:
        if bookkeeping.tracker is not None:
            bookkeeping.tracker.close(bookkeeping.summary)


def _fit_scores(recipe: Recipe, folder: RunFolder, world: World) -> None:
    """Fit the scores and the sampler of the recipe's `eval` section, for the run and its snapshots.

    This comes after the weights are safe. If it is cut off, the same command does it again.
    """
    snapshots = [folder.snapshot(step) for step in recipe.train.cycle_ends]
    for run_folder in [folder, *snapshots]:
        if not run_folder.weights.exists():
            continue
        run = load_run(run_folder.path, world.device)
        if run.recipe.eval.novelty != recipe.eval.novelty:
            say(f"Its novelty stays {run.recipe.eval.novelty} until you edit {run_folder.config}.")
        run.recipe.eval = recipe.eval
        fit(run, dataset=recipe.data.name, root=recipe.data.root, world=world)


def _report_finished(inputs: Inputs, folder: RunFolder) -> None:
    """Check that a finished run had the same inputs, and repeat its warnings."""
    _, facts = folder.load_model()
    inputs.check_same(facts["content_hash"], facts["training"]["started_from"])
    say(f"{folder.path} has finished its {inputs.recipe.train.steps} steps already.")
    for warning in facts["warnings"]:
        say(f"Warning: {warning['message']}")
