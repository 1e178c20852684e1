"""The site of our own records, in a real browser."""

import itertools
import json
import math
import re

import pytest
from playwright.sync_api import expect

from browsing import NAME, clipped_in
from helpers import REPOSITORY
from pixeldoubt.cli import main
from submissions import Small, record_in, values_in

RECORDS, EIGEN = REPOSITORY / "results/records", "#nyuv2-test-protocol-eigen"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    data = Small(folder, "depth")
    data.score(folder / "mine", data.guessed(), f"--name={NAME}", examples=1)
    (folder / "site/manual").mkdir(parents=True)
    (folder / "site/manual/index.html").write_text("<h1>The manual</h1>")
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
    row = page.locator("#camvid-test-protocol-full tbody[data-name='MC dropout']")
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
    assert numbers(section, "miou") == [0.675, 0.674, 0.672, 0.671]
    choose(section, "calibration_mse")
    assert column(section, "method") == [
        "MC dropout + logit noise",
        "Logit noise",
        "Plain network",
        "MC dropout",
    ]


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
    page.select_option("#dataset", "camvid")
    page.locator("#search").press_sequentially("last-layer")
    before = rows.all_inner_texts()
    assert 0 < len(before) < everything
    assert all("Last-layer Laplace" in row for row in before)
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
    rows = [names.index(tip) + 1 for tip in tips]
    assert rows == sorted(rows)
    assert len(rows) > 5
    tags = chart.locator(".tag").all()
    assert [int(tag.text_content()) for tag in tags] == rows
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


def test_the_site_keeps_and_links_to_its_manual(visit, site):
    for name in "The manual", "Manual":
        page = visit(site / "index.html")
        page.get_by_role("link", name=name, exact=True).click()
        expect(page.locator("h1")).to_have_text("The manual")


def test_each_row_has_a_known_name_of_its_own_on_a_test_split(visit, site):
    page = visit(site / "leaderboard.html")
    names = column(page.locator("#camvid-test-protocol-full"), "method")
    assert {"MC dropout", "Deep ensemble", "Last-layer Laplace"} <= set(names)
    all_names = page.eval_on_selector_all(
        "[data-name]:is(tbody)", "x => x.map(y => y.dataset.name)"
    )
    assert not [name for name in all_names if "/" in name or "=" in name]
    assert not [title for title in page.locator("h2").all_inner_texts() if " val" in title]


def test_the_standings_stay_with_the_chosen_metric_and_say_which_it_is(visit, site):
    page = visit(site / "leaderboard.html")
    section = page.locator(EIGEN)
    choose(section, "auce")
    by_auce = column(section, "method"), column(section, "gap")
    for key in "place", "rank", "gap":
        assert "by AUCE" in choose(section, key).inner_text()
        assert (column(section, "method"), column(section, "gap")) == by_auce
    page.reload()
    expect(section.locator(".caption")).to_contain_text("has the best AUCE")

    choose(section, "coverage_95")
    assert "by Coverage at 95%" in section.locator("th[data-key='place']").inner_text()
    assert numbers(section, "place") == sorted(numbers(section, "place"))
    distances = [abs(x - 0.95) for x in numbers(section, "coverage_95")]
    gaps = [float(x.split()[-1]) for x in column(section, "gap")[1:]]
    assert gaps == pytest.approx([x - distances[0] for x in distances[1:]], abs=0.0016)


def test_the_rows_that_a_sentence_calls_unbeaten_are_those_marked_as_ties(visit, site):
    script = """all => all.map(heading => ({
      sentence: heading.dataset.answer,
      rows: [...heading.closest("table").tBodies].map(row => {
        const cell = row.rows[0].cells[heading.cellIndex];
        const gap = cell.querySelectorAll("template")[2].content.textContent;
        const isMarked = cell.querySelector(":scope > i, :scope > b") !== null;
        return { name: row.dataset.name, isTie: gap.startsWith("tie"), isMarked };
      }),
    }))"""
    columns = visit(site / "leaderboard.html").eval_on_selector_all("th[data-answer]", script)
    assert len(columns) > 100
    for found in columns:
        ties = [row["name"] for row in found["rows"] if row["isTie"]]
        _, _, rivals = found["sentence"].partition("not shown to beat ")
        if rivals.endswith("other methods."):
            assert len(ties) == int(rivals.split()[0])
        else:
            assert sorted(ties) == sorted(re.findall("“(.*?)”", rivals))
        assert all(row["isMarked"] for row in found["rows"] if row["isTie"])
        assert sum(row["isMarked"] for row in found["rows"]) <= len(ties) + 1


