import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from helpers import REPOSITORY, make_camvid, small_settings
from pixeldoubt.cli import main
from pixeldoubt.evaluation.per_image import read_strata
from pixeldoubt.evaluation.records import read_record
from pixeldoubt.evaluation.setting import Setting
from pixeldoubt.metrics.bootstrap import RESAMPLES, bca_interval
from pixeldoubt.reporting.findings import read_findings
from pixeldoubt.reporting.findings.evidence import Evidence, RecordValues
from pixeldoubt.reporting.findings.formats import findings_files
from pixeldoubt.reporting.findings.layout import section_of
from pixeldoubt.reporting.findings.verdicts import compare
from pixeldoubt.studies import load_study
from pixeldoubt.studies.claims import Comparison, Row, Side
from submissions import record_in, values_in

ODD = "<b>no</b> | *dropout*"
METHODS = {"both": {}, ODD: {"model.dropout": 0}}
HOLDS = {"metric": "accuracy", "of": "both", "below": 2}
FAILS = {"metric": "accuracy", "of": "both", "above": 2}
TIES = {"metric": "share/class/Sky", "of": "both", "above": ODD}
EDGES = {"metric": "aleatoric/boundary/0 px", "per": "aleatoric_mean"}


def write_study(folder, **keys):
    recipe, settings = small_settings("camvid", "data", train__steps=2, eval__samples=2)
    study = {
        "claim": "<i>It</i> works.",
        "recipes": [recipe],
        "settings": settings,
        "methods": METHODS,
        "seeds": [0, 1],
        "evaluations": {"test": {}, "joined": {"methods": [ODD], "ensemble": True}},
        "tests": [HOLDS],
    }
    (folder / "mine.yaml").write_text(json.dumps(study | keys))
    return str(folder / "mine.yaml")


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    make_camvid(folder / "data")
    flags = "--out", str(folder / "runs"), "--results", str(folder), "--examples=0"
    assert main(["study", write_study(folder), *flags]) == 0
    return folder / "records"


@pytest.fixture
def results(measured, tmp_path):
    """The study's records, as if its data had been whole."""
    for folder in shutil.copytree(measured, tmp_path / "records").iterdir():
        (folder / "result.json").write_text(json.dumps(record_in(folder) | {"complete": True}))
    return tmp_path


def judged(results, **keys):
    (finding,) = read_findings(results, [load_study(write_study(results, **keys))])
    return finding.parts[0]


def made_up(values, replicates, split="test"):
    pairs = zip(values, np.broadcast_to(replicates, (len(values), RESAMPLES)), strict=True)
    record = SimpleNamespace(content_hash=split, blocks=50, complete=True)
    records = [RecordValues(record, {"m": x}, {"m": y}) for x, y in pairs]
    return Evidence(records, len(records))


def outcome_of(left, relation, right):
    sides = [Side(Row(name, ""), "m", "") for name in "ab"]
    evidence = {sides[0].row: left, sides[1].row: right}
    return compare(Comparison(sides[0], relation, sides[1]), evidence)


@pytest.mark.parametrize("seeds", [3, 5])
def test_where_the_images_agree_the_interval_is_that_of_the_paired_t_test(seeds):
    left, right = np.random.default_rng(seeds).normal(size=(2, seeds))
    found = outcome_of(made_up(left, left[:, None]), "below", made_up(right, right[:, None]))
    expected = stats.ttest_rel(left, right).confidence_interval()
    assert found.difference.interval == pytest.approx(expected, abs=0.01 * np.ptp(expected))
    assert found.difference.spread == pytest.approx(np.std(left - right, ddof=1))


def test_images_are_paired_only_within_a_split():
    noise = stats.zscore(np.random.default_rng(0).normal(size=RESAMPLES))
    left = made_up([1], 1 + noise)
    assert outcome_of(left, "above", made_up([0], noise)).result == "holds"
    apart = outcome_of(left, "above", made_up([0], noise, "val"))
    assert apart.difference.interval == pytest.approx(stats.norm(1, 2**0.5).interval(0.95), abs=0.3)


@pytest.mark.parametrize(
    ("value", "results"),
    [
        (-10.5, "holds fails holds"),
        (-10.9, "holds fails undecided"),
        (-10.1, "undecided undecided holds"),
        (-8, "fails holds fails"),
        (np.nan, "undefined undefined undefined"),
    ],
)
def test_a_test_holds_or_fails_only_by_its_whole_interval(value, results):
    left, right = made_up([value], value + np.linspace(-0.3, 0.3, RESAMPLES)), made_up([-10], -10)
    found = [outcome_of(left, relation, right).result for relation in ("below", "above", "near")]
    assert found == results.split()


