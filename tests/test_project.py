"""The package as a whole: its layers, its wheel, and the code in its docs."""

import math
import os
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from scipy import stats

from helpers import REPOSITORY, save, small_recipe
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.likelihoods import LIKELIHOODS
from pixeldoubt.runs import load_run
from pixeldoubt.training import train

LAYERS = [
    {"data", "likelihoods", "models"},
    {"inference"},
    {"metrics"},
    {"runs"},
    {"evaluation"},
    {"training"},
    {"collapse"},
    {"reporting"},
    {"cli"},
]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize("level", range(len(LAYERS)))
def test_imports_run_one_way(level):
    for package in LAYERS[level]:
        paths = list((REPOSITORY / "benchmark/pixeldoubt" / package).rglob("*.py"))
        source = "".join(path.read_text() for path in paths)
        imported = set(re.findall(r"(?:from|import) pixeldoubt\.(\w+)", source))
        assert imported
        assert not imported & (set().union(*LAYERS[level:]) - {package})


def test_the_wheel_works_away_from_the_repository(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target=wheel",
        f"--directory={tmp_path}",
    ]
    subprocess.run(build, cwd=REPOSITORY, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        names = wheel.namelist()
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"pixeldoubt"}
    assert "pixeldoubt/reporting/templates/report.html" in names

    program = (
        "from pixeldoubt.files import SHIPPED; from pixeldoubt.runs import load_recipe; "
        "print(SHIPPED, len(load_recipe('camvid/quick').spec.official_ids('test')))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment
    )
    assert printed.decode().strip() == f"{tmp_path / 'site/pixeldoubt/shipped'} 233"


def test_the_python_examples_run(depth_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    (tmp_path / "runs/demo/depth").symlink_to(depth_run)
    save(tmp_path / "street.jpg", np.zeros((30, 40, 3), np.uint8))
    names = {}
    for snippet in snippets("python.md"):
        exec(snippet, names)
    assert names["maps"].epistemic.shape == (30, 40)
    assert names["loss"].isfinite()
    assert 0 <= names["scores"]["miou"]["value"] <= 1
    assert 0 <= names["scores"]["ause"]["value"] <= 1


def test_the_examples_of_adding_a_method_train_and_score(nyuv2, tmp_path, monkeypatch):
    network, likelihood = snippets("extending.md")
    (tmp_path / "my_networks.py").write_text(network)
    monkeypatch.syspath_prepend(tmp_path)
    exec(likelihood, names := {})
    monkeypatch.setitem(LIKELIHOODS, "student", names["Student"])
    output, depth = torch.tensor([2, math.log(0.5)]).view(1, 2, 1, 1), torch.full((1, 1, 1), 3.0)
    assert names["Student"]()(output, depth).item() == pytest.approx(-stats.t(4, 2, 0.5).logpdf(3))

    own = {"module": "my_networks:Plain", "options": {"width": 4}, "dropout_placement": "own"}
    settings = {f"model__{key}": value for key, value in own.items()}
    train(small_recipe("nyuv2", nyuv2, likelihood__name="student", **settings), tmp_path / "run")
    record = Evaluation(load_run(tmp_path / "run"), "val", samples=2).perform().record
    assert record["metrics"]["epistemic_mean"]["value"] > 0


def test_the_links_in_the_docs_lead_somewhere():
    for page in REPOSITORY / "README.md", *REPOSITORY.glob("d*/**/*.md"):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, file, anchor)
