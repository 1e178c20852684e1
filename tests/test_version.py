import subprocess
import sys
import tomllib
from importlib import metadata

from helpers import REPOSITORY
from pixeldoubt.runs.provenance import code_version


def test_a_checkout_that_is_not_installed_knows_its_version(monkeypatch):
    expected = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    without_packages = [sys.executable, "-S", "-m", "pixeldoubt", "--version"]
    printed = subprocess.check_output(without_packages, cwd=REPOSITORY / "benchmark", text=True)
    assert printed.strip() == expected

    monkeypatch.setattr(metadata.Distribution, "discover", lambda **_: iter(()))
    assert code_version()["version"] == expected
