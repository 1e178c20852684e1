"""The manual as a site."""

import json
import re

from mkdocs.commands.build import build
from mkdocs.config import load_config

import pixeldoubt
from helpers import REPOSITORY
from pixeldoubt.cli import COMMANDS
from pixeldoubt.cli.declarations import option_fields, recipe_fields
from pixeldoubt.errors import flag_of


def test_the_manual_builds_whole_and_loads_nothing_from_another_host(tmp_path):
    build(load_config(str(REPOSITORY / "mkdocs.yml"), site_dir=str(tmp_path), strict=True))

    commands = (tmp_path / "commands.html").read_text()
    for command in COMMANDS:
        assert f"pixeldoubt {command}" in commands
    for option in option_fields():
        assert f"<code>{flag_of(option)}" in commands
    recipe_keys = (tmp_path / "recipe-keys.html").read_text()
    for key in recipe_fields():
        assert f"<code>{key}</code>" in recipe_keys

    search_index = json.loads((tmp_path / "search/search_index.json").read_text())
    searched = {section["location"] for section in search_index["docs"]}
    assert {f"api.html#pixeldoubt.{name}" for name in pixeldoubt.__all__} <= searched
    assert "commands.html#eval" in searched

    assert "class Student" in re.sub(
        "<.*?>", "", (tmp_path / "repository/examples/student_t.py.html").read_text()
    )
    for page in tmp_path.rglob("*.html"):
        assert not re.search(r'(src=|<link [^>]*href=)"(https?:)?//', page.read_text()), page
