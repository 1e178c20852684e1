"""A training job from end to end: its checks, its hold on the run's folder, and how it ends."""

import signal
from contextlib import ExitStack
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
    """Train a recipe into a folder, or resume the run that is there.

    SIGTERM, SIGUSR1 and Ctrl-C save the run after the step in hand, and raise `Interrupted`.

    Args:
        stop_at: Save and return after this step, leaving the run to be resumed.
        draw_maps: For map panels in wandb, pass `pixeldoubt.reporting.draw_maps`.
    """
    world, folder, steps = world or World(), RunFolder(Path(out)), recipe.train.steps
    require(stop_at is None or stop_at > 0, f"--stop-at must be positive, not {stop_at}.")
    folder.check_free_for(recipe)
    recipe = folder.with_own_splits(recipe)
    inputs = Inputs(recipe, folder, world)  # for a finished run too, to check its data

    with ExitStack() as stack:
        if world.is_main and not folder.has_finished():
            stack.enter_context(locked(folder.path))
            folder.check_free_for(recipe)  # another job may have come and gone since
            remove_leftovers(folder.path)
            remove_leftovers(folder.checkpoint(0).parent)
        world.barrier()
        if world.greatest(world.is_main and folder.has_finished()):
            _report_finished(inputs, folder, steps)
            _fit_scores(recipe, folder, world)
            return

        learner = Learner(inputs.model, world)
        books = Bookkeeping(inputs, folder, learner.optimiser)
        if world.is_main and recipe.wandb.enabled:
            books.tracker = tracker = Tracker(recipe, folder.path, draw_maps)
            stack.callback(lambda: tracker.close(books.summary))
        with deferring_signals() as request:
            try:
                number = train_to(min(stop_at or steps, steps), learner, books, request)
            except OSError as error:
                if error.filename is None:
                    raise
                raise UserError(
                    f"Cannot use {error.filename}: {error.strerror}. The last checkpoint is "
                    "untouched. Put that right, and give the same command again to resume."
                ) from error
    world.barrier()

    step = books.progress.step
    paused = f"after step {step} of {steps}, and saved. Give the same command again to resume."
    if number:
        raise Interrupted(f"Stopped by {signal.Signals(number).name} {paused}", number)
    if step < steps:
        say(f"Stopped {paused}")
    else:
        say(f"Trained in {books.progress.seconds:.0f} s.")
        _fit_scores(recipe, folder, world)


def _fit_scores(recipe: Recipe, folder: RunFolder, world: World) -> None:
    """After the weights are safe. If this is cut off, the same command does it again."""
    for each in folder, *map(folder.snapshot, recipe.train.cycle_ends):
        if each.weights.exists():
            run = load_run(each.path, world.device)
            if run.recipe.eval.novelty != recipe.eval.novelty:
                say(f"Its novelty stays {run.recipe.eval.novelty} until you edit {each.config}.")
            run.recipe.eval = recipe.eval
            fit(run, dataset=recipe.data.name, root=recipe.data.root, world=world)


def _report_finished(inputs: Inputs, folder: RunFolder, steps: int) -> None:
    _, facts = folder.load_model()
    inputs.check_same(facts["content_hash"], facts["training"]["started_from"])
    say(f"{folder.path} has finished its {steps} steps already.")
    for warning in facts["warnings"]:
        say(f"Warning: {warning['message']}")
