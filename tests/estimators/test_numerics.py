import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from peterka import ARMAX, ARX, Regression
from plants import P, lagged, least_squares, noise

EXACT = {"forgetting": 1.0, "safeguards": False}
NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]


@given(st.integers(1, 40), st.integers(1, 3), st.integers(0, 1000))
def test_regression_is_batch_least_squares(n, outputs, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3 * n + 5, n)) * 10.0 ** rng.integers(-3, 4, n)
    y, weights = rng.normal(size=(len(x), outputs)), rng.uniform(0.1, 10, len(x))
    reg = Regression(n, outputs, **EXACT)
    reg.run(x, y, weight=weights)
    theta, found = least_squares(x, y, weights), reg.values()
    errors = y - x @ theta.T
    noise_cov = errors.T * weights @ errors / (len(x) - n)
    cov = noise_cov[-1, -1] * np.linalg.inv(x.T * weights @ x)
    assert_array_equal(found["dof"], len(x) - n)
    assert_allclose(found["theta"], theta, rtol=1e-7)
    assert_allclose(found["noise_cov"], noise_cov, rtol=1e-7)
    assert_allclose(found["cov"][-1], cov, rtol=1e-6)
    assert_allclose(found["theta_std"][-1], np.sqrt(np.diag(cov)), rtol=1e-7)


@given(
    st.integers(0, 5),
    st.integers(0, 4),
    st.integers(0, 6),
    st.integers(1, 3),
    st.sampled_from([0.9, 0.99, 1]),
)
def test_arx_is_exponentially_weighted_least_squares(na, nb, delay, channels, forgetting):
    u, y = noise(900).reshape(-1, 3)[:, :channels], noise(600, 1).reshape(-1, 2)[:, :channels]
    est = ARX(na, nb, delay, channels, y.shape[1], forgetting=forgetting, safeguards=False)
    est.run(u, y)
    x, targets = lagged(u, y, na, nb, delay)
    assert_allclose(est.theta, least_squares(x, targets, forgetting ** np.arange(len(x))[::-1]), atol=1e-9)


def test_prediction_is_the_student_t_of_least_squares():
    u, y = P.simulate(30)
    est = ARX(1, 1, **EXACT)
    est.run(u, y)
    x, targets = lagged(u, y, 1, 1)
    theta, row = least_squares(x, targets), np.array([y[-1], u[-1], 1])
    scale = np.sqrt(np.sum((targets - x @ theta) ** 2) / 26 * (1 + row @ np.linalg.solve(x.T @ x, row)))
    assert est.dof == 26
    for level in 0.95, 0.5:
        assert_allclose(est.interval(level), stats.t.interval(level, 26, row @ theta, scale), rtol=1e-8)


@pytest.mark.parametrize("name", NIST)
def test_nist_certified_digits(data, name):
    lines = (data / "nist" / f"nist_{name}.dat").read_text().splitlines()
    certified = np.array([float(line.split()[1]) for line in lines[:60] if re.match(r"\s*B\d+\s", line)])
    table = np.loadtxt(lines[60:])
    x = np.vander(table[:, 1], len(certified), increasing=True)
    x = {"Long": np.c_[x[:, 0], table[:, 1:]], "NoIn": table[:, 1:]}.get(name[:4], x)
    reg = Regression(len(certified), **EXACT)
    for row, y in zip(x, table[:, 0], strict=True):
        reg.update(row, y)
    assert_allclose(reg.theta, certified, rtol=1e-6)


def test_hair_dryer_batch_coefficients(data):
    log = pd.read_csv(data / "plants" / "daisy_hair_dryer.csv")[:300]
    est = ARX(2, 2, 3, offset=False, **EXACT)
    est.run(log.u1 - log.u1.mean(), log.y1 - log.y1.mean())
    assert_allclose(est.theta, [1.273739, -0.393546, 0.066618, 0.044482], atol=1e-6)


