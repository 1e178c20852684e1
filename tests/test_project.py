"""The package as a whole: its layers and its wheel."""

import os
import re
import subprocess
import sys
import zipfile

import pytest

from helpers import REPOSITORY

LAYERS = [
    {"common"},
    {"options"},
    {"data", "likelihoods", "models"},
    {"inference", "scores"},
    {"metrics"},
    {"methods"},
    {"runs"},
    {"opening"},
    {"evaluation"},
    {"training"},
    {"studies"},
    {"reporting"},
    {"workflows"},
    {"cli", "contracts"},
]


@pytest.mark.parametrize("level", range(len(LAYERS)))
def test_imports_run_one_way(level):
    for package in LAYERS[level]:
        folder = REPOSITORY / "benchmark/pixeldoubt" / package
        paths = folder.rglob("*.py") if folder.is_dir() else [folder.with_suffix(".py")]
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
        "from pixeldoubt.common.files import SHIPPED; from pixeldoubt.runs import load_recipe; "
        "print(SHIPPED, len(load_recipe('camvid/quick').spec.official_ids('test')))"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment
    )
    assert printed.decode().strip() == f"{tmp_path / 'site/pixeldoubt/shipped'} 233"
