"""Telling a user's methods, and the images that they see, apart; and keeping their secrets."""

import csv
import json
import sys

import numpy as np
import pytest
import torch

from helpers import snapshot
from outsiders import SIZE, Legible, Of, depth_of, labels_of, logits_of
from pixeldoubt import evaluate
from pixeldoubt.cli import main
from pixeldoubt.common.secrets import without_secrets
from pixeldoubt.common.user_code import code_hash
from pixeldoubt.errors import UserError
from submissions import record_in, values_in

MODULE = """
from outsiders import logits_of
from my_settings import SHARPNESS


class Mine:
    def __init__(self, **settings):
        pass

    def predict(self, image):
        with open("factor.txt") as file:
            return {"logits": float(file.read()) * SHARPNESS * logits_of(image)}
"""


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    return Legible(tmp_path_factory.mktemp("classes"), "segmentation")


@pytest.fixture
def set_sharpness(tmp_path, monkeypatch):
    """A user's working folder, and a function that edits a module that their method imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    (tmp_path / "my_method.py").write_text(MODULE)
    (tmp_path / "factor.txt").write_text("1")

    def edit(sharpness):
        (tmp_path / "my_settings.py").write_text(f"SHARPNESS = {sharpness}")
        for module in "my_method", "my_settings":
            sys.modules.pop(module, None)

    edit(1)
    return edit


@pytest.mark.parametrize("flag", ["out", "export"])
def test_a_method_that_agrees_only_on_the_first_image_replaces_nothing(classes, tmp_path, flag):
    def method(later):
        def predict(image):
            is_first = np.array_equal(image, classes.images["test"][0])
            return {"logits": (1 if is_first else later) * logits_of(image)}

        return Of(predict)

    flags = {flag: tmp_path, "examples": 0, "metrics": "nll"}
    for _ in range(2):
        evaluate(method(1), classes.file, **flags)
    before = snapshot(tmp_path)
    with pytest.raises(UserError, match=f"Choose another --{flag}"):
        evaluate(method(2), classes.file, **flags)
    assert snapshot(tmp_path) == before


def test_a_second_batch_of_photos_joins_the_ranking(classes, set_sharpness, tmp_path, refused):
    first, second, third = sorted((classes.file.parent / "segmentation0/test/images").iterdir())
    flags = f"--dataset={classes.file}", "--out=maps"
    for photos in [first], [second], [third, first]:
        assert main(["predict", "my_method:Mine", *map(str, photos), *flags]) == 0
    with (tmp_path / "maps/ranking.csv").open() as file:
        assert sorted(row["id"] for row in csv.DictReader(file)) == ["0", "1", "2"]

    before = snapshot(tmp_path / "maps")
    (tmp_path / "factor.txt").write_text("2")  # as weights at a path that only its code knows
    assert "Choose another --out" in refused("predict", "my_method:Mine", first, *flags)
    (tmp_path / "factor.txt").write_text("1")
    set_sharpness(2)
    assert "Choose another --out" in refused("predict", "my_method:Mine", first, *flags)
    assert snapshot(tmp_path / "maps") == before


def test_a_study_scores_changed_code_again(classes, set_sharpness, tmp_path, capsys):
    entry = {"method": "my_method:Mine(token='abc')", "dataset": str(classes.file)}
    study = {"outside": {"mine": entry}, "evaluations": {"metrics": "nll"}}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    for sharpness, is_done in (1, False), (1, True), (2, False):
        set_sharpness(sharpness)
        assert main(["study", "study.yaml", "--out=out", "--examples=0"]) == 0
        assert ("done already" in capsys.readouterr().err) == is_done
        logits = torch.tensor(sharpness * logits_of(classes.images["test"]))
        nll = torch.nn.functional.cross_entropy(
            logits, torch.tensor(classes.targets["test"]).long()
        )
        (folder,) = (tmp_path / "out/records").iterdir()
        assert values_in(folder)["nll"] == pytest.approx(float(nll), rel=1e-5)


def test_secrets_stay_out_of_what_is_shared(classes, set_sharpness, tmp_path):
    settings = (
        "token='SESAME', api_key=SESAME, headers={'Authorization': 'Bearer SESAME'}, "
        "auth=('me', 'SESAME'), url='https://me:SESAME@example.org/v1?key=SESAME', "
        "k='sk-SESAME0123456789abcdef', cls_token=True, key='out', tokenizer='bert'"
    )
    flags = f"--dataset={classes.file}", "--examples=1", "--out=records/a", "--export=files"
    assert main(["eval", f"my_method:Mine({settings})", *flags]) == 0
    assert main(["leaderboard", "."]) == 0
    for path, content in snapshot(tmp_path).items():
        assert b"SESAME" not in content, path
    source = record_in(tmp_path / "records/a")["method"]["source"]
    for kept in "token='***", "cls_token=True", "key='out'", "tokenizer='bert'", "example.org/v1":
        assert kept in source


@pytest.mark.parametrize(
    "setting",
    [
        "openai_key='SESAME0123456789abcdef'",
        "pwd='SESAME'",
        "db_pass='SESAME'",
        "api_keys=['SESAME']",
        "credentials={'pass': 'SESAME'}",
        "headers=[('Authorization', 'SESAME')]",
        "database='Server=a;Password=SESAME'",
        "url='postgres://u:p@SESAME@host/db'",
        "pad_token='SESAME'",
    ],
)
def test_a_hidden_setting_still_tells_two_methods_apart(setting):
    hidden = without_secrets(f"a:M({setting})")
    assert "SESAME" not in hidden
    assert without_secrets(hidden) == hidden
    assert without_secrets(f"a:M({setting.replace('SESAME', 'BARLEY')})") != hidden


def test_ordinary_settings_are_not_taken_for_secrets():
    text = (
        "a:M(token_pooling='mean', signature='serving_default', auth_mode='none', bypass='x', "
        "key='decoder.layers.11.attention', weights='hf_segformer_b0_cityscapes.pt')"
    )
    assert without_secrets(text) == text


@pytest.mark.parametrize("flags", [{"mirror": True}, {"corruption": "noise", "severity": 5}])
def test_a_cache_by_key_changes_no_figure(classes, flags):
    def predict(image):
        return {"logits": 5 * np.moveaxis(np.eye(3)[labels_of(image)], -1, 0)}

    cache = {}
    cached = Of(lambda image, key: cache.setdefault(key, predict(image)))
    evaluate(cached, classes.file, metrics="nll")
    expected = evaluate(Of(predict), classes.file, metrics="nll,accuracy", **flags).overall
    assert evaluate(cached, classes.file, metrics="nll,accuracy", **flags).overall == expected


@pytest.mark.parametrize(("spread", "total"), [(0.08, 0.10), (0.0, 0.10), (0.4, 0.401)])
def test_a_fitted_variance_leaves_room_for_the_samples_spread(tmp_path, spread, total):
    data = Legible(tmp_path, "depth")
    signs = np.where(np.indices(SIZE).sum(0) % 2, 1, -1)

    def predict(image):
        mean = depth_of(image) + 0.10**0.5 * signs
        return [{"mean": mean + sign * spread**0.5} for sign in (-1, 1)]

    values = evaluate(Of(predict), data.file).overall
    assert values["epistemic_mean"] == pytest.approx(spread, abs=1e-4)
    assert values["aleatoric_mean"] + values["epistemic_mean"] == pytest.approx(total, abs=1e-4)


def test_a_library_of_another_environment_is_not_the_users_code(tmp_path, monkeypatch):
    libraries = tmp_path / "other/site-packages"
    libraries.mkdir(parents=True)
    (tmp_path / "with_imports.py").write_text("import far_library, near_helper")
    (libraries / "far_library.py").write_text("")
    (tmp_path / "near_helper.py").write_text("")
    monkeypatch.syspath_prepend(libraries)
    monkeypatch.syspath_prepend(tmp_path)

    before = code_hash("with_imports:Mine")
    (libraries / "far_library.py").write_text("changed = True")
    assert code_hash("with_imports:Mine") == before
    (tmp_path / "near_helper.py").write_text("changed = True")
    assert code_hash("with_imports:Mine") != before
