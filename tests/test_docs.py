"""The docs: their code, their commands and their links."""

import re
import shlex
import sys

import numpy as np
import pytest

from helpers import REPOSITORY, save, small_recipe
from pixeldoubt.cli import COMMANDS, main, parse_command
from pixeldoubt.training import train
from submissions import values_in

PAGES = *REPOSITORY.glob("*.md"), *REPOSITORY.glob("d*/**/*.md")
RELEASED = REPOSITORY / "tests/released"
each_manual = pytest.mark.parametrize(
    "docs", [REPOSITORY / "docs", RELEASED / "031dea1/docs"], ids=["today", "031dea1"]
)


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def commands(pages=PAGES):
    """The arguments of each pixeldoubt command in a shell block, but for a scheduler's."""
    for page in pages:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            lines = re.sub(r"sbatch .*|\\\n", "", block)
            for arguments in re.findall(r"pixeldoubt ([^#&;\n]+)", lines):
                yield shlex.split(arguments)


def test_every_command_has_an_example_whose_flags_exist():
    for command, *arguments in commands():
        parse_command(command, arguments)
    assert {command for command, *_ in commands()} >= set(COMMANDS) - {"demo"}


def test_the_commands_of_the_released_docs_still_parse():
    released = list(commands(RELEASED.glob("*/docs/*.md")))
    assert released
    for command, *arguments in released:
        parse_command(command, arguments)


def test_the_examples_do_not_write_over_each_other():
    writers = {}
    for arguments in commands():
        if "--out" in arguments:
            out = arguments[arguments.index("--out") + 1]
            assert writers.setdefault(out, arguments) == arguments


@pytest.mark.usefixtures("few_scenes")
@pytest.mark.parametrize(
    ("docs", "of_files"),
    [
        ("docs", "own-model.md"),
        ("tests/released/031dea1/docs", "own-model.md"),
        ("tests/released/f674941/docs", "scoring.md"),
    ],
)
def test_the_python_examples_run(depth_run, docs, of_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/demo").mkdir(parents=True)
    (tmp_path / "runs/demo/depth").symlink_to(depth_run)
    save(tmp_path / "street.jpg", np.zeros((30, 40, 3), np.uint8))
    names = {}
    for snippet in snippets(REPOSITORY / docs / "python.md"):
        exec(snippet, names)
    assert names["maps"].epistemic.shape == (30, 40)
    assert names["loss"].isfinite()
    assert 0 <= names["scores"]["miou"]["value"] <= 1
    assert 0 <= names["scores"]["ause"]["value"] <= 1

    exec(snippets(REPOSITORY / docs / of_files)[-1], {})
    assert main(["score", "my-method", "--dataset=scenes-depth", "--examples=0", "--out=out"]) == 0
    assert values_in(tmp_path / "out")["aleatoric_mean"] == 90


@pytest.fixture
def at_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    yield
    for name in "my_module", "my_network", "my_networks", "my_plugins":
        sys.modules.pop(name, None)


def commands_of(page, start):
    return [x for x in commands([page]) if start in " ".join(x)]


@pytest.mark.usefixtures("at_home", "few_scenes")
@each_manual
def test_the_class_of_ones_own_is_scored_and_predicts(docs, tmp_path):
    (tmp_path / "my_module.py").write_text(snippets(docs / "own-model.md")[0])
    sys.modules.pop("my_module", None)
    save(tmp_path / "street.jpg", np.zeros((30, 40, 3), np.uint8))
    for command in commands_of(docs / "own-model.md", "my_module"):
        assert main(command + ["--examples=1"] * (command[0] == "eval")) == 0
    assert 0 < values_in(tmp_path / "runs/rows")["ood_auroc_red"] < 1
    assert np.load("rows-maps/street.npz")["score_red"].shape == (30, 40)


@pytest.mark.usefixtures("at_home")
def test_the_wrapped_network_is_scored_and_predicts(camvid, tmp_path, monkeypatch):
    page = REPOSITORY / "docs/own-network.md"
    (tmp_path / "my_network.py").write_text(snippets(page)[0].replace("(256, 512)", "(32, 64)"))
    (tmp_path / "camvid").symlink_to(camvid)
    monkeypatch.setenv("PIXELDOUBT_DATA", str(tmp_path))
    save(tmp_path / "street.jpg", np.zeros((30, 40, 3), np.uint8))
    for command in commands_of(page, "my_network"):
        if "road-anomaly" not in command:
            assert main(command + ["--examples=0"] * (command[0] == "eval")) == 0
    assert values_in(tmp_path / "runs/first-try")["epistemic_mean"] == 0
    assert values_in(tmp_path / "runs/with-dropout")["epistemic_mean"] > 0
    assert np.load("network-maps/street.npz")["prediction"].shape == (30, 40)


@pytest.mark.usefixtures("at_home")
@each_manual
def test_the_examples_of_adding_a_method_train_and_score(docs, camvid, tmp_path):
    network, *plugins, tests = snippets(docs / "extending.md")
    (tmp_path / "my_networks.py").write_text(network)
    (tmp_path / "my_plugins.py").write_text("".join(plugins))
    sys.path.append(str(tmp_path))
    own = {"module": "my_networks:Plain", "options": {"width": 4}, "dropout_placement": "own"}
    settings = {f"model__{key}": value for key, value in own.items()}
    train(small_recipe("camvid", camvid, **settings), "runs/demo/segmentation")
    (command,) = commands_of(docs / "extending.md", "my_plugins")
    assert main([*command, "--examples=0", "--out=out"]) == 0
    assert {"ause_energy", "ause_distance", "sure_and_wrong"} <= values_in(tmp_path / "out").keys()
    exec(tests, names := {})
    names["TestDistance"]().test_it_gives_one_finite_map_that_no_other_image_changes()


def test_the_links_in_the_docs_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
                assert anchor in anchors, (page, file, anchor)
