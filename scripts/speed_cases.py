"""The cases that speed.py times. "The peer" is torch-uncertainty, and "ours" is pixeldoubt."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import torch
from timing import Timing, added_bytes, time_in_turn
from torch import Tensor, nn

from pixeldoubt.common.prefetching import prefetched
from pixeldoubt.common.resampling import Size, resample
from pixeldoubt.common.seeding import seeded
from pixeldoubt.data import Photo, Split, open_split
from pixeldoubt.data.fit_data import FitData
from pixeldoubt.data.resizing import resize_photo, scaled
from pixeldoubt.distributed import World
from pixeldoubt.inference import (
    Prediction,
    SegmentationPrediction,
    SinglePass,
    combine_classes,
    masks,
)
from pixeldoubt.inference.prediction import UNCERTAINTY_KINDS
from pixeldoubt.likelihoods import ClassDistribution, LogitNoise
from pixeldoubt.methods import PreparedMethod, Request
from pixeldoubt.metrics import EceAndAuse, SegmentationMetrics, SegmentationSuite, Truth, summed
from pixeldoubt.metrics.images import ImageScores
from pixeldoubt.models.dropout import dropout_layers
from pixeldoubt.runs import Model, Run, load_recipe
from pixeldoubt.runs.features import scores_of
from pixeldoubt.training.loop import Learner

HAS_PEER = find_spec("torch_uncertainty") is not None

_CLASSES = 11
_CAMVID_SIZE = (360, 480)
_NOISE_DRAWS = 20
_IMAGES_TO_FILL_THE_BANK = 28
"""Enough scenes to give the novelty score as many training patches as it ever keeps."""
_FPN = {
    "data.name": "camvid",
    "model.encoder": "resnet18",
    "model.options.decoder_pyramid_channels": 64,
    "model.options.decoder_segmentation_channels": 64,
    "likelihood.name": "softmax",
}


@dataclass
class Bench:
    """The device and the sizes for one case, and the timings that the case has taken."""

    device: torch.device
    rounds: int
    samples: int
    megapixels: float
    timings: dict[str, Timing] = field(default_factory=dict)

    def model(self, recipe: str, overrides: Mapping[str, Any] | None = None) -> Model:
        """Return a recipe's model with random weights, on the device."""
        return Model(load_recipe(recipe, overrides or {}), download=False).to(self.device).eval()

    def time(self, functions: dict[str, Callable[[], Any]], repeats: int = 1) -> list[Timing]:
        """Return the functions' timings, in their order, over `repeats` times the usual rounds."""
        timings = time_in_turn(functions, repeats * self.rounds, self.device)
        self.timings |= timings
        return list(timings.values())

    def added_megabytes(self, function: Callable[[], Any]) -> float:
        """Return how far memory rises during one call."""
        return added_bytes(function, self.device) / 1e6


class _PeerSampler:
    """The peer's dropout passes, as a sampler. They get the same softmax and entropy as ours."""

    def __init__(self, network: nn.Module, samples: int, on_batch: bool) -> None:
        from torch_uncertainty.methods import mc_dropout

        self.samples = samples
        self._wrapped = mc_dropout(network, samples, on_batch=on_batch)

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        with torch.no_grad():
            return iter(self._wrapped.eval()(images).split(1))


class _PeerWithOurMasks:
    """The peer's passes, taken one at a time under our seeds so that they draw our masks.

    This changes the model for good: its dropout layers then drop only in our sampling mode.
    """

    def __init__(self, model: Model, samples: int) -> None:
        self.samples = samples
        self._model = model
        self._single_pass = _PeerSampler(model.network, samples=1, on_batch=False)
        self._layers = dropout_layers(model)
        for layer in self._layers:
            layer.forward = lambda values: values  # Otherwise it would drop a second time.

    def __call__(self, images: Tensor, seed: int) -> Iterator[Tensor]:
        for index in range(self.samples):
            with masks.sampling_mode(self._model, self._layers), seeded(images.device, seed, index):
                output = next(self._single_pass(images, seed))
            yield output


