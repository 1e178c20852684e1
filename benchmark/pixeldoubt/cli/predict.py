"""pixeldoubt predict"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pixeldoubt.cli.parser import Parser, variant_in
from pixeldoubt.console import progress_bar
from pixeldoubt.data import read_photo
from pixeldoubt.distributed import choose_device
from pixeldoubt.errors import require
from pixeldoubt.evaluation import Example
from pixeldoubt.evaluation.photos import (
    check_free_for,
    check_free_for_labels,
    find_photos,
    load_maps,
    save_label_ids,
    save_maps,
)
from pixeldoubt.files import check_writable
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
    if flags.label_ids:
        require(not method.conformal, "A PNG of label ids cannot hold sets. Leave out --conformal.")
        check_free_for_labels(out, photos, method)
    else:
        check_free_for(out, photos, method.id)
    check_writable(out)

    with progress_bar() as progress:

        def each(description: str) -> Iterable[tuple[str, Path]]:
            return progress.track(photos.items(), description=description)

        def examples(description: str) -> Iterator[Example]:
            for key, path in each(description):
                yield Example(key, read_photo(path), load_maps(out / f"{key}.npz"))

        for _, path in each("Reading"):
            read_photo(path)  # so that a bad file stops the job before it writes anything
        if flags.label_ids:
            for key, path in each("Predicting"):
                save_label_ids(out / f"{key}.png", method, path, key)
        else:
            read = zip(each("Predicting"), ahead(read_photo, photos.values()), strict=True)
            found = ((out / f"{key}.npz", method.predict(x, key)) for (key, _), x in read)
            list(ahead(lambda pair: save_maps(*pair, method.id), found))
            # The colour scales are shared, so no panel can be drawn until all the maps are known.
            colouring = colouring_for(run.recipe.spec, examples("Choosing scales"))
            panels = (
                (out / f"{x.id}.png", draw_panel([x], colouring)) for x in examples("Drawing")
            )
            list(ahead(lambda pair: save_png(*pair), panels))
    print(f"Wrote the {'labels' if flags.label_ids else 'maps'} of {len(photos)} image(s) to {out}")
