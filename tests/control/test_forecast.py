import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import t as student

from loops import coupled_record, learned, record
from peterka import ARMAX, ARX, Auto

OPTIONS = {
    "plain": lambda: ARX(),
    "first order": lambda: ARX(1, 1),
    "no outputs' lags": lambda: ARX(0, 6),
    "feed-through": lambda: ARX(delay=0, nb=3),
    "long delay": lambda: ARX(delay=4),
    "incremental": lambda: ARX(incremental=True),
    "drifting": lambda: ARX(offset="drifting"),
    "filtered": lambda: ARX(1, 1, input_filter=0.1),
    "decimated": lambda: ARX(1, 1, decimate=3, input_filter=0.2),
    "learned C": lambda: ARMAX(1, 1, 1),
    "known C": lambda: ARMAX(1, 1, C=[1, 0.5]),
    "Box-Jenkins": lambda: ARMAX(0, 1, 1, nd=1, nf=1),
}


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize("kind", OPTIONS)
def test_a_forecast_is_what_the_frozen_model_predicts_when_its_predictions_come_true(kind, observed):
    model = learned(OPTIONS[kind](), *record(c=(1, 0.5), level=0.4))
    model.freeze()
    plan = np.random.default_rng(1).uniform(-1, 1, 12)
    if observed:
        model.observe(model.pred + 0.05)
    before = model.get_state()
    ahead = model.forecast(plan)
    for name, array in model.get_state().items():
        assert_array_equal(array, before[name])

    inputs = [*plan, plan[-1]]
    if observed:
        model.apply(inputs.pop(0))
    for k in range(12):
        pred = model.copy().run([inputs[k]], [np.nan]).pred[0]
        assert ahead.pred[k] == pytest.approx(pred, abs=1e-9)
        model.step(inputs[k], pred)


@pytest.mark.parametrize("kind", OPTIONS)
def test_the_first_row_is_the_prediction(kind):
    model = learned(OPTIONS[kind](), *record())
    for _ in range(2):
        ahead = model.forecast(3)
        assert (ahead.pred[0], ahead.pred_std[0], ahead.dof[0]) == (model.pred, model.pred_std, model.dof)
        assert_allclose([ahead.lo[0], ahead.hi[0]], model.interval())
        assert_allclose(pickle.loads(pickle.dumps(ahead)).interval(), [ahead.lo, ahead.hi])
        model.observe(0.1)


@pytest.mark.parametrize("model", [ARX, Auto])
def test_a_planned_first_input_gives_the_interval_that_applying_it_would(model):
    model = learned(model(), *record(rows=40))
    model.observe(model.pred)
    ahead = model.forecast([0.3, 0.0, 1.0])
    for bad in ([np.inf, 0.0], [0.0, np.inf]):
        with pytest.raises(ValueError, match="planned u holds inf"):
            model.forecast(bad)
    assert_allclose([ahead.pred[0], ahead.pred_std[0]], [model.apply(0.3), model.pred_std], rtol=1e-12)
    assert_allclose(ahead.hi, model.forecast([0.0, 1.0, 9.0]).hi)
    assert_allclose(ahead.hi - ahead.pred, ahead.pred_std * student.ppf(0.975, model.dof))


def test_auto_forecasts_several_inputs_as_it_would_after_applying_the_first():
    model, plan = learned(Auto(2, 2), *coupled_record()), np.array([[1.0, -1], [0, 2], [0, 2]])
    model.observe(model.pred)
    ahead = model.forecast(plan)
    model.apply(plan[0])
    assert_array_equal(ahead.hi, model.forecast(plan[[1, 2, 2]]).hi)


def test_the_variance_is_that_of_the_noise_and_of_the_parameters_to_first_order():
    u, y = coupled_record(rows=60)
    model = learned(ARX(1, 1, [1, 3], 2, 2, forgetting=1.0, safeguards=False), u, y)
    plan = np.random.default_rng(2).normal(size=(9, 2))
    inputs = np.r_[u, plan]

    def simulate(moves):
        theta, noises = model.theta + moves[:10].reshape(2, 5), moves[10:].reshape(9, 2)
        path = [y[-1]]
        for t, e in enumerate(noises, len(y)):
            path.append(theta @ [*path[-1], inputs[t - 1, 0], inputs[t - 3, 1], 1] + e)
        return np.array(path[1:])

    slopes = np.array([simulate(1e-20j * move).imag * 1e20 for move in np.eye(28)])
    cov = np.zeros((28, 28))
    cov[:10, :10] = np.kron(model.noise_cov, model.cov[0] / model.noise_cov[0, 0])
    cov[10:, 10:] = np.kron(np.eye(9), model.noise_cov)
    ahead = model.forecast(plan)
    assert_allclose(ahead.pred, simulate(np.zeros(28)))
    assert_allclose(ahead.pred_std**2, np.einsum("akj,ab,bkj->kj", slopes, cov, slopes))


def test_a_missing_output_widens_a_forecast_as_one_more_step_does():
    model = learned(ARX(), *record(rows=5000))
    further = model.forecast(np.ones(8))
    model.step(1.0, np.nan)
    model.step(1.0, np.nan)
    assert_allclose(model.forecast(6).pred, further.pred[2:])
    assert_allclose(model.forecast(6).pred_std, further.pred_std[2:], rtol=0.02)


