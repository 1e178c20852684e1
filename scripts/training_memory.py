"""Measure the peak memory and the time of a recipe's steps, on random images of its own size.

    python scripts/training_memory.py camvid/paper --model.checkpointing true

Any `--KEY VALUE` after the recipe overrides that key.
"""

import argparse
import resource
import time

import torch
from torch import Tensor

from pixeldoubt.distributed import World
from pixeldoubt.runs import Model, Recipe, load_recipe
from pixeldoubt.training.loop import Learner


def random_batch(recipe: Recipe) -> tuple[Tensor, Tensor]:
    """Return (B, 3, H, W) images and (B, H, W) targets, of the size that training takes."""
    size = recipe.augmentation.crop or recipe.data.size or recipe.spec.size
    if size is None:
        raise SystemExit("This data set's images have no one size. Give --data.size '[H, W]'.")
    batch_size = recipe.train.batch_size
    dtype = torch.uint8 if recipe.spec.classes else torch.float32
    return torch.rand(batch_size, 3, *size), torch.ones(batch_size, *size, dtype=dtype)


def peak_bytes(device: torch.device) -> int:
    """Return the peak memory so far: a GPU's, or else this process's resident memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB.


def main() -> None:
    """Take two steps, and print the peak memory and the time of the second step."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("recipe", help="A shipped recipe, or a YAML file.")
    flags, keys_and_values = parser.parse_known_args()
    keys = [flag.removeprefix("--") for flag in keys_and_values[::2]]
    values = keys_and_values[1::2]
    recipe = load_recipe(flags.recipe, dict(zip(keys, values, strict=True)))

    world = World()
    learner = Learner(Model(recipe, download=False).to(world.device), world)
    batch = random_batch(recipe)
    learner.update(1, [batch])  # The first step also makes the optimiser's state.
    start = time.perf_counter()
    learner.update(2, [batch])
    seconds = time.perf_counter() - start

    megabytes = peak_bytes(world.device) / 1e6
    print(f"{megabytes:,.0f} MB at the peak, and {seconds:.1f} s for the second step")


if __name__ == "__main__":
    main()
