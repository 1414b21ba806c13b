import math

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import peterka

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("mean", "std", "start"),
    [(0, 1, [5, 10]), (1e6, 1e-3, [1e6, 1]), (3e-9, 1e-9, [0, 1e-8]), (50, 2, [0, 1])],
)
def test_a_normal_sample(mean, std, start):
    y = np.random.default_rng(0).normal(mean, std, 200)
    fit = peterka.fit_likelihood(lambda b: stats.norm.logpdf(y, *b), start)
    deviations = y.std() / np.sqrt([200, 400])
    assert_allclose((fit.theta - [y.mean(), y.std()]) / deviations, 0, atol=1e-4)
    assert_allclose(fit.theta_std, deviations, rtol=1e-3)
    assert_allclose(fit.log_likelihood, stats.norm.logpdf(y, y.mean(), y.std()).sum())


def test_logistic_regression_agrees_with_statsmodels():
    rng = np.random.default_rng(2)
    X = np.column_stack([np.ones(500), rng.normal(300, 10, 500), rng.normal(0, 1e-3, (500, 3))])
    y = rng.random(500) < 1 / (1 + np.exp(-X @ [-30, 0.1, 500, 0, -900]))
    fit = peterka.fit_likelihood(lambda b: y * (X @ b) - np.logaddexp(0, X @ b), np.zeros(5))
    reference = sm.Logit(y, X).fit(disp=False)
    assert_allclose(fit.theta, reference.params, rtol=1e-5)
    assert_allclose(fit.theta_std, reference.bse, rtol=1e-4)


@pytest.mark.parametrize("bounds", [None, [(0, 1)]])
@pytest.mark.parametrize(("events", "trials"), [(7, 10), (3, 10**6)])
def test_a_probability_with_edges_to_its_domain(events, trials, bounds):
    fit = peterka.fit_likelihood(
        lambda p: events * math.log(p[0]) + (trials - events) * math.log1p(-p[0]), [0.5], bounds=bounds
    )
    p = events / trials
    assert_allclose([fit.theta[0], fit.theta_std[0]], [p, math.sqrt(p * (1 - p) / trials)], rtol=1e-5)


def test_a_prior_gives_the_map_estimate():
    fit = peterka.fit_likelihood(
        lambda b: stats.norm.logpdf([2, 4], b[0]), {"level": 9}, prior_mean=0, prior_std=1
    )
    assert_allclose([fit.theta[0], fit.cov[0, 0]], [2, 1 / 3], rtol=1e-6)


def test_a_maximum_on_a_bound_has_no_deviation():
    fit = peterka.fit_likelihood(
        lambda b: -((b[0] + 1) ** 2) - (b[1] - b[0]) ** 2 / 2, [3, 3], bounds=[(0, None), None]
    )
    assert_allclose([fit.theta, fit.theta_std], [[0, 0], [np.nan, 1]], atol=1e-6)
    assert fit.at_bound.tolist() == [True, False]


def test_a_ridge_and_a_likelihood_with_no_maximum_are_reported():
    with pytest.warns(peterka.FitWarning, match="^the data do not identify a, b$"):
        fit = peterka.fit_likelihood(
            lambda b: -50 * (b[0] * b[1] - 2) ** 2 - b[2] ** 2 / 2, {"a": 1, "b": 1, "c": 1}
        )
    assert_allclose(fit.theta_std, [np.nan, np.nan, 1], rtol=1e-6)
    with pytest.warns(peterka.FitWarning):
        peterka.fit_likelihood(lambda b: b[0], [1])
    with pytest.warns(peterka.FitWarning):  # classes that a threshold separates
        peterka.fit_likelihood(lambda b: -np.logaddexp(0, -b[0] * np.array([1, 2, 3])), [0])


def test_nan_at_the_start_is_named():
    with pytest.raises(ValueError, match="log_likelihood returned nan at the start"):
        peterka.fit_likelihood(lambda b: np.log(b[0]), [-1])