def test_recursive_coefficients_agree_with_r(data):
    table = pd.read_csv(data / "reference" / "macrodata.csv")
    expected = pd.read_csv(data / "reference" / "macrodata_results_rls_R.csv")
    trace = Regression(2, **EXACT).run(np.c_[np.ones(len(table)), table.m1], table.cpi, keep="theta")
    assert_allclose(trace.theta[2:], expected[["beta1", "beta2"]], rtol=1e-7)


@pytest.mark.parametrize("settings", [EXACT, {}])
def test_large_offset_and_aliasing(settings):
    k, reg = np.arange(50), Regression(2, **settings)
    reg.run(np.c_[np.ones(50), 1e9 + k], 3 + 2 * k)
    assert reg.theta[1] == pytest.approx(2, rel=1e-6)
    x = np.array([5, 5, 5, 6, 7])
    theta = Regression(2, **settings).run(np.c_[np.ones(5), x], 1 + 2 * x, keep="theta").theta
    assert np.isnan(theta[:3]).all()
    assert_allclose(theta[3:], [[1, 2], [1, 2]])


def test_only_aliased_coefficients_are_unknown():
    a, b = noise(200), noise(200, 1)
    reg = Regression(4)
    reg.run(np.c_[a, b, 0.3 * a, np.ones(200)], a + 2 * b + 3 + 0.01 * noise(200, 2))
    assert_allclose(reg.theta, [np.nan, 2, np.nan, 3], atol=0.01)
    assert reg.predict([1, 1, 0.3, 1]) == pytest.approx(6, abs=0.01)
    assert np.isnan(reg.predict([1, 1, 1, 1]))


@pytest.mark.parametrize("model", [ARX, ARMAX])
@pytest.mark.parametrize(("u_scale", "u_shift", "y_scale", "y_shift"), [(1e-6, 0, 1e6, 0), (1, 50, 1, 1e5)])
def test_units_and_offsets_do_not_matter(model, u_scale, u_shift, y_scale, y_shift):
    u, y = P.simulate(2000)
    y[700] += 3
    plain, other = model(1, 1), model(1, 1)
    expected, found = plain.run(u, y), other.run(u * u_scale + u_shift, y * y_scale + y_shift)
    assert_array_equal(found.flags, expected.flags)
    assert_allclose(found.pred_std[20:] / y_scale, expected.pred_std[20:], rtol=1e-4)
    assert other.theta[0] == pytest.approx(plain.theta[0], rel=1e-6)
    assert other.theta[1] / (1 - other.theta[0]) * u_scale / y_scale == pytest.approx(2.5, rel=0.05)


def test_any_array_type_gives_the_same_and_is_left_alone():
    u, y = (np.round(10 * values) for values in P.simulate(100))
    expected = ARX().run(u, y).pred
    locked = y.copy()
    locked.flags.writeable = False
    for given_y in y.astype(int), y.astype(np.float32), locked, y.tolist(), y.repeat(2)[::2], pd.Series(y):
        assert_array_equal(ARX().run(u.astype(int)[:, None], given_y).pred, expected)
        est = ARX()
        assert_array_equal([est.step(a, b) for a, b in zip(u, given_y, strict=True)][:-1], expected[1:])
        assert_array_equal(given_y, y)


def test_errors_are_taken_before_learning():
    y = noise(5000)
    trace = Regression(10, forgetting=0.95).run(noise(50_000, 1).reshape(-1, 10), y)
    assert np.mean(trace.error[100:] ** 2) > 1.1 * y.var()


def test_noise_correlation_is_recovered():
    e = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 5000)
    u = noise(5000)
    est = ARX(outputs=2)
    est.run(u, np.c_[P.respond(u, e[:, 0]), 100 * P.respond(-u, e[:, 1])])
    cov = est.noise_cov
    assert cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]) == pytest.approx(0.8, abs=0.03)


def test_covariance_stays_sound_for_ten_million_samples():
    est, (u, y) = ARX(), P.simulate(100_000)
    for _ in range(100):
        est.run(u, y)
    assert_array_equal(est.cov, est.cov.T)
    assert np.linalg.eigvalsh(est.cov).min() > 0
    assert_allclose(est.theta, [0.8, 0, 0.5, 0, 0], atol=0.1)


