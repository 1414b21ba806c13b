"""The linear filter and smoother, against peers, dense solves and published figures."""

import numpy as np
import pytest
import scipy.linalg
import scipy.stats
from filterpy.kalman import KalmanFilter
from numpy.testing import assert_allclose

from peterka import Flag, Kalman
from state_space import in_statsmodels, random_system, simulate

KEEP = ("state", "state_cov")
SHAPES = [
    {"n": 1, "m": 1, "p": 0},
    {"n": 4, "m": 2, "p": 1},
    {"n": 2, "m": 5, "p": 3, "feedthrough": True},
    {"n": 7, "m": 3, "p": 2, "rank": 2},
    {"n": 19, "m": 10, "p": 1},
    {"n": 41, "m": 3, "p": 1, "rank": 6},
]


def test_a_missing_sensor_is_left_out():
    kf = Kalman(A=1, C=[[1], [1]], Q=0, R=1, x0=0, P0=1)
    kf.step(None, [2, None])
    assert (kf.state, kf.state_cov, kf.flags) == ([1], [[0.5]], ["missing"])


def test_nearly_equal_precise_sensors():
    kf = Kalman(A=np.eye(3), C=[[1, 1, 1], [1, 1, 1 + 1e-9]], Q=0, R=1e-18, x0=[0, 0, 0], P0=1)
    kf.step(None, [0, 0])
    assert_allclose(kf.state_cov.diagonal(), [0.625, 0.625, 0.5], rtol=1e-6)


def test_the_predictive_deviation_holds_both_variances():
    assert Kalman(A=1, C=1, Q=0, R=15, x0=0, P0=1).pred_std == 4


def test_two_exact_sensors_of_one_state():
    kf = Kalman(A=np.eye(2), C=[[0.3, 0.7], [0.9, 2.1]], Q=1, R=0, x0=[0, 0], P0=1)
    kf.step(None, [0.58, 1.74])
    assert_allclose(kf.state, [0.3, 0.7])


def test_the_nile(data):
    flow = np.loadtxt(data / "reference" / "nile.csv", delimiter=",", skiprows=1)[:, 1]
    kf = Kalman(A=1, C=1, Q=1469.1, R=15099)
    total = kf.run(None, flow, keep="log_likelihood").log_likelihood
    assert total[-1] - total[0] == pytest.approx(-632.5456, abs=1e-4)
    assert kf.pred == pytest.approx(798.370, abs=1e-3)


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("shape", SHAPES)
def test_filter_and_smoother_agree_with_statsmodels(shape, missing):
    system = random_system(1, **shape)
    U, Y, _ = simulate(system, 600, missing=missing)
    theirs = in_statsmodels(system, U, Y, tolerance=0).smooth()
    kf = Kalman(**system)
    trace, smoothed = kf.run(U, Y, keep=KEEP), kf.smooth(U, Y)
    close = {"rtol": 1e-9, "atol": 1e-9}
    assert_allclose(trace.state, theirs.filtered_state.T, **close)
    assert_allclose(trace.state_cov, theirs.filtered_state_cov.T, **close)
    assert_allclose(trace.pred.reshape(Y.shape), theirs.forecasts.T, **close)
    assert_allclose(trace.pred_std.reshape(Y.shape) ** 2, theirs.forecasts_error_cov.diagonal(), **close)
    assert_allclose([kf.log_likelihood, smoothed.log_likelihood], theirs.llf, **close)
    assert_allclose(smoothed.state, theirs.smoothed_state.T, **close)
    assert_allclose(smoothed.state_cov, theirs.smoothed_state_cov.T, **close)


