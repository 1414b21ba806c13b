import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from peterka import Discrete, NaiveBayes, Table, decide

BOTH = [True, False]
DENTIST = Table(
    {"cavity": BOTH, "toothache": BOTH, "catch": BOTH},
    [0.108, 0.012, 0.072, 0.008, 0.016, 0.064, 0.144, 0.576],
)
FAULT = Table({"fault": BOTH}, [0.01, 0.99])
ALARM = Table({"fault": [False, True], "alarm": ["on", "off"]}, [[0.05, 0.95], [1, 0]], given="fault")


def test_the_textbook_table():
    assert_allclose(DENTIST.condition(toothache=True).probability(cavity=True), 0.6)
    assert_allclose(DENTIST.marginal("cavity").values, [0.2, 0.8])
    assert_allclose(DENTIST.conditional("toothache").probability(cavity=True, toothache=True), 0.6)
    assert DENTIST.independent("catch", "toothache", given="cavity")
    assert not DENTIST.independent("catch", "toothache")
    assert not DENTIST.independent("cavity", ["catch", "toothache"])
    assert "0.108      cavity=True, toothache=True, catch=True" in repr(DENTIST)


def test_dependence_between_rare_events_is_seen():
    assert not Table({"a": 2, "b": 2}, [1 - 1e-9, 0, 0, 1e-9]).independent("a", "b")


def test_bayes_rule_lines_up_the_states():
    assert_allclose(FAULT.bayes(ALARM, alarm="on").probability(fault=True), 0.01 / (0.01 + 0.99 * 0.05))
    assert_allclose((ALARM * FAULT).marginal("alarm").values, (FAULT * ALARM).marginal("alarm").values)


@given(st.lists(st.integers(1, 4), min_size=3, max_size=3), st.permutations("abc"))
def test_the_chain_rule_rebuilds_a_joint_table(shape, order):
    values = np.random.default_rng(shape).random(shape)
    joint = Table(dict(zip("abc", shape, strict=True)), values / values.sum())
    first, second, _ = order
    rebuilt = (
        joint.conditional(first, second)
        * joint.marginal(second, first).conditional(first)
        * joint.marginal(first)
    )
    assert not rebuilt.given
    assert_allclose(rebuilt.marginal("a", "b", "c").values, values / values.sum())
    assert_allclose(joint.condition(b=0).values, values[:, 0] / values[:, 0].sum())


def test_counting_agrees_with_pandas():
    rng = np.random.default_rng(0)
    columns = {
        "mode": rng.choice(["run", "idle", None], 500).tolist(),
        "alarm": rng.choice([0, 1, 2, np.nan], 500),
    }
    frame = pd.DataFrame(columns)
    for data in (columns, frame, frame.to_dict("records"), pl.DataFrame(columns)):
        assert_allclose(
            Table.from_data(data).values, pd.crosstab(frame["mode"], frame["alarm"], normalize=True)
        )
    rows = pd.crosstab(frame["mode"], frame["alarm"], normalize="index")
    assert_allclose(Table.from_data(frame.assign(shift=range(500)), ["mode", "alarm"], "mode").values, rows)
    assert_allclose(
        Table.from_data({"y": [1] * 7 + [0] * 3}, {"y": 3}, prior=1).values, np.array([4, 8, 1]) / 13
    )


def test_a_decision_from_a_table_in_each_form_of_utility():
    belief = FAULT.bayes(ALARM, alarm="on")
    chance = belief.probability(fault=True)
    for run in ([-100, 0], {False: 0, True: -100}, lambda fault: -100 * fault):
        decision = decide(belief, {"run": run, "stop": -5})
        assert decision.action == "stop"
        assert_allclose(list(decision.expected.values()), [-100 * chance, -5])
    assert decide(FAULT, {"run": [-100, 0], "stop": -5}).action == "run"
    assert_allclose(
        decide(DENTIST, {"a": lambda cavity, ache, catch: cavity and not catch}).expected["a"], 0.02
    )


def test_a_decision_from_a_discrete_stream():
    model = Discrete(["ok", "trip"])
    model.run(None, ["trip"] * 7 + ["ok"] * 3)
    assert_allclose(decide(model, {"run": {"ok": 3, "trip": -3}}).expected["run"], -1)
    assert_allclose(decide(model.pred, {"run": [3, -3]}).expected["run"], -1)


@pytest.mark.parametrize(("dof", "limit"), [(3, 71), (30, 78), (np.inf, 80)])
def test_a_decision_from_a_continuous_prediction_counts_its_tail(dof, limit):
    estimate = {"pred": [0, 70], "pred_std": [1, 2], "dof": [5, dof]}
    utility = {"array": lambda y: y > limit, "number": lambda y: 1 if y > limit else 0, "mean": lambda y: y}
    tail = stats.t(dof, 70, 2).sf(limit)
    assert_allclose(list(decide(estimate, utility, output=1).expected.values()), [tail, tail, 70], rtol=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Table({"a": 2}, [0.5, 0.6]), "sum to 1.1, not 1"),
        (lambda: Table({"a": 2, "b": 2}, [1, 0, 0.5, 0.4], "a"), "given a=1 sum to 0.9"),
        (lambda: Table({"a": 2}, [1.5, -0.5]), "negative"),
        (lambda: Table({"a": 2}, [1, np.nan]), "missing"),
        (lambda: Table({"a": 3}, [0.5, 0.5]), "shape"),
        (lambda: Table(dict.fromkeys("abcd", 100), [1]), "at most"),
        (
            lambda: (FAULT * ALARM).condition(fault=True, alarm="off"),
            "fault=True, alarm='off' has probability zero",
        ),
        (
            lambda: (FAULT * ALARM).conditional("fault", "alarm"),
            "fault=True, alarm='off' has probability zero",
        ),
        (lambda: ALARM.condition(alarm="loud"), "'alarm' has no state 'loud'"),
        (lambda: ALARM.marginal("smoke"), "no variable 'smoke'"),
        (lambda: ALARM.probability(alarm="on"), "depends on 'fault'"),
        (lambda: FAULT * FAULT, "both tables give the probabilities of 'fault'"),
        (lambda: ALARM * (FAULT * ALARM).conditional("alarm"), "conditional on the other"),
        (lambda: ALARM * Table({"fault": 3}, [1, 0, 0]), "differ in the states of 'fault'"),
        (lambda: Table.from_data({"a": [0, 5]}, {"a": 2}), "'a' has no state 5"),
        (lambda: Table.from_data({"a": [0, None], "b": [None, 1]}), "no complete row"),
        (lambda: decide(ALARM, {"run": 0}), "condition on it first"),
        (lambda: decide(FAULT, {"run": [1, 2, 3]}), "'run' must have one number for each outcome"),
        (lambda: decide(FAULT, {"run": {True: 1}}), "leaves out the outcome False"),
        (lambda: decide(FAULT, {"run": lambda fault: np.nan}), "'run' holds or returns NaN"),
        (lambda: decide([0.5, 0.6], {"run": 0}), "sum to 1.1"),
        (lambda: decide(NaiveBayes(), {"run": 0}), "no prediction yet"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
