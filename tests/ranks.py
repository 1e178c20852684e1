"""The jobs of test_distributed.py. One launch runs them all, as starting ranks is the slow part."""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
from safetensors.torch import save_file
from torch import nn

from copies import own_anomalies
from helpers import LIGHT, make_camvid, make_nyuv2, small_recipe
from outsiders import Legible, Ranger
from pixeldoubt import evaluate
from pixeldoubt.common.targets import VOID
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Evaluation, calibrate, fit
from pixeldoubt.metrics import SegmentationMeter
from pixeldoubt.models import feature_cache
from pixeldoubt.runs import Model, RunFolder, load_run, make_ensemble, student_recipe
from pixeldoubt.training import inputs, train
from pixeldoubt.training.loop import Learner

PLAIN = {"model__dropout": 0, "likelihood__name": "softmax", "train__clip_norm": None}
EVERYTHING = {
    "model__encoder": "fc-densenet56",
    "model__decoder": "fc-densenet",
    "model__checkpointing": True,
    "data__size": [33, 44],
    "likelihood__name": "faithful",
    "likelihood__floor": 0.01,
    "likelihood__learn_floor": True,
    "train__optimiser": "rmsprop",
    "train__learning_rate": 1e-4,
    "train__mean_warmup": 0.25,
    "train__whole_images": 0.25,
    "train__snapshots": 2,
}
BATCHES = [(5, None), (5, 2), (2, None)]
"""Batch sizes and micro-batch sizes: uneven shares, uneven passes, and a rank with no image."""


def records(world, run):
    """The records of a whole split, and of a copy that has one image."""
    run = load_run(run, "cpu")
    with TemporaryDirectory() as single:
        {"camvid": make_camvid, "nyuv2": make_nyuv2}[run.recipe.data.name](Path(single), 0, 0, 1)
        return [Evaluation(run, root=x, world=world).perform().record for x in (None, single)]


def from_outside(world):
    """The record of an object that is fitted, given a variance and recalibrated; and a meter."""
    with TemporaryDirectory() as folder:
        file = Legible(Path(folder), "depth").file
        record = evaluate(Ranger(), file, recalibrated=True, conformal=0.7, device="cpu")
    torch.manual_seed(0)
    batches, meter = (
        [(torch.randn(2, 3, 4, 4), torch.randint(3, (2, 4, 4))) for _ in range(2)],
        SegmentationMeter(3, from_logits=True),
    )
    for batch in world.share(batches):
        meter.update(*batch)
    meter.compute()
    if world.is_main:  # The other ranks have nothing new, and must still take part.
        meter(*batches[0])
    return {"record": record, "nll": meter["nll"].compute().item()}


def on_anomalies(world, run, out):
    """The record of a copy of a run, which is fitted here."""
    if world.is_main:
        shutil.copytree(run, out / "run", ignore=shutil.ignore_patterns("fitted"))
        own_anomalies(out)
    world.barrier()
    run, flags = load_run(out / "run", "cpu"), {"scores": ["mahalanobis"], "sampler": "laplace"}
    fit(run, world=world, **flags)
    return Evaluation(run, None, out / "mine.yaml", world=world, **flags).perform().record


def gradients_after(model, world, passes):
    update = Learner(model, world).update(1, passes)
    found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {"loss": torch.tensor(update.loss), **found}


def gradients_of_first_batch(world, camvid, size, micro):
    recipe = small_recipe(
        "camvid", camvid, train__batch_size=size, train__micro_batch_size=micro, **PLAIN
    )
    given = inputs.Inputs(recipe, RunFolder(camvid / "no run"), world)
    for name, module in list(given.model.named_modules()):
        if isinstance(module, nn.BatchNorm2d):  # it sees only the images of its own pass
            given.model.set_submodule(name, nn.GroupNorm(1, module.num_features))
    (passes,) = given.batches(0, 1)
    return gradients_after(given.model, world, passes)


