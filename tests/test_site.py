"""The site of our own records, in a real browser."""

import itertools
import math
import re

import pytest
from playwright.sync_api import expect

from browsing import NAME, clipped_in
from helpers import REPOSITORY
from pixeldoubt.cli import main
from submissions import Small, values_in

RECORDS, EIGEN = REPOSITORY / "results/records", "#nyuv2-test-protocol-eigen"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (data := Small(folder, "depth")).score(folder / "mine", data.guessed(), f"--name={NAME}")
    assert main(["site", str(RECORDS.parent), str(folder / "mine"), f"--out={folder}/site"]) == 0
    return folder / "site"


def column(section, key):
    """The first line of each visible cell."""
    index = section.locator(f"th[data-key='{key}']").evaluate("x => x.cellIndex")
    cells = section.locator(f"tbody:visible tr:first-child td:nth-child({index + 1})")
    return [text.splitlines()[0] for text in cells.all_inner_texts()]


def numbers(section, key):
    return [math.nan if x == "–" else float(x.split()[0]) for x in column(section, key)]


def choose(section, key):
    section.locator(f"th[data-key='{key}'] button").press("Enter")
    return section.locator(f"th[data-key='{key}']")


def test_the_pages_lead_to_each_other(visit, site):
    page = visit(site / "index.html")
    page.get_by_role("link", name=NAME).click()
    assert page.inner_text("h1").startswith(NAME)
    for name in "Leaderboard", "Findings":
        page.get_by_role("navigation").get_by_text(name).click()
        expect(page.locator("h1")).to_have_text(name)
        assert not clipped_in(page)


def test_a_row_says_what_it_is_and_how_it_was_made(visit, site):
    page = visit(site / "leaderboard.html")
    assert "has the best NLL" in page.inner_text(".answers")
    row = page.locator("#camvid-test-protocol-full tbody[data-name='camvid/quick epistemic']")
    assert "Plain softmax; Monte Carlo dropout" in row.inner_text()
    row.get_by_text("How it was made").press("Enter")
    page.reload()
    expect(row.locator("pre")).to_contain_text("train camvid/quick --model.options")
    expect(row.locator("pre")).to_contain_text("--model.stride 4 --likelihood.name softmax")
    links = row.locator("a").all()
    assert [link.inner_text() for link in links] == ["seed 0", "seed 1", "seed 2"]
    assert all((site / link.get_attribute("href")).is_file() for link in links)
    mean = sum(values_in(x)["miou"] for x in RECORDS.glob("camvid-quick-epistemic-*")) / 3
    assert f"{mean:.3f} ±" in row.inner_text()


def test_published_figures_sort_by_value_best_first(visit, site):
    section = visit(site / "leaderboard.html").locator("#camvid-published-figures")
    choose(section, "miou")
    assert column(section, "method") == ["both", "aleatoric", "epistemic", "baseline"]
    choose(section, "calibration_mse")
    assert column(section, "method") == ["both", "aleatoric", "baseline", "epistemic"]


def test_sorting_twice_flips_the_arrow_and_leaves_what_is_missing_last(visit, site):
    page = visit(site / "leaderboard.html", "?all=yes")
    section, arrows = page.locator(EIGEN), []
    for sign in 1, -1:
        heading = choose(section, "kind_correlation").locator("button")
        arrows.append(heading.evaluate("x => getComputedStyle(x, '::after').content"))
        found = numbers(section, "kind_correlation")
        known = list(itertools.takewhile(math.isfinite, found))
        assert 1 < len(known) == sum(map(math.isfinite, found)) < len(found)
        assert known == sorted(known)[::sign]
    assert ["▲" in arrows[0], "▼" in arrows[1]] == [True, True]

    choose(section, "coverage_95")
    gaps = [abs(x - 0.95) for x in numbers(section, "coverage_95")]
    assert all(one <= other + 1e-3 for one, other in itertools.pairwise(gaps))


def test_a_metric_brings_its_own_ranks_and_back_takes_them_away(visit, site):
    page = visit(site / "leaderboard.html")
    section = page.locator(EIGEN)
    before = column(section, "method"), column(section, "rank")
    choose(section, "auce")
    assert "has the best AUCE" in section.locator(".caption").inner_text()
    assert numbers(section, "auce") == sorted(numbers(section, "auce"))
    assert numbers(section, "place") == sorted(numbers(section, "place"))
    page.go_back()
    expect(section.locator(".caption")).to_contain_text("has the best NLL")
    assert (column(section, "method"), column(section, "rank")) == before


def test_a_filter_outlives_leaving_and_says_when_nothing_is_left(visit, site):
    page = visit(site / "leaderboard.html")
    rows = page.locator("tbody:visible")
    everything = rows.count()
    page.select_option("#dataset", "scenes")
    page.locator("#search").press_sequentially("base")
    before = rows.all_inner_texts()
    assert 0 < len(before) < everything
    assert all("scenes/quick baseline" in row for row in before)
    page.get_by_role("navigation").get_by_text("Findings").click()
    page.go_back()
    expect(rows).to_have_count(len(before))
    assert rows.all_inner_texts() == before

    page.fill("#search", "no such thing")
    expect(page.locator("#nothing")).to_be_visible()
    page.locator("#clear").press("Enter")
    expect(rows).to_have_count(everything)


def test_each_point_of_a_plot_has_a_number_of_its_own_and_a_tooltip(visit, site):
    section = visit(site / "leaderboard.html").locator(EIGEN)
    chart, names = section.locator("svg").first, column(section, "method")
    tips = [x.text_content().rpartition(": ")[0] for x in chart.locator("title").all()]
    assert tips == names
    tags = chart.locator(".tag").all()
    assert [int(tag.text_content()) for tag in tags] == list(range(1, len(names) + 1))
    places = [[float(tag.get_attribute(axis)) for axis in "xy"] for tag in tags]
    assert min(itertools.starmap(math.dist, itertools.combinations(places, 2))) >= 14
    assert "…" not in chart.text_content()


def test_the_findings_name_the_paper_give_reasons_and_keep_our_claim_apart(visit, site):
    page = visit(site / "findings.html")
    assert "4 claims of Kendall and Gal (2017)" in page.inner_text(".answers")
    theirs, ours = page.locator(".verdicts").all()
    assert [x.locator("a").count() for x in (theirs, ours)] == [4, 1]
    assert "self-weighting" in ours.inner_text()
    verbs = {"supported": ", is (above|below)", "contradicted": "is not (above|below)"}
    for verdict in page.locator(".verdicts [data-result]").all():
        verb = verbs.get(verdict.inner_text(), "is not shown to be")
        expect(verdict.locator("+ td")).to_contain_text(re.compile(verb))
