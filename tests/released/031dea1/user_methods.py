"""Methods as a user would write them."""

import numpy as np


class Colours:
    def predict(self, image):
        for _ in range(2):
            logits = image.transpose(2, 0, 1) / 64 + np.random.normal(size=(3, 1, 1))
            yield {"logits": logits, "score_blue": image[..., 2]}


class Green:
    """It gives one sample and no variance, so a constant variance is fitted for it."""

    def fit(self, samples):
        self.mean_depth = np.mean([target for _, target in samples])

    def predict(self, image):
        return {"mean": self.mean_depth + (image[..., 1] / 255 - 0.5)}