def time_sampling(bench: Bench, recipe: str, overrides: dict[str, Any], size: Size) -> None:
    """Time Monte Carlo dropout on one image, beside both of the peer's ways of batching."""
    model = bench.model(recipe, overrides)
    image = resample(torch.rand(1, 3, 24, 32), size)[0].to(bench.device)
    predictor = model.predictor(bench.samples)
    functions: dict[str, Callable[[], Any]] = {"ours": partial(predictor, image)}
    if not HAS_PEER:
        bench.time(functions)
        return

    for on_batch in False, True:
        peer = replace(predictor, sampler=_PeerSampler(model.network, bench.samples, on_batch))
        functions[f"peer, on_batch={on_batch}"] = partial(peer, image)
    our_timing, *peer_timings = bench.time(functions)
    speed_up = min(timing.median for timing in peer_timings) / our_timing.median
    five_passes = partial(model.predictor(5), image)
    five_passes()  # A predictor runs checks on its first image, which are not to be measured.
    megabytes = bench.added_megabytes(five_passes)
    print(f"  {speed_up:.2f}× the peer. At T = 5 we add {megabytes:,.0f} MB.")

    peer_prediction = replace(predictor, sampler=_PeerWithOurMasks(model, bench.samples))(image)
    for name in "probabilities", "aleatoric", "epistemic":
        our_map = getattr(our_timing.answer, name)
        peer_map = getattr(peer_prediction, name)
        gap = float((our_map - peer_map).abs().mean() / peer_map.mean())
        _check_agreement(
            gap < 0.01, f"with the same masks, {name} differs by {gap:.1g} of its mean"
        )


