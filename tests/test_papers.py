"""What goes into a paper: tables, figures, a report's verdicts, and a record's commands."""

import csv
import json
import shlex
import shutil
import subprocess
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from scipy import special

from helpers import REPOSITORY
from pixeldoubt.cli import main, parse_command
from pixeldoubt.cli.parser import recipe_overrides
from pixeldoubt.data import Spec, load_spec
from pixeldoubt.evaluation import Submission
from pixeldoubt.evaluation.records import read_record
from pixeldoubt.reporting import colouring_for, fonts
from pixeldoubt.reporting.answers import answers_of
from pixeldoubt.reporting.origins import commands_of
from pixeldoubt.reporting.panels import DPI, Figure, draw_key, pixels_of
from pixeldoubt.runs import load_recipe
from submissions import SIZE, Small, values_in

RECORDS = REPOSITORY / "results/records"
HOSTILE = "=β_1 \\input{x} 5% & [a]"


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    """In three places. The first two tie, and the last is worse."""
    folder, rng = tmp_path_factory.mktemp("scored"), np.random.default_rng(0)
    data, hard = Small(folder / "data", "depth", 12), rng.uniform(0.1, 0.5, 12)
    errors = {"x/one": hard, "two": hard + 0.001 + np.resize([0.02, -0.02], 12), "y/z": hard + 0.1}
    for name, error in errors.items():
        mean = data.targets * (1 + error[:, None, None])
        data.score(folder / name, {"mean": mean}, examples=1, variance=np.ones(SIZE))
    return [folder / name for name in errors]


def table(capsys, *arguments):
    capsys.readouterr()
    assert main(["table", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def test_a_table_has_the_chosen_rows_columns_and_digits(scored, capsys):
    one, two, last = scored
    flags = "--columns=abs_rel,delta1", "--digits=3,1", "--percent", "--label=tab:mine"
    text = table(capsys, last, one.parent, two, *flags, "--row", one, "Ours", "--row", "z", "Old")
    rows = [line.removesuffix(r" \\").split(" & ") for line in text.splitlines() if " & " in line]
    assert rows[0] == ["Method", r"AbsRel $\downarrow$", r"$\delta$1 (\%) $\uparrow$"]
    errors = [f"{values_in(x)['abs_rel']:.3f}" for x in scored]
    assert [row[:2] for row in rows[1:]] == [
        ["Old", errors[2]],
        ["Ours", rf"\textbf{{{errors[0]}}}"],
        ["two", rf"\textbf{{{errors[1]}}}"],
    ]
    assert f"{100 * values_in(last)['delta1']:.1f}" in rows[1][2]
    assert r"\label{tab:mine}" in text
    assert "resizebox" not in text


def test_names_stay_text_in_every_format(scored, capsys):
    flags = *scored, "--columns=abs_rel", "--row", "two", HOSTILE
    assert r"| =β_1 \\input{x} 5% &amp; \[a\] | **0." in table(capsys, *flags, "--format=md")
    _, _, row, _ = csv.reader(table(capsys, *flags, "--format=csv").splitlines())
    assert row == [f"'{HOSTILE}", f"{values_in(scored[1])['abs_rel']:.3f}", "", "True"]


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--columns=abs_rell"], "Did you mean 'abs_rel'"),
        (["--row", "twoo", "x"], "Did you mean 'two'"),
        (["--row", "two", "one"], "Two rows have one name"),
        (["--digits=1,2"], "one for each of the 5"),
        (["--label=a}b"], "--label cannot be"),
        (["--out=table.docx"], "Choose from: csv, md, tex"),
    ],
)
def test_a_mistake_in_a_table_is_named(scored, refused, flags, told):
    assert told in refused("table", *scored, *flags)


