import math

import pytest
import segmentation_models_pytorch as smp
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from oracles import whole_passes
from pixeldoubt.common.seeding import seeded
from pixeldoubt.errors import UserError
from pixeldoubt.inference import MCDropout, masks
from pixeldoubt.models import ModelConfig, build_network
from pixeldoubt.models.dropout import dropout_layers

DECODERS = [*smp.MODEL_ARCHITECTURES_MAPPING, "light", "fc-densenet"]
SPECIAL = {
    "fc-densenet": {"encoder": "fc-densenet56"},
    "light": {
        "encoder": "facebook/dinov2-small",
        "options": {"blocks": [0], "residuals": [1, 1, 1]},
    },
    "dpt": {
        "encoder": "tu-test_vit",
        "options": {"decoder_intermediate_channels": [8] * 4, "decoder_fusion_channels": 8},
    },
}


def build(decoder="unet", **settings):
    base = SPECIAL.get(decoder, {"encoder": "resnet18"})
    return build_network(ModelConfig(decoder=decoder, **base | settings), channels=3).eval()


@pytest.fixture(scope="module", params=DECODERS)
def network(request):
    return build(request.param, dropout=0.3)


def assert_shares_and_changes_no_sample(network, memory):
    images, sampler = torch.rand(1, 3, 37, 53), MCDropout(network, 3, memory)
    found, expected = list(sampler(images, seed=7)), whole_passes(network, images, 7, 3)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * expected[0].abs().max())
    assert sampler.obstacle is None


@pytest.fixture(autouse=True)
def _masks_as_torch_draws_them(monkeypatch):
    monkeypatch.setattr(masks, "LARGE_MASK", math.inf)


class TestContract:
    @pytest.mark.parametrize("memory", [0, 100])
    def test_its_passes_can_be_split(self, network, memory):
        assert_shares_and_changes_no_sample(network, memory)

    @pytest.mark.parametrize("size", [(72, 96), (37, 53), (1, 2)])
    def test_the_output_has_the_size_of_the_input(self, network, size):
        with torch.no_grad():
            assert network(torch.rand(1, 3, *size)).shape == (1, 3, *size)

    def test_it_can_be_trained(self, network):
        network.train()(torch.rand(2, 3, 37, 53)).sum().backward()
        network.eval()
        for part in network.encoder, network.decoder, network.head:
            assert any(p.grad is not None and p.grad.any() for p in part.parameters())

    def test_passes_differ_but_share_the_encoder_and_leave_its_features_intact(self, network):
        seen = []

        def keep(_module, _inputs, output):
            tensors = [x for x in tree_leaves(output) if x is not None]
            seen.append((tensors, [tensor.clone() for tensor in tensors]))

        with network.encoder.register_forward_hook(keep):
            first, second, _ = MCDropout(network, 3)(torch.rand(1, 3, 37, 53))
        assert not torch.equal(first, second)
        ((shared, original),) = seen
        torch.testing.assert_close(shared, original, rtol=0, atol=0)


@pytest.mark.parametrize("decoder", ["unet", "light", "fc-densenet"])
@pytest.mark.parametrize("placement", ["head", "everywhere"])
def test_no_placement_of_dropout_keeps_passes_from_sharing(decoder, placement):
    assert_shares_and_changes_no_sample(build(decoder, dropout_placement=placement), memory=100)


@pytest.mark.parametrize("decoder", ["fpn", "pspnet", "deeplabv3", "dpt"])
def test_no_dropout_means_none_of_the_architectures_own_either(decoder):
    network, images = build(decoder, dropout=0).train(), torch.rand(2, 3, 64, 64)
    assert torch.equal(network(images), network(images))


@pytest.mark.parametrize("encoder", ["mit_b0", "mobilenet_v2", "densenet121", "tu-convnext_atto"])
def test_dropout_fits_into_any_encoder(encoder):
    network = build("fpn", encoder=encoder, dropout_placement="everywhere")
    assert dropout_layers(network.encoder)
    first, second = MCDropout(network, 2)(torch.rand(1, 3, 37, 53))
    assert first.shape == (1, 3, 37, 53)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("stride", [1, 4])
def test_padding_never_reaches_the_output(stride):
    network = build(stride=stride, dropout=0)
    network.encoder = network.decoder = network.head = nn.Identity()
    output = network(torch.ones(1, 3, 37, 53))
    assert output.shape[2:] == {1: (37, 53), 4: (10, 14)}[stride]
    torch.testing.assert_close(output[0], ((1 - network.mean) / network.std).expand_as(output[0]))


@pytest.mark.parametrize(("layers", "growth"), [(56, 12), (67, 16), (103, 16)])
def test_an_fc_densenet_has_its_layers_and_dropout_after_each_dense_one(layers, growth):
    encoder = f"fc-densenet{layers}"
    network = build("fc-densenet", encoder=encoder, dropout=0.1, dropout_placement="own")
    convolutions = [x for x in network.modules() if isinstance(x, nn.Conv2d | nn.ConvTranspose2d)]
    assert len(convolutions) == layers
    assert (convolutions[0].out_channels, convolutions[1].out_channels) == (48, growth)
    # None follows the stem, the five that upsample, or the classifier.
    assert [layer.p for layer in dropout_layers(network)] == [0.1] * (layers - 7)


