"""The peak memory and the time of a recipe's steps, on generated images of its own size.

python scripts/training_memory.py camvid/paper --model.checkpointing true
"""

import argparse
import resource
import time

import torch

from pixeldoubt.distributed import World
from pixeldoubt.runs import Model, load_recipe
from pixeldoubt.training.loop import Learner


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe")
    flags, overrides = parser.parse_known_args()
    keys = [key.removeprefix("--") for key in overrides[::2]]
    recipe = load_recipe(flags.recipe, dict(zip(keys, overrides[1::2], strict=True)))

    world = World()
    optimiser = Learner(Model(recipe, download=False).to(world.device), world)
    size = recipe.augmentation.crop or recipe.data.size or recipe.spec.size
    count, kind = recipe.train.batch_size, torch.uint8 if recipe.spec.classes else torch.float32
    batch = torch.rand(count, 3, *size), torch.ones(count, *size, dtype=kind)
    for step in 1, 2:
        start = time.perf_counter()
        optimiser.update(step, [batch])
    seconds = time.perf_counter() - start

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    if world.device.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    print(f"{peak / 1e6:,.0f} MB at the peak, and {seconds:.1f} s for the second step")


if __name__ == "__main__":
    main()
