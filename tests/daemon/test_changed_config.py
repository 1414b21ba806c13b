"""Which changes of a table keep what a stream has learned, and what a first sample settles."""

import numpy as np
import pytest

import peterka
from peterkad.state import streams

NAMES = 'inputs = ["a", "b"]\noutputs = ["T", "L"]\n'
COUNTS = "inputs = 2\noutputs = 2\n"
KALMAN = "A = [[0.9, 0], [0, 0.5]]\nB = [[1, 0], [0, 1]]\nC = [[1, 0], [0, 1]]\nQ = 1\nR = 1\n"
ROWS = np.random.default_rng(0).normal(size=(61, 2, 2)).tolist()


def table(model, keys=""):
    return f'[streams.s]\nmodel = "{model}"\n{keys}'


def step(service, t, named):
    u, y = ROWS[t]
    if named:
        u, y = dict(zip("ab", u, strict=True)), dict(zip("TL", y, strict=True))
    reply = service.ask("step", t=t, u=u, y=y)
    assert reply["ok"], reply
    return reply["pred"], reply["pred_std"]


def taught(service, named):
    for t in range(60):
        step(service, t, named)
    return service


def changed(serve, service, config, by_reload):
    if by_reload:
        for reason in service.reload(config).values():
            raise ValueError(reason)
        return service
    restarted = serve(config)
    streams.resume(restarted.engine, streams.saved_form(service.engine.streams["s"]))
    return restarted


@pytest.mark.parametrize("by_reload", [False, True])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("model", "common", "written"),
    [
        ("auto", "", NAMES + "valid = { T = [-100, 100] }"),
        ("auto", "", COUNTS + "max_delay = 10\ndisturbances = []"),
        ("arx", "", NAMES + "nb = [2, 2]\ndelay = [1, 1]\nforgetting = 0.999\noffset = true"),
        ("arx", "noise_std = 1\n", COUNTS + "noise_dof = 2"),
        ("armax", "", "nc = 1\nnd = 0"),
        ("kalman", KALMAN, NAMES + 'states = ["p", "q"]\nx0 = [0, 0]\nD = [[0, 0], [0, 0]]'),
        ("kalman", KALMAN, COUNTS),
        ("fleet", "", "members = 2\ninputs = 1\noutputs = 1\nthreads = 2"),
    ],
)
def test_the_same_structure_in_other_words_is_kept(serve, model, common, written, named, by_reload):
    named, configs = named and model != "fleet", (table(model, common), table(model, common + written))
    expected = step(taught(serve(configs[0]), named), 60, named)
    assert None not in expected[0]
    for old, new in (configs, configs[::-1]):
        service = changed(serve, taught(serve(old), named), new, by_reload)
        assert step(service, 60, named) == expected


@pytest.mark.parametrize("by_reload", [False, True])
@pytest.mark.parametrize(
    ("named", "keys", "reason"),
    [
        (True, 'inputs = ["b", "a"]', r"inputs \(from \['a', 'b'\] to \['b', 'a'\]\)"),
        (True, 'outputs = ["T", "other"]', "outputs"),
        (False, 'inputs = ["u2", "u1"]', "inputs"),
        (False, "inputs = 3", r"inputs \(from 2 to 3\)"),
        (False, "delay = [1, 2]", "delay"),
    ],
)
def test_another_structure_is_not(serve, named, keys, reason, by_reload):
    with pytest.raises(ValueError, match=f"the config has changed {reason}"):
        changed(serve, taught(serve(table("arx")), named), table("arx", keys), by_reload)


@pytest.mark.parametrize("by_reload", [False, True])
@pytest.mark.parametrize(
    ("model", "keys", "valid"),
    [
        ("auto", "", "y1 = [-100, 0]"),
        ("arx", "", "u1 = [0.2, 100]"),
        ("arx", "max_lateness = 5\n", "y1 = [50, 100]"),
        ("fleet", "", "y = [-100, 0]"),
        ("kalman", KALMAN, "y1 = [-100, 0]"),
    ],
)
def test_a_range_that_is_added_rules_out_values_seen_before(serve, model, keys, valid, by_reload):
    config = table(model, keys + COUNTS * (model != "fleet") + f"valid = {{ {valid} }}")
    service = changed(serve, taught(serve(table(model, keys)), False), config, by_reload)
    assert "missing" in service.send(t=60, u=[0.1, 0.1], y=[0.1, 0.1])["flags"]


def test_what_a_warm_start_gave_may_be_written_out(serve, tmp_path):
    peterka.ARX(na=3, inputs=2, outputs=2).save(tmp_path / "past")
    config = f'[streams.s]\nwarm_start = {{ model = "{tmp_path / "past"}" }}\n'
    assert taught(serve(config), False).reload(config + COUNTS + 'model = "arx"\nna = 3') == {}


@pytest.mark.parametrize(
    ("model", "first", "later", "key"),
    [
        ("auto", {"y": 1}, {"t": 1, "u": 1, "y": 1}, "inputs"),
        ("arx", {"y": 1}, {"t": [1, 2], "u": [1, 1], "y": [1, 1]}, "inputs"),
        ("arx", {"u": 1, "y": {"T": 1}}, {"t": 1, "u": 1, "y": {"T": 1, "lab": 2}}, "outputs"),
        ("regression", {"x": [1, 2], "y": 1}, {"t": 1, "x": [1, 2, 3], "y": 1}, "inputs"),
        ("fleet", {"y": [1, 2]}, {"t": 1, "y": [1, 2, 3]}, "members"),
    ],
)
def test_a_refusal_says_that_the_first_sample_gave_the_sizes(serve, model, first, later, key):
    service = serve(table(model))
    service.send(t=0, **first)
    advice = f"sized by its first sample (`drop` it, or set `{key}` in the config)"
    assert service.send(**later) is None and advice in service.reasons()[0]
    service.ask("reset")
    assert advice in service.ask("step", **later)["error"]
    service.ask("drop")
    assert service.ask("step", **later)["ok"]


@pytest.mark.parametrize(
    ("config", "u"), [(table("arx", COUNTS), 1), (table("kalman", KALMAN), 1), (table("arx"), [1, 1e200])]
)
def test_other_refusals_do_not_blame_the_first_sample(serve, config, u):
    assert taught(serve(config), False).ask("step", t=60, u=u, y=[1, 1])["error"].startswith("u ")