def test_road_anomaly_has_one_table_of_published_figures_that_says_where_we_stand(visit, site):
    page = visit(site / "leaderboard.html", "?dataset=road-anomaly")
    section = page.locator("section[id^='road-anomaly-published']")
    expect(section).to_have_count(1)
    board = page.locator("#road-anomaly-test-protocol-anomaly-track")
    ours = column(board, "method")
    assert set(column(section, "method")) == {"RbA", "cDNP", "DOoD", *ours}
    precisions = dict(zip(column(section, "method"), numbers(section, "ood_ap"), strict=True))
    assert list(precisions.values()) == sorted(precisions.values(), reverse=True)
    assert precisions[ours[0]] == numbers(board, board.get_attribute("data-sort"))[0]
    caption = section.locator(".caption").inner_text()
    assert f"“{ours[0]}”. Its OOD AP of {precisions[ours[0]]:.3f} is ahead of" in caption
    assert "its own score" in section.locator("th[data-key='ood_ap']").get_attribute("title")


def test_quality_is_set_against_like_timings_only(visit, site):
    section = visit(site / "leaderboard.html").locator("#camvid-test-protocol-full")
    drawn = [x.rpartition(": ")[0] for x in section.locator("svg title").all_text_contents()]
    timings = set()
    for row in section.locator("tbody").all():
        if row.get_attribute("data-name") in drawn:
            record = record_in((site / row.locator("a").first.get_attribute("href")).parent)
            timings.add("{device}, {threads} thread".format(**record["hardware"]))
    (timing,) = timings
    assert timing in section.locator("svg").first.text_content()
    assert "“Distilled MC dropout” is left out, since it was timed on" in section.inner_text()


def test_the_findings_and_the_reports_link_to_their_records(visit, site):
    page = visit(site / "findings.html")
    expect(page.locator(".records")).to_have_count(page.locator("h3").count())
    paths = page.eval_on_selector_all(".records a", "all => all.map(x => x.getAttribute('href'))")
    assert {path.split("/")[0] for path in paths} == {"records", "evidence"}
    assert all((site / path).is_file() for path in paths)

    visit(site / "index.html").get_by_role("link", name=NAME).click()
    path = page.get_by_role("link", name="the record").get_attribute("href")
    assert json.loads((site / path).read_text())["recipe"] == NAME


def test_the_filter_finds_a_word_in_a_name_or_a_description(visit, site):
    page = visit(site / "leaderboard.html", "?dataset=nyuv2")
    rows = page.locator(f"{EIGEN} tbody:visible")
    with_dropout = [text for text in rows.all_inner_texts() if "dropout" in text]
    page.fill("#search", "Dropout")
    assert rows.all_inner_texts() == with_dropout
    assert "Conformal prediction" in column(page.locator(EIGEN), "method")  # by its description


def test_a_link_opens_the_view_that_it_names(visit, site):
    page = visit(site / "index.html")
    page.get_by_role("link", name="scenes test").click()
    expect(page.locator("#scenes-test-protocol-full tbody").first).to_be_in_viewport()

    page = visit(site / "leaderboard.html", "#camvid-test-protocol-full")
    choose(page.locator(EIGEN), "auce")
    shared = page.url
    visit(site / "index.html").goto(shared)
    expect(page.locator(f"{EIGEN} .caption")).to_be_in_viewport()
    expect(page.locator(f"{EIGEN} .caption")).to_contain_text("AUCE")


def test_the_keyboard_reaches_what_a_metric_means(visit, site):
    section = visit(site / "leaderboard.html").locator(EIGEN)
    section.get_by_text("What the metrics mean").press("Enter")
    expect(section.get_by_text("Absolute error over true depth.")).to_be_visible()


def test_how_it_was_made_opens_on_screen_in_a_wide_table(visit, site):
    page = visit(site / "leaderboard.html", "?all=yes&dataset=nyuv2")
    section = page.locator(EIGEN)
    assert section.locator(".wide").evaluate("x => (x.scrollLeft = 2000, x.scrollLeft)") == 2000
    section.get_by_text("How it was made").first.click()
    box = section.locator("pre:visible").bounding_box()
    assert 0 <= box["x"] < box["x"] + box["width"] <= 1280


def test_the_findings_use_no_private_word_and_explain_names_first(visit, site):
    page = visit(site / "findings.html")
    assert not re.search("“(both|eighth|mse)”", page.inner_text("body"))
    assert not {"Left", "Right"} & set(page.locator("th").all_inner_texts())
    assert not {"both", "eighth"} & set(page.locator("td").all_inner_texts())
    assert set(page.locator("h3 + .wide caption").all_inner_texts()) == {"What the names mean"}


def test_no_page_scrolls_sideways_on_a_phone(visit, site):
    for path in site.glob("*.html"):
        page = visit(path)
        page.set_viewport_size({"width": 360, "height": 740})
        page.eval_on_selector_all("details", "all => all.forEach(x => x.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path.name
