"""Simulated plants, and the batch solutions that estimators are held to."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter


@dataclass(frozen=True)
class Plant:
    """y(t) = a · past y + b · past u + e, with u = ±1 at random unless given."""

    a: tuple = (0.8,)
    b: tuple = (0.5,)
    noise: float = 0.1

    def respond(self, u, e):
        return lfilter([1], np.r_[1, -np.array(self.a)], lfilter(np.r_[0, self.b], 1, u) + e)

    def simulate(self, n, seed=0, u=None):
        rng = np.random.default_rng(seed)
        u = rng.choice([-1.0, 1.0], n) if u is None else u
        return u, self.respond(u, self.noise * rng.normal(size=n))

    @property
    def gain(self):
        return sum(self.b) / (1 - sum(self.a))


P = Plant()
RINGING = Plant((1.2, -0.6), (0.5, 0.3), 0.05)
PLANTS = [P, RINGING]


def signs(n, seed=0):
    return np.random.default_rng(seed + 1000).choice([-1.0, 1.0], n)


def noise(n, seed=0):
    return np.random.default_rng(seed + 2000).normal(size=n)


def lagged(u, y, na, nb, delay=1, constant=True):
    """The regressors in the order of the names, and their outputs, from the first complete row."""
    u, y = np.reshape(u, (len(u), -1)), np.reshape(y, (len(y), -1))
    first, n = max(na, delay + nb - 1 if nb else 0), len(y)
    columns = [y[first - k : n - k] for k in range(1, na + 1)]
    columns += [u[first - k : n - k] for k in range(delay, delay + nb)]
    return np.hstack(columns + [np.ones((n - first, 1))] * constant), y[first:].squeeze()


def least_squares(x, y, weights=None):
    root = np.sqrt(np.ones(len(x)) if weights is None else weights)
    return np.linalg.lstsq(x * root[:, None], (y.T * root).T, rcond=None)[0].T


def coefficient(estimator, name):
    return estimator.theta[estimator.names.index(name)]


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def coverage(trace, rows):
    return np.mean(((trace.lo <= trace.y) & (trace.y <= trace.hi))[rows])


def flagged(trace, flag):
    return np.flatnonzero(trace.flags & flag)
