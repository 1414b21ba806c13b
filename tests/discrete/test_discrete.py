import pickle
from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import peterka
from peterka import Discrete, Flag


def stream(count, seed=0, missing=0.0):
    rng = np.random.default_rng(seed)
    u, y = rng.integers(0, 2, (count, 2)).astype(float), rng.integers(0, 3, count).astype(float)
    y[rng.random(count) < missing], u[rng.random(u.shape) < missing / 2] = np.nan, np.nan
    return u, y


def counted(u, y, na, nb, delay, forgetting, safeguards):
    """Each row's probabilities, from a dictionary of counts."""
    counts, rows = defaultdict(lambda: np.zeros(3)), []
    for t in range(len(y)):
        context = [y[t - k] if t >= k else np.nan for k in range(1, na + 1)]
        context += [u[t - k, j] if t >= k else np.nan for k in range(delay, delay + nb) for j in range(2)]
        fitting = [
            c for key, c in counts.items() if all(a == b or b != b for a, b in zip(key, context, strict=True))
        ]
        cells = np.ones(3) + sum(fitting)
        rows.append(cells / cells.sum())
        if not np.isnan([*context, y[t]]).any():
            for key in [tuple(context)] if safeguards else counts:
                counts[key] *= forgetting
            counts[tuple(context)][int(y[t])] += 1
    return np.array(rows)


def test_seven_events_in_ten_trials():
    model = Discrete()
    assert_array_equal(model.pred, [0.5, 0.5])
    chances = [model.step(None, y) for y in [1, True, 1.0, np.int8(1), 0, 1, 0, [1], False, np.array(1)]]
    assert_allclose(
        [chances[0], chances[-1], model.theta], [[1 / 3, 2 / 3], [4 / 12, 8 / 12], [4 / 12, 8 / 12]]
    )
    assert_allclose(np.array(model.interval(0.9))[:, 1], stats.beta(8, 4).interval(0.9))
    assert_allclose([model.pred_std, model.theta_std], stats.beta(8, 4).std())
    assert_allclose(model.values()["hi"][1], stats.beta(8, 4).ppf(0.975))
    assert_allclose(model.error, [-4 / 11, 4 / 11])


@given(st.integers(0, 2), st.integers(0, 2), st.integers(0, 3), st.sampled_from([1.0, 0.9]), st.booleans())
def test_run_step_and_a_dictionary_of_counts_agree(na, nb, delay, forgetting, safeguards):
    u, y = stream(150, na + nb, missing=0.1)
    whole, stepped, halved = (
        Discrete(3, na, nb, forgetting, delay=delay, inputs=2, levels=2, safeguards=safeguards)
        for _ in range(3)
    )
    trace = whole.run(u, y)
    assert_allclose(trace.pred, counted(u, y, na, nb, delay, forgetting, safeguards))
    for k in range(len(y)):
        pred = stepped.step(u[k], y[k])
        halved.observe(y[k])
        assert_array_equal(halved.apply(u[k]), pred)
        assert stepped.flag_bits == halved.flag_bits == trace.flags[k]
        if k + 1 < len(y) and (delay or not nb):
            assert_array_equal(pred, trace.pred[k + 1])
    assert_array_equal(stepped.estimate(), whole.estimate())
    assert_array_equal(stepped.error, trace.error[-1])


def test_words_and_numbers_name_the_states():
    u, y = stream(200)
    words, volts = np.array(["ok", "warn", "trip"])[y.astype(int)], 10 - 15 * u[:, 0]
    plain = Discrete(3, 1, 1, levels=2).run(u[:, 0], y)
    named, stepped = (Discrete(["ok", "warn", "trip"], 1, 1, levels=[10, -5]) for _ in range(2))
    trace = named.run(pd.Series(volts), pd.Series(words, dtype="category", name="state"), keep=["theta"])
    assert_array_equal(trace.pred, plain.pred)
    assert_array_equal([stepped.step(*row) for row in zip(volts, words, strict=True)][:-1], plain.pred[1:])
    assert trace.outputs == ("state=ok", "state=warn", "state=trip")
    assert named.names[1] == "y[t-1]=ok u[t-1]=-5"
    assert_array_equal(trace.theta[-1], named.theta)
    assert_allclose(named.table().condition({"y[t-1]": words[-1], "u[t-1]": volts[-1]}).values, named.pred)
    assert_allclose(
        trace.lo[-1], stats.beta.ppf(0.025, *(np.array([trace.pred, 1 - trace.pred]) * trace.dof)[:, -1])
    )


