"""Whole jobs on public plant logs: a soft sensor, physical parameters, and the choice of model."""

import numpy as np
import pytest

import peterka
from quality import read_log, rms_error

LAB_EVERY, LAB_LATE, FIRST_SCORED = 10, 8, 600  # rows

EMPS_NEWTONS_PER_VOLT, EMPS_PERIOD = 35.15065188, 0.001
EMPS_PUBLISHED = {"mass": 95.1089, "viscous": 203.5034, "coulomb": 20.3935, "offset": -3.1648}


def soft_sensor_errors(model, u, y):
    """The RMS error of the model, and of holding the last lab value. Both see only what has arrived."""
    estimated, held = np.full((2, len(y)), np.nan)
    last = np.nan
    for now in range(len(y)):
        drawn = now - LAB_LATE
        if drawn >= 0 and drawn % LAB_EVERY == 0:
            last = y[drawn]
            model.observe(last, t=drawn)
        estimated[now], held[now] = model.pred, last
        model.apply(u[now], t=now)
    estimated = np.where(np.isnan(estimated), held, estimated)
    return [np.sqrt(np.mean((each - y)[FIRST_SCORED:] ** 2)) for each in (estimated, held)]


def test_q5_soft_sensor(data, figure):
    """A refinery's debutanizer (L. Fortuna et al.). The delay and the filter were chosen on this log."""
    u, y = read_log(data / "plants" / "debutanizer.csv")
    model = peterka.ARX(
        na=0,
        nb=1,
        delay=8,
        inputs=u.shape[1],
        offset="drifting",
        input_filter=0.02,
        sample_time=1.0,
        max_lateness=LAB_LATE,
    )
    ours, held = soft_sensor_errors(model, u, y[:, 0])
    note = f"RMS {ours:.4f}; holding the last lab value {held:.4f}"
    figure("Q5 debutanizer soft sensor", ours / held, "× its error", note, at_most=0.52)


def test_q6_physical_parameters(data, figure):
    """The EMPS positioning stage (A. Janot, M. Gautier, M. Brunot).

    Central differences make each row one sample late; nothing else looks ahead.
    """
    volts, position = (column[:, 0] for column in read_log(data / "plants" / "emps.csv"))
    speed = (position[2:] - position[:-2]) / (2 * EMPS_PERIOD)
    acceleration = np.diff(position, 2) / EMPS_PERIOD**2
    model = peterka.Regression(list(EMPS_PUBLISHED), forgetting=1.0, prefilter=20.0, sample_time=EMPS_PERIOD)
    model.run(
        np.c_[acceleration, speed, np.sign(speed), np.ones(len(speed))], EMPS_NEWTONS_PER_VOLT * volts[1:-1]
    )
    for (name, published), found in zip(EMPS_PUBLISHED.items(), model.theta, strict=True):
        note = f"{found:.4f}; published {published}"
        figure(f"Q6 EMPS {name}", 100 * abs(found / published - 1), "% off", note, at_most=1)


@pytest.mark.parametrize("log", ["gas_furnace", "daisy_hair_dryer"])
def test_one_step_errors_by_model(data, figure, log):
    """G. Box and G. Jenkins's Series J, and L. Ljung's hair dryer from DaISy.

    Both plants answer after three samples. `ARX` and `ARMAX` are told so; `Auto` is told nothing.
    """
    u, y = read_log(data / "plants" / f"{log}.csv")
    unchanged = rms_error(y, np.full(y.shape, np.nan))[0]
    models = {
        "ARX(na=2, nb=3, delay=3)": peterka.ARX(na=2, nb=3, delay=3),
        "ARMAX(na=2, nb=3, nc=2, delay=3)": peterka.ARMAX(na=2, nb=3, nc=2, delay=3),
        "Auto()": peterka.Auto(),
    }
    for name, model in models.items():
        error = rms_error(y, model.run(u, y).pred)[0]
        note = f"repeating the last value {unchanged:.3g}"
        figure(f"{log}, {name}", error, "RMS", note, at_most=round(unchanged, 3))