def test_bold_is_for_each_row_that_is_not_shown_to_be_worse(capsys):
    folders = [
        *RECORDS.parent.glob("*/camvid-*-T3-mirr*"),
        *RECORDS.glob("camvid-quick-[dn]*-test-T6-*"),
    ]
    bilinear = REPOSITORY / "results/evidence/camvid-quick-bilinear"
    folders += [bilinear, RECORDS / "camvid-quick-distilled"]

    def bold(*some):
        rows = csv.reader(table(capsys, *some, "--columns=ause", "--format=csv").splitlines())
        return {row[0]: row[3] for row in rows}["camvid/quick"]

    pair = *RECORDS.parent.glob("*/camvid-best-cpu-short-*"), bilinear
    assert (
        bold(*pair)
        == bold(*(x for x in folders if "nyuv2" not in x.name and "cars" not in x.name))
        == "True"
    )


def test_a_row_that_lost_a_seed_is_marked_and_never_bold(tmp_path, capsys, refused):
    for folder in RECORDS.glob("scenes-quick-[ab][lo]*-seed[01]-test"):
        shutil.copytree(folder, tmp_path / folder.name)
    record = read_record(first := tmp_path / "scenes-quick-aleatoric-seed0-test")
    (tmp_path / "lost").mkdir()
    lost = {"recipe": record.recipe, "settings": record.settings | {"seed": 2}, "reason": "NaN"}
    (tmp_path / "lost/diverged.json").write_text(json.dumps({"format": 1, **lost}))
    (row,) = (x for x in table(capsys, tmp_path, "--format=md").splitlines() if "aleatoric" in x)
    assert "aleatoric† |" in row
    assert "**" not in row
    rows = "--row", first, "A", "--row", str(first).replace("seed0", "seed1"), "B"
    assert "seeds of one row" in refused("table", tmp_path, *rows)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_tables_compile_and_fit_the_page(scored, tmp_path):
    ours = [*RECORDS.glob("scenes*-quick-b*-seed?-test")]
    names = (("--row", x, x.name.split("-")[-3]) for x in ours)
    seeds = [*RECORDS.glob("nyuv2-quick-b*-seed[01]-test")]
    commands = seeds, [*scored, "--row", "two", HOSTILE], [*ours, *(x for y in names for x in y)]
    for index, command in enumerate(commands):
        assert (
            main(
                ["table", *map(str, command), f"--label=t{index}", f"--out={tmp_path}/{index}.tex"]
            )
            == 0
        )
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}"
        r"\begin{document}\input{0}\input{1}\input{2}\end{document}"
    )
    command = "pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"
    printed = subprocess.check_output(command, cwd=tmp_path, stdin=subprocess.DEVNULL, text=True)
    assert "Output written on paper.pdf" in printed
    assert "Overfull" not in printed


@pytest.mark.parametrize("kind", ["pdf", "svg"])
def test_panels_and_plots_are_saved_as_vectors(scored, tmp_path, refused, kind):
    command = ["figures", str(scored[0]), f"--format={kind}", f"--out={tmp_path}"]
    assert main(command) == 0
    panel = tmp_path / f"maps/a/00.{kind}"
    assert (tmp_path / f"reliability-central-intervals-auce.{kind}").exists()
    if kind == "pdf":
        assert b"/Type3" not in panel.read_bytes()
        return
    assert len(ElementTree.parse(panel).findall(".//{*}image")) >= 6
    assert "aleatoric variance (m²)" in panel.read_text()
    panel.write_text("mine")
    assert "not one that pixeldoubt wrote" in refused(*command)


def test_colour_bars_name_their_quantity():
    scale = colouring_for(load_spec("camvid"), []).scale
    assert [scale(x).unit for x in ("aleatoric", "epistemic", "total")] == [
        "expected entropy (nats)",
        "mutual information (nats)",
        "predictive entropy (nats)",
    ]