def test_filter_and_smoother_agree_with_filterpy():
    system = random_system(2, p=0)
    _, Y, _ = simulate(system, 200)
    Y[::7] = np.nan
    peer = KalmanFilter(4, 2)
    peer.F, peer.H, peer.Q, peer.R, peer.x, peer.P = (system[key] for key in ("A", "C", "Q", "R", "x0", "P0"))
    means, covs = [], []
    for y in Y:
        peer.update(None if np.isnan(y[0]) else y)
        means.append(peer.x.copy()), covs.append(peer.P.copy())
        peer.predict()
    kf = Kalman(**system)
    assert_allclose(kf.run(None, Y, keep=KEEP).state, means, atol=1e-10)
    means, covs, *_ = peer.rts_smoother(np.array(means), np.array(covs))
    assert_allclose(kf.smooth(None, Y).state, means, atol=1e-10)
    assert_allclose(kf.smooth(None, Y).state_cov, covs, atol=1e-10)


@pytest.mark.parametrize("vague", [1e12, 1e20])
def test_a_vague_prior_over_many_states_gives_least_squares(vague):
    rng = np.random.default_rng(0)
    A, C = np.linalg.qr(rng.normal(size=(21, 21)))[0], rng.normal(size=(3, 21))
    design = np.vstack([C @ np.linalg.matrix_power(A, k) for k in range(-59, 1)])
    y = design @ rng.normal(size=21) + rng.normal(size=len(design))
    kf = Kalman(A=A, C=C, Q=0, R=1, P0=vague, safeguards=False)
    kf.run(None, y.reshape(-1, 3))
    assert_allclose(kf.state, np.linalg.lstsq(design, y)[0], atol=1e-15 * vague**0.5)
    assert_allclose(kf.state_cov, np.linalg.inv(design.T @ design), atol=1e-15 * vague**0.5)


def test_smoothing_with_no_process_noise_and_no_prior_is_least_squares():
    A, C = np.array([[1, 1, 0], [0, 1, 0], [0, 0, 0.5]]), np.array([[1.0, 0, 1]])
    design = np.vstack([C @ np.linalg.matrix_power(A, k) for k in range(300)])
    y = design @ [5, -0.1, 3] + np.random.default_rng(0).normal(size=300)
    smoothed = Kalman(A=A, C=C, Q=0, R=1).smooth(None, y)
    assert_allclose(smoothed.state[0], np.linalg.lstsq(design, y)[0], rtol=1e-7)
    assert_allclose(smoothed.state_cov[0], np.linalg.inv(design.T @ design), rtol=1e-7)


def test_the_steady_state_is_what_the_filter_reaches():
    system = random_system(3)
    kf = Kalman(**system)
    U, Y, _ = simulate(system, 500)
    kf.run(U, Y)
    steady, before, error = kf.steady_state(), kf.state, np.array([0.5, -0.25])
    kf.step([0], kf.pred + error)
    assert_allclose(kf.state - system["A"] @ before - system["B"] @ U[-1], kf.steady_gain @ error)
    assert_allclose(kf.state_cov, steady["state_cov"])
    assert_allclose(kf.pred_std**2, steady["noise_cov"].diagonal())
    with pytest.raises(ValueError, match="no steady state"):
        Kalman(A=np.diag([1.5, 0.5]), C=[0, 1], Q=1, R=1).steady_state()


def test_a_weight_divides_the_noise_covariance():
    system = random_system(4)
    U, Y, _ = simulate(system, 300)
    weighted, noisy = Kalman(**system), Kalman(**system | {"R": 4 * system["R"]})
    weighted.run(U, Y, weight=0.25), noisy.run(U, Y)
    assert_allclose(weighted.state, noisy.state)
    assert_allclose(weighted.state_cov, noisy.state_cov)


@pytest.mark.parametrize("lost", [1, 2, 37])
@pytest.mark.parametrize("innovations", [False, True])
def test_a_gap_is_missing_rows_under_a_held_input(lost, innovations):
    system = random_system(5)
    U, Y, _ = simulate(system, 150)
    U[100 : 100 + lost], Y[100 : 100 + lost] = U[99], np.nan
    if innovations:
        system |= {"K": Kalman(**system).steady_state()["K"], "Q": None}
    present = ~np.isnan(Y[:, 0])
    whole = Kalman(**system).run(U, Y, keep=KEEP)
    gappy = Kalman(**system).run(U[present], Y[present], t=0.1 * np.flatnonzero(present), keep=KEEP)
    assert list(np.flatnonzero(gappy.flags & Flag.GAP)) == [100]
    assert_allclose(gappy.state, whole.state[present], atol=1e-9)
    assert_allclose(gappy.pred_std, whole.pred_std[present], atol=1e-9)


