import math

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import peterka

pytestmark = pytest.mark.filterwarnings("error")

x = np.linspace(0, 4, 21)
X = np.column_stack([np.ones_like(x), x])
noise = np.random.default_rng(1).normal(0, 0.1, len(x))
y = 1 + 2 * x + noise
correlated = 0.01 * 0.7 ** np.abs(np.subtract.outer(range(len(x)), range(len(x))))


def line(x, theta):
    return theta[0] + theta[1] * x


def decay(x, theta):
    return theta[0] * np.exp(-theta[1] * x)


def agree(fit, reference):
    assert_allclose(fit.theta, reference.params, rtol=1e-8)
    assert_allclose(fit.cov, reference.cov_params(), rtol=1e-7)
    assert_allclose(np.transpose(fit.interval(0.9)), reference.conf_int(0.1), rtol=1e-7)


def test_sensitivity_of_a_line_is_the_pseudo_inverse():
    fit = peterka.fit(line, x, y, [0, 0])
    agree(fit, sm.OLS(y, X).fit())
    assert_allclose(fit.sensitivity, np.linalg.pinv(X), atol=1e-10)
    assert_allclose(fit.amplification, np.linalg.pinv(X) * y / fit.theta[:, None], atol=1e-9)
    assert_allclose(fit.predict([0, 10]), fit.theta @ [[1, 1], [0, 10]])
    assert_allclose(fit.residuals, y - X @ fit.theta, atol=1e-12)


@pytest.mark.parametrize(
    "options", [{"weight": 1 + x}, {"noise_cov": correlated}, {"prior_std": [0.01, None]}]
)
def test_sensitivity_predicts_a_refit(options):
    exact = decay(x, [3, 0.7])
    options = options if "noise_cov" in options else {**options, "noise_std": 0.1}
    fit = peterka.fit(decay, x, exact, [3, 0.7], **options)
    nudged = peterka.fit(decay, x, exact + 1e-6 * (np.arange(len(x)) == 5), [3, 0.7], **options)
    assert_allclose((nudged.theta - fit.theta) / 1e-6, fit.sensitivity[:, 5], rtol=1e-4)


def test_weights_and_covariances_agree_with_statsmodels():
    agree(peterka.fit(line, x, y, [0, 0], 1 + x), sm.WLS(y, X, 1 + x).fit())
    agree(peterka.fit(line, x, y, [0, 0], np.linalg.inv(correlated)), sm.GLS(y, X, correlated).fit())
    known = {"cov_type": "fixed scale", "use_t": False}
    agree(peterka.fit(line, x, y, [0, 0], noise_cov=correlated), sm.GLS(y, X, correlated).fit(**known))
    agree(peterka.fit(line, x, y, [0, 0], noise_std=1 + x), sm.WLS(y, X, (1 + x) ** -2).fit(**known))
    agree(peterka.fit(line, x, y, [0, 0], noise_std=3), sm.WLS(y, X, 1 / 9).fit(**known))


def test_missing_and_weightless_measurements_are_left_out():
    holes_y, holes_x, weight = y.copy(), x.copy(), np.ones(len(x))
    holes_y[0], holes_x[1], weight[2] = np.nan, np.nan, 0
    fit = peterka.fit(line, pd.Series(holes_x), pd.Series(holes_y), [0, 0], weight)
    agree(fit, sm.OLS(y[3:], X[3:]).fit())
    assert not fit.sensitivity[:, :3].any()
    full = peterka.fit(line, x, holes_y, [0, 0], np.linalg.inv(correlated))
    agree(full, sm.GLS(y[1:], X[1:], correlated[1:, 1:]).fit())


def test_only_holes_that_the_model_meets_leave_a_row_out():
    frame = pd.DataFrame({"load": [np.nan, *x[1:]], "note": [None] * 20 + ["checked"]})
    fit = peterka.fit(
        lambda d, b: line(d["load"], b), frame, y, pd.Series({"offset": 0, "gain": 0}), bounds=(0, 9)
    )
    agree(fit, sm.OLS(y[1:], X[1:]).fit())
    assert fit.names == ["offset", "gain"]


def test_a_line_far_from_the_origin():
    assert_allclose(
        peterka.fit(line, 1e9 + 8 * x, y, [0, 0]).theta[1], sm.OLS(y, X).fit().params[1] / 8, rtol=1e-4
    )


def test_several_outputs_a_frame_and_a_given_jacobian():
    Y = np.column_stack([y, 2 * y])
    frame = pd.DataFrame({"load": x})
    fit = peterka.fit(
        lambda d, b: np.outer(line(d["load"], b), [1, 2]), frame, Y, [0, 0], noise_std=[0.1, 0.2]
    )
    assert_allclose(fit.cov, 0.005 * np.linalg.inv(X.T @ X), rtol=1e-8)
    agree(peterka.fit(line, x, y, [0, 0], jacobian=lambda x, b: X), sm.OLS(y, X).fit())


