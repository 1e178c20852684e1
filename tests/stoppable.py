"""A user's methods that note each image they are asked for, and can be stopped at one."""

import os
import signal
from types import SimpleNamespace

import numpy as np
import torch

from outsiders import depth_of, logits_of

STATE = SimpleNamespace(asked=[], stop_at=None, nan_at=None, sharpness=1.0)
"""What no hash of the methods can see."""


class Stopped(BaseException):
    """Stands for a kill. Nothing catches it."""


def _note(key):
    if key == os.environ.get("KILL_AT"):
        os.kill(os.getpid(), signal.SIGKILL)
    if key == STATE.stop_at:
        raise Stopped
    STATE.asked.append(key)


class Classifier:
    def predict(self, image, key):
        _note(key)
        # The first image stays the same, so that the method's identity does.
        sharpness = 1.0 if key.startswith("0") else STATE.sharpness
        if key == STATE.nan_at:
            sharpness = np.nan
        for _ in range(2):
            noise = torch.randn(3, *image.shape[:2]) / 2
            logits = sharpness * torch.tensor(logits_of(image)) + noise
            yield {"logits": logits, "score_red": image[..., 0] / 255}


class Ranger:
    """It has no variance."""

    def __init__(self, inverse=False):
        self.inverse = inverse

    def predict(self, image, key):
        _note(key)
        depth = depth_of(image) + np.random.uniform(-0.3, 0.3, image.shape[:2])
        return {"mean": 1 / depth if self.inverse else depth}
