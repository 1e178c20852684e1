"""The committed records, and the claims that are cheap enough to test."""

import json
import subprocess
import sys

import numpy as np
import pytest

from helpers import REPOSITORY
from pixeldoubt.data import load_spec
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.evaluation.scoring import metrics_for
from pixeldoubt.runs import load_recipe, load_run
from pixeldoubt.training import train

RECORDS = sorted((REPOSITORY / "results/records").iterdir())
VARIANTS = {"camvid-quick-unfrozen"}  # the others are as shipped


@pytest.mark.parametrize("folder", RECORDS, ids=lambda folder: folder.name)
def test_a_committed_record_is_whole_and_follows_from_its_sums(folder):
    record = json.loads((folder / "result.json").read_text())
    spec = load_spec(record["dataset"])
    assert record["complete"]
    overrides = record["settings"] if folder.name in VARIANTS else {}
    recipe = load_recipe(record["recipe"], overrides)
    assert record["settings"].items() <= recipe.essentials().items()
    assert (folder / "per_image.npz").stat().st_size < 300_000
    with np.load(folder / "per_image.npz") as arrays:
        assert len(arrays["ids"]) == spec.splits[record["split"]]
        total = {k: arrays[k].sum(0) for k in arrays if k not in ("format", "ids", "blocks")}
    values = metrics_for(spec, spec.protocol(record["protocol"])).values(total)
    assert values == pytest.approx({k: found["value"] for k, found in record["metrics"].items()})


def test_half_of_the_demos_schedule_recovers_both_kinds_of_uncertainty(tmp_path):
    train(load_recipe("scenes-depth/quick", {"train.steps": 250}), tmp_path)
    record = Evaluation(load_run(tmp_path), "ood").perform().record
    assert record["metrics"]["epistemic_ratio"]["value"] >= 2
    assert not record["warnings"]

    script = [sys.executable, REPOSITORY / "scripts/noise_recovery.py", tmp_path, "--split=val"]
    first_line = subprocess.check_output(script, text=True).splitlines()[0]
    assert float(first_line.split()[-1]) >= 0.8
