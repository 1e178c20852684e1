import numpy as np
import pytest
from scipy import stats

from pixeldoubt.common.targets import VOID
from pixeldoubt.data import load_spec, open_split
from pixeldoubt.data.adapters.scenes import measure_depth, measure_labels
from pixeldoubt.data.adapters.street_objects import Label
from pixeldoubt.data.adapters.streets import draw_street
from pixeldoubt.data.checks.fingerprint import combine_fingerprints, fingerprint_of

DRAWS = 1500


def read(dataset, split, count=30):
    return [frame.read() for frame in open_split(dataset, split).frames[:count]]


@pytest.fixture(scope="module")
def street():
    street = draw_street(np.random.default_rng(3), (24, 32), out_of_distribution=True)
    assert {Label.SKY, Label.OUT_OF_DISTRIBUTION} <= set(street.label.flat)
    return street


def test_the_stated_sigma_is_the_spread_of_repeated_measurements(street):
    rng = np.random.default_rng(0)
    draws = np.ma.masked_equal([measure_depth(street, rng).target for _ in range(DRAWS)], 0)
    often = draws.count(0) > DRAWS / 2
    ratio = (draws.std(0) / measure_depth(street, rng).noise)[often]
    assert ratio.mean() == pytest.approx(1, abs=0.01)
    assert np.abs(ratio - 1).max() < 0.25


def test_the_stated_entropy_is_that_of_repeated_labels(street):
    rng = np.random.default_rng(0)
    draws = np.stack([measure_labels(street, rng).target for _ in range(DRAWS)])
    counts = np.stack([(draws == label).sum(0) for label in range(Label.OUT_OF_DISTRIBUTION)])
    often = counts.sum(0) > DRAWS / 2
    gaps = stats.entropy(counts[:, often]) - measure_labels(street, rng).noise[often]
    assert gaps.mean() == pytest.approx(0, abs=0.005)
    assert np.abs(gaps).max() < 0.12


def test_noise_grows_with_distance():
    pairs = zip(read("scenes", "val", 8), read("scenes-depth", "val", 8), strict=True)
    depth, entropy, sigma = np.stack([[d.target, s.noise, d.noise] for s, d in pairs], axis=1)
    near, far = (depth > 0) & (depth < 8), depth > 25
    assert np.median(entropy[far]) > 3 * np.median(entropy[near])
    assert np.median(sigma[far] / depth[far]) > 1.5 * np.median(sigma[near] / depth[near])


def test_cyclists_are_rare():
    assert [name.upper() for name in load_spec("scenes").classes] == [x.name for x in Label][:-1]
    labels = np.stack([sample.target for sample in read("scenes", "train", 100)])
    shares = np.bincount(labels.ravel()) / labels.size
    assert len(shares) == 9  # and so nothing is void, or unseen
    assert 0 < shares[Label.CYCLIST] == shares.min() < 0.002


def test_only_the_ood_split_has_unseen_objects():
    assert all(sample.unseen is None for sample in read("scenes", "test", 2))
    samples = read("scenes", "ood")
    assert 0.01 < np.mean([sample.unseen for sample in samples]) < 0.2
    for sample in samples:
        np.testing.assert_array_equal(sample.unseen, sample.target == VOID)
    assert all((sample.target[sample.unseen] > 0).all() for sample in read("scenes-depth", "ood"))


def test_distance_does_not_favour_the_unseen_objects():
    samples = read("scenes-depth", "ood", 50)
    depth, unseen = np.stack([s.target for s in samples]), np.stack([s.unseen for s in samples])
    assert (
        0.8 < np.square(depth[unseen]).mean() / np.square(depth[~unseen & (depth > 0)]).mean() < 1.1
    )


def test_no_scene_is_in_two_splits():
    splits = load_spec("scenes").splits
    images = [sample.image.tobytes() for split in splits for sample in read("scenes", split, 3)]
    assert len(set(images)) == 3 * len(splits)


@pytest.mark.parametrize(
    ("dataset", "expected"), [("scenes", "d2d0bc87b708d09e"), ("scenes-depth", "9957a1f119473123")]
)
def test_the_scenes_never_change(dataset, expected):
    """Users' records on the scenes are comparable only while this holds."""
    assert (
        combine_fingerprints(fingerprint_of("", s) for s in read(dataset, "ood", 5)).targets
        == expected
    )
