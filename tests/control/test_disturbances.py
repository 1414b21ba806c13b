import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import peterka
from loops import learned
from peterka import ARMAX, ARX, Auto

NAMES = {"inputs": ["heat", "outside"], "disturbances": ["outside"]}
MODELS = {
    "ARX": lambda: ARX(1, 1, **NAMES),
    "ARMAX": lambda: ARMAX(1, 1, 1, **NAMES),
    "Auto": lambda: Auto(**NAMES),
    "feed-through": lambda: ARX(1, 2, 0, **NAMES),
    "late": lambda: ARX(1, 1, max_lateness=3, **NAMES),
}


def room(rows, smoothing=0.0):
    rng = np.random.default_rng(0)
    u = np.c_[rng.choice([-1.0, 1.0], rows), 5 + lfilter([1], [1, -1.5, 0.7], 0.2 * rng.normal(size=rows))]
    drive = lfilter([0, 1 - smoothing], [1, -smoothing], u @ [0.5, 0.4])
    return u, lfilter([1], [1, -0.8], drive + 0.1 * rng.normal(size=rows))


@pytest.mark.parametrize("observed", [False, True])
def test_a_disturbance_is_forecast_as_an_output_of_its_own_would_be(observed):
    u, y = room(3000)
    model = learned(ARX(1, 1, **NAMES), u[:-1], y[:-1])
    known, own = learned(ARX(1, 1, inputs=2), u[:-1], y[:-1]), learned(ARX(4, inputs=0), None, u[:-1, 1])
    if observed:
        model.observe(y[-1])
        known.observe(y[-1])
    plan = np.ones(12)
    given = np.c_[plan, own.forecast(12).pred]
    ahead, certain = model.forecast(plan), known.forecast(given)
    assert_allclose(ahead.pred, certain.pred)
    assert_allclose(model.forecast(given).pred_std, certain.pred_std)
    assert_array_equal(model.forecast(np.c_[plan, plan * np.nan]).hi, ahead.hi)

    through = np.convolve([1, -model.theta[0]], np.r_[1, -own.theta[:4]])
    response = lfilter([0] * (not observed) + [model.theta[2]], through, np.eye(12)[0])
    assert_allclose(
        ahead.pred_std**2 - certain.pred_std**2, own.noise_cov * np.cumsum(response**2), rtol=0.02
    )


@pytest.mark.parametrize("kind", ["ARX", "Auto", "feed-through", "filtered"])
def test_intervals_cover_with_no_future_values(kind):
    u, y = room(3000, 0.7 * (kind == "filtered"))
    model = (
        ARX(1, 1, input_filter=-np.log(0.7) / (2 * np.pi), **NAMES) if kind == "filtered" else MODELS[kind]()
    )
    model.run(u[:300], y[:300])
    inside = []
    for t in range(300, 2980, 2):
        ahead = model.forecast(u[t : t + 10, 0])
        inside.append(ahead.lo[9] <= y[t + 9] <= ahead.hi[9])
        model.run(u[t : t + 2], y[t : t + 2])
    assert 0.92 <= np.mean(inside) <= 0.98


@pytest.mark.parametrize("kind", MODELS)
def test_every_verb_and_a_saved_state_carry_the_disturbances_model(kind, tmp_path):
    (u, y), whole, stepped, split = room(120), *(MODELS[kind]() for _ in range(3))
    whole.run(u, y, t=range(120))
    for t in range(120):
        stepped.step(u[t], y[t], t=t)
        split.observe(y[t], t=t)
        split.apply(list(u[t]), t=t)
    whole.save(tmp_path / "room")
    twins = peterka.load(tmp_path / "room"), pickle.loads(pickle.dumps(whole)), whole.copy()
    expected = whole.forecast(9).hi
    whole.reset()
    assert np.isfinite(expected).all() and np.isnan(whole.forecast(9).hi).all()
    for model in (stepped, split, *twins):
        assert_allclose(model.forecast(9).hi, expected, rtol=1e-9)


def test_advice_commands_only_the_other_inputs_and_feeds_a_measured_value_forward():
    u, y = room(1000)
    model = learned(ARX(1, 1, **NAMES), u, y)
    model.observe(model.pred)
    cold, warm = (model.advise(10.0, 1, move_cost=0, disturbances=value) for value in (4.0, 6.0))
    assert cold.u - warm.u == pytest.approx(2 * 0.4 / 0.5, rel=0.05)
    assert model.advise(10.0, 6).plan.shape == (6,)


@pytest.mark.parametrize("model", [ARX, ARMAX, Auto])
@pytest.mark.parametrize(("given", "cause"), [(["wind"], "no input 'wind'"), ("u", "list"), ([0], "list")])
def test_a_disturbance_must_name_an_input(model, given, cause):
    with pytest.raises(ValueError, match=cause):
        model(disturbances=given)
