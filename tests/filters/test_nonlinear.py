"""The nonlinear filters, against `Kalman`, filterpy and a grid, and the functions that users give them."""

import numba
import numpy as np
import pytest
import scipy.stats
from filterpy import kalman as filterpy
from numpy.testing import assert_allclose, assert_array_equal

from peterka import ExtendedKalman, Kalman, ParticleFilter, UnscentedKalman
from state_space import (
    PENDULUM,
    as_functions,
    random_system,
    sideways,
    sideways_slopes,
    simulate,
    swing,
    swing_slopes,
    swings,
)

KEEP = ("state", "state_cov")
KINDS = [ExtendedKalman, UnscentedKalman, ParticleFilter]
SCALAR = {"Q": 0.1, "R": 1.0, "x0": [1.0], "P0": 0.01}


@pytest.mark.parametrize(
    ("kind", "options", "tolerance"),
    [(ExtendedKalman, {}, 1e-6), (UnscentedKalman, {}, 1e-10), (ParticleFilter, {"particles": 20_000}, 0.12)],
)
def test_on_a_linear_plant_each_is_the_kalman_filter(kind, options, tolerance):
    system = random_system(0, n=3, m=2, p=2, feedthrough=True)
    system["R"] *= 10
    U, Y, _ = simulate(system, 40, missing=0.2)
    t = np.arange(40) + 2 * (np.arange(40) > 20)
    exact, ours = Kalman(**system), kind(**as_functions(system), **options)
    expected, trace = exact.run(U, Y, t=t, keep=KEEP), ours.run(U, Y, t=t, keep=KEEP)
    for name in (*KEEP, "pred", "pred_std"):
        assert_allclose(getattr(trace, name), getattr(expected, name), atol=tolerance, rtol=tolerance)
    assert ours.log_likelihood == pytest.approx(exact.log_likelihood, abs=3 * tolerance)


@pytest.mark.parametrize("slopes", [{}, {"f_jacobian": swing_slopes, "h_jacobian": sideways_slopes}])
def test_the_extended_filter_agrees_with_filterpy(slopes):
    U, Y, _ = swings(200)
    trace = ExtendedKalman(**PENDULUM, **slopes).run(U, Y, keep=KEEP)
    peer = filterpy.ExtendedKalmanFilter(2, 1)
    peer.Q, peer.R, peer.x, peer.P = (PENDULUM[key] for key in ("Q", "R", "x0", "P0"))
    peer.predict_x = lambda u: setattr(peer, "x", np.array(swing(peer.x, u)))
    for k, (u, y) in enumerate(zip(U, Y, strict=True)):
        peer.update(y, lambda x: np.array(sideways_slopes(x, None)), lambda x: np.array(sideways(x, None)))
        assert_allclose(trace.state[k], peer.x, atol=1e-12 if slopes else 1e-8)
        assert_allclose(trace.state_cov[k], peer.P, atol=1e-12 if slopes else 1e-8)
        peer.F = np.array(swing_slopes(peer.x, u))
        peer.predict(u)


@pytest.mark.parametrize(("alpha", "beta", "kappa"), [(1, 2, 0), (0.01, 2, 1), (1, 0, 1)])
def test_the_unscented_filter_agrees_with_filterpy(alpha, beta, kappa):
    U, Y, _ = swings(200)
    trace = UnscentedKalman(**PENDULUM, alpha=alpha, beta=beta, kappa=kappa).run(U, Y, keep=KEEP)
    points = filterpy.MerweScaledSigmaPoints(2, alpha, beta, kappa)
    peer = filterpy.UnscentedKalmanFilter(
        2, 1, 1, lambda x: sideways(x, None), lambda x, dt, u: swing(x, u), points
    )
    peer.Q, peer.R, peer.x, peer.P = (PENDULUM[key] for key in ("Q", "R", "x0", "P0"))
    peer.sigmas_f = points.sigma_points(peer.x, peer.P)
    for k, (u, y) in enumerate(zip(U, Y, strict=True)):
        peer.update(y)
        assert_allclose(trace.state[k], peer.x, atol=1e-9)
        assert_allclose(trace.state_cov[k], peer.P, atol=1e-9)
        peer.predict(u=u)


def swing_of_unknown_length(x, u):
    return x[0] + 0.05 * x[1], x[1] + 0.05 * (u[0] - x[2] * np.sin(x[0]) - 0.5 * x[1]), x[2]


@pytest.mark.parametrize("kind", KINDS)
def test_a_physical_constant_is_estimated_as_a_state(kind):
    est = kind(swing_of_unknown_length, sideways, [1e-4, 1e-3, 0], 0.01, [0.5, 0, 7], [0.1, 0.1, 9])
    est.run(*swings(2000)[:2])
    assert abs(est.state[2] - 9.81) < 3 * est.state_std[2] < 1


def test_a_likelihood_of_the_users_agrees_with_a_grid():
    def cauchy(x, u, y):
        return -np.log(np.pi * (1 + (y[0] - x[0] ** 2) ** 2))

    est = ParticleFilter(lambda x, u: x, lambda x, u: x**2, 0, 1, [0.5], 4, 50_000, log_likelihood=cauchy)
    est.step(None, 4.0)
    grid, step = np.linspace(-12, 12, 20_001, retstep=True)
    joint = scipy.stats.norm(0.5, 2).pdf(grid) * scipy.stats.cauchy(grid**2).pdf(4.0)
    assert est.state[0] == pytest.approx(np.average(grid, weights=joint), abs=0.05)
    assert est.log_likelihood == pytest.approx(np.log(joint.sum() * step), abs=0.03)
    assert est.weights @ (est.particles[:, 0] > 0) == pytest.approx(
        joint[grid > 0].sum() / joint.sum(), abs=0.02
    )
    assert 5000 < est.effective_size < 25_000


