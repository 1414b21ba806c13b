import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from peterka import ARX, Auto, Flag, Fleet
from plants import RINGING, P, coefficient, coverage, flagged, lagged, least_squares, noise, rms, signs


def test_missing_output_drops_only_the_rows_that_need_it():
    u, y = P.simulate(300)
    y[100] = np.nan
    est = ARX(forgetting=1.0, safeguards=False)
    est.run(u, y)
    x, targets = lagged(u, y, 2, 2)
    whole = ~np.isnan(x.sum(1) + targets)
    assert_allclose(est.theta, least_squares(x[whole], targets[whole]))


def test_missing_output_widens_the_interval(model, plant):
    u, y = plant.simulate(300)
    y[100] = np.nan
    trace = model().run(u, y)
    assert np.isfinite(trace.pred[50:]).all()
    assert trace.pred_std[101] > 1.1 * trace.pred_std[100]
    assert flagged(trace, Flag.MISSING).tolist() == [100]


def test_a_fifth_missing(model, plant):
    u, y = plant.simulate(10_000)
    lost = noise(10_000, 5) > 0.84
    est = model()
    trace = est.run(u, np.where(lost, np.nan, y))
    assert coefficient(est, "y[t-1]") == pytest.approx(plant.a[0], abs=0.07)
    assert coefficient(est, "u[t-1]") == pytest.approx(plant.b[0], abs=0.02)
    assert 0.935 < coverage(trace, ~lost & (np.arange(10_000) > 200)) < 0.965


@pytest.mark.parametrize("absent", [slice(0, None), slice(500, None), slice(0, 1000)])
def test_one_of_two_outputs_missing(model, absent):
    u, y = P.simulate(3000)
    other = 1e5 + RINGING.respond(u, 0.05 * noise(3000, 1))
    other[absent] = np.nan
    y[1500:] *= -1
    trace = model(outputs=2).run(u, np.c_[y, other])
    assert rms(trace.error[1010:1500, 0]) < 0.125
    assert rms(trace.error[2000:, 0]) < 0.115


def test_inputs_published_only_when_they_change(model):
    u, y = P.simulate(4000, u=noise(100).repeat(40))
    trace = model().run(np.where(np.arange(4000) % 40, np.nan, u), y)
    assert rms(trace.error[2000:]) < 0.11


def test_a_fixed_model_says_when_no_row_is_complete():
    u, y = P.simulate(300)
    y[::3] = np.nan
    est = ARX()
    assert flagged(est.run(u, y), Flag.STARVED).size
    assert np.isnan(est.theta).all()


def test_lost_samples_keep_the_lags_aligned():
    est, (u, y) = ARX(1, 1), P.simulate(5000)
    u[-1] = (1 - 0.8 * y[-1]) / 0.5
    est.run(np.r_[u, 0], np.r_[y, 1], t=np.arange(5001))
    noise_level = est.noise_cov
    trace = est.run([0], [0.5], t=[5003])
    assert trace.flags[0] & Flag.GAP
    assert trace.pred[0] == pytest.approx(0.512, abs=0.03)
    assert trace.pred_std[0] ** 2 / noise_level == pytest.approx(2.05, abs=0.05)


@pytest.mark.parametrize("sample_time", [None, 0.5])
@pytest.mark.parametrize("seed", range(5))
def test_jitter_and_a_fast_clock_are_no_gaps(model, sample_time, seed):
    t = 1.7e9 + 0.5 * 1.01 * (np.arange(2000) + np.random.default_rng(seed).uniform(-0.2, 0.2, 2000))
    est = model(sample_time=sample_time)
    assert not flagged(est.run(*P.simulate(2000), t=t), Flag.GAP | Flag.LATE).size
    assert est.sample_time == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("zone", [None, "Europe/Prague"])
def test_date_times_are_stamps(zone):
    t, est = pd.date_range("2026-03-29", periods=100, freq="5min", tz=zone).delete(60), ARX()
    assert flagged(est.run(*P.simulate(99), t=t), Flag.GAP).tolist() == [60]
    assert est.sample_time == 300


def test_repeated_and_late_stamps_are_not_learned(model):
    (u, y), order = P.simulate(200), np.r_[:100, 99, 100:150, 140, 150:200]
    clean, est = model(), model()
    clean.run(u, y, t=np.arange(200))
    trace = est.run(u[order], y[order], t=order)
    assert flagged(trace, Flag.LATE).tolist() == [100, 151]
    assert_array_equal(est.theta, clean.theta)


