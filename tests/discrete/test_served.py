"""The ready configs, through a real daemon."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from daemons import Daemon
from peterka import Discrete, NaiveBayes, decide

CONFIG = Path(__file__).parents[2] / "config"
TEXT = (CONFIG / "discrete.toml").read_text() + (CONFIG / "naive_bayes.toml").read_text()
rng = np.random.default_rng(0)
U, Y = rng.integers(0, 2, 200), rng.integers(0, 3, 200)
X = np.column_stack([rng.normal(Y), rng.normal(60 + 5 * Y, 4), rng.integers(1, 4, 200)])


def twin(cls, pattern):
    return cls(
        **{key: value for key, value in tomllib.loads(TEXT)["streams"][pattern].items() if key != "model"}
    )


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("discrete")
    with Daemon(folder, TEXT, "--state", folder / "state") as running:
        yield running


def test_seven_events_in_ten_published_samples(daemon):
    receive, send = daemon.subscriber("estimate/rejects.a/"), daemon.publisher()
    for t in range(10):
        send("rejects.a", t=t, y=int(t < 7))
        estimate = receive()
    assert_allclose(estimate["pred"], [4 / 12, 8 / 12], rtol=0.01)
    assert estimate["lo"][1] < 8 / 12 < estimate["hi"][1]
    assert decide(estimate, {"run": {"good": 1, "reject": -1}, "stop": 0}).action == "stop"


def test_samples_blocks_and_a_restart_give_the_numbers_of_python(daemon):
    pump, bearing = twin(Discrete, "pump.*"), twin(NaiveBayes, "bearing.*")
    t, y = list(range(200)), Y.tolist()
    streams = [("pump.1", "u", U.tolist(), pump), ("bearing.1", "x", X.tolist(), bearing)]
    for name, key, inputs, model in streams:
        reply = daemon.ask(op="step", stream=name, t=t[:100], y=y[:100], **{key: inputs[:100]})
        assert_array_equal(reply["trace"]["pred"], model.run(inputs[:100], y[:100]).pred)
        refused = daemon.ask(op="step", stream=name, t=100, y=7, **{key: inputs[100]})
        assert not refused["ok"] and "unknown value 7" in refused["error"]
    daemon.stop()
    daemon.start()
    for name, key, inputs, model in streams:
        for k in range(100, 200):
            reply = daemon.ask(op="step", stream=name, t=k, y=y[k], **{key: inputs[k]})
            assert_array_equal(reply["pred"], model.step(inputs[k], y[k]))
        assert reply["outcomes"] == daemon.ask(op="model", stream=name)["outcomes"] == model.outcomes
    assert_array_equal(
        daemon.ask(op="forecast", stream="pump.1", u=[1, 1, 0])["hi"], pump.forecast([1, 1, 0]).hi
    )
    reading = {"vibration": 2.5, "gear": 3}
    assert_array_equal(
        daemon.ask(op="step", stream="bearing.1", t=200, x=reading)["pred"], bearing.predict(reading)
    )
