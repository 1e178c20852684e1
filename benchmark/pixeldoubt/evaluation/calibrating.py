"""Fitting a method's recalibration and conformal thresholds, on held-out data."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.resampling import size_of
from pixeldoubt.common.seeding import seed_of
from pixeldoubt.common.spooling import Spool
from pixeldoubt.data import Dataset, Frame, Split
from pixeldoubt.data.shifts import without_classes
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation.loop import Scorer
from pixeldoubt.evaluation.training_data import TrainingData, fit_if_needed
from pixeldoubt.inference.accumulators import COMBINE
from pixeldoubt.inference.conformal import CONFORMAL, miss_rates, thresholds_for
from pixeldoubt.inference.recalibration import RECALIBRATIONS
from pixeldoubt.likelihoods import ClassDistribution
from pixeldoubt.methods import BaseMethod, Variant
from pixeldoubt.methods.calibration import LEVELS, Calibration
from pixeldoubt.metrics.sketches import Floats
from pixeldoubt.runs import Method, Run
from pixeldoubt.runs.provenance import code_version

_MOST_PIXELS, _MOST_VALUES = 2**19, 2**23
"""Of the pixels that the factors are fitted on, which are kept with all their samples."""


_Change = Callable[[Iterator[Any]], Iterator[Any]]


class _Image(NamedTuple):
    miss_rates: Floats
    samples: list[Any]
    """At some valid pixels, laid out as one row."""
    target: Tensor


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
    """Fit and store a calibration, unless this very one is there. All ranks must call this.

    Args:
        split: By default the data set's calibration split, or else its validation split.
        dataset: The YAML file of the run's own data set, if that has moved.
        root: Its folder; by default the one that the run was trained from.
    """
    method = Method(run, samples, Variant(mirror, sampler=sampler), scores=())
    world, path = world or World(run.device), method.calibration_path
    found = run.recipe.data.open(dataset, root, run.levels)
    held_out = _held_out(run, split, found)
    scorer = Scorer(held_out, held_out.spec.protocol(), world)
    scorer.survey.check()
    if world.greatest(path.exists()):
        stored = Calibration.load(path, run.id)
        require(
            _data(scorer).items() <= stored.data.items(),
            f"{path} was fitted on other data: the {stored.data['split']} split, as it was then. "
            "Delete it to calibrate again.",
        )
        return stored
    check_writable(path.parent, "place for the run")
    if method.variant.sampler:
        fit_if_needed(method, TrainingData(method, world, dataset=found))
        for model in run.models:
            model.fitted.store()
    method.use_caches(read_only=not world.is_first_on_node)
    calibration = fit_calibration(method, scorer)
    if world.is_main:
        calibration.save(path)
    world.barrier()
    return calibration


def fit_calibration(method: BaseMethod, scorer: Scorer) -> Calibration:
    """For a method that has none yet. All ranks must call this."""
    split, survey, code = scorer.split, scorer.survey, code_version()
    require(not survey.degeneracy, f"{survey.degeneracy} Calibrate on another --split.")
    method, kind = method.on(scorer.protocol, "validation"), RECALIBRATIONS[method.task]
    per_sample = len(split.spec.classes) or 3  # or a location, a scale and a shape
    pixels = min(_MOST_PIXELS, _MOST_VALUES // (per_sample * method.samples))
    plain = _images(method, iter, scorer, max(pixels // len(split.frames), 1))
    kept = [_joined(parts) for parts in zip(*(image.samples for image in plain), strict=True)]
    target = _joined([image.target for image in plain])
    change = kind.fit(kept, target)
    recalibrated = _images(method, change, scorer, pixels=1)

    notes = list(split.notes)
    if leaked := len(survey.fingerprint.images & method.seen.get("training", frozenset())):
        notes.append(f"{leaked} calibration image(s) were trained on, so it is too sure.")
    return Calibration(
        method.source,
        _data(scorer) | {"images": len(plain)},
        split.complete and not leaked,
        notes,
        code,
        asdict(change),
        {
            "pixels": target.numel(),
            "nll_before": kind().nll(kept, target),
            "nll_after": change.nll(kept, target),
        },
        {
            name: thresholds_for([image.miss_rates for image in images], LEVELS)
            for name, images in {"plain": plain, "recalibrated": recalibrated}.items()
        },
        sorted(survey.fingerprint.images),
    )


def _data(scorer: Scorer) -> dict[str, Any]:
    found = scorer.survey.fingerprint
    names = {"split": scorer.split.name, "protocol": scorer.protocol.name}
    return names | {"fingerprint": found.targets, "content_hash": found.content}


def _held_out(run: Run, name: str | None, found: Dataset) -> Split:
    for remark in found.remarks:
        say(remark)
    spec, ours = found.spec, run.recipe.spec
    require(
        (spec.name, spec.task, spec.classes) == (ours.name, ours.task, ours.classes),
        f"A run is calibrated on its own data set, and this is not {ours.name} as it was trained "
        "on. Leave out --dataset, or restore its name, task and classes.",
    )
    name = name or spec.calibration_split or spec.validation_split
    require(
        name not in ("train", spec.reported_split),
        f"The {name} split must not be calibrated on, or the scores would flatter. "
        "Leave out --split.",
    )
    return without_classes(found.split(name), run.recipe.data.held_out)


def _images(method: BaseMethod, change: _Change, scorer: Scorer, pixels: int) -> list[_Image]:
    """Of each image that has a valid pixel."""
    with progress_bar() as progress:
        frames = progress.track(scorer.world.share(scorer.split.frames), description="Calibrating")
        mine = [_look(method, change, scorer, frame, pixels) for frame in frames]
    images = [image for image in scorer.world.gather(mine) if image]
    require(bool(images), f"The {scorer.split.name} split has no valid pixel. Check it.")
    return images


def _look(
    method: BaseMethod, change: _Change, scorer: Scorer, frame: Frame, pixels: int
) -> _Image | None:
    sample, target, valid = scorer.read(frame)
    targets = target[None]
    if sample.raters:
        targets = torch.from_numpy(np.stack(sample.targets)).to(target.device)
    counted = scorer.metrics.counted(targets, scorer.region(sample))
    if not counted.any():
        return None
    # In proportion to the image's valid share, as the metrics pool the pixels.
    places, rng = counted.flatten().nonzero()[:, 0], np.random.default_rng(seed_of("fit", frame.id))
    count = min(max(round(pixels * len(places) / valid.numel()), 1), len(places))
    pairs = places[torch.from_numpy(rng.choice(len(places), count, replace=False))]
    chosen = pairs % valid.numel()

    def excerpt(maps: Sequence[Tensor]) -> Tensor:
        return maps[0].flatten(-2)[..., None, chosen].cpu()

    def passing(kept: Spool[Any]) -> Iterator[Any]:
        outputs = method.outputs(sample.image, frame.id)
        for each in change(method.distributions(outputs, frame.id, size_of(target), target)):
            is_classes = isinstance(each, ClassDistribution)  # whose logits are on another grid
            kept.append(
                _through(excerpt, [ClassDistribution(each.probabilities) if is_classes else each])
            )
            yield each

    # Held in memory, each small excerpt would pin the heap that a whole sample has just freed.
    with Spool[Any]() as spool:
        prediction = COMBINE[method.task](passing(spool), None)
        kept = list(spool)
    require(
        prediction.is_finite,
        f"The prediction for '{frame.id}' is not finite, so it cannot be calibrated.",
    )
    conformal, raters = CONFORMAL[method.task], zip(targets, counted, strict=True)
    rates = [miss_rates(conformal.scores(prediction, x)[y]) for x, y in raters if y.any()]
    return _Image(np.mean(rates, axis=0), kept, targets.flatten()[pairs][None, None].cpu())


def _joined(parts: Sequence[Any]) -> Any:
    return _through(lambda rows: torch.cat(list(rows), dim=-1).double(), parts)


def _through(function: Callable[[Sequence[Tensor]], Tensor], alike: Sequence[Any]) -> Any:
    """One distribution from several, with a function of their tensors in each place."""
    first = alike[0]
    if isinstance(first, Tensor):
        return function(alike)
    if not is_dataclass(first) or isinstance(first, type):
        return first
    names = (field.name for field in fields(first))
    return replace(first, **{x: _through(function, [getattr(y, x) for y in alike]) for x in names})
