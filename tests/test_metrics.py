import numpy as np
import pytest
import scoringrules
import uncertainty_toolbox as toolbox
from scipy import stats
from sklearn import metrics as reference

from jaxuq import Predictive, metrics

random = np.random.default_rng(0)
MEAN, STD = random.normal(size=300), np.round(random.uniform(0.3, 2, 300), 1)
Y = MEAN + 1.3 * STD * random.normal(size=300)
P = Predictive.normal(MEAN, STD)


def test_summary_matches_independent_libraries():
    lower, upper = stats.norm.interval(0.9, MEAN, STD)
    expected = {
        "rmse": reference.root_mean_squared_error(Y, MEAN),
        "mae": reference.mean_absolute_error(Y, MEAN),
        "nll": toolbox.nll_gaussian(MEAN, STD, Y),
        "crps": toolbox.crps_gaussian(MEAN, STD, Y),
        "coverage": np.mean((lower <= Y) & (upper >= Y)),
        "width": np.mean(upper - lower),
        "interval_score": scoringrules.interval_score(Y, lower, upper, 0.1, backend="numpy").mean(),
        "rank_correlation": stats.spearmanr(STD, abs(Y - MEAN)).statistic,
    }
    found = metrics.summary(P, Y)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_calibration_error_matches_uncertainty_toolbox():
    expected = toolbox.mean_absolute_calibration_error(MEAN, STD, Y)
    assert metrics.calibration_error(P, Y, np.linspace(0, 1, 100)) == pytest.approx(expected)


def test_auroc_with_ties_matches_scikit_learn():
    seen, unseen = STD[:200], STD[200:] + 0.2
    expected = reference.roc_auc_score(np.arange(300) >= 200, np.r_[seen, unseen])
    assert metrics.auroc(seen, unseen) == pytest.approx(expected)


def test_accuracy_is_relative_to_the_target():
    assert metrics.accuracy([109.0, 111.0, -95.0, 0.0], [100.0, 100.0, -100.0, 0.0]) == 0.5


def test_error_curve_by_hand():
    p = Predictive.normal(np.zeros(4), np.array([1.0, 2.0, 4.0, 3.0]))
    curve = metrics.error_curve(p, [1.0, 2.0, 3.0, 4.0], [0, 0.25, 0.5])
    assert curve.error == pytest.approx([7.5, 7, 2.5])
    assert curve.oracle == pytest.approx([7.5, 14 / 3, 2.5])


def test_constant_uncertainty_is_flat_and_the_oracle_is_perfect():
    flat = metrics.error_curve(Predictive.normal(MEAN, 1.0), Y).error
    np.testing.assert_allclose(flat, metrics.mse(MEAN, Y))
    assert metrics.ause(Predictive.normal(MEAN, abs(Y - MEAN)), Y) == pytest.approx(0)


def test_mismatched_shapes_raise():
    with pytest.raises(ValueError, match=r"\(300, 1\).*\(300,\)"):
        metrics.rmse(P, Y[:, None])
