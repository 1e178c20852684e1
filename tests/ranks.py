"""The jobs of test_distributed.py. One launch runs them all, as starting ranks is the slow part."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import save_file
from torch import nn

from helpers import make_camvid, make_nyuv2, small_recipe
from pixeldoubt.distributed import joined
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.runs import Model, load_run
from pixeldoubt.targets import VOID
from pixeldoubt.training import train
from pixeldoubt.training.optimiser import Optimiser


def records(world, run):
    """The records of a whole split, and of a copy that has one image."""
    run = load_run(run, "cpu")
    with TemporaryDirectory() as single:
        {"camvid": make_camvid, "nyuv2": make_nyuv2}[run.recipe.data.name](Path(single), 0, 0, 1)
        return [Evaluation(run, root=x, world=world).perform().record for x in (None, single)]


def gradients_with_a_void_image(world, camvid):
    settings = {"model__dropout": 0, "likelihood__name": "softmax", "train__clip_norm": None}
    model = Model(small_recipe("camvid", camvid, **settings))
    torch.manual_seed(0)
    model.network = nn.Conv2d(3, 11, 1)  # without BatchNorm, which sees only its rank's images
    images, labels = torch.rand(2, 3, 8, 8), torch.randint(11, (2, 8, 8))
    labels[0] = VOID
    mine = slice(world.rank, None, world.size)
    update = Optimiser(model, world).update(1, [(images[mine], labels[mine])])
    return {"loss": torch.tensor(update.loss)} | {k: p.grad for k, p in model.named_parameters()}


def losses_on_the_same_batch(world, camvid):
    model, losses = Model(small_recipe("camvid", camvid)), []
    model.register_forward_hook(lambda _, __, output: losses.append(output[0].item()))
    torch.manual_seed(0)
    Optimiser(model, world).update(1, [(torch.rand(2, 3, 48, 64), torch.randint(11, (2, 48, 64)))])
    return world.gather(losses)


def main(out, camvid, nyuv2, *runs):
    with joined("cpu") as world:
        found = {"records": [record for run in runs for record in records(world, run)]}
        if world.size == 2:
            recipe = small_recipe("camvid", camvid, data__workers=2, augmentation__rotation=10)
            train(recipe, out / "straight", world)
            train(recipe, out / "resumed", world, stop_at=2)
            train(recipe, out / "resumed", world)
            unused = small_recipe("camvid", camvid, model__encoder="efficientnet-b0")
            train(unused, out / "efficientnet", world)
            frozen = small_recipe("nyuv2", nyuv2, model__freeze_encoder=True, likelihood__name="l1")
            frozen.eval.samples = 2
            train(frozen, out / "frozen", world)
            found["losses"] = losses_on_the_same_batch(world, camvid)
            gradients = gradients_with_a_void_image(world, camvid)
            save_file(gradients, out / f"gradients-{world.rank}.safetensors")
        if world.is_main:
            (out / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
