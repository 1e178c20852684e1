"""A hash of the code behind a user's plug-in, which is found without importing anything."""

import ast
import hashlib
import importlib.util
import sys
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
        digest = code_hash(plugin)
        if digest is not None:
            recorded_name = without_secrets(str(Plugin.named(plugin)))
            hashes[recorded_name] = digest
    return hashes


def code_hash(plugin_text: str) -> str | None:
    """Return a hash that changes when the code of `module:Class(...)` does.

    It covers the plug-in's package, the user's other packages that it imports, and any file that
    a setting names, such as `weights='best.pt'`. Installed libraries are left out. The result is
    None if the module cannot be found.
    """
    plugin = Plugin.named(plugin_text)
    module, _, _ = plugin.name.partition(":")
    sources = _own_sources(_top_level(module))
    if not sources:
        return None
    values = [plugin.settings[key] for key in sorted(plugin.settings)]
    named_files = [Path(value) for value in values if _names_a_file(value)]
    return hash_of(*(file_hash(path) for path in [*sources, *named_files]))


def file_hash(path: Path) -> str:
    """Return a hash of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()


def _names_a_file(setting: object) -> bool:
    """Return whether a setting's value is the path of a file that exists."""
    try:
        return isinstance(setting, str) and Path(setting).is_file()
    except OSError:  # Such as for a text that is too long to be a file's name.
        return False


def _own_sources(package: str) -> list[Path]:
    """Return the files of a package, and of the packages it imports that are not installed."""
    sources = {package: _files_of(package)}
    unread = list(sources[package])
    while unread:
        for imported in _imports_in(unread.pop()):
            if imported not in sources and imported != "pixeldoubt":
                sources[imported] = _files_of(imported, unless_installed=True)
                unread += sources[imported]
    files = []
    for name in sorted(sources):
        files += sources[name]
    return files


def _files_of(package: str, unless_installed: bool = False) -> list[Path]:
    """Return the Python files of a top-level module or package."""
    try:
        spec = importlib.util.find_spec(package)
    except ValueError:  # The module was made in memory, as `__main__` is.
        script = getattr(sys.modules.get(package), "__file__", "")
        return [Path(script)] if _names_a_file(script) else []
    if spec is None:
        return []
    is_package = bool(spec.submodule_search_locations)
    if spec.submodule_search_locations:
        places = [Path(folder) for folder in spec.submodule_search_locations]
    else:
        places = [Path(spec.origin)] if spec.origin else []
    files = []
    for place in places:
        if unless_installed and _is_installed(place):
            continue
        if place.suffix == ".py":
            files.append(place)
        elif is_package:
            files += sorted(place.rglob("*.py"))
    return files


def _is_installed(path: Path) -> bool:
    """Return whether a path is in the standard library, or in any environment's site-packages."""
    is_in_site_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_in_site_packages or path.is_relative_to(sysconfig.get_path("stdlib"))


def _imports_in(path: Path) -> Iterator[str]:
    """Yield the top-level name of each absolute import in a file."""
    try:
        tree = ast.parse(path.read_bytes())
    except SyntaxError:  # Importing the file will report it, if it is ever imported.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (_top_level(alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            yield _top_level(node.module)


def _top_level(module: str) -> str:
    return module.partition(".")[0]