@pytest.mark.parametrize(
    ("tests", "verdict"),
    [([HOLDS], "supported"), ([HOLDS, TIES], "undecided"), ([HOLDS, TIES, FAILS], "contradicted")],
)
def test_a_claim_is_all_its_tests_and_none_of_its_controls(results, tests, verdict):
    assert judged(results, tests=tests, controls=[FAILS]).verdict == verdict


def test_a_side_is_the_mean_of_its_seeds_ratios_or_its_ensemble(results):
    test = EDGES | {"of": "both", "above": {"method": ODD, "evaluation": "joined"}}
    (outcome,) = judged(results, tests=[test]).tests
    ratios = [
        np.mean([x[EDGES["metric"]] / x[EDGES["per"]] for x in map(values_in, results.glob(names))])
        for names in ("records/*both*", "records/*ensemble*")
    ]
    assert outcome.difference[:2] == pytest.approx(ratios)
    assert outcome.difference.interval


def test_the_strata_have_the_resamples_of_the_record(measured):
    folder = min(measured.iterdir())
    record = record_in(folder)
    replicates = read_strata(folder, read_record(folder))
    assert replicates.keys() == {name for name in record["metrics"] if name.count("/") == 2}
    for name, values in replicates.items():
        stated = record["metrics"][name]["low"], record["metrics"][name]["high"]
        assert bca_interval(values) == (None if None in stated else pytest.approx(stated)), name


def test_nothing_is_concluded_from_some_seeds_or_a_partial_copy(results, measured):
    shutil.rmtree(min(results.glob("records/*both*")))
    assert judged(results, tests=[FAILS]).verdict == "not measured"
    assert judged(results, tests=[FAILS, HOLDS | {"of": ODD}]).verdict == "undecided"
    shutil.copytree(measured, results / "records", dirs_exist_ok=True)
    assert judged(results).verdict == "not measured"


def test_a_part_without_records_does_not_make_a_claim_undecided(results):
    planned = {"seeds": [7], "evaluations": {"test": {}}}
    path = write_study(results, parts={"Measured": {}, "Planned": planned})
    (finding,) = read_findings(results, [load_study(path)])
    assert [part.verdict for part in finding.parts] == ["supported", "not measured"]
    assert "1 supported wherever tested" in findings_files([finding])["findings.md"].text


@pytest.mark.usefixtures("few_scenes")
def test_a_part_may_ask_for_one_seed_and_a_few_images(tmp_path, capsys, monkeypatch):
    def study(limit):
        part = {"seeds": [0], "evaluations": {"test": {"limit": limit}}}
        keys = {"recipes": ["scenes/tiny"], "settings": {"train.steps": 2, "eval.samples": 2}}
        return keys | {"methods": {"both": {}}, "parts": {"Small": part}}

    flags = f"--out={tmp_path}", "--examples=0"
    command = ["study", write_study(tmp_path, **study(3)), *flags]
    assert main(command) == 0
    assert main([*command, "--dry-run"]) == 0
    assert capsys.readouterr().out.endswith("done\n")
    (folder,) = tmp_path.glob("records/*")
    record = record_in(folder)
    assert not record["complete"]

    section = section_of(judged(tmp_path, **study(3)))
    assert section.verdict == "supported"
    assert "Only 3 images of the test split of scenes" in section.reason
    assert "one seed, which says nothing of another training" in section.reason

    for other_limit in 2, None:
        assert judged(tmp_path, **study(other_limit)).verdict == "not measured"
    # A record is only limited if it has no other fault, such as a test image that was trained on.
    monkeypatch.setattr(Setting, "leaks", lambda *_: ["1 scored image was trained on."])
    shutil.rmtree(folder)
    assert main(["study", write_study(tmp_path, **study(3)), *flags]) == 0
    assert judged(tmp_path, **study(3)).verdict == "not measured"


