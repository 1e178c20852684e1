"""Our speed beside that of torch-uncertainty 0.13, and beside the direct formulas.

python -m venv .peer && .peer/bin/pip install . 'torch-uncertainty[cpu]==0.13.*'
.peer/bin/python scripts/speed.py [CASE ...]

Weights and inputs are random, and the same for both sides. It fails if their answers disagree.
Where torch-uncertainty is not installed, the rest is timed without it.
"""

import argparse
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any, get_args

import torch
from timing import Timing, added_bytes, race
from torch import Tensor, nn

from pixeldoubt.common.files import write_json
from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import Size, resample
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import open_split
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.resizing import resize_photo, scaled
from pixeldoubt.distributed import Device, World, choose_device
from pixeldoubt.inference import SinglePass, combine_classes, masks
from pixeldoubt.inference.prediction import KINDS
from pixeldoubt.likelihoods import ClassDistribution, LogitNoise
from pixeldoubt.methods import PreparedMethod, Request
from pixeldoubt.metrics import EceAndAuse, SegmentationMetrics, SegmentationSuite, Truth, summed
from pixeldoubt.metrics.images import ImageScores
from pixeldoubt.models.dropout import dropout_layers
from pixeldoubt.runs import Model, Run, load_recipe
from pixeldoubt.runs.features import scores_of
from pixeldoubt.runs.provenance import hardware
from pixeldoubt.training.loop import Learner

CLASSES, _FILL_THE_BANK = 11, 28
HAS_PEER = find_spec("torch_uncertainty") is not None
FPN = {
    "data.name": "camvid",
    "model.encoder": "resnet18",
    "model.options.decoder_pyramid_channels": 64,
    "model.options.decoder_segmentation_channels": 64,
    "likelihood.name": "softmax",
}


@dataclass
class Bench:
    device: torch.device
    rounds: int
    samples: int
    megapixels: float
    timings: dict[str, Timing] = field(default_factory=dict)

    def model(self, recipe: str, settings: dict[str, Any]) -> Model:
        return Model(load_recipe(recipe, settings), download=False).to(self.device).eval()

    def race(self, rivals: dict[str, Callable[[], Any]], longer: int = 1) -> dict[str, Timing]:
        found = race(rivals, longer * self.rounds, self.device)
        self.timings |= found
        return found


class PeerSampler:
    """The peer's passes. They then get the same softmax and entropy work as ours."""

    def __init__(self, network: nn.Module, on_batch: bool, samples: int) -> None:
        from torch_uncertainty.methods import mc_dropout

        self.samples, self._wrapped = samples, mc_dropout(network, samples, on_batch=on_batch)

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        with torch.no_grad():
            return iter(self._wrapped.eval()(images).split(1))


def sampling(recipe: str, settings: dict[str, Any], size: Size, bench: Bench) -> None:
    model = bench.model(recipe, settings)
    image, ours = (
        resample(torch.rand(1, 3, 24, 32), size)[0].to(bench.device),
        model.predictor(bench.samples),
    )
    rivals = {"ours": partial(ours, image)}
    for on_batch in (False, True) if HAS_PEER else ():
        peer = replace(ours, sampler=PeerSampler(model.network, on_batch, bench.samples))
        rivals[f"peer, on_batch={on_batch}"] = partial(peer, image)
    found = bench.race(rivals)
    if not HAS_PEER:
        return
    mine = found.pop("ours")
    best = min(found.values(), key=lambda timing: timing.median)
    (shorter := model.predictor(5))(image)  # past its check on the first image
    few = added_bytes(partial(shorter, image), bench.device)
    print(f"  {best.median / mine.median:.2f}× the peer. At T = 5 we add {few / 1e6:,.0f} MB.")

    # For the same masks, the peer must take one pass under each of our seeds, and draw as we do.
    single = PeerSampler(model.network, on_batch=False, samples=1)

    def under_our_seeds(images: Tensor, seed: int) -> Iterator[Tensor]:
        for index in range(bench.samples):
            with masks.sampling_mode(model, layers), seeded(images.device, seed, index):
                output = next(single(images, seed))
            yield output

    for layer in (layers := dropout_layers(model)):
        layer.forward = lambda values: values  # or it would drop a second time
    theirs = replace(ours, sampler=under_our_seeds)(image)
    for name in "probabilities", "aleatoric", "epistemic":
        one, other = getattr(mine.answer, name), getattr(theirs, name)
        gap = float((one - other).abs().mean() / other.mean())
        _agree(gap < 0.01, f"with the same masks, {name} differs by {gap:.1g} of its mean")


