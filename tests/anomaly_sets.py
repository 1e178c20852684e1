"""A small set of anomalies, and scores that find them more or less well."""

import json

import numpy as np

from submissions import Small


def anomaly_set(folder, images):
    """A `Small` set in which the pixels of class 2 are the anomalies."""
    data = Small(folder, "segmentation", images=images)
    splits = {"test": {"images": "images", "targets": "targets"}}
    facts = {"task": "anomaly", "normal": [0, 1], "anomaly": [2], "splits": splits}
    data.file.write_text(json.dumps(facts))
    return data


def noisy_score(data, signal, seed):
    """Standard Gaussian noise, which is higher by `signal` on the anomalies."""
    noise = np.random.default_rng(seed).normal(size=data.targets.shape)
    return (signal * (data.targets == 2) + noise).astype(np.float32)
