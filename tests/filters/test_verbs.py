"""What all the state-space filters do alike: the verbs, time, faults and saved state."""

import pickle

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import peterka
from peterka import Flag, Kalman
from state_space import as_functions, random_system, simulate

# A level that an input drives, and a load that wanders.
PLANT = {
    "A": np.array([[0.8, 1.0], [0.0, 1.0]]),
    "B": np.array([[0.5], [0.0]]),
    "C": np.array([[1.0, 0.0]]),
    "D": np.zeros((1, 1)),
    "Q": np.diag([0.05**2, 0.002**2]),
    "R": np.array([[0.1**2]]),
    "x0": np.zeros(2),
    "P0": np.diag([1.0, 0.01]),
}
GAIN = {"Q": None, "R": None, "K": [[0.26], [0.015]]}


def level(x, u):
    return 0.8 * x[0] + x[1] + 0.5 * u[0], x[1]


def gauge(x, u):
    return x[0]


def leaky_gauge(x, u):
    return x[0] + 1e-3 * u[0]


FUNCTIONS = as_functions(PLANT) | {"f": level, "h": gauge}
MODELS = {
    "kalman": lambda **more: Kalman(**PLANT, **more),
    "feedthrough": lambda **more: Kalman(**PLANT | {"D": 1e-3}, **more),
    "innovations": lambda **more: Kalman(**PLANT | GAIN, **more),
    "continuous": lambda **more: Kalman(
        **PLANT | {"A": [[-0.223, 1.116], [0, 0]], "B": [0.558, 0]},
        continuous=True,
        **{"sample_time": 1} | more,
    ),
    "extended": lambda **more: peterka.ExtendedKalman(**FUNCTIONS, **more),
    "unscented": lambda **more: peterka.UnscentedKalman(**FUNCTIONS | {"h": leaky_gauge}, **more),
    "particle": lambda **more: peterka.ParticleFilter(**FUNCTIONS, particles=203, **more),
}


@pytest.fixture(params=MODELS)
def make(request):
    return MODELS[request.param]


def plant(count, seed=0):
    U, Y, _ = simulate(PLANT, count, seed)
    return U[:, 0], Y[:, 0]


def assert_same(one, other):
    for name, array in one.get_state().items():
        assert_array_equal(array, other.get_state()[name], err_msg=name)
    assert_array_equal(one.estimate(), other.estimate())


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def test_every_verb_gives_the_same_numbers(make):
    u, y = plant(700)
    y[[20, 600]], y[50], u[70], t = np.nan, 50, np.nan, np.arange(700.0) + 3 * (np.arange(700) > 90)
    batch, stepped, split, wire = make(), make(), make(), make()
    trace = batch.run(u, y, t=t, keep="state")
    for k in range(700):
        pred = stepped.step(u[k], y[k], t=t[k])
        split.observe(y[k], t=t[k])
        assert split.apply(u[k]) == pred
        wire.take(None, {"y": y[k]}, t[k])
        assert wire.take([u[k]], None, t[k]) == trace.flags[k]
        assert_array_equal(stepped.state, trace.state[k])
    for other in (stepped, split, wire):
        assert_same(batch, other)


@pytest.mark.parametrize("stop", [0, 5, 500])
def test_a_restored_filter_carries_on_bit_for_bit(make, stop, tmp_path):
    u, y = plant(700)
    first = make()
    first.run(u[:stop], y[:stop])
    first.observe(y[stop])
    first.save(tmp_path / "state")
    functions = {key: first.arguments[key] for key in first.code_arguments if key in first.arguments}
    twins = [peterka.load(tmp_path / "state", **functions), first.copy()]
    if not functions:
        twins.append(pickle.loads(pickle.dumps(first)))
    for each in (first, *twins):
        each.apply(u[stop])
        each.run(u[stop + 1 :], y[stop + 1 :])
    for twin in twins:
        assert_same(first, twin)
    first.reset()
    assert_same(first, make())


