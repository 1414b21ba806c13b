"""Rows that wait for late parts: however they come, the result is that of the complete rows in order."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from peterka import ARX, Auto, Kalman

MODELS = {
    "ARX": ARX,
    "Auto": Auto,
    "disturbed": lambda **more: ARX(disturbances=["u"], **more),
    "Kalman": lambda **more: Kalman(A=0.8, B=0.5, C=1, Q=0.01, R=0.01, **more),
}


def rows(count):
    rng = np.random.default_rng(count)
    u, y = rng.choice([-1.0, 1.0], count), rng.normal(0, 0.1, count)
    for k in range(1, count):
        y[k] += 0.8 * y[k - 1] + 0.5 * u[k - 1]
    return u, y, np.arange(count) + 2.0 * (np.arange(count) > 70)


@pytest.mark.parametrize("block", [1, 7, 64, 150])
@pytest.mark.parametrize("lateness", [5, 100])
@pytest.mark.parametrize("name", MODELS)
def test_a_value_that_comes_after_its_block(name, lateness, block):
    u, y, t = rows(450)
    whole, est = MODELS[name](), MODELS[name](max_lateness=lateness)
    whole.run(u, y, t)
    for start in range(0, len(t), block):
        part = slice(start, start + block)
        late, holed = max(len(t[part]) - 3, 0), y[part].copy()
        holed[late] = np.nan
        est.run(u[part], holed, t[part])
        if start % 50 == 0:
            est = pickle.loads(pickle.dumps(est.copy()))
        est.take(None, y[start + late], t[start + late])
    assert_array_equal(est.estimate(), whole.estimate())


@pytest.mark.parametrize("name", MODELS)
def test_a_run_in_order_gives_the_usual_trace_and_keeps_few_rows(name):
    keep = "state" if name == "Kalman" else "theta"
    est, stepped = MODELS[name](max_lateness=5), MODELS[name](max_lateness=5)
    trace, usual = est.run(*rows(500), keep=keep), MODELS[name]().run(*rows(500), keep=keep)
    for key in ("pred", "pred_std", "dof", "y", "flags", keep):
        assert_array_equal(getattr(trace, key), getattr(usual, key))
    for row in zip(*rows(500), strict=True):
        stepped.step(*row)
    assert_allclose(stepped.pred, est.pred, rtol=1e-12)
    assert max(len(each.get_state()["waiting_rows"]) for each in (est, stepped)) <= 64


def test_a_damaged_settled_state_is_refused_and_changes_nothing():
    est, other = ARX(max_lateness=5), ARX(max_lateness=5)
    est.run(*rows(200))
    before, state = est.estimate().copy(), other.get_state()
    state["settled.events"] = np.full_like(state["settled.events"], -1)
    with pytest.raises(ValueError, match="damaged"):
        est.set_state(state)
    assert_array_equal(est.estimate(), before)


@pytest.mark.parametrize("y_first", [False, True])
@pytest.mark.parametrize("cut", [0, 101])
def test_both_parts_of_a_row_have_the_interval_of_the_whole_row(y_first, cut):
    rng = np.random.default_rng(3)
    t, u, y = np.arange(100.0), rng.choice([-1.0, 1.0], 100), rng.normal(0, 0.1, 100)
    for k in range(1, 100):
        y[k] += 0.8 * y[k - 1] + 0.5 * u[k - 1]
    whole = ARX(na=1, nb=1, sample_time=1).run(u, y, t=t)
    parts = np.full((200, 3), np.nan)
    parts[y_first::2, 0], parts[1 - y_first :: 2, 1], parts[:, 2] = u, y, t.repeat(2)
    est = ARX(na=1, nb=1, sample_time=1, max_lateness=2)
    traces = [est.run(part[:, 0], part[:, 1], t=part[:, 2]) for part in np.split(parts, [cut]) if len(part)]
    for name in ("pred", "lo", "hi"):
        found = np.concatenate([getattr(trace, name) for trace in traces])
        assert_allclose(found[40:], getattr(whole, name).repeat(2)[40:], atol=1e-9)