def test_means_and_polynomials():
    mean = peterka.fit_mean(y)
    assert_allclose([mean.theta[0], mean.theta_std[0]], [y.mean(), stats.sem(y)])
    assert_allclose(peterka.fit_mean(y, 1 + x).theta, np.average(y, weights=1 + x))
    assert_allclose(peterka.fit_mean([4.0, 4.0, 4.0]).theta_std, 0, atol=1e-14)
    assert_allclose(peterka.fit_mean([0, 0, 0]).theta, 0)
    theta, cov = np.polyfit(x, y, 3, cov=True)
    fit = peterka.fit_polynomial(x, y, 3)
    assert_allclose(fit.theta[::-1], theta)
    assert_allclose(fit.cov[::-1, ::-1], cov)
    assert_allclose(peterka.fit_polynomial(1e9 + x, 3 + 2 * x, 1).theta[1], 2, rtol=1e-6)


@pytest.mark.parametrize("start", [0, 1e-14, 1, 1e4])
def test_a_parameter_whose_best_value_is_zero(start):
    level = y - sm.OLS(y, X).fit().params[1] * x
    fit = peterka.fit(line, x, level, [1, start])
    assert abs(fit.theta[1]) < 1e-10
    assert np.isnan(fit.amplification).all(axis=1).tolist() == [False, True]
    assert_allclose(fit.theta_std, sm.OLS(level, X).fit().bse, rtol=1e-8)


def test_amplification_is_missing_where_a_parameter_is_zero():
    fit = peterka.fit(line, x, y, [0, 1], prior_std=[0, None])
    assert np.isnan(fit.amplification[0]).all()
    assert_allclose(fit.amplification[1].sum(), 1)


@given(st.integers(-12, 12), st.integers(-12, 12))
def test_units_do_not_matter(y_power, x_power):
    measured, units = decay(x, [3, 0.7]) + noise, np.array([10.0**y_power, 10.0**-x_power])
    plain = peterka.fit(decay, x, measured, [1, 1])
    scaled = peterka.fit(decay, x / units[1], measured * units[0], units)
    assert_allclose(
        [scaled.theta, scaled.theta_std], np.array([plain.theta, plain.theta_std]) * units, rtol=1e-7
    )


def test_a_narrow_peak_far_from_zero():
    def peak(t, theta):
        return theta[0] * np.exp(-((t - theta[1]) ** 2))

    t = np.arange(21) / 4
    near, far = (peterka.fit(peak, t + t0, peak(t, [3, 2]) + noise, [1, t0 + 2.5]) for t0 in (0, 1.7e9))
    assert_allclose(far.theta - [0, 1.7e9], near.theta, rtol=1e-5)
    assert_allclose(far.theta_std, near.theta_std, rtol=1e-4)


def test_a_model_in_single_precision():
    measured = decay(x, [3, 0.7]) + noise
    rough = peterka.fit(lambda x, b: decay(x, b).astype(np.float32), x, measured, [1, 1])
    exact = peterka.fit(decay, x, measured, [1, 1])
    assert_allclose([rough.theta, rough.theta_std], [exact.theta, exact.theta_std], rtol=1e-3)


def test_a_prior_gives_the_closed_form_posterior():
    mean, cov = np.array([0.5, 2.5]), np.array([[0.01, 0.002], [0.002, 0.004]])
    for given_std in (0.1, None):
        fit = peterka.fit(line, x, y, [0, 0], noise_std=given_std, prior_mean=mean, prior_cov=cov)
        posterior = np.linalg.inv(np.linalg.inv(cov) + X.T @ X / fit.noise_std**2)
        assert_allclose(fit.cov, posterior, rtol=1e-6)
        assert_allclose(
            fit.theta, posterior @ (np.linalg.solve(cov, mean) + X.T @ y / fit.noise_std**2), rtol=1e-7
        )
    assert_allclose(fit.noise_std**2 * fit.dof, fit.residuals @ fit.residuals)
    assert len(x) - 2 < fit.dof < len(x)


def test_bounds_and_fixed_parameters_by_name():
    def strict(x, theta):
        assert theta[1] <= 1.5
        return line(x, theta)

    fit = peterka.fit(strict, x, y, {"offset": 0, "gain": 1}, bounds={"gain": (None, 1.5)})
    assert_allclose(fit.theta, [np.mean(y - 1.5 * x), 1.5])
    assert fit.at_bound.tolist() == [False, True]
    assert fit.interval()[1][1] == 1.5
    assert "gain" in fit.summary() and "at a bound" in fit.summary()
    fixed = peterka.fit(line, x, y, {"offset": 0, "gain": 1}, prior_mean={"gain": 2}, prior_std={"gain": 0})
    assert_allclose([fixed.theta, fixed.theta_std], [[np.mean(y - 2 * x), 2], [stats.sem(y - 2 * x), 0]])
    assert_allclose(peterka.fit_polynomial(x, y, 1, bounds=[None, (3, 4)]).theta, [np.mean(y - 3 * x), 3])