def test_a_forecast_changes_nothing_and_follows_the_model(make):
    u, y = plant(300)
    est = make()
    est.run(u, y)
    before, (x, load) = est.copy(), est.state
    ahead = est.forecast([1.0, -1.0, 0.0])
    assert_same(est, before)
    first = 0.8 * x + load + 0.5 * u[-1]
    assert_allclose(ahead.pred[:2], [first, 0.8 * first + load + 0.5], atol=0.02)
    assert ahead.pred_std[0] == pytest.approx(est.pred_std)
    assert ahead.pred_std[0] < ahead.pred_std[2]
    est.observe(first)
    assert est.forecast([2.0, 0.0]).pred[0] == pytest.approx(est.apply(2.0), abs=0.003)


def test_feedthrough_takes_the_real_input():
    system = random_system(0, feedthrough=True)
    U, Y, _ = simulate(system, 50)
    kf = Kalman(**system)
    kf.run(U[:-1], Y[:-1])
    held, state = kf.pred, kf.state
    kf.observe(Y[-1])
    assert_array_equal(kf.state, state)
    kf.apply(U[-1])
    assert_allclose(kf.error, Y[-1] - held - system["D"] @ (U[-1] - U[-2]))


def test_clean_data_raise_no_alarm(make):
    u, y = plant(20_000)
    trace = make().run(u, y)
    assert 0.94 < np.mean((trace.lo < y) & (y < trace.hi)) < 0.96
    assert np.count_nonzero(trace.flags[30:]) <= 3


@pytest.mark.parametrize(
    ("start", "length", "value"), [(200, 1, 1e9), (6, 1, 1e9), (200, 3, -9999), (200, 500, -9999)]
)
def test_a_faulty_reading_is_not_believed(make, start, length, value):
    u, y = plant(900)
    clean, end = make().run(u, y), start + length
    y[start:end] = value
    trace = make().run(u, y)
    assert (trace.flags[start:end] & Flag.OUTLIER).all()
    assert np.abs(trace.pred - clean.pred).max() < 1
    assert_allclose(trace.pred[end + 100 :], clean.pred[end + 100 :], atol=0.1)
    assert trace.pred_std[end + 100] == pytest.approx(clean.pred_std[end + 100], rel=0.2)


@pytest.mark.parametrize("size", [1e3, 1e9])
@pytest.mark.parametrize("where", [0, 1, 2, 3])
def test_a_spike_in_the_first_samples_wears_off(make, where, size):
    u, y = plant(300)
    y[where] = size
    trace = make().run(u, y)
    assert rms(trace.error[30:130]) < 0.16
    assert trace.pred_std[-1] < 0.2


@pytest.mark.parametrize("size", [2, 1e4])
def test_a_real_jump_is_followed(make, size):
    u, y = plant(600)
    y[200:] += size
    trace = make().run(u, y)
    assert (trace.flags[200:210] & Flag.CHANGE).any()
    assert np.abs(trace.error[220:]).max() < 1
    assert rms(trace.error[300:]) < 0.16


@pytest.mark.parametrize("size", [1, 2, 3])
def test_particles_follow_a_state_that_is_not_measured_as_the_exact_filter_does(size):
    ratios = []
    for seed in range(10):
        u, y = plant(300, seed)
        y[200:] += size
        cloud, exact = MODELS["particle"](seed=seed), MODELS["kalman"]()
        ratios.append(rms(cloud.run(u, y).error[220:]) / rms(exact.run(u, y).error[220:]))
    assert np.median(ratios) < 1.2


def test_a_wild_input_wears_off(make):
    u, y = plant(700)
    u[200] = 1e9
    assert rms(make().run(u, y).error[500:]) < 0.16


def test_a_stuck_sensor_is_flagged_and_the_model_goes_on(make):
    u, y = plant(400)
    frozen = y.copy()
    frozen[200:300] = y[199]
    trace = make().run(u, frozen)
    assert (trace.flags[220:300] & Flag.STUCK).all()
    assert rms((trace.pred - y)[220:]) < 0.25


def test_a_noise_that_is_understated_does_not_lock_the_filter_out(make):
    u, y = plant(1500)
    y[500:] += np.random.default_rng(1).normal(0, 3, 1000)
    assert np.mean(make().run(u, y).flags[700:] & (Flag.OUTLIER | Flag.CHANGE) > 0) < 0.01