@pytest.mark.parametrize(
    ("model", "plant"),
    [
        (lambda: ARX(), {"a": (1, -1.5, 0.7), "b": (0, 1, 0.5), "level": 2.0}),
        (lambda: ARX(forgetting=0.98), {}),
        (lambda: ARX(1, 2, 3), {"a": (1, -0.97), "b": (0, 0, 0, 0.1, 0.3)}),
        (lambda: ARX(1, 1, incremental=True), {"a": (1, -1.6, 0.6), "b": (0, 0.5, -0.5)}),
        (lambda: ARX(offset="drifting"), {}),
        (lambda: ARMAX(1, 1, 1), {"c": (1, 0.8)}),
        (Auto, {"a": (1, -1.2, 0.4), "b": (0, 0, 0, 0.7, -0.2), "level": -5.0}),
    ],
)
def test_ten_step_intervals_cover(model, plant):
    model, (u, y) = model(), record(rows=8000, seed=3, **plant)
    model.run(u[:200], y[:200])
    inside = []
    for t in range(200, len(y) - 10):
        ahead = model.forecast(u[t : t + 10])
        inside.append(ahead.lo[9] <= y[t + 9] <= ahead.hi[9])
        model.step(u[t], y[t])
    assert 0.92 <= np.mean(inside) <= 0.98


@pytest.mark.parametrize("options", [{"offset": "drifting"}, {"drift": {"1": 0.03}}])
def test_intervals_cover_where_the_level_wanders(options):
    u, y = record(rows=6000, level=0.03 * np.random.default_rng(4).normal(size=6000).cumsum())
    model, inside = learned(ARX(1, 1, **options), u[:500], y[:500]), []
    for t in range(500, len(y) - 10):
        ahead = model.forecast(u[t : t + 10])
        inside.append(ahead.lo[9] <= y[t + 9] <= ahead.hi[9])
        model.step(u[t], y[t])
    assert 0.92 <= np.mean(inside) <= 0.98


@pytest.mark.parametrize("model", [ARX, Auto])
def test_moving_an_input_that_never_moved_has_an_unknown_effect(model):
    assert np.isnan(model().forecast(3).pred).all()
    _, y = record(b=(0,), level=1.0)
    model = learned(model(), np.full(len(y), 50.0), y)
    assert np.isfinite(model.forecast(5).hi).all()
    assert_array_equal(np.isnan(model.forecast([50, 50, 51, 50, 50]).pred), [0, 0, 0, 1, 1])
    model.observe(model.pred)
    assert_array_equal(np.isnan(model.forecast([50, 51, 50]).pred), [0, 1, 1])


def test_identical_inputs_are_forecast_only_while_they_stay_so():
    u, y = record()
    twins = learned(ARX(inputs=2), np.c_[u, u], y)
    assert_allclose(
        twins.forecast(np.zeros((30, 2))).hi, learned(ARX(), u, y).forecast([0] * 30).hi, atol=0.01
    )
    assert np.isnan(twins.forecast([[1, 0], [1, 0]]).pred_std[1])


def test_an_output_that_is_never_measured_does_not_stop_the_other():
    u, y = record()
    ahead = learned(ARX(outputs=2), u, np.c_[y, np.full(len(y), np.nan)]).forecast(np.ones(40))
    assert ahead.pred[-1, 0] == pytest.approx(2.5, abs=0.15) and np.isfinite(ahead.hi[:, 0]).all()
    assert np.isnan(ahead.pred[:, 1]).all()


def test_a_runaway_model_gives_no_infinity():
    ahead = learned(ARX(1, 1), *record(a=(1, -1.1), rows=80)).forecast(10_000)
    assert np.isfinite(ahead.hi[:100]).all() and np.isnan(ahead.hi[-1])
    assert not np.isinf([ahead.pred, ahead.pred_std, ahead.lo, ahead.hi]).any()


def test_every_form_of_a_plan_is_taken_and_missing_inputs_are_held():
    model = learned(ARX(), *record())
    frozen = np.array([1.0, 1, 0, 0])
    frozen.flags.writeable = False
    forms = [1, 1, 0, 0], [1, None, 0, np.nan], frozen, frozen[:, None], frozen.repeat(2)[::2]
    for plan in (*forms, frozen.astype(np.float32), pd.Series(frozen)):
        assert_array_equal(model.forecast(plan).hi, model.forecast(frozen.copy()).hi)
    two = learned(ARX(inputs=["a", "b"], outputs=2), *coupled_record())
    plan = np.arange(6.0).reshape(3, 2)
    for form in (np.asfortranarray(plan), pd.DataFrame(plan[:, ::-1], columns=["b", "a"])):
        assert_array_equal(two.forecast(form).pred, two.forecast(plan).pred)
    assert learned(ARX(inputs=0), None, record()[1]).forecast(4).pred.shape == (4,)


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (np.ones((3, 2)), "planned u must have shape"),
        (np.array([1.0, np.inf]), "planned u holds inf"),
        ([1.0, 1e300], "planned u holds 1e"),
        ([1.0, 10**400], "planned u must hold numbers"),
        ([1.0, "2"], "planned u must hold numbers"),
        (["a"], "planned u must hold numbers"),
        (np.ones(10_001), "horizon must be a whole number from 1 to 10000"),
        (10**12, "horizon"),
        (np.empty(0), "horizon"),
        (True, "horizon"),
        (2.5, "planned u must have shape"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cause(plan, cause):
    with pytest.raises(ValueError, match=cause):
        ARX().forecast(plan)


def test_a_large_model_states_its_longest_horizon():
    rng = np.random.default_rng(0)
    model = learned(ARX(2, 1, 1, 20, 20), rng.normal(size=(200, 20)), rng.normal(size=(200, 20)))
    assert np.isfinite(model.forecast(20).hi).all()
    with pytest.raises(ValueError, match="horizon of a model this large must be at most"):
        model.forecast(10_000)