def test_results_that_are_held_in_any_way_never_change():
    model, held = Discrete(), []
    for k in range(40):
        pred = model.step(None, 1)
        assert pred.shape == (2,)
        if k % 5 == 4:
            pred.shape = (1, 2)
        elif k % 5 < 3:
            held.append((k, [pred, pred[:], memoryview(pred)][k % 5]))
    assert_allclose([pred[1] for _, pred in held], [(k + 2) / (k + 3) for k, _ in held])
    with pytest.raises(ValueError, match="u must have 0 value"):
        Discrete(inputs=0).step(1, 1)


def test_weights_priors_and_freezing():
    model = Discrete(prior=[9, 1])
    model.run(None, [1, 1, 1], weight=[2, 0.5, 7], learn=[1, 1, 0])
    model.step(None, 0, weight=3)
    model.step(None, 0, learn=False)
    model.freeze()
    assert_allclose(model.step(None, 1), np.array([12, 3.5]) / 15.5)
    model.reset()
    assert_allclose(model.pred, [0.9, 0.1])


def test_forgetting_follows_a_change_and_keeps_a_context_that_is_not_visited():
    model = Discrete(na=0, nb=1, forgetting=0.98)
    model.run(np.ones(200), np.ones(200))
    model.run(np.zeros(20_000), np.arange(20_000) < 19_500)
    assert_allclose(model.theta[1], [1 / 52, 51 / 52], atol=0.025)


def test_stamps_show_gaps_and_late_samples():
    u, y = stream(60)
    u[20:22], y[20:22], kept = u[19], np.nan, np.r_[:20, 22:60]
    whole, gapped = (Discrete(3, 2, 2, inputs=2) for _ in range(2))
    expected, trace = whole.run(u, y), gapped.run(u[kept], y[kept], t=0.5 * kept)
    assert_array_equal(trace.pred, expected.pred[kept])
    assert np.flatnonzero(trace.flags & Flag.GAP).tolist() == [20]
    gapped.step([0, 0], 1, t=29.5)
    assert gapped.flags == ["late"]
    assert_array_equal(gapped.counts, whole.counts)
    gapped.step([0, 0], 1, t=1e12)
    assert gapped.flags == ["gap"]
    assert not Discrete().run(None, [1, 1, 0], t=[5, 5, 1]).flags.any()


def test_a_stream_with_no_complete_row_says_so():
    model = Discrete(na=2)
    model.run(None, [0, 1, np.nan] * 60 + [0])
    assert "starved" in model.flags


def test_a_saved_model_carries_on_bit_for_bit(tmp_path):
    u, y = stream(300, missing=0.05)
    model = Discrete(3, 1, 1, 0.97, inputs=2, delay=0)
    model.run(u[:150], y[:150], t=np.arange(150))
    model.observe(y[150], t=150)
    model.save(tmp_path / "state")
    copies = [model, pickle.loads(pickle.dumps(model)), peterka.load(tmp_path / "state")]
    for each in copies:
        each.apply(u[150], t=150)
        each.run(u[151:], y[151:], t=np.arange(151, 300))
    for each in copies[1:]:
        assert_array_equal(each.estimate(), model.estimate())
    with pytest.raises(ValueError, match="history"):
        model.set_state(model.get_state() | {"history": np.full((2, 3), 1e9)})


