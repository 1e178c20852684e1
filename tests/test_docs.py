"""The manual's code, commands and links.

To check the commands and links of one page: pytest tests/test_docs.py -k tutorial.md
"""

import json
import re
import shlex
import sys
from importlib import import_module

import numpy as np
import pytest
from safetensors.torch import save_file

from copies import road_anomaly
from helpers import REPOSITORY, save, small_recipe
from pixeldoubt.cli import COMMANDS, main, parse_command
from pixeldoubt.training import train
from submissions import record_in, values_in

PAGES = [
    page
    for pattern in ("*.md", "docs/**/*.md", "datasets/*/*.md")
    for page in sorted(REPOSITORY.glob(pattern))
]
RELEASED = REPOSITORY / "tests/released"
each_page = pytest.mark.parametrize(
    "page", PAGES, ids=lambda page: str(page.relative_to(REPOSITORY))
)
each_manual = pytest.mark.parametrize(
    "docs", [REPOSITORY / "docs", RELEASED / "031dea1/docs"], ids=["today", "031dea1"]
)
SMALL_ENET = """
from torch import nn

def Net(channels):
    return nn.Sequential(nn.Conv2d(3, 8, 8, stride=8), nn.Dropout2d(), nn.Conv2d(8, channels, 1))
"""


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def commands(pages=PAGES):
    """The arguments of each pixeldoubt command in a shell block, but for a scheduler's."""
    for page in pages:
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL):
            lines = re.sub(r"sbatch .*|\\\n", "", block)
            for arguments in re.findall(r"pixeldoubt ([^#&;\n]+)", lines):
                yield shlex.split(arguments)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """The anchors that GitHub gives a page's headings."""
    titles = re.findall(r"^#+ (.*)", prose(page).lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def is_broken(link, page):
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return not target.exists() or (anchor and anchor not in anchors(target))


@each_page
def test_the_flags_of_a_page_exist_and_its_links_lead_somewhere(page):
    for command, *arguments in commands([page]):
        parse_command(command, arguments)
    links = re.findall(r"\]\((?!http)([^)]*)\)", prose(page))
    assert [link for link in links if is_broken(link, page)] == []


def test_every_command_has_an_example():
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
    for name in "enet", "my_enet", "my_module", "my_network", "my_networks", "my_plugins":
        sys.modules.pop(name, None)


def commands_of(page, start):
    return [x for x in commands([page]) if start in " ".join(x)]


def with_eval_flags(command, *flags):
    return [*command, *flags] if command[0] == "eval" else command


@pytest.mark.usefixtures("at_home", "few_scenes")
@each_manual
def test_the_class_of_ones_own_is_scored_and_predicts(docs, tmp_path):
    (tmp_path / "my_module.py").write_text(snippets(docs / "own-model.md")[0])
    sys.modules.pop("my_module", None)
    save(tmp_path / "street.jpg", np.zeros((30, 40, 3), np.uint8))
    for command in commands_of(docs / "own-model.md", "my_module"):
        assert main(with_eval_flags(command, "--examples=0", "--limit=4")) == 0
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
            assert main(with_eval_flags(command, "--examples=0")) == 0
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


@pytest.fixture
def with_enet(at_home, tmp_path):
    """The working folder holds a stand-in for the user's trained network, and RoadAnomaly."""
    (tmp_path / "enet.py").write_text(SMALL_ENET)
    sys.path.append(str(tmp_path))
    save_file(import_module("enet").Net(20).state_dict(), "enet.safetensors")
    road_anomaly(tmp_path / "data/road-anomaly")


@pytest.mark.usefixtures("with_enet")
def test_the_readme_scores_a_trained_network(tmp_path):
    (program,) = snippets(REPOSITORY / "README.md")
    exec(program, names := {})
    stored = values_in(tmp_path / "runs/mine")
    assert names["record"].metrics["ood_ap_max_logit"].value == stored["ood_ap_max_logit"]
    assert json.loads(json.dumps(names["record"])) == record_in(tmp_path / "runs/mine")


@pytest.mark.usefixtures("with_enet")
def test_the_how_to_takes_a_trained_network_to_a_table_and_a_figure(camvid, tmp_path, monkeypatch):
    page = REPOSITORY / "docs/how-to/benchmark-a-model.md"
    (tmp_path / "my_enet.py").write_text(snippets(page)[0].replace("(256, 512)", "(32, 64)"))
    (tmp_path / "data/camvid").symlink_to(camvid)
    monkeypatch.setenv("PIXELDOUBT_DATA", str(tmp_path / "data"))
    for command in commands([page]):
        if "download" not in command and "--limit" not in command:
            # Unlike novelty, energy needs no pretrained weights.
            assert main([word.replace("novelty", "energy") for word in command]) == 0
    assert "ENet, MC dropout" in (tmp_path / "enet.tex").read_text()
    assert (tmp_path / "enet-figures/grid.pdf").exists()