def loss(bench: Bench) -> None:
    likelihood, size = LogitNoise(CLASSES, draws=20), (224, 224)
    output = torch.randn(4, 2 * CLASSES, *size, device=bench.device, requires_grad=True)
    labels = torch.randint(CLASSES, (4, *size), device=bench.device)
    likelihood.fixed_draws = draws = likelihood.draw(4, output)

    def direct(noise: Callable[[Tensor], Tensor]) -> Tensor:
        logits, sigma = output[:, :CLASSES], nn.functional.softplus(output[:, CLASSES:])
        noisy = (logits + sigma * noise(logits)).log_softmax(2)
        chosen = noisy.gather(2, labels[None, :, None].expand(20, -1, -1, -1, -1))
        return (math.log(20) - chosen.logsumexp(0)).mean()

    def with_gradient(find: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return lambda: torch.autograd.grad(find(), output)[0]

    shared = draws.permute(2, 0, 1)[..., None, None].contiguous()
    found = bench.race(
        {
            "ours": with_gradient(lambda: likelihood(output, labels)),
            "direct, the same draws": with_gradient(lambda: direct(lambda _: shared)),
            "direct, a draw for each pixel": with_gradient(
                lambda: direct(lambda x: torch.randn(20, *x.shape, device=x.device))
            ),
        },
        longer=3,
    )
    ours, same, each = found.values()
    many = with_gradient(lambda: LogitNoise(CLASSES, draws=200)(output, labels))
    print(
        f"  {same.median / ours.median:.2f}× and {each.median / ours.median:.2f}× the direct "
        f"formula. At K = 200 we add {added_bytes(many, bench.device) / 1e6:,.0f} MB."
    )
    gap = float((ours.answer - same.answer).norm() / same.answer.norm())
    _agree(gap < 1e-5, f"the gradients differ by {gap:.1g} of their norm")


def step(bench: Bench) -> None:
    images = torch.rand(2, 3, 360, 480)
    batch = images, torch.randint(CLASSES, (2, 360, 480), dtype=torch.uint8)
    rivals = {}
    for name in "logit_noise", "softmax":
        model = bench.model("camvid/quick", {"likelihood.name": name})
        model.use_cache()  # as in every epoch but the first few
        rivals[name] = partial(Learner(model, World(bench.device)).update, 1, [batch])
    noisy, plain = bench.race(rivals, longer=10).values()
    print(f"  {noisy.median / plain.median:.2f}× the time of the plain step.")


def metrics(bench: Bench) -> None:
    images = [_scored_image(bench.device) for _ in range(8)]
    count = math.ceil(bench.megapixels * 1e6 / images[0][1].numel())

    def ours(count: int = count) -> dict[str, float]:
        scores = EceAndAuse()
        each = islice(cycle(images), count)
        return scores.values(
            summed([scores.statistics(x.probabilities, x.total, y) for x, y in each])
        )

    def every_metric() -> dict[str, float]:
        """As `eval` has them, and with its thread for the ground truth."""
        own = SegmentationMetrics(list(map(str, range(CLASSES))))
        suite = SegmentationSuite(own, threshold=0.5, class_shares=[1 / CLASSES] * CLASSES)
        suite.image_measures.append(ImageScores(dict.fromkeys(KINDS, 0.5)))
        predictions, labels = zip(*islice(cycle(images), count), strict=True)
        truths = prefetched(lambda x: suite.prepared(Truth(x)), labels)
        return suite.values(summed(list(map(suite.statistics, predictions, truths))))

    def peer(count: int = count) -> dict[str, float]:
        from torch_uncertainty.metrics import AUSE, CalibrationError

        ece = CalibrationError(task="multiclass", num_classes=CLASSES, num_bins=15)
        ece, ause = ece.to(bench.device), AUSE().to(bench.device)
        for prediction, labels in islice(cycle(images), count):
            probabilities, labels = prediction.probabilities.flatten(1), labels.flatten()
            ece.update(probabilities.T, labels)
            of_label = probabilities.gather(0, labels[None])
            brier = probabilities.scatter(0, labels[None], of_label - 1).square_().sum(0)
            ause.update(prediction.total.flatten(), brier)
        return {"ece": float(ece.compute()), "ause": float(ause.compute())}

    rivals = {"ours": ours, "ours, with every other metric": every_metric}
    mine, every, *others = bench.race(rivals | ({"peer": peer} if HAS_PEER else {})).values()
    _same_scores("suite", mine.answer, every.answer)
    if not HAS_PEER:
        return
    (theirs,) = others
    tenth = added_bytes(partial(ours, math.ceil(count / 10)), bench.device)
    print(
        f"  {theirs.median / mine.median:.2f}× the peer, and {theirs.median / every.median:.2f}× "
        f"with every metric. On a tenth of the pixels we add {tenth / 1e6:,.0f} MB."
    )
    # The peer's float32 sums drift over this many pixels, so it must agree on one image only.
    print(f"  On all pixels the peer gives {theirs.answer}.")
    _same_scores("peer", ours(1), peer(1))


def _same_scores(label: str, ours: dict[str, float], other: dict[str, float]) -> None:
    for name, value in ours.items():
        told = f"{name} is {value:.5f}, and by the {label} {other[name]:.5f}"
        _agree(abs(value - other[name]) < 0.002, told)


def _scored_image(device: torch.device) -> tuple[Any, Tensor]:
    logits = resample(6 * torch.randn(1, CLASSES, 23, 30), (360, 480)).to(device)
    labels = (logits + 1.5 * torch.randn_like(logits)).argmax(1)[0]
    samples = (logits + 0.3 * torch.randn_like(logits) for _ in range(2))
    return combine_classes(ClassDistribution(x.softmax(1)) for x in samples), labels


def student(bench: Bench) -> None:
    for name, likelihood in ("camvid", "distilled_softmax"), ("nyuv2", "distilled_gaussian"):
        settings = {"model.dropout": 0, "distill.teacher": ".", "likelihood.name": likelihood}
        pupil, plain = bench.model(f"{name}/quick", settings), bench.model(f"{name}/quick", {})
        data = plain.recipe.data
        image = torch.rand(3, *(data.size or data.spec.size), device=bench.device)
        rivals = {
            f"{name} student, all maps": partial(pupil.predictor(), image),
            f"{name} teacher's network, once": partial(_once, plain, image),
        }
        ours, once = bench.race(rivals, longer=3).values()
        print(f"  {ours.median / once.median:.2f} plain passes.")


def _all_maps(method: PreparedMethod, photo: Any, size: Size) -> Any:
    request = Request("")
    return method.combine(method.samples(photo, request), request, size)


def novelty(bench: Bench) -> None:
    for name, scenes in ("camvid", "scenes"), ("nyuv2", "scenes-depth"):
        model, split = bench.model(f"{name}/quick", {}), open_split(scenes, "train")
        many, one = (replace(split, frames=split.frames[:count]) for count in (_FILL_THE_BANK, 1))
        scores_of(model, (), "combined").fit(
            FitData(World(bench.device), many, partial(replace, one))
        )
        run = Run(Path(), (model,), "", model.recipe, {"photo_levels": None}, [], {}, False, True)
        networks = run.networks(samples=1)
        method = PreparedMethod(networks, networks.signature)
        size = model.recipe.spec.size
        photo = resize_photo(one.frames[0].read().image, size)
        rivals = {
            f"{name}, all maps at T = 1": partial(_all_maps, method, photo, size),
            f"{name}, at twice the size": partial(
                _all_maps, method, resize_photo(photo, scaled(size, 2)), size
            ),
            f"{name}, the network once": partial(_once, model, model.input(photo)),
        }
        ours, larger, once = (x.median for x in bench.race(rivals, longer=3).values())
        print(f"  {ours / once:.2f} plain passes, and {larger / once:.2f} with the finer one.")


def _once(model: Model, image: Tensor) -> Tensor:
    return next(SinglePass(model.network)(image[None]))


def _agree(is_near: bool, told: str) -> None:
    if not is_near:
        raise ArithmeticError(f"The answers disagree: {told}.")
    print(f"  They agree: {told}.")


CASES: dict[str, Callable[[Bench], None]] = {
    "fpn": partial(sampling, "scenes/tiny", FPN, (384, 480)),
    "fpn-everywhere": partial(
        sampling, "scenes/tiny", FPN | {"model.dropout_placement": "everywhere"}, (384, 480)
    ),
    "camvid": partial(sampling, "camvid/quick", {}, (360, 480)),
    "fc-densenet": partial(sampling, "camvid/paper", {}, (96, 128)),
    "loss": loss,
    "step": step,
    "metrics": metrics,
    "student": student,
    "novelty": novelty,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--device", choices=get_args(Device), default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--samples", type=int, default=50, help="T (default: 50)")
    parser.add_argument("--megapixels", type=float, default=40, help="to score (default: 40)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here too")
    flags = parser.parse_args()
    if unknown := set(flags.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()}")

    device = choose_device(flags.device)
    machine = hardware(World(device))
    print(machine, f"torch {torch.__version__}")
    if not HAS_PEER:
        print("torch-uncertainty is not installed, so the peer is not timed.")
    sizes = {"rounds": flags.rounds, "samples": flags.samples, "megapixels": flags.megapixels}
    figures: dict[str, Any] = {**machine, **sizes, "peer_ran": False, "cases": {}}
    failures = []
    for name in flags.cases or CASES:
        print(name, flush=True)
        torch.manual_seed(0)
        bench = Bench(device, **sizes)
        try:
            CASES[name](bench)
        except Exception:  # the other cases are still worth their figures
            failures.append(f"The case {name} failed.\n{traceback.format_exc()}")
        figures["cases"][name] = {rival: x.figures() for rival, x in bench.timings.items()}
        figures["peer_ran"] |= any(rival.startswith("peer") for rival in bench.timings)
        if flags.json:
            write_json(flags.json, figures)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
