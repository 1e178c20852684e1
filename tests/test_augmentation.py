import numpy as np
import pytest
import torch

from helpers import make_camvid, save
from pixeldoubt.common.targets import VOID
from pixeldoubt.data import Sample, open_split
from pixeldoubt.data.batching.augmentation import Augmentation, AugmentationConfig
from pixeldoubt.data.batching.loading import TrainingSet
from pixeldoubt.data.config import DataConfig

WHITE = np.full((40, 48, 3), 255, np.uint8)
EVERYTHING = AugmentationConfig(zoom=(0.5, 2), rotation=20, crop=(24, 32), colour=0.3)


def batches(root, steps, augmentation=EVERYTHING, workers=0, seed=0, size=3, **ranks):
    config = DataConfig("camvid", size=(48, 64), workers=workers)
    data = TrainingSet(open_split("camvid", "train", root), config, augmentation, seed)
    return [batch for passes in data.batches(steps, size, **ranks) for batch in passes]


def test_draws_vary_by_epoch_and_seed_but_not_by_worker_count(camvid):
    alone = batches(camvid, range(4))  # two epochs
    torch.testing.assert_close(batches(camvid, range(4), workers=2), alone, rtol=0, atol=0)
    images = torch.cat([images for images, _ in alone + batches(camvid, range(4), seed=1)])
    assert len(images.unique(dim=0)) == 24


def test_a_batch_depends_on_its_step_alone_and_ranks_share_it(camvid):
    *_, (whole, _) = batches(camvid, range(4))
    for rank in 0, 1:
        ((share, _),) = batches(camvid, range(3, 4), rank=rank, ranks=2)
        assert torch.equal(share, whole[rank::2])


def test_an_epoch_shows_each_frame_once_in_an_order_of_its_own(camvid):
    (first, _), (second, _) = batches(camvid, range(2), AugmentationConfig(mirror=False), size=6)
    assert len(first.unique(dim=0)) == 6
    assert torch.equal(first.unique(dim=0), second.unique(dim=0))
    assert not torch.equal(first, second)


def test_frames_of_different_shapes_are_padded_with_void(tmp_path):
    make_camvid(tmp_path, train=1)
    save(tmp_path / "train" / "tall.png", np.zeros((64, 48, 3), np.uint8))
    save(tmp_path / "trainannot" / "tall.png", np.zeros((64, 48), np.uint8))
    ((images, targets),) = batches(tmp_path, range(1), AugmentationConfig(), size=2)
    assert images.shape == (2, 3, 64, 64)
    assert (targets[:, 48:, 48:] == VOID).all()


def test_rotation_and_padding_add_only_void():
    augment = Augmentation(AugmentationConfig(rotation=45, crop=(64, 64)), "segmentation")
    for key in range(10):
        result = augment(Sample(WHITE, np.full((40, 48), 3, np.uint8)), key)
        assert np.unique(result.target).tolist() == [3, VOID]
        assert (result.target[result.image[..., 0] == 0] == VOID).all()


@pytest.mark.parametrize("zoom", [0.6, 1.6])
@pytest.mark.parametrize("rescale", [False, True])
def test_holes_are_never_blended_into_depth(zoom, rescale):
    depth = np.random.default_rng(0).choice(np.float32([0, 4]), (40, 48))
    config = AugmentationConfig(zoom=(zoom, zoom), zoom_rescales_depth=rescale, rotation=30)
    result = Augmentation(config, "depth")(Sample(WHITE, depth), 0)
    assert result.target.shape == depth.shape
    assert np.unique(result.target).tolist() == pytest.approx([0, 4 / zoom if rescale else 4])


def test_a_fourfold_shrink_keeps_image_and_mask_aligned():
    columns = np.tile(np.arange(0, 192, 4, dtype=np.uint8), (40, 1))
    config = AugmentationConfig(zoom=(0.25, 0.25), crop=(10, 12))
    result = Augmentation(config, "segmentation")(Sample(np.dstack([columns] * 3), columns), 0)
    # Half a source pixel is the least possible; OpenCV's plain nearest is off by one and a half.
    assert np.abs(result.image[..., 0].astype(int) - result.target).max() == 4 / 2


def test_mirroring_is_exact_so_that_cached_features_are_found():
    image = np.random.default_rng(0).integers(200, size=(8, 8, 3), dtype=np.uint8)
    augment = Augmentation(AugmentationConfig(), "segmentation")
    results = [augment(Sample(image, image[..., 0].copy()), key) for key in range(20)]
    assert {r.image.tobytes() for r in results} == {image.tobytes(), image[:, ::-1].tobytes()}
    assert all((r.image[..., 0] == r.target).all() for r in results)
