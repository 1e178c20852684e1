"""Generated files replace only themselves, and a site publishes only what it is given."""

import json
import re
import shutil

import pytest

from helpers import snapshot
from pixeldoubt.cli import main
from submissions import Small, record_in

ADDED = {"csv": b"Published,0.5,,False\n"}


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    data = Small(folder / "data", "depth")
    for seed, name in enumerate(["first", "second"]):
        data.score(folder / "records" / name, data.guessed(seed), examples=1)
    return folder / "records"


@pytest.fixture
def folder(scored, tmp_path, monkeypatch):
    shutil.copytree(scored, tmp_path / "records")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(command):
    assert main(command.split()) == 0


def without_checksum(content):
    """The file as a release wrote it."""
    return re.sub(rb"(\n<!-- |% )pixeldoubt checksum \w+( -->)?\n|<!-- copies.*\n", b"", content)


@pytest.mark.parametrize(
    ("command", "names"),
    [
        ("table records --out t.tex", "t.tex"),
        ("table records --out t.md", "t.md"),
        ("table records --out t.csv", "t.csv"),
        ("leaderboard .", "leaderboard.md leaderboard.tex leaderboard.csv leaderboard.svg"),
        ("findings . --study claim2-where", "findings.md findings.html"),
        ("compare records/first --out both.html", "both.html"),
    ],
)
def test_a_document_that_holds_our_output_is_not_replaced(command, names, folder, refused):
    run(command)
    run(command)
    for name in names.split():
        path = folder / name
        ours = path.read_bytes()
        added = ADDED.get(path.suffix[1:], b"\nMy conclusion.\n")
        documents = [b"My introduction.\n" + ours, ours + added, ours.replace(b"\n", b"\n ", 1)]
        if path.suffix != ".csv":
            documents.append(without_checksum(ours) + added)
        for document in documents:
            path.write_bytes(document)
            assert f"{name} exists" in refused(*command.split())
            assert path.read_bytes() == document
        path.write_bytes(ours.replace(b"\n", b"\r\n"))  # as git may check it out
        run(command)


@pytest.mark.parametrize("suffix", ["tex", "md", "csv"])
def test_a_table_without_a_checksum_is_still_replaced(suffix, folder, capsys):
    path = folder / f"table.{suffix}"
    capsys.readouterr()
    run(f"table records --format {suffix}")
    path.write_text(capsys.readouterr().out)
    run(f"table records/first --out {path.name}")
    assert "second" not in path.read_text()


@pytest.mark.parametrize("is_of_a_release", [False, True])
def test_a_site_drops_what_is_withdrawn_and_keeps_the_users_files(is_of_a_release, folder):
    run("site . records/first --out site")
    site = folder / "site"
    (report,) = site.glob("first-*.html")
    shutil.copy(report, site / "my-copy.html")
    (site / "records/notes.txt").write_text("mine")
    if is_of_a_release:
        for page in site.glob("*.html"):
            page.write_bytes(without_checksum(page.read_bytes()))
    else:
        shutil.copytree(site / "records/first", site / "records/mine")
    before = set(snapshot(site))

    shutil.rmtree("records/second")
    run("site . --out site")
    withdrawn = {site / "records/second" / name for name in ("result.json", "per_image.npz")}
    gone = before - set(snapshot(site))
    if not is_of_a_release:  # Those releases did not copy the record of a report.
        withdrawn.add(site / "reported" / report.stem / "result.json")
    assert gone == {report, *withdrawn}
    assert not (site / "records/second").exists()


def test_a_site_neither_deletes_nor_replaces_what_the_user_changed(folder, refused):
    run("site . records/first --out site")
    for pattern in "first-*.html", "records/first/result.json":
        (path,) = (folder / "site").glob(pattern)
        ours = path.read_bytes()
        path.write_bytes(ours + b"mine")
        before = snapshot(folder / "site")
        assert f"{path.name} exists" in refused("site", ".", "--out", "site")
        assert snapshot(folder / "site") == before
        path.write_bytes(ours)


def leave_one_plot_to_draw(evaluation):
    for unused in "examples.npz", "sparsification.csv":
        (evaluation / unused).unlink()
    record = record_in(evaluation)
    record["metrics"] = {name: x for name, x in record["metrics"].items() if "/" not in name}
    (evaluation / "result.json").write_text(json.dumps(record))


@pytest.mark.parametrize("file_format", ["pdf", "svg"])
def test_figures_replace_only_those_of_the_same_evaluation(file_format, folder, refused):
    for name in "first", "second":
        leave_one_plot_to_draw(folder / "records" / name)
    flags = f"--format {file_format} --out figures"
    run(f"figures records/first {flags}")
    run(f"figures records/first {flags}")
    before = snapshot(folder / "figures")
    assert "a different evaluation" in refused("figures", "records/second", *flags.split())
    assert snapshot(folder / "figures") == before

    path, content = next(iter(before.items()))
    of_a_release = re.sub(rb" of evaluation \w+, pixeldoubt checksum \w+", b"", content)
    path.write_bytes(of_a_release)
    run(f"figures records/second {flags}")
    assert (folder / "figures/earlier" / path.name).read_bytes() == of_a_release
