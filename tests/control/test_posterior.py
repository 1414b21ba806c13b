import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from loops import coupled_record, learned, record
from peterka import ARMAX, ARX, Auto, Regression

EXACT = {"forgetting": 1.0, "safeguards": False}
RNG = np.random.default_rng(0)
X = np.c_[RNG.normal(size=(25, 2)) @ [[1, 0.8], [0, 0.6]], np.ones(25)]
Y = X @ [1.0, -2.0, 0.5] + 0.7 * RNG.normal(size=25)
OLS = sm.OLS(Y, X).fit()


def test_with_no_prior_it_is_least_squares():
    posterior = learned(Regression(3, **EXACT), X, Y).posterior()
    assert_allclose([posterior.map.theta, posterior.ml.theta, posterior.mean], [OLS.params] * 3)
    assert_allclose([posterior.ml.noise_cov, posterior.map.noise_cov], [OLS.ssr / 25, OLS.ssr / 24])
    assert_allclose(np.transpose(posterior.interval(0.9)), OLS.conf_int(0.1))
    assert_allclose(posterior.noise_interval(), stats.invgamma(11, scale=OLS.ssr / 2).interval(0.95))

    region = posterior.region(["x1", "x2"], 0.9)
    for point in region.outline(7):
        assert OLS.f_test((np.eye(3)[:2], point)).pvalue == pytest.approx(0.1)
        assert 0.99 * point + 0.01 * region.centre in region
        assert 1.01 * point - 0.01 * region.centre not in region


def test_draws_follow_the_posterior():
    posterior = learned(Regression(3, **EXACT), X, Y).posterior()
    theta, noise = posterior.joint_draws(20_000, seed=1)
    assert stats.kstest(theta[:, 1], stats.t(22, OLS.params[1], OLS.bse[1]).cdf).pvalue > 1e-3
    assert stats.kstest(OLS.ssr / noise, stats.chi2(22).cdf).pvalue > 1e-3
    squares = (((theta - OLS.params) @ X.T) ** 2).sum(1) / noise
    assert stats.kstest(squares, stats.chi2(3).cdf).pvalue > 1e-3
    assert_array_equal(posterior.draws(20_000, seed=1), theta)


@pytest.mark.parametrize("noise", [{}, {"noise_std": 0.5, "noise_dof": 4}])
def test_the_likeliest_estimate_ignores_the_prior(noise):
    model = learned(Regression(3, prior_mean=[0, 0, 0], prior_std=0.2, **noise, **EXACT), X, Y)
    posterior = model.posterior()
    assert_array_equal(posterior.map.theta, model.theta)
    assert np.abs(model.theta - OLS.params).max() > 0.3
    assert_allclose([*posterior.ml.theta, posterior.ml.noise_cov], [*OLS.params, OLS.ssr / 25])


def test_a_fixed_parameter_stays_fixed_in_every_estimate():
    model = learned(Regression(3, prior_mean={"x2": -1.5}, prior_std={"x2": 0}, **EXACT), X, Y)
    posterior, rest = model.posterior(), sm.OLS(Y + 1.5 * X[:, 1], X[:, ::2]).fit()
    assert_allclose([*posterior.ml.theta[::2], posterior.ml.noise_cov], [*rest.params, rest.ssr / 25])
    assert {posterior.ml.theta[1], *posterior.draws(9)[:, 1], *np.transpose(posterior.interval())[1]} == {
        -1.5
    }
    assert posterior.region().names == ["x1", "x3"]


@pytest.mark.parametrize("cuts", [(0.0, 2.0), (2.5, -1.0), (7.0, -4.0)])
def test_bounds_cut_the_posterior_off(cuts):
    low, high = OLS.params[:2] + OLS.bse[:2] * cuts
    bounds = {"x1": (low, None), "x2": (high - 3 * OLS.bse[1], high)}
    posterior = learned(Regression(3, bounds=bounds, **EXACT), X, Y).posterior()
    assert_allclose([posterior.ml.theta, posterior.centre], [OLS.params] * 2)
    assert_allclose([posterior.noise_cov, posterior.dof], [OLS.scale, 22])

    cells = (np.arange(600) + 0.5) / 600
    grid = np.stack(np.meshgrid(low + 12 * OLS.bse[0] * cells, high - 3 * OLS.bse[1] * cells), -1).reshape(
        -1, 2
    )
    density = stats.multivariate_t(OLS.params[:2], OLS.cov_params()[:2, :2], 22).pdf(grid)
    assert_allclose(posterior.map.theta[:2], grid[density.argmax()], atol=0.01)
    assert_allclose(posterior.mean[:2], np.average(grid, 0, density), atol=0.01)
    ends = np.quantile(grid, [0.025, 0.975], 0, weights=density, method="inverted_cdf")
    assert_allclose(np.array(posterior.interval())[:, :2], ends, atol=0.03)
    inside = posterior.region(["x1", "x2"]).distance(grid) <= posterior.region(["x1", "x2"]).radius
    assert np.average(inside, weights=density) == pytest.approx(0.95, abs=0.01)
    assert posterior.draws(500)[:, 0].min() >= low and [low - 1e-9, high] not in posterior.region(
        ["x1", "x2"]
    )


def test_a_known_noise_gives_a_normal_posterior():
    known = {"noise_std": 1.0, "noise_dof": np.inf, "bounds": {"x": (0, None)}}
    posterior = Regression(1, prior_mean=[-6.0], prior_std=1.0, **known).posterior()
    assert stats.kstest(posterior.draws(5000, 0)[:, 0], stats.truncnorm(6, np.inf, -6).cdf).pvalue > 1e-3
    assert posterior.map.theta == pytest.approx(0) and np.isnan(posterior.ml.theta).all()


@pytest.mark.parametrize(
    "model", [ARX, lambda: ARMAX(1, 1), Auto, lambda: ARX(window=200, bounds={"u[t-1]": (0, 0.5)})]
)
def test_every_model_has_one_from_the_start(model):
    model = model()
    assert np.isnan(model.posterior().draws(2)[:, -1]).all() and np.isnan(model.posterior().ml.noise_cov)
    posterior = learned(model, *record()).posterior()
    low, high = posterior.interval(0.999)
    assert low[model.names.index("y[t-1]")] < 0.8 < high[model.names.index("y[t-1]")]
    assert (
        posterior.ml.noise_cov == pytest.approx(model.noise_cov, rel=0.05)
        and np.isfinite(posterior.draws(3)).all()
    )


def test_aliased_parameters_are_missing_and_mistakes_are_named():
    posterior = learned(Regression(4), np.c_[X, X[:, 0]], Y).posterior()
    assert_array_equal(np.isnan([posterior.draws(1)[0], *posterior.interval()]), [[1, 0, 0, 1]] * 3)
    two = learned(ARX(1, 1, [1, 3], 2, 2), *coupled_record())
    assert_array_equal([two.posterior("y2").centre, two.posterior(1).centre], two.theta[[1, 1]])
    for call, cause in [
        (posterior.region, "x1 is fixed or not yet known"),
        (lambda: posterior.region(["z"]), "no parameter 'z'"),
        (lambda: posterior.interval(95), "level"),
        (lambda: posterior.draws(10**12), "count"),
        (two.posterior, "output must be one of y1, y2"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
