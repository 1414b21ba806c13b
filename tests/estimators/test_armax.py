import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.signal import lfilter

from peterka import ARMAX, ARX
from plants import P, coverage, lagged, noise, rms, signs

SEEDS = pytest.mark.parametrize("seed", range(4))


@pytest.mark.parametrize("c", [[1, 0.3], [1, -1], [1, -1.2, 0.5], [1, 0, 0, 1]])
@pytest.mark.parametrize("lost", [[], [20]])
def test_known_c_is_generalised_least_squares_from_the_start(c, lost):
    u = noise(60, 1)
    y = P.respond(u, lfilter(c, 1, 0.1 * noise(60)))
    y[lost] = np.nan
    trace = ARMAX(1, 1, C=c, forgetting=1.0, safeguards=False).run(u, y, keep=("theta", "cov"))
    x, targets = lagged(u, y, 1, 1)
    covariance = toeplitz(np.r_[np.correlate(c, c, "full")[len(c) - 1 :], np.zeros(60)])
    for k in range(4, 60):
        rows = np.flatnonzero(~np.isnan(x.sum(1) + targets)[:k])
        precision = np.linalg.inv(covariance[np.ix_(rows, rows)])
        information = x[rows].T @ precision @ x[rows]
        theta = np.linalg.solve(information, x[rows].T @ precision @ targets[rows])
        errors = targets[rows] - x[rows] @ theta
        level = errors @ precision @ errors / (len(rows) - 3)
        assert_allclose(trace.theta[k], theta, atol=1e-8)
        assert_allclose(trace.cov[k], level * np.linalg.inv(information), rtol=1e-6, atol=1e-12)


@SEEDS
@pytest.mark.parametrize("c", [0.3, -0.7, 0.95])
def test_c_is_learned(c, seed):
    u = signs(5000, seed)
    y = P.respond(u, lfilter([1, c], 1, 0.5 * noise(5000, seed)))
    est = ARMAX(1, 1, 1)
    trace = est.run(u, y)
    assert_allclose(est.theta[:3], [0.8, 0.5, c], atol=0.06)
    assert 0.935 < coverage(trace, slice(500, None)) < 0.965
    assert rms(trace.error[500:]) < 0.52


def test_arx_is_biased_by_coloured_noise_and_says_so():
    u = signs(5000)
    y = P.respond(u, lfilter([1, -0.7], 1, 0.5 * noise(5000)))
    arx, armax = ARX(1, 1), ARMAX(1, 1, 1)
    arx.run(u, y), armax.run(u, y)
    assert abs(arx.theta[0] - 0.8) > 0.1 and "correlated" in arx.flags
    assert_allclose(armax.theta[:2], [0.8, 0.5], atol=0.05)
    assert armax.flags == []


@SEEDS
def test_learned_c_stays_stable(seed):
    u = signs(3000, seed)
    y = P.respond(u, lfilter([1, -2, 1], 1, 0.1 * noise(3000, seed)))
    theta = ARMAX(1, 1, 2).run(u, y, keep="theta").theta
    assert max(np.abs(np.roots([1, *row[2:4]])).max() for row in theta[50::10]) < 1


@SEEDS
def test_orders_that_are_too_high_do_no_harm(seed):
    trace = ARMAX(2, 2, 1).run(*P.simulate(30_000, seed))
    assert rms(trace.error[100:]) < 0.102 and np.abs(trace.error[100:]).max() < 0.6


@SEEDS
def test_arma(seed):
    est = ARMAX(2, nc=1, inputs=0)
    est.run(None, lfilter([1, 0.5], [1, -1.2, 0.6], noise(6000, seed)))
    assert_allclose(est.theta[:3], [1.2, -0.6, 0.5], atol=0.08)


@SEEDS
def test_output_error(seed):
    u, est = signs(6000, seed), ARMAX(0, 2, 0, nf=2)
    est.run(u, 10 + lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + noise(6000, seed))
    assert est.names == ["u[t-1]", "u[t-2]", "w[t-1]", "w[t-2]", "1"]
    assert_allclose(est.theta[:4], [1, 0.5, 1.5, -0.7], atol=0.06)


@SEEDS
def test_box_jenkins(seed):
    u, est = signs(8000, seed), ARMAX(0, 1, 1, nd=1, nf=1)
    trace = est.run(u, lfilter([0, 1], [1, -0.5], u) + lfilter([1, 0.4], [1, -0.9], 0.3 * noise(8000, seed)))
    assert_allclose(est.theta[:4], [1, 0.5, 0.4, 0.9], atol=0.06)
    assert rms(trace.error[1000:]) < 0.31


def test_one_polynomial_per_output_through_faults():
    u = signs(6000)
    y = np.column_stack(
        [P.respond(u, lfilter([1, c], 1, 0.3 * noise(6000, k))) for k, c in enumerate([0.6, -0.5])]
    )
    y[1000::97, 0], y[3000, 1] = np.nan, 1e9
    est = ARMAX(1, 1, 1, outputs=2)
    est.run(u, y)
    assert_allclose(est.theta[:, :4], [[0.8, 0, 0.5, 0.6], [0, 0.8, 0.5, -0.5]], atol=0.08)


@pytest.mark.parametrize("c", [[2, 1], [1, 3], [], [[1, 0], [0, 1]], [1, np.nan]])
def test_unusable_c(c):
    with pytest.raises(ValueError, match=r"^C "):
        ARMAX(C=c)