@pytest.mark.parametrize("stamps", ["wild", "restart", "leap"])
def test_stream_carries_on_after_time_jumps(model, plant, stamps):
    (u, y), t = plant.simulate(1200), np.arange(1200.0)
    t[1000 if stamps == "wild" else slice(1000, None)] += -1000 if stamps == "restart" else 1e12
    trace = model().run(u, y, t, keep="theta")
    assert not (trace.flags[1010:] & (Flag.LATE | Flag.GAP)).any()
    assert rms(trace.error[1015:]) < 1.2 * plant.noise
    assert_allclose(trace.theta[1010], trace.theta[999], atol=0.03)


def test_a_model_from_a_log_can_go_live_at_any_stamp(model):
    est = model()
    est.run(*P.simulate(300), t=1e9 + np.arange(300))
    est.forget_time()
    assert not flagged(est.run(*P.simulate(30), t=np.arange(30)), Flag.LATE).size


@pytest.mark.parametrize("first", ["u", "y"])
def test_two_publishers_in_either_order(model, first):
    u, y = P.simulate(150)
    whole, est = model(), model(max_lateness=5)
    whole.run(u, y, t=np.arange(150))
    for t in range(150):
        messages = [(u[t], None, t), (None, y[t], t)]
        for message in messages if first == "u" else messages[::-1]:
            est.take(*message)
    assert_array_equal(est.theta, whole.theta)
    assert est.pred == whole.pred


def test_lab_value_eight_rows_late():
    u, y = P.simulate(200)
    y[np.arange(200) % 10 > 0] = np.nan
    whole, est = ARX(0, 3), ARX(0, 3, max_lateness=10)
    whole.run(u, y, t=np.arange(200))
    for t in range(200):
        est.take(u[t], None, t)
        if t % 10 == 8:
            est.take(None, y[t - 8], t - 8)
    assert_array_equal(est.theta, whole.theta)
    assert est.take(None, 1.0, 151) & Flag.LATE


@pytest.mark.parametrize("every", [2, 3, 10])
def test_auto_learns_an_output_that_is_measured_only_now_and_then(plant, every):
    u, y = plant.simulate(1000 * every)
    auto, scored = Auto(), np.arange(300 * every, len(y), every)
    trace = auto.run(u, np.where(np.arange(len(y)) % every, np.nan, y))
    spread = plant.respond(np.zeros(every), np.eye(every)[0])  # of the noise, over the rows in between
    assert rms(trace.error[scored]) < 1.15 * plant.noise * np.linalg.norm(spread)
    assert 0.92 < coverage(trace, scored) < 0.98
    assert auto.gain == pytest.approx(plant.gain, rel=0.05)


@pytest.mark.parametrize("spread", [86_400, 1e9])
def test_garbage_stamps_do_not_lock_a_stream_out(spread):
    u, y = P.simulate(1500)
    for seed in range(40):
        t = 1.8e9 + np.arange(1500)
        t[300:400] += np.random.default_rng(seed).uniform(-spread, spread, 100)
        assert not flagged(ARX().run(u, y, t), Flag.LATE | Flag.GAP).max() > 500


@pytest.mark.parametrize("batch", [2, 3, 6])
def test_rows_stamped_on_arrival_a_few_per_poll(batch):
    k, est = np.arange(1200), ARX()
    trace = est.run(*P.simulate(1200), k // batch * batch + k % batch * 1e-3)
    assert est.sample_time == pytest.approx(1, rel=0.1)
    assert rms(trace.error[300:]) < 1.1 * P.noise


def two_outputs_with_holes(seed, rows=300):
    u = np.c_[signs(rows, seed), noise(rows, seed + 5000)]
    y = np.c_[
        P.respond(u[:, 0], 0.02 * noise(rows, seed)), RINGING.respond(u.sum(1), 0.02 * noise(rows, seed + 1))
    ]
    return u, y, np.where(np.random.default_rng(seed).random(y.shape) < 0.2, np.nan, y)


def test_a_young_model_does_not_run_away_on_its_own_predictions():
    fresh = ARX(inputs=2, outputs=2)
    for seed in range(300):
        u, y, holed = two_outputs_with_holes(seed)
        assert np.nanmax(np.abs(fresh.copy().run(u, holed).pred)) < 25 * np.abs(y).max()


def test_a_missing_output_does_not_spoil_the_second_look_at_another():
    """After a spike the row is predicted again, while the first output is missing."""
    u, y, _ = two_outputs_with_holes(0, 600)
    y[500, 1] += 1
    y[501, 0] = np.nan
    assert np.isfinite(ARX(inputs=2, outputs=2).run(u, y).pred[100:]).all()
    fleet = Fleet(2, inputs=2, outputs=2).run(np.stack([u, u], 1), np.stack([y, np.nan_to_num(y)], 1))
    assert np.isfinite(fleet.pred[100:]).all()
