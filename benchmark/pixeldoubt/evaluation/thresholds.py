"""What counts as a doubtful pixel of each map, by a few validation images."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from pixeldoubt.common.files import cache_folder, write_text
from pixeldoubt.common.seeding import name_of
from pixeldoubt.data import Frame
from pixeldoubt.data.dataset import evenly
from pixeldoubt.evaluation.loop import Scorer
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.methods import BaseMethod
from pixeldoubt.metrics.aggregation import QUANTILE
from pixeldoubt.runs import Method

_IMAGES, _PIXELS = 8, 2**16


def thresholds_of(method: BaseMethod, data: TrainingData) -> dict[str, float]:
    """Empty if its validation split is not at hand. A run's are cached. All ranks must ask."""
    if not (scorer := data.predictable("validation")):
        return {}
    if not isinstance(method, Method):
        return _measured(method, scorer)
    names = [*method.scores, method.novelty or ""]
    if ":" in "".join([*names, method.variant.sampler or ""]):  # a plug-in's code may change
        return _measured(method, scorer)
    content = scorer.survey.fingerprint.content, scorer.protocol.name
    key = name_of(method.id, method.samples, method.is_compared, *names, *content)
    path, stored = cache_folder() / "validation" / f"{key}.json", None
    with suppress(OSError, ValueError):
        stored = json.loads(path.read_bytes())
    if stored := data.world.gather([stored])[0]:
        return stored
    measured = _measured(method, scorer)
    if data.world.is_main:
        with suppress(OSError):  # it is only a saving
            write_text(path, json.dumps(measured))
    return measured


def _measured(method: BaseMethod, scorer: Scorer) -> dict[str, float]:
    method = method.on(scorer.protocol, "validation")
    method.gives_scores = True

    def some(frame: Frame) -> dict[str, Any]:
        sample, target, _ = scorer.read(frame)
        places = scorer.region(sample).flatten().nonzero()[:, 0]
        places = places[np.random.default_rng(0).permutation(len(places))[:_PIXELS]]
        doubts = method(sample.image, frame.id, target).doubts
        return {name: plane.flatten()[places].cpu().numpy() for name, plane in doubts.items()}

    frames = scorer.world.share(evenly(scorer.split.frames, _IMAGES))
    images = scorer.world.gather(list(map(some, frames)))
    pooled = {name: np.concatenate([image[name] for image in images]) for name in images[0]}
    return {name: float(np.quantile(x, QUANTILE)) for name, x in pooled.items() if x.size}
