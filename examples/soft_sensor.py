"""Estimate a column's impurity each minute, from its sensors and a lab value that is rare and late.

    peterka run config/arx.toml
    python examples/soft_sensor.py [CONTROL_ENDPOINT]

The lab draws a sample every 10 minutes and reports it 8 minutes later. The report carries the stamp of
the drawing, and `max_lateness` in the config lets it complete that row.
"""

import sys
from collections import deque

import numpy as np

from peterkad import Client

STREAM = "column.example"
MINUTES, LAB_EVERY, LAB_LATE, FIRST_SCORED = 1500, 10, 8, 500
USUAL = np.array([80.0, 6.0, 40.0])  # tray temperature in °C, pressure in bar, reflux in t/h
SWING = np.array([2.0, 0.2, 3.0])
GAINS = np.array([0.15, -0.8, -0.06])  # % of impurity per unit of each


def column(rng):
    """Yields the sensors' readings and the true impurity, minute by minute."""
    away, on_the_way = np.zeros(3), deque([0.0, 0.0])
    response, feed = 0.0, 2.0
    while True:
        away = 0.95 * away + 0.3 * SWING * rng.normal(size=3)
        yield USUAL + away + 0.02 * SWING * rng.normal(size=3), feed + response
        on_the_way.append(GAINS @ away)
        response += 0.3 * (on_the_way.popleft() - response)
        feed += rng.normal(0, 0.005)  # no sensor sees this


def main(control="tcp://127.0.0.1:5712"):
    rng = np.random.default_rng(1)
    truth, shown, held = [], [], []
    last_lab = np.nan
    with Client(control=control) as client:
        if STREAM in client.list():
            client.drop(STREAM)
        for minute, (sensors, impurity) in zip(range(MINUTES), column(rng), strict=False):
            truth.append(impurity)
            drawn = minute - LAB_LATE
            if drawn >= 0 and drawn % LAB_EVERY == 0:
                last_lab = truth[drawn] + rng.normal(0, 0.02)
                client.observe(STREAM, last_lab, t=60 * drawn)
            estimate = client.apply(STREAM, sensors, t=60 * minute)
            shown.append([estimate[key][0] for key in ("pred", "lo", "hi")])
            held.append(last_lab)
        stream = client.get(STREAM)
    if stream["model"] != "arx":
        raise ValueError(f"the daemon gave the stream the model {stream['model']}")
    learned = dict(zip(stream["names"], stream["theta"][0], strict=True))

    # Each minute's estimate is of the next minute.
    truth = np.array(truth[FIRST_SCORED + 1 :])
    pred, lo, hi = np.array(shown[FIRST_SCORED:-1], float).T
    error, held_error = (np.sqrt(np.mean((each - truth) ** 2)) for each in (pred, held[FIRST_SCORED:-1]))
    covered = np.mean((lo <= truth) & (truth <= hi))
    for (name, gain), true in zip(learned.items(), GAINS, strict=False):
        print(f"{name:24}{gain:+.3f}  (true gain {true:+.3f})")
    print(f"RMS error {error:.3f}% of impurity; holding the last lab value gives {held_error:.3f}%")
    print(f"The 95% interval held the true impurity {covered:.0%} of the time")
    return list(learned.values())[:3], error / held_error, covered


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except (TimeoutError, ValueError) as error:
        sys.exit(f"{error}; this example needs `peterka run config/arx.toml`")
