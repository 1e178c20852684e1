"""A hash of the code behind a user's plug-in, which is found without importing anything."""

import ast
import hashlib
import importlib.util
import os
import site
import sysconfig
from collections.abc import Iterable, Iterator
from pathlib import Path

from pixeldoubt.common.plugins import Plugin
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.seeding import hash_of


def code_hashes(plugins: Iterable[str]) -> dict[str, str]:
    """Return the `code_hash` of each plug-in that has one, by the plug-in's name in a record."""
    hashes = {}
    for plugin in plugins:
        if code := code_hash(plugin):
            hashes[without_secrets(str(Plugin.named(plugin)))] = code
    return hashes


def code_hash(plugin_text: str) -> str | None:
    """Return a hash that changes when the code of `module:Class(...)` does.

    It covers the plug-in's package, the user's other packages that it imports, and any file that
    a setting names, such as `weights='best.pt'`. Installed libraries are left out. The result is
    None if the module cannot be found.
    """
    plugin = Plugin.named(plugin_text)
    sources = _own_sources(_top_level(plugin.name.partition(":")[0]))
    if not sources:
        return None
    named_files = [
        Path(value)
        for _, value in sorted(plugin.settings.items())
        if isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113  # never raises
    ]
    return hash_of(*(file_hash(path) for path in [*sources, *named_files]))


def file_hash(path: Path) -> str:
    """Return a hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()


def _own_sources(package: str) -> list[Path]:
    """Return the files of a package, and of those that it imports and are not installed."""
    sources = {package: _files_of(package)}
    unread = list(sources[package])
    while unread:
        for imported in _imports_in(unread.pop()):
            if imported not in sources and imported != "pixeldoubt":
                sources[imported] = _files_of(imported, unless_installed=True)
                unread += sources[imported]
    return [path for name in sorted(sources) for path in sources[name]]


def _files_of(package: str, unless_installed: bool = False) -> list[Path]:
    """Return the Python files of a top-level module or package."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # a module that was made in memory, such as `__main__`
        return []
    if spec is None:
        return []
    places = [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""]]
    files = []
    for place in places:
        if unless_installed and _is_installed(place):
            continue
        if place.suffix == ".py":
            files.append(place)
        elif spec.submodule_search_locations:
            files += sorted(place.rglob("*.py"))
    return files


def _is_installed(path: Path) -> bool:
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return any(path.is_relative_to(library) for library in libraries)


def _imports_in(path: Path) -> Iterator[str]:
    """Yield the top-level name of each absolute import in a file."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:  # importing it will say so, if it is ever imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (_top_level(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            yield _top_level(node.module)


def _top_level(module: str) -> str:
    return module.partition(".")[0]
