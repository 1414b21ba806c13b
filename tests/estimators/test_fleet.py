import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from peterka import ARX, Fleet
from plants import PLANTS, noise, signs

ROWS, MEMBERS = 600, 11


def troubled_fleet():
    """Each member has a trouble of its own."""
    u, y = np.transpose([PLANTS[k % 2].simulate(ROWS, k) for k in range(MEMBERS)], (1, 2, 0))
    y[noise(ROWS) > 0.8, 1] = np.nan
    y[[3, 200], 2], y[300:350, 3], y[300:, 4], y[:100, 5] = 1e9, -9999, y[299, 4], np.nan
    u[250, 6], u[100::50, 7], u[:, 8] = 1e9, np.nan, 1
    y[300:, 9] += 5
    y[:, 10] = np.round(y[:, 10])
    return u, y, np.arange(ROWS) + 3.0 * (np.arange(ROWS) > 450) - (np.arange(ROWS) == 500)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"na": 5, "nb": 6},
        {"delay": 0},
        {"offset": "drifting", "input_filter": 0.3, "valid": {"y": [-9, 9]}},
    ],
)
def test_each_member_gives_what_its_own_arx_would(settings):
    u, y, t = troubled_fleet()
    fleet = Fleet(MEMBERS, **settings)
    trace = fleet.run(u, y, t, keep="theta")
    for k in range(MEMBERS):
        single = ARX(**settings)
        expected = single.run(u[:, k], y[:, k], t, keep="theta")
        assert_array_equal(trace.flags[:, k], expected.flags)
        assert_allclose(trace.pred[30:, k], expected.pred[30:], 1e-6, 1e-8)
        assert_allclose(trace.pred_std[30:, k], expected.pred_std[30:], 1e-6)
        assert_allclose(trace.theta[30:, k], expected.theta[30:], 1e-6, 1e-8)
        assert_allclose(fleet.cov[k], single.cov, 1e-6, 1e-12)
        assert_array_equal(fleet.excited[k], single.excited)
        assert_allclose(fleet.member(k).forecast(5).pred, single.forecast(5).pred, 1e-6, 1e-8)


def test_steps_split_samples_threads_and_a_restore_agree():
    u, y, t = troubled_fleet()
    whole, stepped, split = Fleet(MEMBERS, threads=2), Fleet(MEMBERS), Fleet(MEMBERS)
    trace = whole.run(u, y, t)
    for k in range(500):
        assert_array_equal(stepped.member_flags, trace.flags[k - 1] if k else 1)
        pred = stepped.step(u[k], y[k].tolist(), t[k])
        split.observe(y[k], t[k])
        split = pickle.loads(pickle.dumps(split)) if k % 100 == 1 else split
        assert_array_equal(split.apply(u[k], t[k]), pred)
        if k not in (450, 499):
            assert_array_equal(pred, trace.pred[k + 1])


def test_members_with_several_channels():
    u, y = signs(300 * 3 * 2).reshape(300, 3, 2), noise(300 * 3 * 2).reshape(300, 3, 2)
    fleet, single = Fleet(3, inputs=2, outputs=2), ARX(inputs=2, outputs=2)
    trace = fleet.run(u[:-1], y[:-1])
    assert_allclose(trace.pred[20:, 2], single.run(u[:-1, 2], y[:-1, 2]).pred[20:], 1e-6)
    assert_allclose(fleet.step(u[-1], y[-1])[2], single.step(u[-1, 2], y[-1, 2]))
    assert_allclose(fleet.noise_cov[2], single.noise_cov)
    assert_allclose(fleet.forecast(u[:4]).hi[:, 2], single.forecast(u[:4, 2]).hi)


def test_a_wrong_size_or_value_changes_nothing():
    fleet = Fleet(3)
    before = pickle.dumps(fleet)
    for y in [1.0, 2.0], [1.0, 2.0, np.inf]:
        with pytest.raises(ValueError, match=r"^y "):
            fleet.step([1.0] * 3, y)
    assert pickle.dumps(fleet) == before
