import numpy as np
import pytest
from filterpy.kalman import KalmanFilter
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, signal, stats

from peterka import ARX, Regression
from plants import P, Plant, lagged, least_squares, noise, rms, signs

EXACT = {"forgetting": 1.0, "safeguards": False}


def problem(n, rows, seed):
    rng = np.random.default_rng(seed)
    x, root = rng.normal(size=(rows, n)), rng.normal(size=(n, n))
    return (
        x,
        x @ rng.normal(size=n) + 0.5 * rng.normal(size=rows),
        rng.normal(size=n),
        root @ root.T + 0.1 * np.eye(n),
    )


@given(st.integers(1, 10), st.integers(1, 30), st.integers(0, 1000))
def test_conjugate_prior_gives_the_batch_posterior_and_evidence(n, rows, seed):
    x, y, mean, cov = problem(n, rows, seed)
    reg = Regression(n, prior_mean=mean, prior_cov=cov, noise_std=0.7, noise_dof=5, **EXACT)
    reg.run(x, y)
    prior = 0.49 * np.linalg.inv(cov)
    theta = np.linalg.solve(prior + x.T @ x, prior @ mean + x.T @ y)
    level = (5 * 0.49 + np.sum((y - x @ theta) ** 2) + (theta - mean) @ prior @ (theta - mean)) / (5 + rows)
    assert_allclose(reg.theta, theta, atol=1e-8)
    assert reg.noise_cov == pytest.approx(level)
    assert_allclose(reg.cov, level * np.linalg.inv(prior + x.T @ x), atol=1e-8)
    evidence = stats.multivariate_t(x @ mean, 0.49 * np.eye(rows) + x @ cov @ x.T, 5).logpdf(y)
    assert reg.log_evidence == pytest.approx(evidence, abs=1e-6)


def test_evidence_without_a_prior_is_given_the_first_rows():
    x, y, *_ = problem(3, 200, 0)
    reg = Regression(3, **EXACT)
    reg.run(x, y)

    def log_integral(rows):
        from scipy.special import gammaln

        squares = np.sum((y[:rows] - x[:rows] @ least_squares(x[:rows], y[:rows])) ** 2)
        half = (rows - 3) / 2
        return (
            gammaln(half) - half * np.log(np.pi * squares) - np.linalg.slogdet(x[:rows].T @ x[:rows])[1] / 2
        )

    assert reg.log_evidence == pytest.approx(log_integral(200) - log_integral(4), abs=1e-6)


@pytest.mark.parametrize("forgetting", [1.0, 0.9])
def test_prior_is_combined_at_the_present_noise_and_never_eroded(forgetting):
    x, y, mean, _ = problem(3, 300, 1)
    reg = Regression(3, prior_mean=mean, prior_std=[0.05, None, 1], forgetting=forgetting, safeguards=False)
    reg.run(x, y)
    prior, weighted = reg.noise_cov * np.diag([400, 0, 1]), x.T * forgetting ** np.arange(300)[::-1]
    assert_allclose(reg.theta, np.linalg.solve(prior + weighted @ x, prior @ mean + weighted @ y))
    assert reg.theta_std[0] < 0.05


def test_prior_alone_predicts():
    reg = Regression(1, prior_std=1, noise_std=15**0.5, noise_dof=np.inf)
    assert reg.predict(1) == 0
    assert reg.pred_std == pytest.approx(4)
    assert_allclose(Regression(2, prior_mean=[1, 2], prior_std=3).theta_std, 3)


def test_fixed_parameter():
    u, y = P.simulate(300)
    est = ARX(1, 1, prior_mean={"y[t-1]": 0.75}, prior_std={"y[t-1]": 0}, **EXACT)
    est.run(u, y)
    x, targets = lagged(u, y, 1, 1)
    rest = targets - 0.75 * x[:, 0]
    assert est.theta[0] == 0.75 and est.theta_std[0] == 0
    assert_allclose(est.theta[1:], least_squares(x[:, 1:], rest))
    assert est.noise_cov == pytest.approx(np.sum((rest - x[:, 1:] @ est.theta[1:]) ** 2) / 297)


