import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import peterka
from peterka.models import MODELS

matplotlib.use("agg")
NOISE = {"Q": 0.01, "R": 0.01, "x0": [0.0], "P0": 1.0}


def move(x, u):
    return 0.8 * x + 0.5 * u


def sense(x, u):
    return x


ARGUMENTS = {
    "Regression": {"inputs": 1},
    "Fleet": {"members": 3},
    "Kalman": {"A": 0.8, "B": 0.5, "C": 1.0, **NOISE},
    **{
        name: {"f": move, "h": sense, **NOISE}
        for name in ("ExtendedKalman", "UnscentedKalman", "ParticleFilter")
    },
}


@pytest.mark.parametrize("name", [name for _, name in MODELS.values()])
def test_every_model_shows_itself(plant, name):
    import matplotlib.pyplot as plt

    estimator, log = getattr(peterka, name)(**ARGUMENTS.get(name, {})), plant(100)
    u, y = (log.u > 0, log.y > 0) if name in ("Discrete", "NaiveBayes") else (log.u, log.y)
    u, y = (np.tile(each, (3, 1)).T for each in (u, y)) if name == "Fleet" else (1 * u, 1 * y)
    assert estimator.summary().startswith(f"{name}(")
    trace = estimator.run(u, y)
    frame, figure = trace.to_pandas(), trace.plot()
    assert_array_equal(frame.filter(like="_pred"), trace.pred.reshape(100, -1))
    assert len(figure.axes) == trace.pred[0].size
    assert f"{np.ravel(estimator.pred)[0]:.5g}" in estimator.summary()
    assert " at 0x" not in repr(estimator)
    plt.close(figure)


def test_a_frame_keeps_the_callers_index_and_names(plant):
    index = pd.date_range("2024-01-01", periods=400, freq="s", tz="Europe/Prague", name="when")
    Y = pd.DataFrame({"$T^$": plant().y, "flow": plant(seed=1).y}).set_axis(index)
    trace = peterka.ARX(outputs=2).run(plant().u, Y, keep=["theta"])
    frame = trace.to_pandas()
    assert frame.index.identical(index)
    assert list(frame)[:6] == ["$T^$", "$T^$_pred", "$T^$_lo", "$T^$_hi", "flow", "flow_pred"]
    assert_array_equal(frame["flow: u[t-1]"], trace.theta[:, 1, 4])
    assert "warmup" in frame["flags"].iloc[0]
    trace.plot().savefig(io.BytesIO())


def test_a_summary_gives_values_and_admits_what_is_unknown(plant):
    estimator = peterka.ARX(1, nb=1, offset=False)
    assert repr(estimator) == "ARX(na=1, nb=1, offset=False)"
    assert estimator.summary().splitlines()[-1].split() == ["u[t-1]", "unknown", "unknown"]
    estimator.run(plant().u, plant().y)
    assert float(estimator.summary().splitlines()[-1].split()[1]) == pytest.approx(0.5, abs=0.02)
