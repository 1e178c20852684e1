import copy

import pytest
import torch
from safetensors.torch import load_file

from pixeldoubt.models.dinov2 import FrozenDinov2, to_timm

NAME = "facebook/dinov2-small"


@pytest.fixture(scope="module")
def template():
    return FrozenDinov2(NAME, [0, 1], pretrained=False)


@pytest.fixture
def encoder(template):
    return copy.deepcopy(template)


def test_renamed_weights_give_the_tokens_of_transformers(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    config = Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518, patch_size=14)
    oracle = Dinov2Model(config).eval()
    with torch.no_grad():
        for parameter in oracle.parameters():  # so that no two weights can be swapped unnoticed
            parameter.add_(0.02 * torch.randn_like(parameter))
    oracle.save_pretrained(tmp_path)
    ours = FrozenDinov2(NAME, [11], pretrained=False)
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
