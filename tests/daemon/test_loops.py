"""Closed loops and late values, through a daemon process."""

import numpy as np
import pytest

import peterka


def close_loop(client, name, rows, law, pole, gain, noise, quantum=0.0):
    random, state, estimates = np.random.default_rng(3), 0.0, []
    for t in range(rows):
        y = quantum * round(state / quantum) if quantum else state
        client.observe(name, y, t=t)
        u = law(t, y)
        estimates.append(client.apply(name, u))
        state = pole * state + gain * u + random.normal(0, noise)
    return estimates


def test_feedback_without_dither_is_not_mistaken_for_knowledge(daemon):
    with daemon.client() as client:
        estimates = close_loop(client, "first.aliased", 1500, lambda _, y: -0.4 * y, 0.8, 0.5, 0.1)
    assert "unexcited" in estimates[-1]["flags"] and estimates[-1]["theta"][0][:2] == [None, None]
    assert np.std([each["error"][0] for each in estimates[200:]]) < 0.11


def test_a_held_set_point_keeps_the_gain_or_says_so(daemon):
    integral = 0.0

    def pi(t, y):
        nonlocal integral
        error = (10 + 5 * (t // 50 % 2) if t < 600 else 10) - y
        integral += 0.1 * error
        return 0.8 * error + integral

    with daemon.client() as client:
        estimates = close_loop(client, "first.held", 6600, pi, 0.9, 0.18, 0.02, quantum=0.32)
    gains = [(each["theta"][0], each["flags"]) for each in estimates[599:]]
    assert gains[0][0][1] / (1 - gains[0][0][0]) == pytest.approx(1.8, rel=0.1)
    for (pole, gain, _), flags in gains:
        assert "unexcited" in flags or gain / (1 - pole) == pytest.approx(1.8, rel=0.3)


@pytest.mark.parametrize(
    ("name", "u_lag", "y_lag"),
    [("u-first", 0, 0.5), ("y-first", 0.5, 0), ("lab", 0, 8.5), ("slow-u", 3.5, 0)],
)
def test_rows_from_two_publishers_are_learned_once_and_whole(daemon, plant, name, u_lag, y_lag):
    t, u, y = plant(150)
    reference = peterka.ARX()
    reference.run(u, y, t=t)
    publishers, values = {"u": daemon.publisher(), "y": daemon.publisher()}, {"u": u, "y": y}
    receive = daemon.subscriber(f"estimate/late.{name}/")
    for _, key, k in sorted([(k + u_lag, "u", k) for k in t] + [(k + y_lag, "y", k) for k in t]):
        publishers[key](f"late.{name}", t=k, **{key: values[key][k]})
        estimate = receive()
        assert "late" not in estimate["flags"]
    for key in ("pred", "theta", "cov"):
        np.testing.assert_allclose(estimate[key][0], getattr(reference, key), rtol=1e-12)
