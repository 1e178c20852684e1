"""`fit` and `calibrate`: work that is done ahead of an evaluation, and stored with a run."""

from collections.abc import Sequence

from pixeldoubt.common.console import say
from pixeldoubt.common.files import check_writable
from pixeldoubt.data import Dataset
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.calibrating import calibration_data, fit_calibration
from pixeldoubt.evaluation.passes import SplitPass
from pixeldoubt.evaluation.requests import RequestMaker
from pixeldoubt.evaluation.training_data import TrainingData, fit_if_needed
from pixeldoubt.methods import PreparedMethod, Variant
from pixeldoubt.methods.calibration import Calibration
from pixeldoubt.methods.interface import DROPOUT
from pixeldoubt.runs import Method, Run


def fit(
    run: Run,
    scores: Sequence[str] | None = None,
    sampler: str | None = None,
    dataset: str | None = None,
    root: str | None = None,
    world: World | None = None,
) -> None:
    """Fit and store the novelty map, the scores and the sampler that a run lacks.

    Plug-ins are left out, because their code may change. Under torchrun, every rank must call this.

    Args:
        scores: By default the recipe's.
        sampler: By default the recipe's.
        dataset: The YAML file of the run's own data set, if that has moved.
        root: The data set's folder, if that has moved.
    """
    config = run.recipe.eval
    scores = config.scores if scores is None else scores
    sampler = sampler or config.sampler
    if not sampler or ":" in sampler:
        sampler = DROPOUT
    method = Method(
        run,
        variant=Variant(sampler=sampler),
        scores=[name for name in scores if ":" not in name],
        fit_novelty=config.stores_novelty,
    )
    moved = run.recipe.data.open(dataset, root, run.levels) if dataset or root else None
    _fit_and_store(method, TrainingData(method.info, world or World(run.device), dataset=moved))


def calibrate(
    run: Run,
    samples: int | None = None,
    mirror: bool = False,
    split: str | None = None,
    dataset: str | None = None,
    root: str | None = None,
    world: World | None = None,
    sampler: str | None = None,
) -> Calibration:
    """Fit and store a run's calibration, unless this very one is stored already.

    Under torchrun, every rank must call this.

    Args:
        split: By default the data set's calibration split, or else its validation split.
        dataset: The YAML file of the run's own data set, if that has moved.
        root: The data set's folder, if that has moved.
    """
    world = world or World(run.device)
    method = Method(run, samples, Variant(mirror, sampler=sampler), scores=())
    data = TrainingData(method.info, world, dataset=run.recipe.data.open(dataset, root, run.levels))
    held_out = data.split(_calibration_split_name(run, data.dataset, split))
    held_out.survey.check()

    path = method.calibration_path
    if world.greatest(path.exists()):
        stored = Calibration.load(path, run.id)
        require(
            calibration_data(held_out).items() <= stored.data.items(),
            f"{path} was fitted on other data: the {stored.data['split']} split, as it was then. "
            "Delete it to calibrate again.",
        )
        return stored

    check_writable(path.parent, "place for the run")
    if method.info.variant.sampler:
        _fit_and_store(method, data)
    method.use_caches(read_only=not world.is_first_on_node)
    prepared = PreparedMethod(method, method.signature).under(held_out.protocol)
    requests = RequestMaker().for_split(held_out.split, "calibration", scores=False)
    calibration = fit_calibration(SplitPass(prepared, held_out, requests), run.seen["training"])
    if world.is_main:
        calibration.save(path)
    world.barrier()
    return calibration


def _fit_and_store(method: Method, data: TrainingData) -> None:
    """Fit a run's method, and fail if the fit cannot be stored. An evaluation only warns then."""
    fit_if_needed(method, data)
    for model in method.run.models:
        model.fitted.store()


def _calibration_split_name(run: Run, dataset: Dataset, asked: str | None) -> str:
    """Return the name of the split to calibrate on, and refuse one that is not held out."""
    for remark in dataset.remarks:
        say(remark)
    spec = dataset.spec
    trained = run.recipe.spec
    require(
        (spec.name, spec.task, spec.classes) == (trained.name, trained.task, trained.classes),
        f"A run is calibrated on its own data set, and this is not {trained.name} as it was "
        "trained on. Leave out --dataset, or restore its name, task and classes.",
    )
    name = asked or spec.calibration_split or spec.validation_split
    require(
        name not in ("train", spec.reported_split),
        f"The {name} split must not be calibrated on, or the scores would flatter. "
        "Leave out --split.",
    )
    return name
