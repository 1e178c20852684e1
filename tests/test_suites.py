"""The metrics that rank, stratify or correlate, against oracles that hold every pixel at once."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from sklearn import metrics as sklearn
from sklearn.calibration import calibration_curve

import oracles
from pixeldoubt.common.targets import VOID
from pixeldoubt.inference import DepthPrediction, SegmentationPrediction, combine_depths
from pixeldoubt.likelihoods.distributions import with_moments
from pixeldoubt.likelihoods.families import FAMILIES, Family
from pixeldoubt.metrics import (
    DepthMetrics,
    DepthSuite,
    EceAndAuse,
    SegmentationMetrics,
    SegmentationSuite,
    Truth,
    estimate,
    summed,
)

SHAPE = 5, 42, 55  # images, and sides that 4 does not divide
KINDS = {"total": "", "aleatoric": "_aleatoric", "epistemic": "_epistemic"}
EXACT, RANKED = {"rel": 1e-9, "abs": 0, "nan_ok": True}, {"abs": 0.002}
DISTORTIONS = {
    "plain": lambda x, _: x,
    "minute": lambda x, _: x * 1e-30,
    "vast": lambda x, _: x * 1e20,
    "all but equal": lambda x, _: 1 + x * 1e-9,
    "heavy tails": lambda x, _: x**12,
    "a scale for each image": lambda x, rng: x * 100.0 ** rng.permutation(len(x))[:, None, None],
    "few values": lambda x, _: (3 * x / x.mean()).round().clip(0, 6),
    "mostly zero": lambda x, _: np.where(x > np.quantile(x, 0.7), x, 0),
}
distorted = pytest.mark.parametrize(("seed", "distortion"), list(enumerate(DISTORTIONS)))


class Case:
    """Arrays of (images, H, W). The second image has no valid pixel."""

    def __init__(self, seed, distortion="plain"):
        self.rng = rng = np.random.default_rng(seed)
        self.difficulty = rng.lognormal(0, 0.6, SHAPE) * rng.uniform(0.5, 2, (SHAPE[0], 1, 1))
        self.valid = rng.random(SHAPE) > 0.02
        self.valid[1] = False
        self.unseen = rng.random(SHAPE) < 0.1
        self.noise = self.difficulty.round(1)
        self.aleatoric, self.epistemic = (
            DISTORTIONS[distortion](hint * rng.lognormal(0, 0.5, SHAPE), rng)
            for hint in (self.difficulty, self.difficulty**0.5 + self.unseen)
        )
        self.total = self.aleatoric + self.epistemic

    def patches(self, values):
        """Random regions of many sizes."""
        field = self.rng.choice(values, (SHAPE[0], 3, 3)).repeat(14, 1).repeat(19, 2)[..., :55]
        field[:, 3:8, 4:7], field[:, 12, 2], field[3] = values[0], values[1], values[2]
        return field

    def images(self):
        return [self.suite.statistics(*self.image(index)) for index in range(SHAPE[0])]

    def values(self):
        return self.suite.values(summed(self.images()))

    def truth(self, index, **known):
        target = torch.tensor(self.target[index])
        return Truth(target, unseen=self.unseen[index], noise=self.noise[index], **known)


class Classes(Case):
    """The fifth class is in neither labels nor predictions, and some confidences are exactly 1."""

    power, shares = 1, (0.6, 0.3945, 0.005, 0.0005, 0)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.labels = self.patches([0, 1, 2, 3]).astype(np.uint8)
        self.target = np.where(self.valid, self.labels, np.uint8(VOID))
        self.depth = self.rng.uniform(0.5, 90, SHAPE)
        one_hot = np.eye(5)[self.labels]
        logits = 2 * one_hot + self.difficulty[..., None] * self.rng.normal(size=one_hot.shape)
        weights = np.exp(logits) * [1, 1, 1, 1, 0]
        self.probabilities = weights / weights.sum(-1, keepdims=True)
        self.guess = weights.argmax(-1)
        self.probabilities[:, :4] = np.eye(5)[self.guess[:, :4]]
        self.loss = np.square(self.probabilities - one_hot).sum(-1)
        self.error = self.wrong = self.guess != self.labels
        self.uncertainty = self.total
        self.threshold = np.median(self.uncertainty)
        self.suite = SegmentationSuite(SegmentationMetrics("abcde"), self.threshold, self.shares)

    def image(self, index):
        maps = (torch.tensor(x[index]) for x in (self.guess, self.aleatoric, self.epistemic))
        probabilities = torch.tensor(self.probabilities[index]).permute(2, 0, 1)
        truth = self.truth(index, true_labels=self.labels[index], true_depth=self.depth[index])
        return SegmentationPrediction(*maps, probabilities), truth


class Depths(Case):
    power = 0.5

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.depth = self.patches([0.7, 3.0, 3.2, 9.0, 70.0]) * self.rng.uniform(1, 1.01, SHAPE)
        self.target = np.where(self.valid, self.depth, self.rng.choice([0, np.nan, np.inf], SHAPE))
        self.mean = self.depth * np.exp(0.1 * self.difficulty * self.rng.normal(size=SHAPE))
        self.loss, self.error = (self.mean - self.depth) ** 2, abs(self.mean / self.depth - 1)
        self.factor = np.exp(abs(np.log(self.mean / self.depth)))
        self.wrong = self.factor >= 1.25
        self.uncertainty = np.sqrt(self.total) / self.mean
        self.threshold = np.median(self.uncertainty)
        self.suite = DepthSuite(DepthMetrics(), self.threshold)

    def image(self, index):
        maps = [torch.tensor(x[index]) for x in (self.mean, self.aleatoric, self.epistemic)]
        return DepthPrediction(*maps, *torch.zeros(2, *SHAPE[1:])), self.truth(index)


both_tasks = pytest.mark.parametrize("make", [Classes, Depths])


def assert_agree(found, expected, tolerance):
    assert {name: found[name] for name in expected} == pytest.approx(expected, **tolerance)


@both_tasks
@distorted
def test_rankings_are_near_the_sorted_ones_at_any_scale(make, seed, distortion):
    case = make(seed, distortion)
    valid, counted = case.valid, case.valid | case.unseen
    uncertainty, wrong, unseen = case.uncertainty[valid], case.wrong[valid], case.unseen[counted]
    expected = {
        "error_auroc": sklearn.roc_auc_score(wrong, uncertainty),
        "aurc": oracles.aurc(uncertainty, wrong),
        "kind_correlation": oracles.spearman(case.aleatoric[valid], case.epistemic[valid]),
        "noise_correlation": oracles.spearman(case.aleatoric[valid], case.noise[valid]),
    }
    for kind, suffix in KINDS.items():
        key = getattr(case, kind)
        false, true, _ = sklearn.roc_curve(unseen, key[counted], drop_intermediate=False)
        expected |= {
            f"ause{suffix}": oracles.ause(key[valid], case.loss[valid], case.power),
            f"ood_auroc{suffix}": sklearn.roc_auc_score(unseen, key[counted]),
            f"ood_ap{suffix}": sklearn.average_precision_score(unseen, key[counted]),
            f"ood_fpr95{suffix}": false[true >= 0.95][0],
        }
    if make is Depths:
        expected["noise_correlation_of_depth"] = oracles.spearman(
            case.mean[valid], case.noise[valid]
        )
    assert_agree(case.values(), expected, RANKED)


@both_tasks
@distorted
def test_counts_and_sums_are_exact(make, seed, distortion):
    case = make(seed, distortion)
    valid = case.valid
    expected = {
        "pavpu": oracles.pavpu(valid, case.wrong, case.uncertainty, case.threshold * (1 + 1e-6)),
        "epistemic_share": case.epistemic[valid].sum() / case.total[valid].sum(),
        "noise_error": abs(case.aleatoric**case.power - case.noise)[valid].mean(),
    }
    for kind in "aleatoric", "epistemic":
        unseen, seen = (getattr(case, kind)[x].mean() for x in (case.unseen, valid & ~case.unseen))
        expected |= {f"{kind}_unseen": unseen, f"{kind}_seen": seen, f"{kind}_ratio": unseen / seen}
    assert_agree(case.values(), expected, EXACT)


@both_tasks
def test_the_curves_of_what_is_kept(make):
    case = make(0)
    valid = case.valid
    for curve in case.suite.sparsification.curves(summed(case.images())):
        key = getattr(case, curve.ranking, case.loss)[valid]
        means = curve.error ** (1 / case.power), 1 - curve.precision
        for found, values in zip(means, (case.loss[valid], case.wrong[valid]), strict=True):
            running = np.insert(oracles.in_order(key, values).cumsum(), 0, 0) / values.sum()
            kept = np.linspace(0, 1, len(running))
            least, most = (np.interp(curve.kept + by, kept, running) + by for by in (-0.002, 0.002))
            share = curve.kept * found / values.mean()
            assert ((least <= share) & (share <= most)).all()


@both_tasks
def test_breakdowns(make):
    case = make(1)
    if make is Classes:
        distances = [oracles.distance_to_boundary(x, np.not_equal) for x in case.labels]
    else:
        targets = np.where(case.valid, case.depth, np.nan)
        distances = [
            oracles.distance_to_boundary(x, lambda a, b: a > 1.1 * b or b > 1.1 * a)
            for x in targets
        ]
    strata = {
        "boundary/0 px": np.less(distances, 1),
        "boundary/2-3 px": np.greater_equal(distances, 2) & np.less(distances, 4),
        "boundary/from 16 px": np.greater_equal(distances, 16),
        "depth/under 1 m": case.depth < 1,
        "depth/8-16 m": (case.depth >= 8) & (case.depth < 16),
    }
    quantities = {x: getattr(case, x) for x in ("error", "aleatoric", "epistemic")}
    if make is Classes:
        sizes = np.array([oracles.region_share(labels) for labels in case.labels])
        strata |= {"size/under 0.1%": sizes < 0.001, "size/from 10%": sizes >= 0.1}
        strata |= {"rarity/0.1-1%": case.labels == 2, "rarity/from 10%": case.labels < 2}
        strata["class/d"] = case.labels == 3
    else:
        quantities["epistemic_relative"] = case.epistemic / case.depth**2
        strata |= {"noise/0.25-1 m": (case.noise >= 0.25) & (case.noise < 1)}

    found = case.values()
    for name, inside in strata.items():
        inside &= case.valid
        expected = {f"{key}/{name}": values[inside].mean() for key, values in quantities.items()}
        assert_agree(found, expected | {f"share/{name}": inside[case.valid].mean()}, EXACT)


def test_the_true_error_is_from_the_depth_without_its_noise():
    case = Depths(2)
    noiseless, noisy = (
        case.depth * case.rng.uniform(0.9, 1.1, SHAPE),
        case.valid & (case.noise >= 1),
    )
    noiseless[:, 0] = np.inf
    images = [
        case.suite.statistics(case.image(index)[0], case.truth(index, true_depth=depth))
        for index, depth in enumerate(noiseless)
    ]
    noiseless[:, 0] = case.depth[:, 0]
    expected = {"true_error/noise/from 1 m": abs(case.mean - noiseless)[noisy].mean()}
    assert_agree(case.suite.values(summed(images)), expected, EXACT)


@pytest.mark.parametrize("seed", range(3))
def test_calibration_by_class(seed):
    case, expected = Classes(seed), {}
    for label, name in enumerate("abcd"):
        chosen = case.valid & (case.guess == label)
        confidence = case.probabilities[chosen, label]
        accuracy, mean = calibration_curve(~case.wrong[chosen], confidence, n_bins=15)
        counts = np.histogram(confidence, 15, (0, 1))[0]
        expected[f"ece/{name}"] = np.average(abs(accuracy - mean), weights=counts[counts > 0])
    expected |= {"ece_by_class": np.mean(list(expected.values())), "ece/e": np.nan}
    assert_agree(case.values(), expected, EXACT)


@distorted
def test_poggis_areas_are_by_image(seed, distortion):
    case, expected = Depths(seed, distortion), {}
    errors = {
        "abs_rel": (case.error, case.error, 1),
        "rmse": (case.loss, case.loss, 0.5),
        "delta1": (case.wrong, case.factor, 1),
    }
    for name, (error, by_error, power) in errors.items():
        areas = [
            oracles.poggi(case.total[i][valid], error[i][valid], by_error[i][valid], power)
            for i, valid in enumerate(case.valid)
            if valid.any()
        ]
        expected[f"poggi_ause_{name}"], expected[f"poggi_aurg_{name}"] = np.mean(areas, 0)
    assert_agree(case.values(), expected, {"abs": 1e-9})


@pytest.mark.parametrize("name", FAMILIES)
def test_widths_and_crps(name):
    shape = name.removeprefix("log_")
    is_log, mean, sigma, target = shape != name, 1.5, 0.3, torch.tensor([[2.0]]).double()
    moments = torch.tensor([mean, sigma**2, 5]).double().view(3, 1, 1, 1)
    family = Family(shape, is_log, moments[2] if shape == "student_t" else None)
    prediction = combine_depths([with_moments(family, *moments[:2], None)], target)
    suite = DepthSuite(DepthMetrics())
    found = suite.values(summed([suite.statistics(prediction, Truth(target))]))

    unit = {"gaussian": stats.norm(), "laplace": stats.laplace(), "student_t": stats.t(5)}[shape]
    for level in 68, 95:
        ends = mean + sigma * np.array(unit.interval(level / 100)) / unit.std()
        assert found[f"width_{level}"] == pytest.approx(np.ptp(np.exp(ends) if is_log else ends))
    matched = stats.norm(np.exp(mean), np.exp(mean) * sigma) if is_log else stats.norm(mean, sigma)
    below = integrate.quad(lambda x: matched.cdf(x) ** 2, -np.inf, 2)[0]
    above = integrate.quad(lambda x: matched.sf(x) ** 2, 2, np.inf)[0]
    assert found["crps"] == pytest.approx(below + above)


@pytest.mark.parametrize("level", [0.01, 0.68, 0.95, 0.999])
def test_students_widths_hold_for_every_dof_that_has_a_variance(level):
    dof = 2 + np.geomspace(1e-4, 1e12, 500)
    family, variance = Family("student_t", dof=torch.tensor(dof)), torch.tensor(stats.t.var(dof))
    low, high = stats.t.interval(level, dof)
    assert family.width(level, torch.zeros(()), variance).numpy() == pytest.approx(
        high - low, 1e-10
    )


@distorted
def test_ece_and_ause_alone(seed, distortion):
    case, scores = Classes(seed, distortion), EceAndAuse()
    case.probabilities[:, 4:6] = [0.1, 0.4, 0.4, 0.1, 0]  # a tie goes to the first class
    probabilities, keys = (
        x.astype(np.float32) for x in (case.probabilities, case.total.clip(0, 1e38))
    )
    tensors = map(torch.tensor, (probabilities.transpose(0, 3, 1, 2), keys, case.target))
    found = scores.values(summed(list(map(scores.statistics, *tensors))))

    chances, labels = probabilities[case.valid].astype(float), case.labels[case.valid]
    excess = chances.max(1) - (chances.argmax(1) == labels)
    by_bin = np.bincount(np.ceil(15 * chances.max(1)).astype(int), excess)
    assert found["ece"] == pytest.approx(np.abs(by_bin).sum() / len(labels), rel=1e-9)
    brier = np.square(chances - np.eye(5)[labels]).sum(1)
    assert found["ause"] == pytest.approx(oracles.ause(keys[case.valid], brier), **RANKED)


@pytest.mark.parametrize(
    ("value", "key", "label"), [(3, 1, 0), (0.5, np.inf, 0), (0.5, np.nan, 0), (0.5, 1, 2)]
)
def test_they_refuse_what_would_give_a_wrong_number(value, key, label):
    with pytest.raises(ValueError, match="must be"):
        EceAndAuse().statistics(
            torch.full((2, 1, 1), value), torch.full((1, 1), key), torch.full((1, 1), label)
        )


class TestAuse:
    def test_a_perfect_ranking_has_none(self):
        case = Depths(0)
        case.aleatoric, case.epistemic = np.sqrt(case.loss), np.zeros(SHAPE)
        assert case.values()["ause"] == pytest.approx(0, abs=1e-4)

    def test_errors_times_ten_change_nothing(self):
        case = Depths(0)
        before = case.values()["ause"]
        case.mean = case.depth + 10 * (case.mean - case.depth)
        assert case.values()["ause"] == pytest.approx(before, abs=1e-4)

    def test_constant_uncertainty_does_not_depend_on_the_order_of_pixels(self):
        case, found = Depths(0), []
        case.aleatoric, case.epistemic, case.target = np.ones((3, *SHAPE))
        for sign in 1, -1:
            case.mean = 1 + np.sort(case.difficulty, None)[::sign].reshape(SHAPE)
            found.append(case.values())
        expected = oracles.ause(np.ones(case.mean.size), case.difficulty.ravel() ** 2, 0.5)
        for values in found:
            assert_agree(values, {"ause": expected}, {"abs": 1e-4})
            assert np.isnan(values["kind_correlation"])
        case.aleatoric = case.epistemic = case.mean**2 / 2  # the same share of every depth
        assert case.values()["error_auroc"] == pytest.approx(0.5, abs=1e-4)


@both_tasks
def test_with_no_valid_pixel_every_metric_is_undefined(make):
    case = make(0)
    case.unseen[:] = False
    for found in estimate(case.suite, [case.images()[1]] * 2).values():
        assert found == {"value": None, "low": None, "high": None}


@both_tasks
def test_pixels_outside_the_region_do_not_count(make):
    case, region = make(0), torch.zeros(SHAPE[1:], dtype=torch.bool)
    region[8:] = True
    prediction, truth = case.image(0)
    truth = Truth(truth.target, region, truth.unseen)
    before = case.suite.values(summed([case.suite.statistics(prediction, truth)]))
    prediction.aleatoric[:8], prediction.epistemic[:8] = 9, 9
    after = case.suite.values(summed([case.suite.statistics(prediction, truth)]))
    assert_agree(after, before, EXACT)


def test_a_model_that_is_never_wrong_detects_no_errors():
    case = Depths(0)
    case.mean = case.depth
    assert_agree(case.values(), {"error_auroc": np.nan, "ause": np.nan, "aurc": 0}, EXACT)