def font_with(letters, path):
    builder, pen = FontBuilder(1000), TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((500, 900))
    pen.lineTo((1000, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "shape"], pen.glyph())
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, letters), "shape"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=900, descent=-100)
    builder.setupNameTable({"familyName": "Wedges", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


@pytest.mark.parametrize(("classes", "told"), [(["道路", "차"], 0), (["道路", "くるま"], 1)])
def test_a_legend_finds_a_font_or_says_so_once(classes, told, tmp_path, monkeypatch, capsys):
    installed = [font_with("道路차", tmp_path / "wedges.ttf")]
    monkeypatch.setattr(fonts.font_manager, "findSystemFonts", lambda: installed)
    scale = colouring_for(Spec("", "segmentation", classes=classes), []).scale("truth")
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            draw_key(figure := Figure((3, 1), DPI), scale, 0, 300, 100)
            pixels_of(figure)
    assert capsys.readouterr().err.count("Noto Sans CJK") == told


@pytest.mark.parametrize(
    ("task", "factor", "verdict"),
    [
        ("depth", 0.4, "too narrow"),
        ("depth", 1, "well calibrated"),
        ("depth", 2.5, "too wide"),
        ("segmentation", 0.4, "overconfident"),
        ("segmentation", 1, "well calibrated"),
        ("segmentation", 2.5, "underconfident"),
    ],
)
def test_a_report_tells_too_sure_from_too_unsure(task, factor, verdict, tmp_path):
    data, rng = Small(tmp_path, task, images=60), np.random.default_rng(0)
    if task == "depth":
        arrays = {"mean": data.targets + rng.normal(0, 0.1, data.targets.shape)}
        arrays["variance"] = np.full(data.targets.shape, (0.1 * factor) ** 2)
    else:  # the posterior of a one-hot signal in Gaussian noise
        seen = 1.5 * np.eye(3)[data.targets] + rng.normal(size=(*data.targets.shape, 3))
        arrays = {"probs": special.softmax(1.5 * seen / factor, -1).transpose(0, 3, 1, 2)}
    folder = data.submit(tmp_path / "mine", arrays)
    result = Submission(folder, data.file, metrics="ece,auce", examples=0).perform()
    answers = {answer.topic: answer.text for answer in answers_of(result)}
    assert verdict in answers["Calibration"]
    assert ("Recalibrate" in answers["What to try"]) == (factor != 1)


def test_the_terminal_has_ten_rows_that_apply_unless_all_are_asked_for(tmp_path, capsys):
    data = Small(tmp_path, "segmentation")
    data.score(tmp_path / "out", data.guessed(samples=1))
    rows = [x.split() for x in capsys.readouterr().out.splitlines() if " to " in x]
    assert 7 <= len(rows) <= 10
    assert (rows[0][0], rows[0][-3:]) == ("miou", ["higher", "is", "better"])
    assert not [row for row in rows if "epistemic" in row[0]]
    data.score(tmp_path / "out", data.guessed(samples=1), "--all")
    assert "ause_epistemic" in capsys.readouterr().out


def test_the_commands_of_our_records_give_their_recipes_again():
    for folder in RECORDS.glob("[!s]*-seed0-*"):
        record = read_record(folder)
        lines = [shlex.split(line)[1:] for line in commands_of(record)]
        training, *_ = (parse_command(command, rest) for command, *rest in lines)
        recipe = load_recipe(training.recipe, recipe_overrides(training))
        assert recipe.essentials() | {"eval.samples": 0} == record.settings | {"eval.samples": 0}


@pytest.mark.parametrize(
    "lines",
    [
        ["calibrate first --samples 1 --mirror", "eval first --samples 1 --mirror --recalibrated"],
        ["eval first/snapshots/step-000000001"],
        ["ensemble first/snapshots/step-000000001 first --out both", "eval both --samples 2"],
    ],
    ids=["recalibrated", "a snapshot", "an ensemble"],
)
def test_the_commands_of_a_record_make_it_again(lines, camvid, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIXELDOUBT_DATA", str(tmp_path))
    (tmp_path / "camvid").symlink_to(camvid)
    flags = "--dataset camvid --data.size [24,32] --train.steps 2 --train.snapshots 2 --seed 3"

    def run(command, arguments, eval_out):
        if command == "train":
            arguments = [*arguments, "--eval.novelty=null"]
        elif command == "eval":
            arguments = [*arguments, "--examples=0", "--metrics=nll", f"--out={eval_out}"]
        assert main([command, *arguments]) == 0

    for command, *rest in map(str.split, [f"train scenes/tiny {flags} --out first", *lines]):
        run(command, rest, eval_out="a")
    for _, command, *rest in map(shlex.split, commands_of(read_record(tmp_path / "a"))):
        run(command, rest, eval_out="b")
    assert values_in(tmp_path / "b") == values_in(tmp_path / "a")


def test_a_table_names_the_score_that_stands_in_for_novelty(tmp_path, capsys):
    data = Small(tmp_path, "segmentation")
    splits = {"test": {"images": "images", "targets": "targets"}}
    anomalies = {"task": "anomaly", "normal": [0, 1], "anomaly": [2], "splits": splits}
    data.file.write_text(json.dumps(anomalies))
    records = tmp_path / "records"
    entropy = data.score(records / "plain", data.guessed())
    knn = data.score(records / "near", {"score_knn": data.guessed()["logits"][:, 0, 2]})

    for file_format in "tex", "md", "csv":
        flags = f"--format={file_format}", "--caption=Mine"
        alone = table(capsys, records / "plain", *flags)
        assert "entropy" in alone
        together = table(capsys, records, *flags)
        assert "entropy" in together
        assert "novelty" not in alone + together
    default = table(capsys, records, "--format=tex")
    assert "Score names the map" in default
    assert default.count("OOD AP") == 1
    rows = csv.DictReader(together.splitlines())
    assert {row["Score"]: float(row["OOD AP ↑"]) for row in rows} == pytest.approx(
        {"entropy": entropy["ood_ap"], "knn": knn["ood_ap_knn"]}, abs=1e-3
    )

    assert main(["leaderboard", str(tmp_path)]) == 0
    for suffix in "md", "tex", "html":
        assert "(novelty)" not in (tmp_path / f"leaderboard.{suffix}").read_text()
    rows = csv.DictReader((tmp_path / "leaderboard.csv").read_text().splitlines())
    measured = {row["measured_as"] for row in rows if row["metric"] == "ood_ap_novelty"}
    assert measured == {"ood_ap", "ood_ap_knn"}


def test_a_table_shows_the_metrics_of_one_class(tmp_path, capsys, refused):
    data = Small(tmp_path, "segmentation", images=12)
    one_hot = np.eye(3)[data.targets].transpose(0, 3, 1, 2)
    logits = data.guessed(samples=1)["logits"][:, 0] + one_hot
    tied = logits.copy()
    tied[0] = 5 * one_hot[0] - 2  # better on one image alone, which is no significant lead
    methods = {"best": tied, "tied": logits, "worse": logits - 1.5 * one_hot}
    for name, each in methods.items():
        data.score(tmp_path / "records" / name, {"logits": each[:, None]})

    flags = "--columns=iou/road,ece/road", "--format=csv", "--percent", "--digits=2"
    header, *rows = csv.reader(table(capsys, tmp_path / "records", *flags).splitlines())
    assert header[1::3] == ["IoU (road) (%) ↑", "ECE (road) (%) ↓"]
    for row, each in zip(rows, methods.values(), strict=True):
        predicted, labelled = each.argmax(1) == 0, data.targets == 0
        iou = (predicted & labelled).sum() / (predicted | labelled).sum()
        assert float(row[1]) == pytest.approx(100 * iou, abs=0.006)
    assert [row[3] for row in rows] == ["True", "True", "False"]
    assert [row[6] for row in rows] == ["False"] * 3  # ece/road has no paired interval
    assert "Did you mean 'iou/road'" in refused("table", tmp_path / "records", "--columns=iou/raod")


def test_plugin_metrics_of_one_name_do_not_share_a_row_of_a_comparison(scored, tmp_path):
    for folder, limit in zip(scored[:2], (1, 2), strict=True):
        copy = shutil.copytree(folder, tmp_path / str(limit))
        record = json.loads((copy / "result.json").read_text())
        record["metrics"]["mine"] = {"value": limit, "low": None, "high": None}
        record["own_metrics"] = {"mine": {"plugin": f"my:Mine(limit={limit})", "better": "lower"}}
        (copy / "result.json").write_text(json.dumps(record))
    page = tmp_path / "both.html"
    assert main(["compare", str(tmp_path / "1"), str(tmp_path / "2"), f"--out={page}"]) == 0
    assert page.read_text().count("<td>mine <code>") == 2