def van_loan(A, B, Q, seconds):
    n, p = B.shape
    moves = scipy.linalg.expm(seconds * np.block([[A, B], [np.zeros((p, n + p))]]))
    noise = scipy.linalg.expm(seconds * np.block([[-A, Q], [0 * A, A.T]]))
    return moves[:n, :n], moves[:n, n:], moves[:n, :n] @ noise[:n, n:]


def test_continuous_time_is_exact_on_uneven_stamps():
    system = random_system(6)
    system["A"] -= np.eye(4)
    rng = np.random.default_rng(0)
    t, U, Y = np.cumsum(rng.uniform(0.01, 2, 30)), rng.normal(size=(30, 1)), rng.normal(size=(30, 2))
    peer = KalmanFilter(4, 2)
    peer.H, peer.R, peer.x, peer.P = (system[key] for key in ("C", "R", "x0", "P0"))
    trace = Kalman(**system, continuous=True, safeguards=False).run(U, Y, t=t, keep=KEEP)
    for k in range(30):
        if k:
            F, B, Q = van_loan(system["A"], system["B"], system["Q"], t[k] - t[k - 1])
            peer.predict(U[k - 1], B, F, Q)
        peer.update(Y[k])
        assert_allclose(trace.state[k], peer.x, atol=1e-11)
        assert_allclose(trace.state_cov[k], peer.P, atol=1e-11)


def test_a_stiff_model_keeps_its_slow_mode():
    rates = np.array([1e9, 1e-3])
    kf = Kalman(A=-np.diag(rates), C=np.eye(2), Q=1, R=0, x0=[1, 1], P0=0, continuous=True, sample_time=100)
    kf.step(None, None)
    assert_allclose(kf.pred, np.exp(-100 * rates), rtol=1e-12)
    assert_allclose(kf.pred_std**2, -np.expm1(-200 * rates) / (2 * rates), rtol=1e-12)


def test_continuous_time_needs_a_time():
    system = random_system(6)
    kf = Kalman(**system, continuous=True)
    with pytest.raises(ValueError, match="sample_time"):
        kf.step(0, [0, 0])
    assert np.isnan(kf.step(0, [0, 0], t=0.0)).all()
    assert np.isfinite(kf.step(0, [0, 0], t=0.5)).all()
    A, B, Q = van_loan(system["A"], system["B"], system["Q"], 0.5)
    assert_allclose(kf.steady_gain, Kalman(**system | {"A": A, "B": B, "Q": Q}).steady_gain)


def test_the_innovation_form_of_one_output_is_the_conjugate_posterior():
    A, C, K, P0 = np.array([[0.7, 1], [0.1, 0]]), np.array([[1.0, 0]]), np.array([[1.2], [0.1]]), np.eye(2)
    powers = [C @ np.linalg.matrix_power(A, k) for k in range(40)]
    shocks = scipy.linalg.toeplitz([1, *((row @ K).item() for row in powers[:-1])], np.zeros(40))
    shape = np.vstack(powers) @ P0 @ np.vstack(powers).T + shocks @ shocks.T
    y = 3 * np.linalg.cholesky(shape) @ np.random.default_rng(0).normal(size=40)
    kf = Kalman(A=A, C=C, K=K, R=1, noise_dof=4, P0=P0, forgetting=1.0, safeguards=False)
    kf.run(None, y)
    assert kf.dof == 44
    assert kf.noise_cov == pytest.approx((4 + y @ np.linalg.solve(shape, y)) / 44)
    assert kf.log_likelihood == pytest.approx(scipy.stats.multivariate_t(shape=shape, df=4).logpdf(y))