def test_singular_prior_ties_parameters():
    x, y, *_ = problem(2, 50, 2)
    reg = Regression(2, prior_cov=[[1, 1], [1, 1]], noise_std=1, **EXACT)
    reg.run(x, y)
    assert_allclose(reg.theta, x.sum(1) @ y / (1 + x.sum(1) @ x.sum(1)))


def test_a_prior_for_each_output():
    est = ARX(0, 1, outputs=2, offset=False, prior_mean={"y1": [1], "y2": [2]}, prior_std=[[0], [5]])
    assert_allclose(est.theta, [[1], [2]])
    assert_allclose(est.theta_std, [[0], [5]])


def test_bound_is_met_by_projection():
    reg = Regression(2, prior_mean=[-1, 1], prior_cov=[[1, 0.5], [0.5, 1]], bounds={"x1": [0, None]})
    assert_allclose(reg.theta, [0, 1.5], atol=1e-12)
    assert reg.predict([1, 1]) == pytest.approx(1.5)


@given(st.integers(1, 12), st.integers(0, 1000))
def test_bounds_give_bounded_least_squares(n, seed):
    x, y, _, mixing = problem(n, 3 * n + 5, seed)
    reg = Regression(n, bounds={name: [-0.02, 0.05] for name in Regression(n).names}, **EXACT)
    reg.run(x @ mixing, y)
    assert_allclose(reg.theta, optimize.lsq_linear(x @ mixing, y, (-0.02, 0.05), "bvls", 1e-14).x, atol=1e-7)


def test_drift_is_the_kalman_filter():
    x, y, mean, cov = problem(4, 100, 3)
    drift = np.array([0.1, 0, 0.02, 0.3])
    reg = Regression(
        4, drift=drift, prior_mean=mean, prior_cov=cov, noise_std=0.5, noise_dof=np.inf, safeguards=False
    )
    peer = KalmanFilter(4, 1)
    peer.x, peer.P, peer.Q, peer.R = mean, cov, np.diag(drift**2), 0.25
    for row, value in zip(x, y, strict=True):
        reg.update(row, value)
        peer.update(value, H=row[None])
        peer.predict()
    assert_allclose(reg.theta, peer.x)
    assert_allclose(reg.cov, peer.P, atol=1e-10)


def test_drift_follows_a_walking_gain():
    u, gain = signs(5000), 1 + np.cumsum(0.01 * noise(5000, 1))
    y = P.respond(u * gain, 0.1 * noise(5000))
    assert rms(ARX(1, 1, drift={"u[t-1]": 0.005}).run(u, y).error[200:]) < 0.106


@pytest.mark.parametrize("after", [0, 1, 37])
def test_window_is_batch_least_squares_also_after_a_huge_value(after):
    u, y = P.simulate(1_000_000 if after == 0 else 1000)
    y[-103 - after], u[-150 - after] = 1e12, -1e9
    est = ARX(window=100, safeguards=False)
    est.run(u, y)
    x, targets = lagged(u[-102:], y[-102:], 2, 2)
    assert_allclose(est.theta, least_squares(x, targets), atol=1e-9)
    assert est.noise_cov == pytest.approx(np.sum((targets - x @ est.theta) ** 2) / 95)
    assert est.dof == 95


def test_window_with_safeguards_follows_a_change():
    u = signs(3000)
    y = P.respond(u * np.repeat([1, 4], [2500, 500]), 0.1 * noise(3000))
    y[1000] = 1e9
    trace = ARX(window=2000).run(u, y)
    assert rms(trace.error[1001:2500]) < 0.105 and rms(trace.error[2700:]) < 0.115


