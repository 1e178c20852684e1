"""A method's maps for a user's own photos."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pixeldoubt.common.console import progress_bar, say
from pixeldoubt.common.files import check_writable
from pixeldoubt.common.locking import locked
from pixeldoubt.common.overlap import ahead
from pixeldoubt.distributed import World
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Example, photos
from pixeldoubt.evaluation.fitting import prepare
from pixeldoubt.evaluation.opening import open_method
from pixeldoubt.evaluation.options import Options
from pixeldoubt.evaluation.training_data import TrainingData
from pixeldoubt.inference import Prediction
from pixeldoubt.methods import BaseMethod, FileMethod
from pixeldoubt.reporting import colouring_for, draw_panel, save_png
from pixeldoubt.runs import Method


def predict(
    given: Any, sources: Sequence[Path], out: Path, options: Options, world: World, labels: bool
) -> int:
    """Write each photo's maps and panel or, with `labels`, its label ids. Gives their number."""
    paths = photos.find_photos(sources, out)
    check_writable(out)
    method = open_method(given, options, world.device)
    _check(method, options, labels)
    spec, read = method.data.spec, photos.photo_set(list(paths.values()), method).read
    key, path = next(iter(paths.items()))
    for note in prepare(method, TrainingData(method, world), read(path), key):
        say(note)
    require(not (labels and method.missing), "It gives scores alone. Leave out --label-ids.")
    source = method.id

    with locked(out), progress_bar() as progress:

        def each(description: str) -> Iterable[tuple[str, Path]]:
            return progress.track(paths.items(), description=description)

        def examples(description: str) -> Iterator[Example]:
            for key, path in each(description):
                yield Example(key, read(path), photos.load_maps(out / f"{key}.npz"))

        def save(found: tuple[str, Prediction]) -> None:
            key, maps = found
            if labels:
                photos.save_label_ids(out / f"{key}.png", maps, spec, source, marks[key])
            else:
                photos.save_maps(out / f"{key}.npz", maps, source, marks[key])

        marks = {}
        for key, path in each("Reading"):  # so that a bad file stops the job before it writes
            marks[key] = photos.source_of(read(path), method)
            photos.check_free_for(out, key, path, marks[key], labels)
        pending = zip(each("Predicting"), ahead(read, paths.values()), strict=True)
        found = ((key, method.predict(x, key, probabilities=False)) for (key, _), x in pending)
        list(ahead(save, found))
        if not labels:
            # The colour scales are shared, so no panel can be drawn until all the maps are known.
            colouring = colouring_for(spec, examples("Choosing scales"))
            panels = (
                (out / f"{x.id}.png", draw_panel([x], colouring)) for x in examples("Drawing")
            )
            list(ahead(lambda pair: save_png(*pair), panels))
    return len(paths)


def _check(method: BaseMethod, options: Options, labels: bool) -> None:
    require(not isinstance(method, FileMethod), "Stored predictions cannot predict. Name a method.")
    require(
        not method.is_relative,
        "This model gives depth only up to a scale and a shift, and a photo has no ground truth to "
        "find them by. Name a metric model.",
    )
    if isinstance(method, Method):
        options.refuse("a run's predict", "dataset", "root")
    if labels:
        require(method.task == "segmentation", "This method predicts depth. Leave out --label-ids.")
        require(
            not options.conformal, "A PNG of label ids cannot hold sets. Leave out --conformal."
        )
