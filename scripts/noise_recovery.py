"""How well does a run on the scenes recover their true noise?

    python scripts/noise_recovery.py runs/demo/depth

Prints Spearman's rank correlation between the aleatoric map and the true noise, pooled over every
valid pixel of a split.
"""

import argparse

import numpy as np
import torch
from scipy.stats import spearmanr

from pixeldoubt.data import open_split
from pixeldoubt.runs import load_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("--split", default="test")
    flags = parser.parse_args()

    run = load_run(flags.run)
    pixels = []
    for frame in open_split(run.recipe.data.name, flags.split, run.recipe.data.root).frames:
        sample = frame.read()
        if sample.noise is None:
            parser.error(f"the true noise of {run.recipe.data.name} is not known")
        valid = run.model.likelihood.valid(torch.from_numpy(sample.target)).numpy()
        maps = run.predict(sample.image, key=frame.id)
        pixels.append(np.stack([maps.aleatoric, sample.noise, maps.prediction])[:, valid])
    aleatoric, noise, prediction = np.concatenate(pixels, axis=1)

    # A variance ranks as its σ does.
    print(f"Rank correlation with the true noise: {spearmanr(aleatoric, noise).statistic:.3f}")
    if run.recipe.spec.task == "depth":
        # Noise grows with distance, so depth alone ranks it well. σ has to beat this.
        print(f"The same for the predicted depth:     {spearmanr(prediction, noise).statistic:.3f}")


if __name__ == "__main__":
    main()