def test_the_draws_are_normal_and_seeded():
    def draws(seed, count):
        return ParticleFilter(**PENDULUM | {"x0": [0, 0], "P0": 1}, particles=count, seed=seed).particles

    many = draws(0, 500_000)
    assert scipy.stats.kstest(many.ravel(), "norm").pvalue > 0.01
    assert np.mean(np.abs(many) > 3.7) == pytest.approx(2 * scipy.stats.norm.sf(3.7), rel=0.25)
    assert abs(np.corrcoef(many.T)[0, 1]) < 0.005
    assert_array_equal(draws(1, 10), draws(1, 10))
    assert not np.isin(draws(1, 10), draws(2, 10)).any()


def in_place(x, u):
    x[0], x[1] = swing_compiled(x, u)
    u[0] = 0
    return x


class Plant:
    def __call__(self, x, u):
        return list(swing(x, u))


swing_compiled = numba.njit(swing)


@pytest.mark.parametrize(
    ("f", "compiled"),
    [
        (swing_compiled, True),
        (in_place, True),
        (lambda x, u: [swing_compiled(x, u)[0], swing_compiled(x, u)[1]], True),
        (lambda x, u: (swing_compiled(x, u)[0], swing_compiled(x, u)[1] + 0 * u), True),
        (lambda x, u: np.array(swing(x, u)).reshape(2, 1), False),
        (Plant(), False),
    ],
)
def test_any_function_works(f, compiled):
    U, Y, _ = swings(20)
    for kind in (UnscentedKalman, ParticleFilter):
        est = kind(**PENDULUM | {"f": f})
        assert_allclose(est.run(U, Y).pred, kind(**PENDULUM).run(U, Y).pred, atol=1e-9)
        assert est.compiled == {"f": compiled, "h": True}


def test_a_changed_constant_is_compiled_anew():
    pole = np.array([0.5])

    def decay(x, u):
        return pole[0] * x[0]

    def next_after_one():
        return ExtendedKalman(decay, decay, **SCALAR).step(None, None)

    assert next_after_one() == 0.25
    pole[0] = 0.25
    assert next_after_one() == 0.0625


def test_the_first_input_says_how_many_there_are():
    est = ExtendedKalman(lambda x, u: x + u.sum(), lambda x, u: x, **SCALAR, compiled=False)
    est.observe(1.0)
    assert est.apply([1, 2, 3]) == 7
    assert est.copy().step([1, 1, 1], None) == 10
    with pytest.raises(ValueError, match="u must have 3"):
        est.step([1, 2], 1.0)


def fussy(x, u):
    if u[0] == 2:
        raise RuntimeError("too hot")
    if u[0] == 3:
        return np.ones(2)
    if u[0] == 4:
        return x * x[int(u[0])]
    return x * np.nan if u[0] == 5 else x


def same(x, u):
    return x


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("name", ["f", "h"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_function_that_fails_is_named_and_changes_nothing(kind, name, compiled):
    est = kind(**{"f": same, "h": same, name: fussy}, **SCALAR, inputs=1, compiled=compiled)
    est.step(0.0, 1.0)
    twin = est.copy()
    for u, message in enumerate(
        ["raised RuntimeError .too hot", "must return shape", "raised IndexError", "returned NaN"], 2
    ):
        with pytest.raises(ValueError, match=f"^{name} {message}"):
            est.step(u, 1.0)
        with pytest.raises(ValueError, match=f"^{name} {message}"):
            est.run([0, 0, u, 0], [1, 1, 1, 1])
    assert est.compiled[name] == compiled
    assert est.step(0.0, 2.0) == twin.step(0.0, 2.0)
    assert_array_equal(est.estimate(), twin.estimate())


def test_an_impossible_measurement_is_refused():
    def within_one(x, u, y):
        return 0.0 if abs(y[0] - x[0]) < 1 else -np.inf

    est = ParticleFilter(same, same, **SCALAR, log_likelihood=within_one, compiled=False, particles=50)
    with pytest.raises(ValueError, match="probability zero"):
        est.step(None, 100.0)
    assert est.step(None, 1.0) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize(
    ("kind", "change", "message"),
    [
        (ExtendedKalman, {"f": "plant:f"}, "f must be a function"),
        (ExtendedKalman, {"f": lambda x, u: x[0]}, r"f must return shape \(2,\)"),
        (ExtendedKalman, {"h": lambda x, u: x}, r"h must return shape \(1,\)"),
        (ExtendedKalman, {"h": lambda x, u: None}, "h must return real numbers"),
        (ExtendedKalman, {"h": lambda x: x[0]}, "h raised TypeError"),
        (ExtendedKalman, {"h_jacobian": lambda x, u: np.ones((2, 1))}, "h_jacobian must return shape"),
        (ExtendedKalman, {"inputs": 0}, "f raised IndexError"),
        (UnscentedKalman, {"Q": [[1, 2], [2, 1]]}, "Q must be positive"),
        (UnscentedKalman, {"kappa": -2}, "kappa"),
        (ParticleFilter, {"particles": 10**9}, "particles"),
        (ParticleFilter, {"R": 0}, "R must be positive definite"),
    ],
)
def test_a_bad_model_is_refused_by_name(kind, change, message):
    with pytest.raises(ValueError, match=message):
        kind(**PENDULUM | change)
