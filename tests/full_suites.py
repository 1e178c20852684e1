"""A suite with every measure, and an image with all that those need."""

import torch
from torch.utils._pytree import tree_map_only

from pixeldoubt.common.targets import VOID
from pixeldoubt.inference import DepthPrediction, SegmentationPrediction
from pixeldoubt.inference.conformal import CONFORMAL
from pixeldoubt.metrics import (
    DepthMetrics,
    DepthSuite,
    SegmentationMetrics,
    SegmentationSuite,
    Truth,
)
from pixeldoubt.metrics.images import ImageScores
from pixeldoubt.metrics.measures import ConformalMetrics
from pixeldoubt.metrics.raters import Raters


def image_of(task, size=(48, 64)):
    aleatoric, epistemic, score, noise, depth, other = 0.1 + torch.rand(6, *size)
    known = {"unseen": score > 1, "noise": noise, "true_depth": depth, "region": other > 0.15}
    scores = {"novelty": score}
    if task == "depth":
        prediction = DepthPrediction(
            depth * (0.5 + other), aleatoric, epistemic, -noise, other - 0.1, scores=scores
        )
        return prediction, Truth(depth.where(noise > 0.2, torch.nan), **known)
    probabilities, masks = torch.randn(4, *size).softmax(0), torch.randint(4, (5, *size)).byte()
    raters = list(masks[:2].masked_fill(noise < 0.2, VOID))
    maps = probabilities.argmax(0), aleatoric, epistemic, probabilities
    prediction = SegmentationPrediction(
        *maps, scores=scores, masks=masks[2:], diagnostics={"logit_sigma": other}
    )
    return prediction, Truth(raters[0], **known, raters=raters)


def suite_of(task, only=()):
    if task == "depth":
        suite = DepthSuite(DepthMetrics(average="image"), 1.5, only)
    else:
        suite = SegmentationSuite(SegmentationMetrics("abcd"), 1.2, [0.9, 0.05, 0.005, 0.045], only)
        suite.image_measures.append(Raters(suite.metrics))
    suite.measures.append(ConformalMetrics(CONFORMAL[task](1.0)))
    suite.image_measures.append(ImageScores({"total": 1.0}))
    return suite


def moved_to(device, prediction):
    return type(prediction)(**tree_map_only(torch.Tensor, lambda x: x.to(device), vars(prediction)))
