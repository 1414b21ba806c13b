"""Simulated plants for the tests of forecasts, exports and control."""

import numpy as np
from scipy.signal import lfilter


def record(a=(1, -0.8), b=(0, 0.5), c=(1,), rows=600, noise=0.1, level=0.0, seed=0):
    """u = ±1 at random and y, from A y = B u + C e + level."""
    rng = np.random.default_rng(seed)
    u = rng.choice([-1.0, 1.0], rows)
    return u, lfilter(b, a, u) + lfilter([1], a, lfilter(c, [1], noise * rng.normal(size=rows)) + level)


COUPLED_A = np.array([[0.7, 0.15], [-0.2, 0.6]])
COUPLED_B = np.array([[0.5, -0.3], [0.2, 0.8]])


def coupled_record(rows=800, seed=0, correlation=0.8):
    """Two inputs with delays 1 and 3, and two outputs whose noises go together."""
    rng = np.random.default_rng(seed)
    u, y = rng.normal(size=(rows, 2)), np.zeros((rows, 2))
    e = rng.multivariate_normal([0, 0], 0.01 * np.array([[1, correlation], [correlation, 1]]), rows)
    for t in range(3, rows):
        y[t] = COUPLED_A @ y[t - 1] + COUPLED_B @ [u[t - 1, 0], u[t - 3, 1]] + [0.3, -0.1] + e[t]
    return u, y


def learned(model, u, y):
    model.run(u, y)
    return model
