"""The docs: their code, their commands and their links."""

import math
import re
import shlex

import numpy as np
import pytest
import torch
from scipy import stats

from helpers import REPOSITORY, save, small_recipe
from pixeldoubt.cli import COMMANDS, main
from pixeldoubt.cli.parser import Parser
from pixeldoubt.evaluation import Evaluation
from pixeldoubt.likelihoods import LIKELIHOODS
from pixeldoubt.runs import load_run
from pixeldoubt.training import train

PAGES = *REPOSITORY.glob("*.md"), *REPOSITORY.glob("d*/**/*.md")


class Accepted(BaseException):
    """Ends a command once its flags are read."""


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def commands():
    """The arguments of each pixeldoubt command in a shell block, but for a scheduler's."""
    for page in PAGES:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            lines = re.sub(r"sbatch .*|\\\n", "", block)
            for arguments in re.findall(r"pixeldoubt ([^#&;\n]+)", lines):
                yield shlex.split(arguments)


def test_every_command_has_an_example_whose_flags_exist(monkeypatch):
    parse = Parser.parse

    def only_parse(parser, arguments):
        parse(parser, arguments)
        raise Accepted

    monkeypatch.setattr(Parser, "parse", only_parse)
    for arguments in commands():
        with pytest.raises(Accepted):
            main(arguments)
    assert {command for command, *_ in commands()} >= set(COMMANDS) - {"demo"}


def test_the_examples_do_not_write_over_each_other():
    writers = {}
    for arguments in commands():
        if "--out" in arguments:
            out = arguments[arguments.index("--out") + 1]
            assert writers.setdefault(out, arguments) == arguments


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
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, file, anchor)
