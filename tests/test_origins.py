"""What a row of the leaderboard says of how it was made."""

import html
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from helpers import REPOSITORY
from pixeldoubt.cli import main
from pixeldoubt.reporting.leaderboard import leaderboard_files, read_leaderboard
from submissions import record_in, values_in

STORED = REPOSITORY / "tests/released/031dea1"
TINY = (
    "scenes/tiny --dataset DATA.yaml --train.steps 2 --eval.samples 2 --eval.novelty max_logit "
    "--model.module own_networks:Small --model.dropout_placement own"
)


@pytest.fixture
def at_home(tmp_path, monkeypatch):
    """A working folder with a tiny data set, under the name that printed commands give it."""
    shutil.copytree(STORED / "data", tmp_path / "data")
    shutil.copy(STORED / "segmentation.yaml", tmp_path / "DATA.yaml")
    monkeypatch.chdir(tmp_path)


def run(line):
    assert main(shlex.split(line)) == 0, line


def how_it_was_made(results):
    """Return the commands of the leaderboard's only row, and the remark below them."""
    page = leaderboard_files(read_leaderboard(results))["leaderboard.html"].text
    ((commands, remark),) = re.findall(r"<pre>(.*?)</pre>\s*<small>(.*?)</small>", page, re.DOTALL)
    return html.unescape(commands).splitlines(), html.unescape(remark)


def assert_the_row_is_made_again():
    commands, _ = how_it_was_made(Path())
    for index, command in enumerate(commands):
        line = command.removeprefix("pixeldoubt ")
        if line.startswith("eval"):
            line += f" --examples 0 --out again/{index}"
        run(line)

    def contents(parent):
        folders = sorted(Path(parent).iterdir(), key=lambda folder: record_in(folder)["seed"])
        return [(record_in(folder)["recipe"], values_in(folder)) for folder in folders]

    assert contents("again") == contents("records")


@pytest.mark.usefixtures("at_home")
def test_the_commands_of_a_row_make_the_record_of_each_seed_again():
    for seed in 1, 2:
        run(f"train {TINY} --name 'scenes/tiny mine' --seed {seed} --out run{seed}")
        run(f"eval run{seed} --examples 0 --out records/{seed}")
    assert_the_row_is_made_again()


@pytest.mark.usefixtures("at_home")
def test_the_commands_of_a_student_that_trained_as_long_as_its_teacher_make_it_again():
    run(f"train {TINY} --out teacher")
    run("distill teacher --train.steps 2 --out student")
    run("eval student --examples 0 --out records/student")
    assert_the_row_is_made_again()


def test_a_row_names_each_commit_and_says_which_had_uncommitted_changes(tmp_path):
    folder = shutil.copytree(STORED / "records/depths", tmp_path / "records/depths")
    record = record_in(folder)
    record["training"]["jobs"][0]["code"] |= {"commit": 40 * "a", "modified": True}
    record["code"] |= {"commit": 40 * "b", "modified": False}
    (folder / "result.json").write_text(json.dumps(record))

    _, remark = how_it_was_made(tmp_path)
    assert "with the pixeldoubt that wrote this page" in remark
    assert "Trained at commit aaaaaaa, with uncommitted changes." in remark
    assert "Scored at commit bbbbbbb." in remark