def gradients_with_a_void_image(world, camvid):
    model = Model(small_recipe("camvid", camvid, **PLAIN))
    torch.manual_seed(0)
    model.network = nn.Conv2d(3, 11, 1)
    images, labels = torch.rand(2, 3, 8, 8), torch.randint(11, (2, 8, 8))
    labels[0] = VOID
    mine = slice(world.rank, None, world.size)
    return gradients_after(model, world, [(images[mine], labels[mine])])


def same_batch():
    torch.manual_seed(0)
    return torch.rand(2, 3, 48, 64), torch.randint(11, (2, 48, 64))


def losses_on_the_same_batch(world, camvid):
    model, losses = Model(small_recipe("camvid", camvid)), []
    model.network.register_forward_hook(lambda _, __, output: losses.append(output.sum().item()))
    Learner(model, world).update(1, [same_batch()])
    return world.gather(losses)


def step_that_is_not_finite_on_one_rank(world, camvid):
    model, (images, labels) = Model(small_recipe("camvid", camvid)), same_batch()
    before = feature_cache.digest(*model.state_dict().values())
    images[0] = torch.nan if world.rank else 0
    update = Learner(model, world).update(1, [(images, labels)])
    is_unchanged = feature_cache.digest(*model.state_dict().values()) == before
    return world.gather([(update.skipped, is_unchanged)])


def who_downloads_and_caches(world, camvid, out):
    with (
        patch.object(inputs, "Model", wraps=Model) as build,
        patch.object(feature_cache, "save", wraps=feature_cache.save) as write,
    ):
        train(small_recipe("camvid", camvid, **LIGHT), out, world)
    return world.gather([(build.call_args.args[1], write.called)])


def calibrated_ensemble(world, snapshots, out):
    if world.is_main:
        make_ensemble(sorted(snapshots.iterdir()), out)
    world.barrier()
    run, variant = load_run(out, "cpu"), {"mirror": True, "recalibrated": True, "conformal": 0.5}
    calibrate(run, 2, mirror=True, world=world)
    return Evaluation(run, samples=2, world=world, **variant).perform().record


def student_of(teacher):
    """Two ranks, or two passes of one, take the same parts of each batch."""
    return student_recipe(load_run(teacher), {"distill.samples": 2, "train.micro_batch_size": 2})


def train_on_two(world, out, camvid, nyuv2):
    recipe = small_recipe("camvid", camvid, data__workers=2, augmentation__rotation=10)
    train(recipe, out / "straight", world)
    train(recipe, out / "half", world, stop_at=2)
    train(recipe, out / "resumed", world, stop_at=2)
    recipe.wandb.enabled = True
    train(recipe, out / "resumed", world)
    unused = small_recipe("camvid", camvid, model__encoder="efficientnet-b0")
    train(unused, out / "efficientnet", world)
    frozen = small_recipe("nyuv2", nyuv2, model__freeze_encoder=True, likelihood__name="l1")
    frozen.eval.samples = 2
    train(frozen, out / "frozen", world)
    save_file(gradients_with_a_void_image(world, camvid), out / f"void-{world.rank}.safetensors")
    train(small_recipe("nyuv2", nyuv2, **EVERYTHING), out / "everything", world)
    train(student_of(out / "straight"), out / "student", world)
    return {
        "ensemble": calibrated_ensemble(world, out / "everything/snapshots", out / "ensemble"),
        "losses": losses_on_the_same_batch(world, camvid),
        "skips": step_that_is_not_finite_on_one_rank(world, camvid),
        "fetches": who_downloads_and_caches(world, camvid, out / "light"),
    }


def main(out, camvid, nyuv2, *runs):
    with joined("cpu") as world:
        found = {"records": [record for run in runs for record in records(world, run)]}
        found["outside"] = from_outside(world)
        found["anomalies"] = on_anomalies(world, runs[0], out / "anomalies")
        for size, micro in BATCHES:
            gradients = gradients_of_first_batch(world, camvid, size, micro)
            path = out / f"{size}-{micro}-{world.rank}.safetensors"
            save_file({name: x.contiguous() for name, x in gradients.items()}, path)
        if world.size == 2:
            found |= train_on_two(world, out, camvid, nyuv2)
        if world.is_main:
            (out / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
