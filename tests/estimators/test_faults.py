import numpy as np
import pytest
from numpy.testing import assert_allclose

from peterka import ARX, Flag, Regression
from plants import PLANTS, P, coefficient, coverage, flagged, noise, rms, signs

SEEDS = pytest.mark.parametrize("seed", range(4))


def matched(model, plant):
    """With too high an order, two short runs differ by their own scatter."""
    return ARX(len(plant.a), len(plant.b)) if model is ARX else model()


@pytest.mark.parametrize(
    ("start", "count", "value"),
    [
        *((k, 1, 1e9) for k in (*range(10), 15, 25, 1000)),
        *((k, 3, -9999) for k in (0, 1, 5, 1000)),
        (1000, 500, -9999),
        (5, 500, -9999),
    ],
)
def test_gross_outputs(model, plant, start, count, value):
    u, y = plant.simulate(start + count + 100, seed=start)
    clean, est = matched(model, plant), matched(model, plant)
    clean.run(u, y)
    y[start : start + count] = value
    trace = est.run(u, y)
    assert flagged(trace, Flag.OUTLIER)[0] <= max(start, 30)
    assert_allclose(est.theta, clean.theta, atol=0.1)
    assert np.sqrt(est.noise_cov / clean.noise_cov) == pytest.approx(1, abs=0.1)


@SEEDS
def test_a_spike_does_not_come_back_through_the_lags(model, plant, seed):
    u, y = plant.simulate(1100, seed)
    spiked = y + 20 * plant.noise * (np.arange(1100) == 1000)
    trace = model().run(u, spiked)
    assert flagged(trace, Flag.OUTLIER).tolist() == [1000]
    assert np.abs(y - trace.pred)[1001:].max() < 5 * plant.noise


@SEEDS
def test_frequent_spikes(model, plant, seed):
    u, y = plant.simulate(10_000, seed)
    spikes = 20 * plant.noise * signs(10_000, seed) * (noise(10_000, seed) > 2.054)
    est = matched(model, plant)
    trace = est.run(u, y + spikes)
    assert coefficient(est, "y[t-1]") == pytest.approx(plant.a[0], abs=0.05)
    assert rms((y - trace.pred)[1000:]) < 1.2 * plant.noise


def test_spikes_on_all_outputs_at_once(model):
    u = signs(5000)
    y = np.column_stack([plant.respond(u, plant.noise * noise(5000, k)) for k, plant in enumerate(PLANTS)])
    trace = model(outputs=2).run(u, y + np.outer(noise(5000, 5) > 2.054, [2, -1]))
    assert rms((y - trace.pred)[1000:] / [0.1, 0.05]) < 1.2


@pytest.mark.parametrize("start", [3, 20, 1000])
@pytest.mark.parametrize(("count", "value"), [(1, 1e9), (50, -9999), (3, 100)])
def test_input_to_which_the_plant_did_not_respond(model, plant, start, count, value):
    u, y = plant.simulate(start + count + 500)
    u[start : start + count] = value
    est = model()
    trace = est.run(u, y)
    assert rms(trace.error[-200:]) < 1.2 * plant.noise
    assert coefficient(est, "u[t-1]") == pytest.approx(plant.b[0], abs=0.05)


def test_an_outage_of_the_input_does_not_cost_the_model(model, plant):
    u, y = plant.simulate(1500)
    u[1000:1400] = np.nan
    assert rms(model().run(u, y).error[1410:]) < 1.2 * plant.noise


@pytest.mark.parametrize("channels", [[0], [1], [0, 1]])
def test_fault_codes_from_the_start(model, plant, channels):
    log = np.array(plant.simulate(1200))
    log[channels, :100] = -9999
    assert rms(model().run(*log).error[-300:]) < 1.2 * plant.noise


def test_large_input_to_which_the_plant_did_respond(model, plant):
    u, y = plant.simulate(1500, u=signs(1500) * np.where(np.arange(1500) < 1000, 1, 1000))
    trace = model().run(u, y)
    assert rms(trace.error[1050:]) < 1.5 * plant.noise