def test_without_safeguards_every_value_is_believed():
    u, y = plant(100)
    y[50] = 1e3
    trace = Kalman(**PLANT, safeguards=False).run(u, y)
    assert not trace.flags.any()
    assert trace.pred[51] > 100


def test_values_out_of_range_or_not_to_be_learned_are_missing(make):
    u, y = plant(60)
    u_holed, y_holed, learn = u.copy(), y.copy(), np.arange(60) != 30
    u[10], y[20], u_holed[10], y_holed[[20, 30]] = 99, -99, np.nan, np.nan
    ranged = make(valid={"u": [-9, 9], "y": [-50, None]}).run(u, y, learn=learn)
    assert_array_equal(ranged.pred, make().run(u_holed, y_holed).pred)
    assert list(np.flatnonzero(ranged.flags & Flag.MISSING)) == [10, 20]


def test_a_late_stamp_is_not_learned(make):
    u, y = plant(50)
    est = make()
    est.run(u, y, t=np.arange(50))
    state, pred = est.state, est.pred
    assert est.step(5.0, 5.0, t=49) == pred
    assert est.flags == ["late"]
    est.observe(5.0, t=47)
    assert est.apply(5.0, t=47) == pred
    assert_array_equal(est.state, state)


@pytest.mark.parametrize("story", ["wild", "restart", "gap"])
def test_the_stream_outlives_its_clock(make, story):
    u, y = plant(400)
    t = np.arange(400.0)
    if story == "wild":
        t[200] = 1e15
    else:
        t[200:] += -200 if story == "restart" else 1e12
    trace = make().run(u, y, t=t)
    assert not (trace.flags[205:] & Flag.LATE).any()
    assert rms(trace.error[300:]) < 0.16


def test_an_unstable_model_outlives_a_long_gap():
    kf = Kalman(A=1.5, C=1, Q=1, R=1, sample_time=1)
    kf.step(None, 1.0, t=0), kf.step(None, 1.5, t=1), kf.step(None, 2.0, t=1e6)
    assert kf.state == pytest.approx(2)
    assert np.isfinite(kf.run(None, np.full(5000, np.nan)).pred_std).all()


def test_late_parts_complete_their_rows(make):
    u, y = plant(60)
    on_time, late = make(), make(max_lateness=10)
    on_time.run(u, y, t=np.arange(60))
    for k in range(68):
        if k < 60:
            late.take(u[k], None, k)
        if k >= 8:
            late.take(None, y[k - 8], k - 8)
    assert_array_equal(late.estimate(), on_time.estimate())


@pytest.mark.parametrize(
    "sample",
    [
        (1.0, np.inf),
        (1e300, 1.0),
        (1.0, [1.0, 2.0]),
        ([1.0, 2.0], 1.0),
        ("a", 1.0),
        (1.0, 1j),
        (1.0, 1.0, np.nan),
    ],
)
def test_a_bad_sample_changes_nothing(make, sample):
    est = make()
    est.step(1.0, 1.0), est.step(1.0, 1.0)
    before = est.copy()
    with pytest.raises(ValueError, match=r"^[uyt] "):
        est.step(*sample)
    assert_same(est, before)


VALUES = st.one_of(st.floats(-1e90, 1e90), st.sampled_from([np.nan, 0.0, 1e-300, 1.0]))


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=15, phases=[Phase.generate])
@given(st.lists(st.tuples(VALUES, VALUES, st.sampled_from([0.0, 1.0, 1.0, 7.0, 1e9])), max_size=30))
@example(
    [(1e-300, 0.0, 1.0), (1e-300, 1e-300, 1.0), (1e-300, 0.0, 7.0), (1e90, 1e89, 1e9), (-1e89, 1e16, 1.0)]
)
def test_no_samples_break_a_filter(model, samples):
    est, t = MODELS[model](sample_time=1), 0.0
    for u, y, wait in samples:
        est.step(u, y, t=(t := t + wait))
        assert not np.isinf(np.concatenate([est.state, est.state_std, [est.pred, est.pred_std]])).any()
        assert np.isfinite(est.state_cov).all() and (est.state_cov.diagonal() >= 0).all()
    u, y = plant(9000 if model == "innovations" else 1500)  # its gain is fixed, and slow
    assert rms(est.run(u, y).error[-300:]) < 0.2
