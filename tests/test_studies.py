import json
import re
import shutil

import numpy as np
import pytest

import jobs
from helpers import LIGHT, REPOSITORY, make_camvid, save, small_settings, snapshot
from pixeldoubt.cli import main
from pixeldoubt.common.shipped import shipped_studies
from pixeldoubt.runs import load_run
from pixeldoubt.studies import load_study
from pixeldoubt.training import train
from pixeldoubt.training.loop import Learner
from submissions import record_in


@pytest.fixture
def study(tmp_path, monkeypatch):
    """Writes a study on a few small images, beside them."""
    monkeypatch.chdir(tmp_path)
    make_camvid(tmp_path / "plans/data", test=1)

    def write(**keys):
        recipe, settings = small_settings("camvid", "data", train__steps=2, eval__samples=2)
        path = tmp_path / "plans/mine.yaml"
        path.write_text(json.dumps({"recipes": [recipe], "settings": settings} | keys))
        return str(path)

    return write


def states(path, capsys):
    capsys.readouterr()
    assert main(["study", path, "--dry-run"]) == 0
    return [line.split("  ")[-1] for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize(
    "name",
    [
        x
        for x in shipped_studies()
        if not re.search("best|calibr|claim|novelty|samplers|anomalies|raters", x)
    ],
)
def test_a_shipped_study_has_the_four_models(name):
    recipes = [cell.recipe for cell in load_study(name).cells]
    assert len({(x.likelihood.name, x.model.dropout) for x in recipes}) == 4
    assert len(recipes) == 4 * len({x.seed for x in recipes})


def test_the_example_in_the_docs_is_a_study(tmp_path):
    page = (REPOSITORY / "docs/studies.md").read_text()
    (tmp_path / "mine.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])
    assert len(load_study(str(tmp_path / "mine.yaml")).cells) == 2 * 2 * 2 * 3


def test_the_cells_are_the_product_of_the_axes(study):
    path = study(
        methods={"plain": {"likelihood": {"name": "softmax"}}, "noisy": None},
        grid={"train.learning_rate": [0.1, 0.01]},
        fractions=[0.5, 1],
        seeds=[4, 5],
        evaluations=[{"split": "val"}, {"corruption": "blur"}],
    )
    cells = load_study(path).cells
    recipes = [cell.recipe for cell in cells]
    points = {(x.likelihood.name, x.train.learning_rate, x.data.fraction, x.seed) for x in recipes}
    assert len(cells) == len(points) == 16
    assert len({recipe.name for recipe in recipes}) == 8
    assert {len(cell.scorings) for cell in cells} == {1 + 5}


def test_it_resumes_goes_past_a_failure_and_skips_what_is_done(study, tmp_path, capsys):
    path, out = study(seeds=[0, 1, 2], fractions=[0.5]), tmp_path / "runs/mine"
    first, second, third = load_study(path).cells
    assert states(path, capsys) == ["to do: train (2 steps), then 1 evaluation(s)"] * 3
    assert not out.exists()

    assert main(["study", path, "--cell=2", "--examples=0"]) == 0
    assert not list(out.rglob("*.png"))
    train(second.recipe, out / second.name, stop_at=1)
    (out / first.name).write_text("in the way")
    assert states(path, capsys)[1:] == ["to do: resume (2 steps), then 1 evaluation(s)", "done"]

    done = snapshot(out / third.name)
    assert main(["study", path]) == 1
    assert f"0 {first.name}: " in capsys.readouterr().err.split("1 of 3 cell(s) failed")[1]
    assert snapshot(out / third.name) == done
    assert len(list((out / second.name).rglob("*.png"))) == 1
    assert f"{second.name}-test" in (out / "leaderboard.md").read_text()

    (out / first.name).unlink()
    assert main(["study", path]) == 0
    assert not list((out / "failures").iterdir())
    assert [record_in(x)["seed"] for x in sorted((out / "records").iterdir())] == [0, 1, 2]


def test_a_changed_study_does_not_pass_for_done(study, tmp_path, capsys):
    assert main(["study", study()]) == 0
    data = (tmp_path / "plans/data").rename(tmp_path / "elsewhere")
    assert states(study(), capsys) == ["done"]
    for split, change in ("train", "the training data"), ("test", "the data that was scored"):
        shutil.copytree(data, tmp_path / "plans/data", dirs_exist_ok=True)
        assert states(study(), capsys) == ["done"]
        save(min((tmp_path / f"plans/data/{split}annot").iterdir()), np.ones((48, 64), np.uint8))
        assert f"this cell ({change})" in states(study(), capsys)[0]

    shutil.copytree(data, tmp_path / "plans/data", dirs_exist_ok=True)
    before = snapshot(tmp_path / "runs/mine/records")
    shutil.rmtree(tmp_path / "runs/mine/scenes-tiny-seed0")
    path = study(methods={"": {"train.learning_rate": 0.5}})
    assert "this cell (train.learning_rate)" in states(path, capsys)[0]
    assert main(["study", path]) == 1
    assert snapshot(tmp_path / "runs/mine/records") == before


def rewrite(folder, change):
    change(record := record_in(folder))
    (folder / "result.json").write_text(json.dumps(record))


def test_a_record_from_before_a_key_or_a_definition_is_not_current(study, tmp_path, capsys):
    assert main(["study", study(), "--examples=0"]) == 0
    (folder,) = (tmp_path / "runs/mine/records").iterdir()
    rewrite(folder, lambda record: record["settings"].pop("train.class_balance"))
    assert states(study(), capsys) == ["done"]
    changed = study(methods={"": {"train.class_balance": 0.5}})
    assert "this cell (train.class_balance)" in states(changed, capsys)[0]

    rewrite(folder, lambda record: record.pop("definitions"))
    assert states(study(), capsys) == ["to do: 1 evaluation(s)"]
    assert main(["study", study(), "--examples=0"]) == 0
    assert record_in(folder)["definitions"] == 3

    rewrite(folder, lambda record: record.pop("definitions"))
    shutil.rmtree(tmp_path / "runs/mine/scenes-tiny-seed0")
    assert "with pavpu by an earlier definition" in states(study(), capsys)[0]


def test_a_seed_that_diverges_stays_in_its_row(study, tmp_path, monkeypatch):
    update = Learner.update

    def poisoned(learner, step, passes):
        factor = np.nan if learner.model.recipe.seed == 1 else 1
        return update(learner, step, [(images * factor, targets) for images, targets in passes])

    command, out = ["study", study(seeds=[0, 1]), "--examples=0"], tmp_path / "runs/mine"
    monkeypatch.setattr(Learner, "update", poisoned)
    assert main(command) == 1
    rewrite(out / "records/scenes-tiny-seed0-test", lambda record: record.update(complete=True))
    assert main(["leaderboard", str(out)]) == 0
    page = (out / "leaderboard.md").read_text()
    (row,) = re.findall(r"\| – \| scenes/tiny\b.*", page)
    assert "| 1 of 2 |" in row
    assert "diverged (seed 1)" in page

    monkeypatch.setattr(Learner, "update", update)
    shutil.rmtree(out / "scenes-tiny-seed1")
    assert main(command) == 0
    assert "diverged" not in (out / "leaderboard.md").read_text()


def test_a_recalibrated_evaluation_calibrates_and_is_a_row_of_its_own(study, tmp_path, capsys):
    path = study(evaluations=[{}, {"recalibrated": True, "mirror": True, "conformal": 0.5}])
    assert main(["study", path]) == 0
    page = (tmp_path / "runs/mine/leaderboard.md").read_text()
    assert "| scenes/tiny |" in page
    assert "| scenes/tiny, mirrored, recalibrated, conformal 0.5 |" in page
    save(min((tmp_path / "plans/data/valannot").iterdir()), np.ones((48, 64), np.uint8))
    assert "(the calibration data)" in states(path, capsys)[0]


def test_an_ensemble_trains_the_seeds_that_it_lacks_and_joins_them(study, tmp_path, capsys):
    evaluations = [{"methods": ["plain"]}, {"methods": ["no"], "ensemble": True}]
    path = study(methods={"no": {}, "plain": {}}, seeds=[3, 4], evaluations=evaluations)
    assert states(path, capsys)[4:] == ["to do: join 2 runs (2 untrained), then 1 evaluation(s)"]
    assert main(["study", path, "--cell=4"]) == 0
    (folder,) = (tmp_path / "runs/mine/records").iterdir()
    record = record_in(folder)
    members = [load_run(tmp_path / f"runs/mine/scenes-tiny-no-seed{x}").id for x in (3, 4)]
    assert [member["run"] for member in record["method"]["members"]] == members
    assert (record["recipe"], record["samples"]) == ("scenes/tiny no, ensemble of 2", 4)
    assert states(path, capsys)[4] == "done"


def test_a_part_replaces_the_files_keys_and_keeps_its_cells_numbers(study, capsys, refused):
    depth = {"recipes": ["scenes-depth/tiny"], "settings": {}, "seeds": [7]}
    path = study(seeds=[0, 1], parts={"streets": None, "2017": depth})
    found = [(cell.recipe.spec.name, cell.recipe.seed) for cell in load_study(path).cells]
    assert found == [("camvid", 0), ("camvid", 1), ("scenes-depth", 7)]
    assert main(["study", path, "--part=2017", "--dry-run"]) == 0
    assert capsys.readouterr().out.split()[:2] == ["2", "scenes-depth-tiny-seed7"]
    assert "Did you mean 'streets'" in refused("study", path, "--part=street")
    assert "Add --part" in refused("study", path, "--data.root=somewhere")


def test_damaged_images_stay_in_the_feature_cache(study, tmp_path):
    _, settings = small_settings("camvid", "data", train__steps=1, eval__samples=1, **LIGHT)
    fog = {"corruption": "fog", "severity": 1}
    assert main(["study", study(settings=settings, seeds=[0], evaluations=[fog])]) == 0
    shutil.rmtree(tmp_path / "runs/mine/records")
    assert main(["study", study(settings=settings, seeds=[0], evaluations=[fog])]) == 0
    (folder,) = (tmp_path / "runs/mine/records").iterdir()
    assert record_in(folder)["cost"]["features_computed"] == 0


def test_the_number_of_maps_is_checked_before_any_training(study, tmp_path, refused):
    assert "--examples must be" in refused("study", study(), "--examples=-1")
    assert not (tmp_path / "runs").exists()


def test_a_cell_runs_under_torchrun(study, tmp_path):
    path = study(seeds=[0, 1])
    jobs.run(*jobs.TORCHRUN, "--nproc-per-node=2", "-m", "pixeldoubt", "study", path, "--cell=1")
    (folder,) = (tmp_path / "runs/mine/records").iterdir()
    record = record_in(folder)
    assert (record["seed"], record["hardware"]["ranks"]) == (1, 2)
    assert record["run"] == load_run(tmp_path / "runs/mine/scenes-tiny-seed1").id


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"seed": [0]}, "Did you mean 'seeds'"),
        ({"recipes": []}, "List its recipes"),
        ({"seeds": []}, "no cell"),
        ({"seeds": [0, 0]}, "share the name"),
        ({"seeds": "0, 1"}, "whole number"),
        ({"seeds": list(range(1001))}, "limit of 1,000"),
        ({"fractions": [25]}, "fraction"),
        ({"grid": {"train.learning_rat": [1]}}, "Did you mean 'train.learning_rate'"),
        ({"grid": {"train.steps": [1]}}, "both in the grid"),
        ({"methods": ["a", "b"]}, "`key: value`"),
        ({"evaluations": [{"split": "tset"}]}, "Did you mean 'test'"),
        ({"evaluations": [{"corruption": "fog", "severity": 6}]}, "from 1 to 5"),
        ({"evaluations": [{}, {"split": "test"}]}, "listed twice"),
        ({"evaluations": [{"mirror": 2}]}, "Give true or false"),
        ({"evaluations": [{"conformal": 0.05}]}, "such as 0.9"),
        ({"evaluations": [{"ensemble": True}]}, "two or more"),
        ({"methods": {"a": {}, "b": {}}, "evaluations": [{"methods": "a"}]}, "the method b"),
        ({"methods": {"both": {}}, "evaluations": [{"methods": ["bath"]}]}, "mean 'both'"),
        ({"parts": {"one": {"claim": "x"}}}, "In the part one: Unknown key 'claim'"),
        ({"format": 2}, "upgrade"),
        ({"outside": {"mine": {"methd": "a:B"}}}, "Did you mean 'method'"),
        ({"recipes": [], "outside": {"mine": "a:B"}}, "which `dataset`"),
    ],
)
def test_a_mistake_is_found_before_any_work(study, tmp_path, refused, keys, message):
    path = study(**keys)
    said = refused("study", path)
    assert path in said
    assert message in said
    assert not (tmp_path / "runs").exists()


def test_methods_from_outside_alone_may_each_have_their_own_evaluations(study):
    outside = {name: {"method": "my:Method", "dataset": "scenes"} for name in "ab"}
    evaluations = [{"methods": "a"}, {"methods": "b", "samples": 2}]
    cells = load_study(study(recipes=[], outside=outside, evaluations=evaluations)).cells
    assert [list(cell.scorings) for cell in cells] == [
        ["scenes-a-seed0-test"],
        ["scenes-b-seed0-test-T2"],
    ]


def test_a_flag_may_not_make_the_cells_alike(study, refused):
    path = study(grid={"model.dropout": [0.1, 0.2]}, seeds=[0, 1])
    assert "Its cells differ in model.dropout" in refused("study", path, "--model.dropout=0.3")
    assert [cell.seed for cell in load_study(path, {"seed": "7"}).cells] == [7, 7]
