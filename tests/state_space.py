"""Random linear systems, and their data, for the tests and benchmarks of the filters."""

import numpy as np
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother


def positive(rng, size, rank=None):
    root = rng.normal(size=(size, size if rank is None else rank))
    return root @ root.T / size + (0.1 * np.eye(size) if rank is None else 0)


def random_system(seed, n=4, m=2, p=1, feedthrough=False, rank=None):
    """Arguments for `Kalman`. `rank` makes Q and P0 singular."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(n, n))
    return {
        "A": 0.95 * A / np.abs(np.linalg.eigvals(A)).max(),
        "B": rng.normal(size=(n, p)),
        "C": rng.normal(size=(m, n)),
        "D": rng.normal(size=(m, p)) * feedthrough,
        "Q": positive(rng, n, rank),
        "R": positive(rng, m),
        "x0": rng.normal(size=n),
        "P0": positive(rng, n, rank),
    }


def simulate(system, count, seed=0, missing=0.0):
    """U, Y and the true states."""
    rng = np.random.default_rng(seed)
    A, B, C, D, Q, R, x0, P0 = (system[key] for key in ("A", "B", "C", "D", "Q", "R", "x0", "P0"))
    U, X = rng.normal(size=(count, B.shape[1])), np.empty((count, len(A)))
    pushes = U @ B.T + rng.multivariate_normal(0 * x0, Q, count)
    x = rng.multivariate_normal(x0, P0)
    for k in range(count):
        X[k], x = x, A @ x + pushes[k]
    Y = X @ C.T + U @ D.T + rng.multivariate_normal(np.zeros(len(C)), R, count)
    Y[rng.random(Y.shape) < missing] = np.nan
    return U, Y, X


def in_statsmodels(system, U, Y, kind=KalmanSmoother, **options):
    n, m = len(system["A"]), len(system["C"])
    model = kind(m, n, **options)
    model.bind(np.ascontiguousarray(Y))
    model["transition"], model["design"], model["selection"] = system["A"], system["C"], np.eye(n)
    model["state_cov"], model["obs_cov"] = system["Q"], system["R"]
    model["state_intercept"], model["obs_intercept"] = system["B"] @ U.T, system["D"] @ U.T
    model.initialize_known(system["x0"], system["P0"])
    return model


def as_functions(system):
    """The same system, as arguments for a nonlinear filter."""
    A, B, C, D = (system[key] for key in "ABCD")
    noises = {key: system[key] for key in ("Q", "R", "x0", "P0")}
    return {"f": lambda x, u: A @ x + B @ u, "h": lambda x, u: C @ x + D @ u, **noises}


def swing(x, u):
    """A driven pendulum, over 50 ms."""
    return x[0] + 0.05 * x[1], x[1] + 0.05 * (u[0] - 9.81 * np.sin(x[0]) - 0.5 * x[1])


def sideways(x, u):
    return (np.sin(x[0]),)


def swing_slopes(x, u):
    return (1.0, 0.05), (-0.05 * 9.81 * np.cos(x[0]), 0.975)


def sideways_slopes(x, u):
    return ((np.cos(x[0]), 0.0),)


PENDULUM = {
    "f": swing,
    "h": sideways,
    "Q": np.diag([1e-4, 1e-3]),
    "R": np.array([[0.01]]),
    "x0": np.array([0.5, 0.0]),
    "P0": 0.1 * np.eye(2),
}


def swings(count, seed=0):
    rng = np.random.default_rng(seed)
    U, X, x = rng.normal(0, 2, size=(count, 1)), np.empty((count, 2)), np.array([0.7, 0.0])
    for k in range(count):
        X[k], x = x, swing(x, U[k]) + rng.normal(size=2) * np.sqrt(np.diag(PENDULUM["Q"]))
    return U, np.sin(X[:, :1]) + rng.normal(0, 0.1, (count, 1)), X
