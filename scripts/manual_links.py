"""A MkDocs hook that brings into the manual the files outside docs/ that its pages link to.

On GitHub, a link such as `../CHANGELOG.md` works as it is. MkDocs publishes only docs/, so each
such file is added under `repository/`, and the link is pointed there.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

REPOSITORY = Path(__file__).resolve().parents[1]
DOCS = REPOSITORY / "docs"

LINKED_PATH = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
LANGUAGES = {".py": "python", ".sh": "sh", ".toml": "toml", ".yaml": "yaml", ".yml": "yaml"}
"""The kinds of source file that are shown as pages, because a browser would download them."""
NOT_SEARCHED = "---\nsearch: {exclude: true}\n---\n"


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Point each page's links into the manual, and add what they lead to."""
    waiting = [(page, DOCS / page.src_uri) for page in files.documentation_pages()]
    while waiting:
        page, path = waiting.pop()
        page.content_string, targets = redirect_links(page, path)
        for target in targets:
            if target.is_relative_to(DOCS) or files.get_file_from_path(manual_uri(target)):
                continue
            added = as_manual_file(target, config)
            files.append(added)
            if added.is_documentation_page():
                waiting.append((added, target))


def redirect_links(page: File, path: Path) -> tuple[str, list[Path]]:
    """Return a page's Markdown with its links redirected, and the paths that they lead to.

    Args:
        path: The file or folder of the repository that the page shows.
    """
    folder = path if path.is_dir() else path.parent
    targets = []

    def redirect(link: re.Match[str]) -> str:
        target = (folder / link[0]).resolve()
        if not target.exists():  # MkDocs reports a broken link.
            return link[0]
        targets.append(target)
        return posixpath.relpath(manual_uri(target), posixpath.dirname(page.src_uri) or ".")

    return LINKED_PATH.sub(redirect, page.content_string), targets


def manual_uri(path: Path) -> str:
    """Return the place of a file or folder of the repository among the manual's sources."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    # GitHub Pages leaves out hidden folders, such as .github.
    parts = [part.lstrip(".") for part in path.relative_to(REPOSITORY).parts]
    uri = posixpath.join("repository", *parts)
    if path.is_dir():
        return f"{uri}/contents.md"
    if path.suffix in LANGUAGES:
        return f"{uri}.md"
    return uri


def as_manual_file(path: Path, config: MkDocsConfig) -> File:
    """Return a page that lists a folder or shows source code, or else a copy of the file."""
    if path.is_dir():
        body = "\n".join(f"- [`{name}`]({name})" for name in files_below(path))
    elif path.suffix in LANGUAGES:
        body = f"````{LANGUAGES[path.suffix]}\n{path.read_text('utf-8')}````"
    else:
        return File.generated(config, manual_uri(path), abs_src_path=str(path))
    content = f"{NOT_SEARCHED}# `{path.relative_to(REPOSITORY)}`\n\n{body}\n"
    return File.generated(config, manual_uri(path), content=content)


def files_below(folder: Path) -> list[Path]:
    """Return the relative paths of a folder's files, without hidden files and Python's caches."""
    files = [path for path in folder.rglob("[!.]*") if path.is_file() and path.suffix != ".pyc"]
    return sorted(path.relative_to(folder) for path in files)
