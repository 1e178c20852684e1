import copy

import pytest
import torch
from safetensors.torch import load_file

from pixeldoubt.models.dinov2 import Dinov2, to_timm

NAME = "facebook/dinov2-small"


@pytest.fixture(scope="module")
def template():
    return Dinov2(NAME, [0, 1], pretrained=False)


@pytest.fixture
def encoder(template):
    return copy.deepcopy(template)


def test_renamed_weights_give_the_tokens_of_transformers(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(
        hidden_size=384, num_hidden_layers=2, num_attention_heads=6, image_size=518, patch_size=14
    )
    oracle = Dinov2Model(config).eval()
    with torch.no_grad():
        for parameter in oracle.parameters():  # so that no two weights can be swapped unnoticed
            parameter.add_(0.02 * torch.randn_like(parameter))
    oracle.save_pretrained(tmp_path)
    ours = Dinov2(NAME, [1], pretrained=False)
    ours.vit.blocks = ours.vit.blocks[:2]  # the other ten are named alike
    ours.vit.load_state_dict(to_timm(load_file(tmp_path / "model.safetensors")))

    image = torch.randn(1, 3, 518, 518)
    with torch.no_grad():
        expected = oracle(image).last_hidden_state[0]
    patches, class_token = ours(image)
    torch.testing.assert_close(class_token.flatten(), expected[0], rtol=2e-3, atol=2e-3)
    torch.testing.assert_close(patches[0].flatten(1).T, expected[1:], rtol=2e-3, atol=2e-3)


def test_the_cache_changes_no_value_and_serves_a_later_run(encoder):
    images, later = torch.randn(2, 3, 28, 42), copy.deepcopy(encoder)
    expected = encoder(images)
    for user, computed in (encoder, 2), (later, 0):
        cache = user.use_cache()
        torch.testing.assert_close(user(images), expected, rtol=0, atol=0)
        torch.testing.assert_close(user(images[1:])[0], expected[0][1:], rtol=0, atol=0)
        assert cache.computed == computed


def test_the_cache_is_keyed_by_content_size_blocks_weights_and_precision(encoder):
    image = torch.zeros(1, 3, 28, 42)
    changed = image.clone()
    changed[0, 0, 5, 5] = 1
    cache = encoder.use_cache()
    for each in image, changed, image.view(1, 3, 42, 28):
        encoder(each)
    assert cache.computed == 3

    encoder.blocks = [0, 2]
    other_blocks = encoder.use_cache().folder
    encoder.vit.norm.bias += 1
    other_weights = encoder.use_cache().folder
    encoder.in_bfloat16 = True
    assert len({cache.folder, other_blocks, other_weights, encoder.use_cache().folder}) == 4


def test_bfloat16_only_rounds_the_tokens_and_training_precision_does_not(encoder):
    image, tokens = torch.randn(1, 3, 28, 42), []
    for encoder.in_bfloat16 in False, True:
        tokens.append(encoder(image)[0])
        for dtype in torch.float16, torch.bfloat16:
            with torch.autocast("cpu", dtype):
                assert torch.equal(encoder(image)[0], tokens[-1])
    assert 0 < (tokens[1] - tokens[0]).norm() < 0.02 * tokens[0].norm()


def test_a_damaged_entry_is_computed_again(encoder):
    image, cache = torch.randn(1, 3, 28, 28), encoder.use_cache()
    expected = encoder(image)
    (entry,) = cache.folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:200])
    torch.testing.assert_close(encoder(image), expected, rtol=0, atol=0)
    assert cache.computed == 2


@pytest.mark.parametrize("trained", [1, 2, 3])
def test_trained_blocks_start_as_the_frozen_ones_and_alone_get_gradients(trained):
    frozen, tuned = (Dinov2(NAME, [0, 2], pretrained=False, trained=x) for x in (0, trained))
    tuned.load_state_dict(frozen.state_dict())
    images = torch.randn(2, 3, 28, 42)
    torch.testing.assert_close(found := tuned(images), frozen(images), rtol=5e-3, atol=5e-3)

    (found[0] * torch.randn_like(found[0])).sum().backward()
    learning = {name for name, weight in tuned.vit.named_parameters() if weight.grad is not None}
    blocks = {int(name.split(".")[1]) for name in learning if name.startswith("blocks.")}
    assert blocks == set(range(3 - trained, 3))
    assert ("pos_embed" in learning) == (trained == 3)
    assert learning == {name for name, x in tuned.vit.named_parameters() if x.requires_grad}


def test_the_frozen_blocks_stay_cached_while_the_others_learn():
    encoder, image = Dinov2(NAME, [0, 2], pretrained=False, trained=1), torch.randn(1, 3, 28, 28)
    folder, before = encoder.use_cache().folder, encoder(image)[0]
    with torch.no_grad():
        encoder.vit.blocks[2].ls2.gamma += 1
    cache, after = encoder.use_cache(), encoder(image)[0]
    assert (cache.folder, cache.computed) == (folder, 0)
    assert torch.equal(after[:, :384], before[:, :384])
    assert not torch.allclose(after[:, 384:], before[:, 384:])