def test_fc_densenet103_has_the_published_size():
    network = build_network(ModelConfig("fc-densenet103", "fc-densenet"), channels=11)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(9.32e6, abs=5e3)
    assert network.head.in_channels == 256


def test_checkpointing_keeps_less_and_changes_nothing():
    def step(checkpointing):
        torch.manual_seed(0)
        network = build("fc-densenet", dropout_placement="own", checkpointing=checkpointing).train()
        kept = {}

        def keep(tensor):
            kept[tensor.data_ptr()] = tensor.nbytes
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss = network(torch.rand(2, 3, 64, 64)).square().mean()
        loss.backward()
        return sum(kept.values()), [p.grad for p in network.parameters()], network.state_dict()

    (plain_bytes, *plain), (fewer_bytes, *checkpointed) = step(False), step(True)
    assert fewer_bytes < plain_bytes / 3
    torch.testing.assert_close(checkpointed, plain, rtol=0, atol=0)


@pytest.mark.parametrize("decoder", ["fpn", "dpt", "light", "fc-densenet"])
def test_a_noise_head_changes_nothing_else_and_sends_no_gradient_back(decoder):
    config = ModelConfig(decoder=decoder, **SPECIAL.get(decoder, {}))
    images, networks, outputs = torch.rand(2, 3, 37, 53), [], []
    for channels, detached in (1, 0), (2, 1):
        torch.manual_seed(0)
        networks.append(build_network(config, channels, detached=detached))
        with seeded(images.device, 0):
            outputs.append(networks[-1](images))
    assert torch.equal(outputs[0], outputs[1][:, :1])
    outputs[1][:, 1].sum().backward()
    moved = {
        name for name, p in networks[1].named_parameters() if p.grad is not None and p.grad.any()
    }
    assert {name.partition(".")[0] for name in moved} == {"noise_head"}


@pytest.mark.parametrize("stride", [1, 4])  # with and without resampling after the head
def test_a_noise_head_leaves_the_rounding_of_the_means_gradient_alone(stride):
    """Whether a sum depends on its layout varies with the processor and the threads."""
    config = ModelConfig(decoder="light", stride=stride, **SPECIAL["light"])
    gradients = []
    for channels, detached in (1, 0), (2, 1):
        torch.manual_seed(0)
        network = build_network(config, channels, detached=detached).eval()
        with seeded(torch.device("cpu"), 0):
            output = network(torch.rand(4, 3, 84, 112))
            pulls = torch.randn(10, *output[:, 0].shape)
        head = list(network.head.parameters())
        gradients.append(
            [torch.autograd.grad(output[:, 0], head, pull, retain_graph=True) for pull in pulls]
        )
    torch.testing.assert_close(*gradients, rtol=0, atol=0)


def test_a_frozen_encoder_keeps_its_statistics():
    network = build(freeze_encoder=True).train()
    before = {name: value.clone() for name, value in network.encoder.state_dict().items()}
    network(torch.rand(2, 3, 32, 32)).sum().backward()
    torch.testing.assert_close(network.encoder.state_dict(), before, rtol=0, atol=0)
    assert all(parameter.grad is None for parameter in network.encoder.parameters())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "resnet19"}, "Did you mean 'resnet18'"),
        ({"encoder": "tu-resnet5O"}, "Did you mean 'tu-resnet50'"),
        ({"decoder": "unett"}, "Did you mean 'unet'"),
        ({"options": {"decoder_chanels": [8]}}, "Did you mean 'decoder_channels'"),
        ({"options": {"encoder_depth": 3}}, "Cannot build"),
        ({"decoder": "light", "options": {"block": [1]}}, "Did you mean 'blocks'"),
        ({"decoder": "light", "options": {"blocks": [12]}}, "from 0 to 11"),
        ({"decoder": "light", "options": {"widths": [8]}}, "widths"),
        ({"decoder": "light", "options": {"residuals": [1, -1, 0]}}, "three counts"),
        ({"decoder": "light", "options": {"guide": -1}}, "0 or more"),
        ({"decoder": "light", "options": {"guide": True}}, "a whole number"),
        ({"decoder": "light", "options": {"bfloat16": "no"}}, "true or false"),
        ({"decoder": "light", "encoder": "facebook/dinov2-smal"}, "Did you mean"),
        ({"decoder": "light", "encoder": "resnet18"}, "only work together"),
        ({"cache_features": True}, "can be cached"),
        ({"checkpointing": True}, "Only an FC-DenseNet"),
        ({"dropout_placement": "own"}, "no dropout layer of its own"),
        ({"encoder": "fc-densenet67"}, "only work together"),
        ({"decoder": "fc-densenet", "encoder": "fc-densenet57"}, "Did you mean"),
        ({"decoder": "fc-densenet", "pretrained": True}, "no published weights"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        build(**settings)
