"""pixeldoubt predict"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser, variant_in
from pixeldoubt.console import progress_bar
from pixeldoubt.distributed import choose_device
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Example
from pixeldoubt.evaluation.photos import (
    check_free_for,
    find_photos,
    load_maps,
    photo_set,
    save_label_ids,
    save_maps,
    source_of,
)
from pixeldoubt.files import check_writable
from pixeldoubt.inference import Prediction
from pixeldoubt.locking import locked
from pixeldoubt.overlap import ahead
from pixeldoubt.reporting import colouring_for, draw_panel, save_png
from pixeldoubt.runs import Method, load_run


def main(arguments: Sequence[str]) -> None:
    parser = Parser("predict")
    parser.add_run()
    parser.add_variants()
    parser.add_argument("sources", type=Path, nargs="+", metavar="IMAGE_OR_FOLDER")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for the maps")
    parser.add_argument(
        "--label-ids",
        action="store_true",
        help="write only a PNG of label ids for each image, as the Cityscapes server takes them",
    )
    flags = parser.parse(arguments)

    out: Path = flags.out
    photos = find_photos(flags.sources, out)
    run = load_run(flags.run, choose_device(flags.device))
    method = Method(run, flags.samples, variant_in(flags), flags.memory)
    spec, read = run.recipe.spec, photo_set(list(photos.values()), method).read
    if flags.label_ids:
        require(bool(spec.classes), "This run predicts depth. Leave out --label-ids.")
        require(not method.conformal, "A PNG of label ids cannot hold sets. Leave out --conformal.")
    check_writable(out)

    with locked(out), progress_bar() as progress:

        def each(description: str) -> Iterable[tuple[str, Path]]:
            return progress.track(photos.items(), description=description)

        def examples(description: str) -> Iterator[Example]:
            for key, path in each(description):
                yield Example(key, read(path), load_maps(out / f"{key}.npz"))

        def save(found: tuple[str, Prediction]) -> None:
            key, maps = found
            if flags.label_ids:
                save_label_ids(out / f"{key}.png", maps, spec, method.id, sources[key])
            else:
                save_maps(out / f"{key}.npz", maps, method.id, sources[key])

        sources = {}
        for key, path in each("Reading"):  # so that a bad file stops the job before it writes
            sources[key] = source_of(read(path), method)
            check_free_for(out, key, path, sources[key], flags.label_ids)
        pending = zip(each("Predicting"), ahead(read, photos.values()), strict=True)
        list(ahead(save, ((key, method.predict(photo, key)) for (key, _), photo in pending)))
        if not flags.label_ids:
            # The colour scales are shared, so no panel can be drawn until all the maps are known.
            colouring = colouring_for(spec, examples("Choosing scales"))
            panels = (
                (out / f"{x.id}.png", draw_panel([x], colouring)) for x in examples("Drawing")
            )
            list(ahead(lambda pair: save_png(*pair), panels))
    print(f"Wrote the {'labels' if flags.label_ids else 'maps'} of {len(photos)} image(s) to {out}")
