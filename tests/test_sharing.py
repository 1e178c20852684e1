"""Samples from a tape, against torch's own dropout in whole passes."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from oracles import whole_passes
from pixeldoubt.cli import main
from pixeldoubt.errors import UserError
from pixeldoubt.inference import MCDropout, SinglePass, Tiled
from pixeldoubt.inference.masks import Mask
from pixeldoubt.inference.replay import Replay
from submissions import record_in


class Net(nn.Module):
    """Some layers, wired by a function."""

    def __init__(self, wiring, drop=None):
        super().__init__()
        self.stem, self.skip = (nn.Conv2d(3, 6, 3, padding=1) for _ in range(2))
        self.mix, self.norm = nn.Conv2d(6, 6, 3, padding=1), nn.BatchNorm2d(6)
        self.drop, self.wiring = drop or nn.Dropout2d(0.4), wiring
        for values in self.norm.state_dict().values():
            values.copy_(0.5 + torch.rand(values.shape))

    def forward(self, x):
        return self.wiring(self, x)

    def dropped(self, x):
        return self.mix(self.drop(self.stem(x)))


def adds_into_the_skip(net, x):
    skip = net.skip(x)
    skip += net.dropped(x)
    return skip.relu_()


def changes_the_skip_after_use(net, x):
    skip = net.skip(x)
    first = skip * net.dropped(x)
    skip[:, :2] *= 3
    return first + skip


def writes_through_a_view(net, x):
    y = net.dropped(x)
    y[:, :2] = net.skip(x)[:, 2:4]
    left, right = y.chunk(2, dim=3)
    return torch.cat([right.mul_(2), left], dim=3) + y


def reads_before_and_after_the_norm(net, x):
    y = net.dropped(x)
    return net.norm(y) + y


def fills_a_buffer(net, x):
    out = net.skip(x)
    out[:, :2] = net.dropped(x)[:, :2]
    return out


def goes_through_numpy(net, x):
    y = net.dropped(x)
    return y + torch.from_numpy(y.numpy() / 100)


SPLIT = {
    "skip": lambda net, x: net.norm(net.dropped(x)).relu() + net.skip(x),
    "twice": lambda net, x: net.mix(net.drop(net.norm(net.dropped(x)))),
    "shared branch": lambda net, x: net.dropped(x) * (2 if x.mean() > 0 else 3),
    "indexed": lambda net, x: net.dropped(x)[:, [2, 0]].max(1, keepdim=True).values,
    "adds": adds_into_the_skip,
    "changes": changes_the_skip_after_use,
    "view": writes_through_a_view,
    "norm": reads_before_and_after_the_norm,
}
WHOLE = {
    "into Python": lambda net, x: (y := net.dropped(x)) * float(y.mean()),
    "the shape": lambda net, x: (y := net.dropped(x)) * y[y > 0].mean(),
    "a part of another tensor": fills_a_buffer,
    "random numbers": lambda net, x: F.dropout(net.dropped(x)),
    "outside torch": goes_through_numpy,
    "besides the masks": lambda net, x: net.dropped(x + 1e-6 * torch.randn_like(x)),
    "no dropout reaches": lambda net, x: net.skip(x),
}


def assert_as_whole(sampler, images):
    for seed in 3, 4:  # only the first is checked by the sampler itself
        expected = whole_passes(sampler.module, images, seed, sampler.samples)
        torch.testing.assert_close(list(sampler(images, seed)), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("memory", [0, 0.1, 100])
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("name", SPLIT)
def test_a_split_module_gives_the_same_samples_for_any_budget(name, count, memory):
    sampler = MCDropout(Net(SPLIT[name]), 6, memory)
    assert_as_whole(sampler, torch.rand(count, 3, 12, 16))
    assert sampler.obstacle is None


@pytest.mark.parametrize("memory", [0, 100])
@pytest.mark.parametrize("reason", WHOLE)
def test_any_other_runs_whole_and_says_why(reason, memory):
    sampler = MCDropout(Net(WHOLE[reason]), 5, memory)
    assert_as_whole(sampler, torch.rand(1, 3, 12, 16))
    assert reason in sampler.obstacle


@pytest.mark.parametrize(
    "drop",
    [nn.Dropout(0.3), nn.Dropout(0.3, inplace=True), nn.Dropout3d(0.3), nn.AlphaDropout(0.3)],
    ids=repr,
)
def test_every_kind_of_dropout_drops_as_in_torch(drop):
    sampler = MCDropout(Net(SPLIT["twice"], drop), 4)
    assert_as_whole(sampler, torch.rand(2, 3, 12, 16))
    assert (sampler.obstacle is None) != isinstance(drop, nn.AlphaDropout)


@pytest.mark.parametrize("memory", [0, 100])
def test_a_transformer_layer_does_not_skip_its_dropout(memory):
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.3, batch_first=True)
    sampler = MCDropout(layer, 4, memory)
    samples = torch.stack(list(sampler(torch.rand(1, 5, 8))))
    assert samples.var(0).min() > 0
    assert sampler.obstacle is None


def test_a_blank_image_is_no_check():
    sampler = MCDropout(Net(lambda net, x: goes_through_numpy(net, x) * x.mean()), 3)
    list(sampler(torch.zeros(1, 3, 12, 16)))
    assert_as_whole(sampler, torch.rand(1, 3, 12, 16))


def test_a_compiled_module_does_not_lose_its_dropout():
    module, images = Net(SPLIT["skip"]), torch.rand(1, 3, 12, 16)
    next(SinglePass(compiled := torch.compile(module, backend="eager"))(images))
    for count in 2, 4:
        found = list(MCDropout(compiled, count)(images))
        torch.testing.assert_close(found, whole_passes(module, images, 0, count))


def test_half_precision_is_split_too():
    sampler = MCDropout(Net(SPLIT["twice"]), 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert len(list(sampler(torch.rand(1, 3, 12, 16)))) == 4
    assert sampler.obstacle is None


def test_a_module_that_returns_no_tensor_is_refused():
    with pytest.raises(UserError, match="returns a dict"):
        next(MCDropout(Net(lambda net, x: {"out": net.dropped(x)}))(torch.rand(1, 3, 4, 4)))


def test_a_skip_branch_after_the_dropout_is_computed_once():
    def operations(samples):
        with FlopCounterMode(display=False) as counter:
            list(MCDropout(Net(SPLIT["skip"]), samples)(torch.rand(1, 3, 12, 16)))
        return counter.get_total_flops()

    assert operations(13) - operations(3) == 10 * 2 * (6 * 6 * 9) * 12 * 16  # `mix` alone


def test_the_budget_sets_the_batch(monkeypatch):
    batches, replay = [], Replay.__call__
    monkeypatch.setattr(Replay, "__call__", lambda x, y: batches.append(len(y)) or replay(x, y))
    mask_and_product = 2 * 4 * 1000
    list(MCDropout(nn.Dropout(), 9, memory=3.5 * mask_and_product / 1e6)(torch.rand(1000)))
    assert batches == [3, 3, 2]


def test_neither_masks_nor_samples_are_kept(monkeypatch):
    made, draw = [], Mask.draw

    def watched(*arguments):
        mask = draw(*arguments)
        made.append(weakref.ref(mask.untyped_storage()))
        return mask

    monkeypatch.setattr(Mask, "draw", watched)
    for sample in MCDropout(Net(SPLIT["twice"]), 30)(torch.rand(1, 3, 12, 16)):
        made.append(weakref.ref(sample.untyped_storage()))
        assert sum(reference() is not None for reference in made) <= 2
    assert len(made) >= 90


class TestTiles:
    @pytest.mark.parametrize("size", [(100, 128), (129, 40), (200, 328), (192, 193)])
    def test_a_network_that_sees_less_than_the_margin_gives_the_whole_images_samples(self, size):
        sampler, images = MCDropout(Net(SPLIT["twice"]), 3), torch.rand(1, 3, *size)
        torch.testing.assert_close(list(Tiled(sampler, 128)(images, 5)), list(sampler(images, 5)))

    @pytest.mark.parametrize("stride", [3, 4])
    def test_a_coarse_output_is_put_together_from_tiles_no_larger_than_asked(self, stride):
        pool, sides = nn.AvgPool2d(stride, ceil_mode=True), []
        pool.register_forward_pre_hook(lambda _, inputs: sides.extend(inputs[0].shape[2:]))
        images = torch.rand(1, 3, 420, 900)
        (found,) = Tiled(SinglePass(pool), 400, stride)(images)
        assert max(sides) == 384
        torch.testing.assert_close(found, pool(images))
        (odd,) = Tiled(SinglePass(pool), 400, stride)(images[..., :899])
        assert odd.shape == found.shape

    def test_a_wrong_stride_is_refused(self):
        with pytest.raises(UserError, match="not a stride of 1"):
            next(Tiled(SinglePass(nn.AvgPool2d(4)), 128)(torch.rand(1, 3, 256, 256)))

    def test_nothing_of_one_tile_is_held_during_the_next(self):
        net, shared, alive = Net(SPLIT["skip"]), [], []

        def watch(_module, _inputs, output):
            alive.append(sum(reference() is not None for reference in shared))
            shared.append(weakref.ref(output.untyped_storage()))

        net.skip.register_forward_hook(watch)
        list(Tiled(MCDropout(net, 3), 128)(torch.rand(1, 3, 256, 256)))
        assert len(alive) == 9 + 2  # with the check
        assert not any(alive[3:])

    def test_a_tile_must_have_room_for_its_margins(self):
        with pytest.raises(UserError, match="at least 128"):
            Tiled(SinglePass(nn.Identity()), 100)

    def test_they_make_a_record_of_their_own_and_a_budget_does_not(
        self, segmentation_run, tmp_path
    ):
        for name, flags in {"a": [], "b": ["--memory=100"], "c": ["--tile=128"]}.items():
            command = "eval", str(segmentation_run), "--examples=0", f"--out={tmp_path / name}"
            assert main([*command, *flags]) == 0
        plain, batched, tiled = (record_in(tmp_path / name) for name in "abc")
        assert plain["run"] == batched["run"] != tiled["run"]
        assert tiled["method"]["variant"] == ["tiles of 128"]
        for name in "nll", "epistemic_mean":
            assert batched["metrics"][name] == pytest.approx(plain["metrics"][name], rel=1e-4)


@pytest.mark.parametrize("rate", [0.02, 0.5, 1])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_a_large_mask_is_of_independent_draws_with_a_mean_of_one(rate, layout):
    mask = Mask((1, 33, 101, 99), 1 - rate, torch.float32, torch.device("cpu"), layout)
    found, again = (mask.draw(torch.Generator().manual_seed(0)) for _ in range(2))
    assert torch.equal(found, again)
    assert found.is_contiguous(memory_format=layout)
    dropped = (found == 0).permute(0, 2, 3, 1).flatten()
    pairs = dropped[:-1:2] & dropped[1::2]
    for events, chance in (dropped, rate), (pairs, rate**2):
        assert stats.binomtest(int(events.sum()), len(events), chance).pvalue > 0.001
    assert found.max().item() == pytest.approx(0 if rate == 1 else 1 / (1 - rate), rel=1e-4)