@pytest.mark.parametrize("value", [None, 0.0, 30.0])
def test_stuck_sensor(model, plant, value):
    u, y = plant.simulate(4000)
    y[2000:3500] = y[1999] if value is None else value
    trace = model().run(u, y, keep="theta")
    assert (trace.flags[2020:3500] & Flag.STUCK).all()
    assert not (trace.flags[3500:] & Flag.STUCK).any()
    assert_allclose(trace.theta[3499], trace.theta[1999], atol=0.05)
    assert rms(trace.error[3510:]) < 1.1 * plant.noise


def test_coarse_sensor_is_not_stuck(model):
    u, y = P.simulate(5000, u=signs(250).repeat(20))
    assert not flagged(model().run(u, np.round(2 * y) / 2), Flag.STUCK).size


@pytest.mark.parametrize("channel", ["u", "y"])
def test_invalid_value_is_missing(model, channel):
    log = dict(zip("uy", P.simulate(200), strict=True))
    log[channel][100] = np.nan
    expected = model().run(*log.values())
    log[channel][100] = 7
    found = model(valid={channel: [-5, 5]}).run(*log.values())
    np.testing.assert_array_equal(found.pred, expected.pred)
    assert flagged(found, Flag.MISSING).tolist() == [100]


@SEEDS
@pytest.mark.parametrize("change", ["gain", "sensor", "equation"])
def test_real_change_is_followed(model, plant, change, seed):
    u, e, after = signs(3400, seed), plant.noise * noise(3400, seed), np.arange(3400) >= 3000
    shift, gain = 20 * plant.noise * after, 4 if change == "gain" else 1
    y = plant.respond(u * np.where(after, gain, 1), e + shift * (change == "equation")) + shift * (
        change == "sensor"
    )
    est = model()
    trace = est.run(u, y, keep="theta")
    assert 3000 <= flagged(trace, Flag.CHANGE)[0] < 3200
    assert trace.theta[3200, est.names.index("u[t-1]")] == pytest.approx(gain * plant.b[0], abs=0.1)
    assert rms(trace.error[3200:]) < 1.25 * plant.noise


@pytest.mark.parametrize("shift", [100, 1e9])
def test_a_new_level_however_far_is_not_locked_out(model, plant, shift):
    u, y = plant.simulate(2400)
    y[2000:] += shift
    assert rms(model().run(u, y).error[2200:]) < 1.25 * plant.noise


def test_change_under_weak_excitation_is_followed(model, plant):
    k = np.arange(8000)
    u = signs(8000) * np.where(k < 2000, 20, 1)
    trace = model().run(u, plant.respond(u * np.where(k < 6000, 1, 1.5), plant.noise * noise(8000)))
    assert rms(trace.error[6500:]) < 1.2 * plant.noise


@pytest.mark.parametrize("period", [300, 2000, 10_000])
@pytest.mark.parametrize("size", [3, 30])
def test_slow_sine_brings_no_storm_of_changes(model, plant, period, size):
    u, y = plant.simulate(20_000)
    trace = model().run(u, y + size * plant.noise * np.sin(2 * np.pi * np.arange(20_000) / period))
    assert len(flagged(trace, Flag.CHANGE)) <= 8


@SEEDS
def test_intervals_follow_the_noise(model, plant, seed):
    u, scale = signs(5300, seed), np.repeat([1, 10, 1], [2000, 2000, 1300])
    trace = model().run(u, plant.respond(u, plant.noise * scale * noise(5300, seed)))
    assert 0.93 <= coverage(trace, slice(2300, 3300)) <= 0.97
    assert 0.93 <= coverage(trace, slice(4300, 5300)) <= 0.97


def test_nothing_wrong(model, plant):
    trace = model().run(*plant.simulate(100_000))
    assert 0.94 <= coverage(trace, slice(100, None)) <= 0.96
    assert len(flagged(trace, Flag.CHANGE)) <= 2
    assert len(flagged(trace, Flag.OUTLIER)) < 100
    assert len(flagged(trace, ~Flag.WARMUP)) < 1000


def test_regression_sets_outliers_aside():
    x = noise(3000).reshape(-1, 3)
    y = x @ [1, 2, 3] + 0.1 * noise(1000, 1)
    y[[4, 300, 600]], x[800, 1] = [1e9, -9999, 20], 1e9
    reg = Regression(3)
    reg.run(x, y)
    assert_allclose(reg.theta, [1, 2, 3], atol=0.02)
    assert reg.noise_cov < 0.02