def test_incremental_is_least_squares_on_differences():
    u = signs(2000)
    y = 100 + P.respond(u, np.cumsum(0.1 * noise(2000)))
    est = ARX(1, 1, incremental=True, **EXACT)
    trace = est.run(u, y)
    assert est.names == ["y[t-1]", "u[t-1]"]
    assert_allclose(est.theta, least_squares(*lagged(np.diff(u), np.diff(y), 1, 1, constant=False)))
    assert rms(trace.error[100:]) < 0.105


def test_drifting_offset_keeps_load_changes_out_of_the_parameters():
    u, y = P.simulate(6000)
    y += P.respond(0 * u, np.cumsum(0.02 * noise(6000, 1)))
    est = ARX(1, 1, offset="drifting")
    trace = est.run(u, y)
    assert_allclose(est.theta[:2], [0.8, 0.5], atol=0.02)
    assert rms(trace.error[500:]) < 0.116


def test_prefilter_is_least_squares_on_filtered_rows():
    u, y = Plant(noise=0).simulate(3000, u=signs(150).repeat(20))
    y += 0.2 * noise(3000)
    est = ARX(1, 1, prefilter=2, sample_time=0.01, **EXACT)
    est.run(u, y)
    low_pass = signal.butter(2, 2, fs=100)
    assert_allclose(
        est.theta,
        least_squares(*(signal.lfilter(*low_pass, a, axis=0) for a in lagged(u, y, 1, 1))),
        atol=1e-8,
    )
    guarded, unfiltered = ARX(1, 1, prefilter=0.02), ARX(1, 1)
    guarded.run(u, y), unfiltered.run(u, y)
    assert abs(guarded.theta[0] - 0.8) < 0.01 < 0.02 < abs(unfiltered.theta[0] - 0.8)


def test_input_filter_is_a_first_order_lag():
    u, pole = signs(500), np.exp(-2 * np.pi * 0.02)
    smooth = signal.lfilter([1 - pole], [1, -pole], u, zi=[pole * u[0]])[0]
    y = P.respond(smooth, 0.01 * noise(500))
    assert_allclose(
        ARX(input_filter=0.02, **EXACT).run(u, y).pred, ARX(**EXACT).run(smooth, y).pred, atol=1e-7
    )


def test_decimate_learns_the_slow_model_and_predicts_every_sample():
    u, y = Plant((0.98,), (0.05,), 0.01).simulate(5000, u=signs(500).repeat(10))
    est = ARX(1, 1, decimate=10, **EXACT)
    trace = est.run(u, y)
    assert_allclose(est.theta, least_squares(*lagged(u[::10], y[::10], 1, 1)), atol=1e-9)
    assert rms(trace.error[500:]) < 0.04


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"na": -1}, "na"),
        ({"nb": [1, 2]}, "nb"),
        ({"forgetting": 1.5}, "forgetting"),
        ({"forgetting": 0.9, "window": 100}, "window"),
        ({"window": 3}, "window"),
        ({"offset": "drift"}, "offset"),
        ({"prior_std": {"y[t-9]": 1}}, r"y\[t-9\]"),
        ({"prior_std": [1, 2]}, "prior_std"),
        ({"prior_std": -1}, "prior_std"),
        ({"prior_mean": {"1": 3}}, "prior_std"),
        ({"prior_cov": -np.eye(5)}, "prior_cov"),
        ({"noise_dof": 3}, "noise_std"),
        ({"bounds": {"1": [2, 1]}}, "bounds"),
        ({"bounds": {"1": [1, 2]}, "prior_std": {"1": 0}}, "bounds"),
        ({"prefilter": 20}, "prefilter"),
        ({"valid": {"z": [0, 1]}}, "'z'"),
        ({"na": 4000, "outputs": 1000}, "parameters"),
        ({"inputs": ["a"], "outputs": ["a"]}, "same name"),
    ],
)
def test_bad_arguments_are_named(arguments, named):
    with pytest.raises(ValueError, match=named):
        ARX(**arguments)