def test_names():
    assert ARX(1, 1).names == ["y[t-1]", "u[t-1]", "1"]
    est = ARX(1, [2, 1], [0, 3], ["fuel", "air"], 2, offset=False)
    assert est.names == ["y1[t-1]", "y2[t-1]", "fuel[t]", "fuel[t-1]", "air[t-3]"]
    assert ARX(2, inputs=0).names == ["y[t-1]", "y[t-2]", "1"]
    assert ARMAX(1, 1, 1).names == ["y[t-1]", "u[t-1]", "e[t-1]", "1"]


def test_rows_that_are_not_learned():
    x, y = noise(200).reshape(-1, 2), noise(100, 1)
    learn = np.arange(100) % 3 > 0
    reg = Regression(2, **EXACT)
    trace = reg.run(x, y, learn=learn)
    assert_allclose(reg.theta, least_squares(x[learn], y[learn]))
    assert np.isfinite(trace.pred[5:]).all()
    before = reg.theta
    reg.freeze()
    reg.update([1.0, 2.0], 50.0)
    assert_array_equal(reg.theta, before)
    assert_allclose(reg.predict(x), x @ before)


@pytest.mark.parametrize("bad", [np.inf, -np.inf, 1e300, 10**400, "1", [1.0, 2.0], 1j])
@pytest.mark.parametrize("model", [ARX, ARMAX])
def test_bad_values_are_refused_and_change_nothing(model, bad):
    est, (u, y) = model(), P.simulate(50)
    est.run(u, y)
    before = pickle.dumps(est)
    for attempt in (
        lambda: est.step(1.0, bad),
        lambda: est.step(bad, 1.0),
        lambda: est.step(1.0, 1.0, t=bad),
        lambda: est.step(1.0, 1.0, weight=bad),
        lambda: est.observe(bad),
        lambda: est.run([1.0, 1.0], [1.0, bad]),
    ):
        with pytest.raises(ValueError, match=r"\b(u|y|t|weight)\b"):
            attempt()
    assert pickle.dumps(est) == before


SETTINGS = [
    {},
    {"delay": 0},
    {"delay": 3, "input_filter": 0.1},
    {"window": 40, "prior_std": 10, "bounds": {"y[t-1]": [0, 0.7]}},
    {"decimate": 3, "prefilter": 0.1},
    {"drift": 0.001, "incremental": True},
]


def troubled_log():
    u, y = P.simulate(400)
    y[[50, 120, 121]], y[200], u[250], u[300], y[320:340] = np.nan, 1e9, np.nan, 1e9, y[319]
    return u, y, np.arange(400) + 3.0 * (np.arange(400) > 150)


@pytest.mark.parametrize("settings", SETTINGS)
def test_step_run_and_split_samples_agree(settings):
    (u, y, t), (whole, stepped, split) = troubled_log(), (ARX(**settings) for _ in range(3))
    trace = whole.run(u, y, t, keep="theta")
    for k in range(len(y)):
        pred = stepped.step(u[k], y[k], t[k])
        split.observe(y[k], t[k])
        assert_array_equal(split.apply(u[k], t[k]), pred)
        assert_array_equal(stepped.theta, trace.theta[k])
        assert stepped.flag_bits == split.flag_bits == trace.flags[k]
    assert_array_equal(stepped.pred, whole.pred)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda est: pickle.loads(pickle.dumps(est))])
@pytest.mark.parametrize("est", [*(lambda s=s: ARX(**s) for s in SETTINGS), ARMAX, lambda: ARMAX(C=[1, 0.5])])
@pytest.mark.parametrize("stop", [0, 121, 200, 301])
def test_a_duplicate_goes_on_bit_for_bit(est, duplicate, stop):
    est, log = est(), troubled_log()
    est.run(*(column[:stop] for column in log))
    twin, rest = duplicate(est), [column[stop:] for column in log]
    expected, found = est.run(*rest), twin.run(*rest)
    for name in "pred", "pred_std", "flags":
        assert_array_equal(getattr(found, name), getattr(expected, name))