def time_loss(bench: Bench) -> None:
    """Time the gradient of the logit-noise loss, beside the direct formula's."""
    batch_size = 4
    size = (224, 224)
    likelihood = LogitNoise(_CLASSES, draws=_NOISE_DRAWS)
    output = torch.randn(batch_size, 2 * _CLASSES, *size, device=bench.device, requires_grad=True)
    labels = torch.randint(_CLASSES, (batch_size, *size), device=bench.device)
    draws = likelihood.draw(batch_size, output)
    likelihood.fixed_draws = draws
    shared_noise = draws.permute(2, 0, 1)[..., None, None].contiguous()  # (K, B, C, 1, 1)

    def gradient(loss_function: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return torch.autograd.grad(loss_function(output, labels), output)[0]

    direct_with_same_draws = partial(_direct_loss, noise=shared_noise)
    our_timing, same_draws, per_pixel = bench.time(
        {
            "ours": lambda: gradient(likelihood),
            "direct, the same draws": lambda: gradient(direct_with_same_draws),
            "direct, a draw for each pixel": lambda: gradient(_direct_loss),
        },
        repeats=3,
    )
    megabytes = bench.added_megabytes(lambda: gradient(LogitNoise(_CLASSES, draws=200)))
    print(
        f"  {same_draws.median / our_timing.median:.2f}× and "
        f"{per_pixel.median / our_timing.median:.2f}× the direct formula. "
        f"At K = 200 we add {megabytes:,.0f} MB."
    )
    gap = float((our_timing.answer - same_draws.answer).norm() / same_draws.answer.norm())
    _check_agreement(gap < 1e-5, f"the gradients differ by {gap:.1g} of their norm")


def _direct_loss(output: Tensor, labels: Tensor, noise: Tensor | None = None) -> Tensor:
    """Return the mean of −log mean_k softmax(logits + σ noise_k)[label], with all K in memory.

    Without `noise`, each pixel draws its own.
    """
    logits = output[:, :_CLASSES]
    sigma = nn.functional.softplus(output[:, _CLASSES:])
    if noise is None:
        noise = torch.randn(_NOISE_DRAWS, *logits.shape, device=logits.device)
    log_probabilities = (logits + sigma * noise).log_softmax(2)
    label_index = labels[None, :, None].expand(_NOISE_DRAWS, -1, -1, -1, -1)
    of_label = log_probabilities.gather(2, label_index)
    return (math.log(_NOISE_DRAWS) - of_label.logsumexp(0)).mean()


def time_training_step(bench: Bench) -> None:
    """Time a training step with the logit-noise loss, beside one with plain softmax."""
    images = torch.rand(2, 3, *_CAMVID_SIZE)
    labels = torch.randint(_CLASSES, (2, *_CAMVID_SIZE), dtype=torch.uint8)
    functions: dict[str, Callable[[], Any]] = {}
    for likelihood in "logit_noise", "softmax":
        model = bench.model("camvid/quick", {"likelihood.name": likelihood})
        model.use_cache()  # Features are cached in every epoch but the first few.
        learner = Learner(model, World(bench.device))
        functions[likelihood] = partial(learner.update, 1, [(images, labels)])
    noisy, plain = bench.time(functions, repeats=10)
    print(f"  {noisy.median / plain.median:.2f}× the time of the plain step.")


class _ScoredImage(NamedTuple):
    prediction: SegmentationPrediction
    labels: Tensor


def time_metrics(bench: Bench) -> None:
    """Time ECE and AUSE, alone and with every other metric, beside the peer's."""
    distinct_images = [_random_scored_image(bench.device) for _ in range(8)]
    count = math.ceil(bench.megapixels * 1e6 / math.prod(_CAMVID_SIZE))
    images = list(islice(cycle(distinct_images), count))
    functions: dict[str, Callable[[], Any]] = {
        "ours": partial(_our_ece_and_ause, images),
        "ours, with every other metric": partial(_all_our_metrics, images),
    }
    if HAS_PEER:
        functions["peer"] = partial(_peer_ece_and_ause, images, bench.device)
    two_metrics, all_metrics, *peer_timings = bench.time(functions)
    _check_same_metrics(two_metrics.answer, all_metrics.answer, source="suite")
    if not HAS_PEER:
        return

    (peer,) = peer_timings
    megabytes = bench.added_megabytes(partial(_our_ece_and_ause, images[: math.ceil(count / 10)]))
    print(
        f"  {peer.median / two_metrics.median:.2f}× the peer, and "
        f"{peer.median / all_metrics.median:.2f}× with every metric. "
        f"On a tenth of the pixels we add {megabytes:,.0f} MB."
    )
    # The peer's float32 sums drift over this many pixels, so it must agree on one image only.
    print(f"  On all pixels the peer gives {peer.answer}.")
    first = images[:1]
    _check_same_metrics(_our_ece_and_ause(first), _peer_ece_and_ause(first, bench.device), "peer")


def _random_scored_image(device: torch.device) -> _ScoredImage:
    logits = resample(6 * torch.randn(1, _CLASSES, 23, 30), _CAMVID_SIZE).to(device)
    labels = (logits + 1.5 * torch.randn_like(logits)).argmax(1)[0]
    samples = [logits + 0.3 * torch.randn_like(logits) for _ in range(2)]
    prediction = combine_classes(ClassDistribution(sample.softmax(1)) for sample in samples)
    return _ScoredImage(prediction, labels)


def _our_ece_and_ause(images: Sequence[_ScoredImage]) -> dict[str, float]:
    metrics = EceAndAuse()
    per_image = [
        metrics.statistics(prediction.probabilities, prediction.total, labels)
        for prediction, labels in images
    ]
    return metrics.values(summed(per_image))


def _all_our_metrics(images: Sequence[_ScoredImage]) -> dict[str, float]:
    """Return every metric as `eval` computes it, with its thread for the ground truth."""
    suite = SegmentationSuite(
        SegmentationMetrics([str(index) for index in range(_CLASSES)]),
        threshold=0.5,
        class_shares=[1 / _CLASSES] * _CLASSES,
    )
    suite.image_measures.append(ImageScores(dict.fromkeys(UNCERTAINTY_KINDS, 0.5)))
    truths = prefetched(lambda image: suite.prepared(Truth(image.labels)), images)
    per_image = [
        suite.statistics(image.prediction, truth)
        for image, truth in zip(images, truths, strict=True)
    ]
    return suite.values(summed(per_image))


def _peer_ece_and_ause(images: Sequence[_ScoredImage], device: torch.device) -> dict[str, float]:
    from torch_uncertainty.metrics import AUSE, CalibrationError

    ece = CalibrationError(task="multiclass", num_classes=_CLASSES, num_bins=15).to(device)
    ause = AUSE().to(device)
    for image in images:
        probabilities = image.prediction.probabilities.flatten(1)
        labels = image.labels.flatten()
        ece.update(probabilities.T, labels)
        of_label = probabilities.gather(0, labels[None])
        brier = probabilities.scatter(0, labels[None], of_label - 1).square_().sum(0)
        ause.update(image.prediction.total.flatten(), brier)
    return {"ece": float(ece.compute()), "ause": float(ause.compute())}


def _check_same_metrics(values: dict[str, float], others: dict[str, float], source: str) -> None:
    for name, value in values.items():
        comparison = f"{name} is {value:.5f}, and by the {source} {others[name]:.5f}"
        _check_agreement(abs(value - others[name]) < 0.002, comparison)


def time_student(bench: Bench) -> None:
    """Time all of a student's maps, beside one pass of its teacher's network."""
    for dataset, likelihood in ("camvid", "distilled_softmax"), ("nyuv2", "distilled_gaussian"):
        overrides = {"model.dropout": 0, "distill.teacher": ".", "likelihood.name": likelihood}
        student = bench.model(f"{dataset}/quick", overrides)
        teacher = bench.model(f"{dataset}/quick")
        size = teacher.recipe.data.size or _photo_size(teacher)
        image = torch.rand(3, *size, device=bench.device)
        all_maps, one_pass = bench.time(
            {
                f"{dataset} student, all maps": partial(student.predictor(), image),
                f"{dataset} teacher's network, once": partial(_one_pass, teacher, image),
            },
            repeats=3,
        )
        print(f"  {all_maps.median / one_pass.median:.2f} plain passes.")


def time_novelty(bench: Bench) -> None:
    """Time all maps at T = 1, with one or both novelty maps, beside one pass of the network."""
    model = bench.model("camvid/quick")
    split = open_split("scenes", "train")
    _fit_novelty(model, split, bench.device)
    size = _photo_size(model)
    photo = resize_photo(split.frames[0].read().image, size)
    large_photo = resize_photo(photo, scaled(size, 2))  # It gets the finer pass too.

    work = {"the network once": partial(_one_pass, model, model.input(photo))}
    for title, scores in {"novelty": (), "both novelty maps": ["object_novelty"]}.items():
        method = _as_method(model, scores)
        work[title] = partial(_all_maps, method, photo, size)
        work[f"{title}, large photo"] = partial(_all_maps, method, large_photo, size)
    timings = bench.time(work, repeats=1)
    for title, timing in zip(work, timings, strict=True):
        print(f"  {title}: {timing.median / timings[0].median:.2f} plain passes.")


def _fit_novelty(model: Model, split: Split, device: torch.device) -> None:
    train = replace(split, frames=split.frames[:_IMAGES_TO_FILL_THE_BANK])
    validation = replace(split, frames=split.frames[:1])
    scores = scores_of(model, names=["object_novelty"], novelty="combined")
    scores.fit(FitData(World(device), train, lambda: validation))


def _as_method(model: Model, scores: Sequence[str] = ()) -> PreparedMethod:
    """Return the method, with one dropout pass, of a run that has only this model."""
    run = Run(
        folder=Path(),
        models=(model,),
        id="",
        recipe=model.recipe,
        training={"photo_levels": None},
        warnings=[],
        seen={},
        pretrained=False,
        uses_dropout=True,
    )
    networks = run.networks(samples=1, scores=scores)
    return PreparedMethod(networks, networks.signature)


def _photo_size(model: Model) -> Size:
    size = model.recipe.spec.size
    assert size is not None, "The photos of CamVid and NYU Depth v2 each have one size."
    return size


def _all_maps(method: PreparedMethod, photo: Photo, size: Size) -> Prediction:
    request = Request(id="")
    return method.combine(method.samples(photo, request), request, size)


def _one_pass(model: Model, image: Tensor) -> Tensor:
    return next(SinglePass(model.network)(image[None]))


def _check_agreement(is_near: bool, comparison: str) -> None:
    if not is_near:
        raise ArithmeticError(f"The answers disagree: {comparison}.")
    print(f"  They agree: {comparison}.")


CASES: dict[str, Callable[[Bench], None]] = {
    "fpn": partial(time_sampling, recipe="scenes/tiny", overrides=_FPN, size=(384, 480)),
    "fpn-everywhere": partial(
        time_sampling,
        recipe="scenes/tiny",
        overrides=_FPN | {"model.dropout_placement": "everywhere"},
        size=(384, 480),
    ),
    "camvid": partial(time_sampling, recipe="camvid/quick", overrides={}, size=_CAMVID_SIZE),
    "fc-densenet": partial(time_sampling, recipe="camvid/paper", overrides={}, size=(96, 128)),
    "loss": time_loss,
    "step": time_training_step,
    "metrics": time_metrics,
    "student": time_student,
    "novelty": time_novelty,
}
