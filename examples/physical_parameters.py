"""Find the mass and frictions of a positioning stage while it moves.

    peterka run config/regression.toml
    python examples/physical_parameters.py [CONTROL_ENDPOINT]

force = mass × acceleration + viscous × speed + coulomb × sign(speed) + offset

The equation is linear in its parameters, so it is a regression. Speed and acceleration come from the
encoder by differences, which magnify its steps; `prefilter` in the config takes that noise out again.
"""

import sys

import numpy as np

from peterkad import Client

STREAM = "stage.example"
TRUE = {"mass": 12.0, "viscous": 45.0, "coulomb": 6.0, "offset": -1.5}  # kg, N s/m, N, N
PERIOD, SECONDS = 0.001, 20
ENCODER_STEP = 2e-7  # m


def record_stage(rng):
    """The encoder's positions and the measured forces, as the stage follows a path of three sines."""
    t = np.arange(0, SECONDS, PERIOD)
    omega, size = 2 * np.pi * np.array([0.3, 1.1, 2.3]), np.array([0.1, 0.02, 0.005])
    sines, cosines = np.sin(np.outer(t, omega)), np.cos(np.outer(t, omega))
    position, speed, acceleration = sines @ size, cosines @ (size * omega), -sines @ (size * omega**2)
    force = TRUE["mass"] * acceleration + TRUE["viscous"] * speed + TRUE["coulomb"] * np.sign(speed)
    return t, ENCODER_STEP * np.round(position / ENCODER_STEP), rng.normal(force + TRUE["offset"], 0.5)


def regressors(position):
    """A row for each sample but the first and the last. Central differences add no lag to bias the fit."""
    speed = (position[2:] - position[:-2]) / (2 * PERIOD)
    acceleration = np.diff(position, 2) / PERIOD**2
    return np.column_stack([acceleration, speed, np.sign(speed), np.ones_like(speed)])


def main(control="tcp://127.0.0.1:5712"):
    t, position, force = record_stage(np.random.default_rng(1))
    t, x, force = t[1:-1], regressors(position), force[1:-1]
    print(f"{'second':>8}" + "".join(f"{name:>10}" for name in TRUE))
    with Client(control=control) as client:
        if STREAM in client.list():
            client.drop(STREAM)
        for rows in np.array_split(np.arange(len(t)), 10):
            theta = client.run(STREAM, None, force[rows], t[rows], x=x[rows])["theta"][0]
            print(f"{t[rows[-1]]:8.0f}" + "".join(f"{value:10.3f}" for value in theta))
    print(f"{'true':>8}" + "".join(f"{value:10.3f}" for value in TRUE.values()))
    return dict(zip(TRUE, theta, strict=True))


if __name__ == "__main__":
    try:
        main(*sys.argv[1:2])
    except (TimeoutError, ValueError) as error:
        sys.exit(f"{error}; this example needs `peterka run config/regression.toml`")
