from itertools import combinations, combinations_with_replacement

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import peterka

pytestmark = pytest.mark.filterwarnings("error")

GRID = np.linspace(-1, 1, 41)
FAST, SLOW = {"y[t-1]": 0.1, "u[t-1]": 0.9}, {"y[t-1]": 0.98, "u[t-3]": 0.02}


def quadratic(x, theta):
    return theta[0] + theta[1] * x + theta[2] * x**2


def decay(t, theta):
    return theta[0] * np.exp(-theta[1] * t)


def test_the_planned_covariance_matches_a_monte_carlo_run():
    t, truth, rng = np.linspace(0, 4, 8), [3, 0.7], np.random.default_rng(0)
    planned = peterka.planned_covariance(decay, t, truth, noise_std=0.02)
    fits = [peterka.fit(decay, t, rng.normal(decay(t, truth), 0.02), truth).theta for _ in range(400)]
    assert_allclose(np.cov(np.transpose(fits)), planned, rtol=0.2)
    assert_allclose(peterka.fit(decay, t, decay(t, truth), truth, noise_std=0.02).cov, planned)


def test_a_plan_that_identifies_too_little():
    assert_allclose(np.diag(peterka.planned_covariance(quadratic, [-1, 1], [1, 1, 1])), [np.nan, 0.5, np.nan])
    with pytest.raises(ValueError, match=r"2 measurement\(s\) cannot identify"):
        peterka.best_measurements(quadratic, GRID, [1, 1, 1], 2)
    with pytest.raises(ValueError, match=r"the candidates cannot identify theta\[0\], theta\[2\]"):
        peterka.best_measurements(quadratic, [-1, 1], [1, 1, 1], 6)


@pytest.mark.parametrize(("criterion", "counts"), [("D", (1, 1, 1)), ("D", (4, 4, 4)), ("A", (2, 4, 2))])
def test_the_known_optima_of_a_quadratic(criterion, counts):
    design = peterka.best_measurements(quadratic, GRID, [0, 0, 0], sum(counts), criterion)
    assert_allclose(design.x, np.repeat([-1, 0, 1], counts))


def test_a_decay_is_best_measured_at_once_and_after_one_time_constant():
    assert_allclose(peterka.best_measurements(decay, np.arange(0, 5000.0, 10), [1e-6, 1e-3], 2).x, [0, 1000])


@pytest.mark.parametrize("criterion", ["D", "A"])
@pytest.mark.parametrize("repeats", [True, False])
@pytest.mark.parametrize("outputs", [1, 2])
def test_the_exchange_finds_what_an_exhaustive_search_finds(criterion, repeats, outputs):
    candidates = np.random.default_rng(outputs).normal(size=(10, outputs, 3)) * [1, 10, 0.3]
    loss = np.linalg.det if criterion == "D" else np.trace
    choices = (combinations_with_replacement if repeats else combinations)(candidates, 4)
    best = min(loss(np.linalg.inv(np.vstack(c).T @ np.vstack(c) / 4 + np.eye(3) / 9)) for c in choices)
    design = peterka.best_measurements(
        np.matmul, candidates, [1, 1, 1], 4, criterion, repeats=repeats, noise_std=2, prior_std=3
    )
    assert_allclose(loss(design.cov), best, rtol=1e-6)


def test_a_prbs_is_binary_held_and_white():
    u = peterka.prbs(255 * 3, (20, 60), hold=3)
    assert set(u) == {20, 60}
    assert (u.reshape(-1, 3) == u[::3, None]).all()
    signs = (u[::3] - 40) / 20
    assert {signs @ np.roll(signs, lag) for lag in range(1, 255)} == {-1}
    pair = peterka.prbs(1023, [(-1, 1), (0, 5)])
    assert abs(np.corrcoef(pair.T)[0, 1]) < 0.01


def test_a_multisine_fills_its_band_and_limits_with_a_low_peak():
    u = peterka.multisine(1000, (2, 4), band=(0.01, 0.1))
    assert (u.min(), u.max()) == (2, 4)
    spectrum = np.abs(np.fft.rfft(u - u.mean()))
    assert_allclose(spectrum, spectrum[10] * np.isin(np.arange(501), range(10, 101)), atol=1e-9)
    assert 1 / u.std() < 1.6


@pytest.mark.parametrize("kind", ["prbs", "multisine"])
def test_a_slow_plant_gets_a_slow_signal_that_tells_more(kind):
    def information(u):
        y = lfilter([0, 0, 0, 0.02], [1, -0.98], u - 50)
        return np.linalg.det(np.cov(y[2:], u[:-2]))

    slow, fast = (peterka.excitation(plant, 2000, (40, 60), kind) for plant in (SLOW, FAST))
    assert slow.min() >= 40 and slow.max() <= 60
    assert information(slow) > 5 * information(fast)


def test_the_output_stays_within_its_swing():
    u = peterka.excitation(SLOW, 1000, (0, 100), output_swing=5)
    assert_allclose(np.abs(lfilter([0, 0, 0, 0.02], [1, -0.98], u - 50)).max(), 5, rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: peterka.best_measurements(quadratic, GRID, [0, 0, 0], 3, "E"), "criterion"),
        (lambda: peterka.best_measurements(quadratic, GRID, [0, 0, 0], 42, repeats=False), "n must be"),
        (lambda: peterka.best_measurements(lambda x, b: b, GRID, [0, 0], 3), "a row for each of the 41"),
        (lambda: peterka.planned_covariance(lambda x, b: np.sqrt(x), GRID, [0]), "f returned nan"),
        (lambda: peterka.prbs(100, (1, 0)), "limits"),
        (lambda: peterka.multisine(10, band=(0, 0.01)), "band holds 0"),
        (lambda: peterka.excitation({"y[t-1]": 1.2, "u[t-1]": 1}, 100), "unstable"),
        (lambda: peterka.excitation({"y[t-1]": 0.5}, 100), "input term"),
        (lambda: peterka.excitation({"gain": 0.5}, 100), "'gain'"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_estimator_serves_as_the_guess():
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], (2000, 2))
    y = lfilter([0, 1], [1, -0.9], u @ [[1, 0.5], [-0.3, 2]] + rng.normal(0, 0.01, u.shape), axis=0)
    plant = peterka.ARX(1, 1, inputs=["fuel", "air"], outputs=2)
    plant.run(u, y)
    planned = peterka.excitation(plant, 500, [(0, 10), (40, 60)], output_swing=[4, 100])
    response = lfilter([0, 1], [1, -0.9], (planned - [5, 50]) @ [[1, 0.5], [-0.3, 2]], axis=0)
    assert_allclose(np.abs(response[:, 0]).max(), 4, rtol=0.01)


@pytest.mark.parametrize(
    "model", [lambda: peterka.ARMAX(na=0, nb=1, nc=0, nf=1), lambda: peterka.ARX(0, 1, input_filter=0.0168)]
)
@pytest.mark.parametrize("kind", ["prbs", "multisine"])
def test_the_output_swing_counts_poles_that_are_not_output_lags(model, kind):
    rng, plant = np.random.default_rng(0), model()
    u = rng.choice([-1.0, 1.0], 1000).repeat(5)
    plant.run(u, lfilter([0, 0.2], [1, -0.9], u) + rng.normal(0, 0.05, len(u)))
    planned = peterka.excitation(plant, 1000, kind=kind, output_swing=0.1)
    assert np.abs(lfilter([0, 0.2], [1, -0.9], planned)).max() == pytest.approx(0.1, rel=0.03)
