import pytest

from pixeldoubt.common.shipped import shipped_recipes
from pixeldoubt.data.description.spec_files import dataset_names, load_spec
from pixeldoubt.errors import UserError
from pixeldoubt.runs import load_recipe
from pixeldoubt.runs.recipe_files import changed_recipe, dump_recipe


def written(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    return tmp_path / "mine.yaml"


@pytest.mark.parametrize("name", shipped_recipes())
def test_a_shipped_recipe_is_the_combined_model_and_survives_being_saved(name, tmp_path):
    recipe = load_recipe(name)
    assert name.startswith(f"{recipe.data.name}/")
    assert recipe.model.dropout > 0
    assert recipe.likelihood.name not in ("softmax", "mse", "l1") or name == "chase-db1/quick"
    assert load_recipe(written(tmp_path, dump_recipe(recipe))) == recipe


def test_every_data_set_has_a_quick_recipe():
    trained_on = [name for name in dataset_names() if not load_spec(name).is_anomaly]
    assert {f"{name}/quick" for name in trained_on} <= set(shipped_recipes())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_recipe_as_people_type_it(tmp_path, encoding):
    text = (
        "# café\r\nmodel:\r\n#  dropout: 0.5\r\ntrain:\r\n  learning_rate: 3e-4\r\n"
        "  weight_decay: 0\r\ntrain.steps: 7\r\naugmentation: {mirror: no, crop: [8, 9]}\r\n"
    )
    recipe = load_recipe(written(tmp_path, text, encoding))
    assert (recipe.name, recipe.train.learning_rate, recipe.train.steps) == ("mine", 3e-4, 7)
    assert (recipe.augmentation.mirror, recipe.augmentation.crop) == (False, (8, 9))


def test_overrides_are_parsed_and_replace_whole_values():
    overrides = {
        "seed": "3",
        "data.size": "[8, 16]",
        "model.options": "{}",
        "train.clip_norm": "null",
    }
    recipe = load_recipe("scenes/quick", overrides)
    found = recipe.seed, recipe.data.size, recipe.model.options, recipe.train.clip_norm
    assert found == (3, (8, 16), {}, None)


def test_one_option_can_be_set_without_losing_the_others():
    options = load_recipe("nyuv2/quick").model.options
    for blocks in "[3]", [3]:
        changed = load_recipe("nyuv2/quick", {"model.options.blocks": blocks})
        assert changed.model.options == options | {"blocks": [3]}


@pytest.mark.parametrize("folder", ["2024", "data [v2]", "a: b", "no"])
def test_a_folder_is_text_whatever_it_looks_like(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    assert load_recipe("scenes/tiny", {"data.root": folder}).data.root == str(tmp_path / folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {stepz: 3}", r"Did you mean 'train\.steps'"),
        ("trian: {steps: 3}", r"Did you mean 'train\.steps'"),
        ("train: {steps: many}", r"train\.steps in .*mine\.yaml cannot be 'many'"),
        ("train: {steps: 2.5}", "cannot be '2.5'"),
        ("train: {steps: null}", "cannot be 'null'"),
        ("train: {steps: 0}", "must be positive"),
        ("train: {learning_rate: nan}", "must be positive"),
        ("train: {class_balance: -0.25}", "from 0 to 1"),
        ("{data: {name: nyuv2}, likelihood: {name: l1}, train: {class_balance: 1}}", "weighted"),
        ("train: {steps: 3}\ntrain: {batch_size: 2}", "'train' is given twice"),
        ("model: {dropout_placement: all}", "decoder, everywhere, head"),
        ("data: {name: camvd}", "Did you mean 'camvid'"),
        ("likelihood: {name: gausian}", "Did you mean 'gaussian'"),
        ("likelihood: {name: gaussian}", "softmax, logit_noise"),
        ("train:\n\tsteps: 3", "line 2"),
        ("", "not a recipe"),
        ("format: 2", "upgrade"),
        ("seed: !!python/object/apply:os.getpid []", "Cannot read"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_recipe(written(tmp_path, text))


def test_features_of_endless_variants_are_not_cached():
    with pytest.raises(UserError, match="cache_features false"):
        load_recipe("camvid/quick", {"augmentation.rotation": 5})


@pytest.mark.parametrize(("optimiser", "decay"), [("adamw", 0.05), ("adam", 1e-4), ("sgd", 1e-4)])
def test_the_default_weight_decay_suits_the_optimiser(optimiser, decay):
    change = {"train.optimiser": optimiser}
    assert load_recipe("scenes/tiny", change).train.weight_decay == decay
    assert changed_recipe(load_recipe("scenes/tiny"), change).train.weight_decay == decay
    assert (
        load_recipe("scenes/tiny", change | {"train.weight_decay": 0.05}).train.weight_decay == 0.05
    )
