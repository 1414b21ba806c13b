"""Forecasts of a Markov chain whose table is Dirichlet distributed."""

from functools import lru_cache

import numpy as np

from peterka.checks import Array

MAX_WORK = 1_000_000  # outcomes ** (na + 1) × steps


def chain_forecast(
    prior: Array, counts: Array, recent: Array, input_lags: Array
) -> tuple[Array, Array, Array]:
    """Each step's probabilities under the mean table, their deviations, and the trials that those are worth.

    The tables are [past outcomes, newest first…][input lags…][outcome]. `recent` holds the past outcomes and
    `input_lags` a row per step; NaN is unknown. Deviations come from seeded draws of the table.
    """
    order, size, steps = len(recent), prior.shape[-1], len(input_lags)
    work = size ** (order + 1)
    if work * steps > MAX_WORK:
        raise ValueError(f"the horizon of a table of this size is at most {MAX_WORK // work}, not {steps}")
    draws = int(np.clip(2 * MAX_WORK / (work * steps), 20, 1000))
    pred, variance = np.empty((2, steps, size))
    # The draws are the last axis, so that numpy's inner loops are long.
    belief = _start(prior, counts, recent)[:, None]

    @lru_cache(maxsize=16)
    def tables_at(lags: bytes) -> tuple[Array, Array]:
        cells = _given_inputs(prior, counts, np.frombuffer(lags))
        return cells, _mean_and_draws(cells, draws if order else 0, lags)

    for step, lags in enumerate(input_lags):
        cells, tables = tables_at(lags.tobytes())
        joint = belief[:, None] * tables
        chances = joint.sum(axis=0)
        pred[step] = chances[:, 0]
        if order:
            variance[step] = np.mean((chances[:, 1:] - chances[:, :1]) ** 2, axis=1)
            belief = (
                joint.reshape(-1, size, size, 1 + draws).sum(axis=1).swapaxes(0, 1).reshape(-1, 1 + draws)
            )
        if not order or (step == 0 and not np.isnan(recent).any()):
            row = (
                cells[np.ravel_multi_index(tuple(recent.astype(int)), (size,) * order)] if order else cells[0]
            )
            variance[step] = pred[step] * (1 - pred[step]) / (row.sum() + 1)
    return pred, np.sqrt(variance), np.maximum(pred * (1 - pred) / np.maximum(variance, 1e-300) - 1, 1e-3)


def _start(prior: Array, counts: Array, recent: Array) -> Array:
    """How likely each run of past outcomes is: those that fit `recent`, by how often they were seen."""
    shape = prior.shape[: len(recent)]
    seen = (counts + prior).reshape(*shape, -1).sum(axis=-1)
    fitting, belief = _known(recent), np.zeros(shape)
    belief[fitting] = seen[fitting] / seen[fitting].sum()
    return belief.ravel()


def _known(values: Array) -> tuple[slice | int, ...]:
    return tuple(slice(None) if np.isnan(value) else int(value) for value in values)


def _given_inputs(prior: Array, counts: Array, lags: Array) -> Array:
    """[past outcomes][outcome], with the counts pooled over the inputs that are unknown."""
    order, size = prior.ndim - 1 - len(lags), prior.shape[-1]
    index = (slice(None),) * order + _known(lags)
    prior, counts = (each[index].reshape(size**order, -1, size) for each in (prior, counts))
    return prior.mean(axis=1) + counts.sum(axis=1)


def _mean_and_draws(cells: Array, draws: int, inputs: bytes) -> Array:
    """Seeded by the inputs, so that a plan which returns to them meets the same tables."""
    drawn = np.random.default_rng([0, *inputs]).standard_gamma(cells, (draws, *cells.shape))
    tables = np.moveaxis(np.concatenate([cells[None], drawn + 1e-300 * cells]), 0, -1).copy()
    return tables / tables.sum(axis=1, keepdims=True)