def test_trial_points_outside_the_domain_are_survived():
    fit = peterka.fit(lambda x, b: math.sqrt(b[0]) * x, x, 0.01 * x, [100])
    assert_allclose(fit.theta, 1e-4)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, b: b[0] + b[1] * b[2] * x,
        lambda x, b: b[0] + (b[1] + 1e6 * b[2]) * x,
        lambda x, b: b[0] + x * np.exp(b[1] - b[2]),
    ],
)
def test_aliased_parameters_are_named_and_missing(f):
    with pytest.warns(peterka.FitWarning, match="^the data do not identify b, c$"):
        fit = peterka.fit(f, x, y, {"a": 0, "b": 1, "c": 1})
    reference = sm.OLS(y, X).fit()
    assert_allclose(fit.theta, [reference.params[0], np.nan, np.nan])
    assert_allclose(fit.theta_std, [reference.bse[0], np.nan, np.nan])
    assert_allclose(fit.predict(x), reference.fittedvalues)
    with pytest.raises(ValueError, match="cannot be a prior"):
        fit.as_prior()


def test_too_few_measurements_and_unused_parameters():
    with pytest.warns(peterka.FitWarning, match=r"do not identify theta\[2\]$"):
        peterka.fit(line, x, y, [0, 0, 0])
    with pytest.warns(peterka.FitWarning, match=r"do not identify theta\[0\]$"):
        peterka.fit(lambda x, b: x, x, y, [1])
    with pytest.warns(peterka.FitWarning, match="give noise_std"):
        fit = peterka.fit(line, x[:2], y[:2], [0, 0])
    assert_allclose(fit.predict(x[:2]), y[:2])
    assert np.isnan(fit.theta_std).all()
    with pytest.warns(peterka.FitWarning, match="do not identify"):
        assert np.isnan(peterka.fit(line, [1], [2], [0, 0], noise_std=1).theta).all()


def test_a_fit_that_did_not_converge_says_so():
    with pytest.warns(peterka.FitWarning, match="did not converge"):
        assert not peterka.fit(decay, x, decay(x, [3, 0.7]) + noise, [100, -2], max_iterations=3).converged


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": lambda x, b: np.log(x - 1) * b[0]}, "f returned nan for measurement 0"),
        ({"f": lambda x, b: x[1:]}, r"f returned shape \(20,\)"),
        ({"f": lambda x, a, b: x}, "all parameters in theta"),
        ({"f": lambda x, b: None}, "f must return real numbers"),
        ({"f": lambda x, b: x * 1j}, "f must return real numbers"),
        ({"jacobian": lambda x, b: X.T}, "jacobian returned shape"),
        ({"jacobian": lambda x, b: X * np.nan}, "jacobian returned NaN"),
        ({"y": y * np.inf}, "y holds inf"),
        ({"y": y * np.nan}, "no measurement"),
        ({"start": [0, np.nan]}, "start must"),
        ({"weight": -x}, "weight must not be negative"),
        ({"weight": [1, 2]}, "weight must be one number or have shape"),
        ({"noise_std": 0}, "noise_std must be"),
        ({"noise_cov": np.ones((21, 21))}, "noise_cov must be positive definite"),
        ({"bounds": [(1, 2), None]}, r"theta\[0\] starts at 0, outside"),
        ({"bounds": {"gain": (0, 1)}}, "bounds names no parameter 'gain'"),
        ({"prior_mean": [1, 1]}, "prior_mean needs"),
        ({"prior_std": 0}, "every parameter is fixed"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        peterka.fit(**{"f": line, "x": x, "y": y, "start": [0, 0], **changes})


def test_a_model_cannot_change_the_data():
    def careless(x, theta):
        x *= theta[1]
        theta[1] = 0
        return theta[0] + x

    agree(peterka.fit(careless, x, y, [0, 1]), sm.OLS(y, X).fit())


@pytest.mark.parametrize("noise_std", [None, 0.1])
def test_a_fit_is_the_prior_of_a_streaming_polynomial(noise_std):
    first = peterka.fit_polynomial(x[:8], y[:8], 2, noise_std=noise_std)
    stream = peterka.Regression(3, forgetting=1.0, safeguards=False, **first.as_prior())
    stream.run(peterka.powers(x[8:], 2), y[8:])
    whole = peterka.fit_polynomial(x, y, 2, noise_std=noise_std)
    assert_allclose(stream.theta, whole.theta, rtol=1e-7)
    assert_allclose(stream.cov, whole.cov, rtol=1e-7)