@pytest.mark.parametrize("delay", [0, 1, 2])
@pytest.mark.parametrize("observed", [False, True])
def test_a_forecast_sums_over_every_path(delay, observed):
    u, y = stream(400)
    model = Discrete(3, 2, 1, delay=delay, levels=2)
    model.run(u[:-1, 0], y[:-1])
    model.observe(y[-1]) if observed else model.step(u[-1, 0], y[-1])
    plan, before = [1, 0, 0, 1], model.estimate()
    inputs = [*u[: len(y) - observed, 0].astype(int), *plan, plan[-1]]
    table, expected = model.theta.T.reshape(3, 3, 2, 3), np.zeros((4, 3))
    for path in product(range(3), repeat=4):
        ys = [*y.astype(int), *path]
        expected[range(4), path] += np.prod(
            [table[ys[t - 1], ys[t - 2], inputs[t - delay], ys[t]] for t in range(400, 404)]
        )
    forecast = model.forecast(plan)
    assert_allclose(forecast.pred, expected)
    assert (forecast.lo < forecast.pred).all() and (forecast.pred < forecast.hi).all()
    assert_array_equal(model.estimate(), before)
    assert_allclose([model.forecast(1).pred[0], model.forecast(1).hi[0]], [model.pred, model.interval()[1]])


@pytest.mark.parametrize("prior", [0.05, 0.7, 1, 30, 1e6])
def test_a_forecasts_deviation_is_that_of_dirichlet_draws(prior):
    model = Discrete(3, na=1, prior=prior * np.array([1, 2, 4]))
    model.step(None, 0)
    tables = np.random.default_rng(0).dirichlet(prior * np.array([1, 2, 4]), (20_000, 3))
    ahead = model.forecast(2)
    deviations = (tables @ tables)[:, 0] - ahead.pred[1]
    assert_allclose(ahead.pred_std[1], np.sqrt(np.mean(deviations**2, 0)), rtol=0.1)


def test_a_forecast_holds_what_the_plan_lacks():
    u, y = stream(400)
    model = Discrete(3, 1, 2, levels=2)
    model.run(u[:, 0], y)
    held = model.forecast([u[-1, 0], 1, 1, 0, 0])
    assert_array_equal(model.forecast([None, 1, None, 0, None]).pred, held.pred)


def test_a_forecast_carries_the_uncertainty_of_the_table():
    model = Discrete(na=1)
    model.run(None, np.random.default_rng(0).random(100) < 0.3)
    rng = np.random.default_rng(1)
    rise, fall = rng.beta(*(model.counts[0, ::-1] + 1), 10_000), rng.beta(*(model.counts[1] + 1), 10_000)
    assert_allclose(model.forecast(30).pred_std[-1], np.std(rise / (rise + fall)), rtol=0.1)
    assert_allclose(Discrete(prior=[3, 1]).forecast(2).dof, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.step(0, 2), "y holds the unknown value 2; it takes 0, 1"),
        (lambda m: m.step(0, 0.5), "unknown value 0.5"),
        (lambda m: m.step(0, "1"), "unknown value '1'"),
        (lambda m: m.step(-1, 0), "u holds the unknown value -1"),
        (lambda m: m.step(0, np.inf), "unknown value inf"),
        (lambda m: m.step(0, [0, 1]), "y must have 1 value"),
        (lambda m: m.step(0, [[0]]), "unknown value"),
        (lambda m: m.run([0, 0, 0], [1, 0, 7]), "unknown value 7.0 in row 2"),
        (lambda m: m.run([0, 0], [1, "off"]), "unknown value 'off' in row 1"),
        (lambda m: m.run([0], [1, 1]), "u must have shape"),
        (lambda m: m.forecast([3]), "unknown value 3"),
    ],
)
def test_an_unknown_value_is_named_and_changes_nothing(call, message):
    model = Discrete(na=1, nb=1)
    model.run([0, 1, 1], [1, 0, 1])
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        call(model)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    "arguments",
    [
        {"outcomes": 1},
        {"outcomes": ["a", "a"]},
        {"outcomes": ["a", 1]},
        {"na": 20, "outcomes": 9},
        {"forgetting": 0},
        {"prior": 0},
        {"prior": [1, 1, 1]},
        {"outputs": 2},
        {"levels": {"valve": 2}},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments)).removesuffix("s")):
        Discrete(**arguments)