def vector_armax(count, scale=(1.0, 1.0)):
    """y(t) = A1 y(t-1) + B1 u(t-1) + e(t) + C1 e(t-1), and its innovation form."""
    A1, B1, C1 = (
        np.array([[0.7, 0.1], [-0.2, 0.5]]),
        np.array([[1.0], [0.5]]),
        np.array([[0.5, 0.3], [0, -0.4]]),
    )
    rng = np.random.default_rng(0)
    U, E = rng.normal(size=(count, 1)), rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], count)
    Y = E.copy()
    for k in range(1, count):
        Y[k] += A1 @ Y[k - 1] + B1 @ U[k - 1] + C1 @ E[k - 1]
    return {"A": A1, "B": B1, "C": np.diag(scale), "K": (A1 + C1) / scale}, U, Y * scale, E * scale


@pytest.mark.parametrize("scale", [(1.0, 1.0), (1e-6, 1e6)])
def test_a_known_matrix_c_goes_through_the_innovation_form(scale):
    model, U, Y, E = vector_armax(4000, scale)
    kf = Kalman(**model)
    assert np.isnan(kf.pred_std).all()
    trace = kf.run(U, Y)
    assert_allclose(trace.error[100:] / scale, E[100:] / scale, atol=1e-6)
    assert 0.94 < np.mean((trace.lo < Y) & (trace.hi > Y)) < 0.96
    assert kf.noise_cov[0, 1] / np.sqrt(kf.noise_cov.diagonal().prod()) == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("quantum", [1e-9, 2.0])
@pytest.mark.parametrize("where", [0, 1])
def test_a_slow_innovation_form_forgets_a_spike_from_before_it_knew_the_noise(where, quantum):
    y = quantum * np.round(np.random.default_rng(0).normal(0, 1, (200, 2)) / quantum)
    y[where, 0] = -9999
    trace = Kalman(A=np.eye(2), C=np.eye(2), K=0.01 * np.eye(2)).run(None, y)
    assert np.abs(trace.pred[50:]).max() < 1
    assert_allclose(trace.pred_std[-1], y[2:].std(0), rtol=0.3)


def test_the_innovation_form_goes_on_with_one_output():
    model, U, Y, _ = vector_armax(3000)
    Y[:, 1] = np.nan
    trace = Kalman(**model).run(U, Y)
    assert 0.93 < np.mean(((trace.lo < Y) & (trace.hi > Y))[100:, 0]) < 0.97


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"A": np.ones((4, 3))}, "A must be square"),
        ({"A": np.full((4, 4), np.nan)}, "A must have no missing"),
        ({"B": np.ones((3, 1))}, "B must have shape"),
        ({"C": np.ones((2, 3))}, "C must have shape"),
        ({"C": None}, "C is needed"),
        ({"D": np.ones((2, 2))}, "D must have shape"),
        ({"Q": np.triu(np.ones((4, 4)))}, "Q must be symmetric"),
        ({"R": [[1, 2], [2, 1]]}, "R must be positive"),
        ({"R": None}, "R is needed"),
        ({"P0": -1}, "P0 must be positive"),
        ({"x0": [1, 2]}, "x0 must have shape"),
        ({"K": np.ones((4, 2))}, "Q or K"),
        ({"K": np.ones((2, 4)), "Q": None}, "K must have shape"),
        ({"forgetting": 0.9}, "needs K"),
        ({"outputs": ["only"]}, "outputs gives 1, but C has 2"),
        ({"valid": {"z": [0, 1]}}, "no channel 'z'"),
        ({"sample_time": 0}, "sample_time"),
    ],
)
def test_a_bad_model_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        Kalman(**random_system(0) | change)


def test_a_continuous_model_goes_live_on_another_clock():
    live, steady = (Kalman(A=-0.1, C=1, Q=1, R=1, continuous=True, sample_time=1) for _ in range(2))
    for each in (live, steady):
        each.run(None, [1.0, 2.0], t=[500, 501])
    live.forget_time()
    assert live.step(None, 3.0, t=7) == steady.step(None, 3.0, t=1501)
