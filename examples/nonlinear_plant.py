"""Track two tanks in cascade, and learn their constants, from the lower level alone.

A pump fills the upper tank, which drains into the lower one. Each drains as the root of its level, and
overflows at 10. The constants are states, as logarithms so that they stay positive.

    python examples/nonlinear_plant.py            a simulated plant
    python examples/nonlinear_plant.py LOG.csv    a log with the columns t, u and y, sampled every 4 s
"""

import sys

import numpy as np

import peterka

SECONDS, FULL = 4.0, 10.0
STATES = ["upper", "lower", "log_pump", "log_upper_drain", "log_lower_drain"]


def f(x, u):
    """One sample on. Numba compiles this, since it uses only numbers and numpy."""
    upper, lower = x[0], x[1]
    pump, upper_drain, lower_drain = np.exp(x[2]), np.exp(x[3]), np.exp(x[4])
    for _ in range(2):
        between = upper_drain * np.sqrt(max(upper, 0.0))
        upper = min(upper + SECONDS / 2 * (pump * u[0] - between), FULL)
        lower = min(lower + SECONDS / 2 * (between - lower_drain * np.sqrt(max(lower, 0.0))), FULL)
    return upper, lower, x[2], x[3], x[4]


def h(x, u):
    return x[1]


MODEL = {
    "f": f,
    "h": h,
    "Q": [0.1, 1e-3, 1e-6, 1e-6, 1e-6],
    "R": 0.02**2,
    "x0": [5, 5, -3, -3, -3],
    "P0": [4, 4, 0.25, 0.25, 0.25],
    "states": STATES,
}


def simulated(count=1000, constants=(0.035, 0.045, 0.06)):
    rng = np.random.default_rng(0)
    u, y, x = np.repeat(rng.uniform(1, 4, count // 25), 25), np.empty(count), [4, 3, *np.log(constants)]
    for k in range(count):
        y[k], x = x[1] + rng.normal(0, 0.02), f(x, u[k : k + 1])
    return u, y


def main():
    if len(sys.argv) > 1:
        u, y = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1, usecols=(1, 2), unpack=True)
    else:
        u, y = simulated()
    filters = [
        kind(**MODEL) for kind in (peterka.ExtendedKalman, peterka.UnscentedKalman, peterka.ParticleFilter)
    ]
    print(f"{'model':16} one-step error   coverage   pump, upper drain, lower drain")
    for model in (*filters, peterka.Auto()):
        trace = model.run(u, y)
        error = np.sqrt(np.mean(trace.error[100:] ** 2))
        coverage = np.mean(((trace.lo <= y) & (y <= trace.hi))[100:])
        constants = np.exp(model.state[2:]).round(4) if model in filters else ""
        print(f"{type(model).__name__:16} {error:14.4f} {coverage:10.1%}   {constants}")


if __name__ == "__main__":
    main()