def test_the_pages_keep_text_as_text_and_can_be_checked(results):
    figures = ["nll", "error/boundary", "training/largest_gradient", "nl"]
    command = ["findings", str(results), "--study"]
    command.append(write_study(results, controls=[TIES], figures=figures))
    assert main([*command, "--check"]) == 1
    assert main(command) == 0
    assert main([*command, "--check"]) == 0
    for name in "findings.md", "findings.html", "findings/mine.svg":
        text = (results / name).read_text()
        assert "&lt;b&gt;no" in text
        assert not re.search("<b>no|<i>", text)
    page = (results / "findings.md").read_text()
    assert r"\| \*dropout\*" in page
    assert "No record has nl." in page
    largest = [record_in(x)["training"]["largest_gradient"] for x in results.glob("records/*both*")]
    assert f"| {np.mean(largest):#.4g} ±" in page


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tests": [HOLDS | {"metric": "error/class/Skye"}]}, "Did you mean 'error/class/Sky'"),
        ({"tests": [HOLDS | {"within": 0.1}]}, "goes with `near`"),
        ({"seeds": None, "evaluations": None}, "One seed says nothing"),
        ({"methods": METHODS | {"both": {"train.warmup": 0.5}}}, "(train.warmup)"),
        ({"seeds": [0, 1, 2]}, "(the members)"),
        ({"tests": [], "claim": ""}, "has no `claim`"),
        ({"titles": {"bath": "Ours"}}, "Did you mean 'both'"),
        ({"titles": {"both": ODD}}, "Two methods have one title"),
        ({"tests": []}, "needs `tests`"),
        ({"claim": {"a": "b"}}, "Give text"),
        ({"tests": [HOLDS | {"below": "bath"}]}, "Did you mean 'both'"),
        ({"tests": [HOLDS | {"below": "both"}]}, "the same on both sides"),
        ({"tests": [HOLDS | {"above": 1}]}, "one of below, above and near"),
        ({"tests": [HOLDS | {"evaluation": "joined"}]}, "Unknown evaluation of both"),
        ({"tests": [{"metric": "nll", "below": 1}]}, "Say which method"),
        ({"tests": [{"of": "both", "below": 1}]}, "has one metric"),
        ({"evaluations": [{}, {"ensemble": True}]}, "need names"),
    ],
)
def test_a_mistake_is_named(results, refused, keys, message):
    assert message in refused("findings", results, "--study", write_study(results, **keys))
    assert not (results / "findings.md").exists()


def test_a_misspelt_metric_is_found_before_any_run(tmp_path, refused):
    for name, nearest in ("acuracy", "accuracy"), ("error/boundry/0 px", "boundary"):
        path = write_study(tmp_path, controls=[HOLDS | {"per": name}])
        assert f"Did you mean '{nearest}'" in refused("study", path, "--dry-run")


def test_near_may_have_a_margin_of_its_own(results):
    tests = [{"metric": "accuracy", "of": "both", "near": 3, "within": x} for x in (1, 4)]
    assert [outcome.result for outcome in judged(results, tests=tests).tests] == ["fails", "holds"]


def test_a_side_of_another_evaluation_says_so_though_it_is_that_methods_first(results):
    evaluations = {"test": {"methods": "both"}, "joined": {"methods": [ODD], "ensemble": True}}
    section = section_of(judged(results, evaluations=evaluations, tests=[TIES]))
    assert section.tables[0].rows[0][1].text == f"both above {ODD} (joined)"


def test_seeds_that_were_scored_on_different_copies_are_refused(results, refused):
    folder = min(results.glob("records/*both*"))
    (folder / "result.json").write_text(json.dumps(record_in(folder) | {"content_hash": "0"}))
    assert "different copies" in refused("findings", results, "--study", write_study(results))


def test_yaml_may_merge_one_mapping_into_another(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        """
        claim: It is so.
        seeds: [0, 1]
        tests: [&first {metric: nll, of: no, below: 1}, {<<: *first, below: 2}]
        parts:
          one: &one {recipes: [scenes/tiny], methods: {no: {}}}
          two: {<<: *one, recipes: [scenes-depth/tiny]}
        """
    )
    _, two = load_study(str(tmp_path / "mine.yaml")).parts
    assert [(x.left.row.method, x.right) for x in two.criteria.tests] == [("no", 1), ("no", 2)]


def test_the_example_in_the_docs_is_a_claim(tmp_path):
    page = (REPOSITORY / "docs/studies.md").read_text()
    (tmp_path / "mine.yaml").write_text(re.search(r"```yaml\n(claim.*?)```", page, re.S)[1])
    (part,) = load_study(str(tmp_path / "mine.yaml")).parts
    assert (len(part.criteria.tests), len(part.criteria.controls)) == (2, 2)
