"""The measurement update that the linear, extended and unscented filters share.

The prediction is a mean and weighted rows over [outputs | states]. With the rows of R added, taking out
the measured outputs one by one leaves their gains, and taking out the states leaves the new factor.
"""

import math
from typing import Any

from peterka.flags import CHANGE
from peterka.numerics.filters.gate import LOG_2PI, plan_doubt
from peterka.numerics.filters.memory import (
    DOF,
    PER_OUTPUT,
    PRED_STD,
    fill,
    shown,
    sizes,
)
from peterka.numerics.filters.rows import clear_rows, combine, copy_rows, eliminate, lay_root, variances
from peterka.numerics.jit import inline, kernel
from peterka.numerics.lanes import LANES

_SETTLED = 1e-14  # the relative change per sample under which a covariance has converged
_ROUNDING = 1e-28  # of an output's variance: what is left of it once exact sensors have explained it
MOST_VARIANCE = 1e250


@inline
def correct(s: Any, flags: int) -> float:
    """Condition the prediction on the outputs in `used`, to give `state` and `factor`.

    Returns the log density of those outputs.
    """
    n, m, width = sizes(s)
    steady = s.steady == s.span != 0 and s.weight == 1 and s.lost == 0
    if flags & CHANGE or not steady:
        _update_factor(s, flags)
    factor, pivots, error, left = s.factor, s.pivots, s.error, s.innovation
    y_lane, x_lane, squares = s.y_lane, s.x_lane, 0.0
    for i in range(m):
        innovation = 0.0
        if pivots[i] > 0:
            innovation = error[i]
            for k in range(i):
                innovation -= factor[k * width + y_lane + i] * left[k]
            squares += innovation * innovation / pivots[i]
        left[i] = innovation
    shift, state, mean = s.work, s.state, s.mean
    combine(shift, left, factor, m, width, x_lane & -LANES)
    for j in range(n):
        state[j] = mean[x_lane + j] + shift[x_lane + j]
    return -0.5 * (s.log_determinant + min(squares, MOST_VARIANCE))


@kernel
def _update_factor(s: Any, flags: int) -> None:
    n, m, width = sizes(s)
    factor, pivots, previous = s.factor + m * width, s.pivots, s.previous
    count = s.row_count
    if flags & CHANGE:
        count = _add_doubt(s, count)
    count = add_sensors(s, count)
    was_calm = s.calm != 0
    if was_calm:
        copy_rows(factor, previous, n * width)
    take_out_outputs(s, count)
    rows, weights, column = s.rows, s.weights, s.column
    x_lane, calm = s.x_lane, True
    for j in range(n + s.tags):
        pivot = eliminate(factor + j * width, x_lane + j, rows, weights, count, width, 0.0, column)
        calm &= j >= n or abs(pivot - pivots[m + j]) <= _SETTLED * pivot
        pivots[m + j] = pivot
    steady = calm and was_calm and s.weight == 1 and not flags & CHANGE and _is_unmoved(s)
    s.calm, s.steady = calm, s.span if steady and s.lost == 0 else 0.0
    s.rows_span, s.published = math.nan, 0.0


@inline
def add_sensors(s: Any, count: int) -> int:
    """Add the rows of R after `count` rows. In the innovation form the noise is a state as well."""
    n, m, width = sizes(s)
    rows, weights = s.rows + count * width, s.weights + count
    y_lane, x_lane, first_noise = s.y_lane, s.x_lane, s.shown_states
    added = lay_root(s.sensor_root, m, rows, weights, width, y_lane)
    for r in range(added):
        if s.weight != 1 and s.weight > 0:
            weights[r] = min(weights[r] / s.weight, MOST_VARIANCE)
        for i in range(n - first_noise):
            rows[r * width + x_lane + first_noise + i] = rows[r * width + y_lane + i]
    return count + added


@kernel
def take_out_outputs(s: Any, count: int) -> None:
    """Set the outputs' part of the factor, and `log_determinant`."""
    _, m, width = sizes(s)
    factor, pivots, used, y_lane = s.factor, s.pivots, s.used, s.y_lane
    rows, weights, column = s.rows, s.weights, s.column
    logarithm, product = 0.0, 1.0
    for i in range(m):
        out, pivot = factor + i * width, 0.0
        if used[i]:
            floor = _ROUNDING * (s.spread[y_lane + i] + s.sensor_variance[i])
            pivot = eliminate(out, y_lane + i, rows, weights, count, width, floor * s.exact_sensor, column)
        else:
            clear_rows(out, width)
        pivots[i] = pivot
        if pivot > 0:
            logarithm += LOG_2PI
            product *= pivot
            if not 1e-20 < product < 1e20:  # one logarithm usually serves all the outputs
                logarithm, product = logarithm + math.log(product), 1.0
    s.log_determinant = logarithm + math.log(product)


@kernel
def _is_unmoved(s: Any) -> bool:
    """No entry of the states' factor has changed by a part that shows in the covariance."""
    n, m, width = sizes(s)
    factor, pivots = s.factor + m * width, s.pivots + m
    previous, variance, x_lane = s.previous, s.work, s.x_lane
    variances(variance, factor, pivots, n, width)
    for i in range(n):
        for lane in range(x_lane + i, x_lane + n):
            change = factor[i * width + lane] - previous[i * width + lane]
            if not pivots[i] * change * change <= _SETTLED**2 * variance[lane]:
                return False
    return True


@kernel
def _add_doubt(s: Any, count: int) -> int:
    """Add a row for each state that may have jumped."""
    n, m, width = sizes(s)
    rows, weights, covariances = s.rows, s.weights, s.work
    y_lane, x_lane = s.y_lane, s.x_lane
    fill(covariances, m * n, 0.0)
    for r in range(count):
        for i in range(m):
            for j in range(n):
                covariances[i * n + j] += (
                    weights[r] * rows[r * width + y_lane + i] * rows[r * width + x_lane + j]
                )
    plan_doubt(s, covariances)
    for j in range(n):
        row, weights[count + j] = rows + (count + j) * width, s.doubt[j]
        clear_rows(row, width)
        row[x_lane + j] = 1.0
        for i in range(m):
            row[y_lane + i] = s.sight[i * n + j]
            s.spread[y_lane + i] += weights[count + j] * row[y_lane + i] ** 2
    return count + n


@kernel
def see(s: Any, rows: Any, count: int) -> None:
    """Set the outputs of rows from their states, by `sight`."""
    n, m, width = sizes(s)
    sight, y_lane, x_lane = s.sight, s.y_lane, s.x_lane
    for r in range(count):
        for i in range(m):
            total = 0.0
            for j in range(n):
                total += sight[i * n + j] * rows[r * width + x_lane + j]
            rows[r * width + y_lane + i] = total


@inline
def is_bounded(row: Any, first: int, count: int, most: float) -> bool:
    total = 0.0
    for lane in range(first, first + count):
        total += abs(row[lane])
    return total <= most


@inline
def show_deviations(s: Any) -> None:
    spread, noise = s.spread + s.y_lane, s.sensor_variance
    deviation, dof = shown(s, PRED_STD), shown(s, DOF)
    for i in range(s.outputs):
        deviation[i] = math.sqrt(max(spread[i], 0.0) + noise[i]) if dof[i] >= 1 else math.nan


@kernel
def publish(s: Any, detail: int) -> None:
    """Put the states' deviations in the estimate, and at `detail` 2 their covariance."""
    _, m, width = sizes(s)
    n, x_lane = s.shown_states, s.x_lane
    factor, pivots = s.factor + m * width, s.pivots + m
    row, shares, cov = s.work, s.column, s.estimate + s.cov_at
    variances(row, factor, pivots, n, width)
    deviation = shown(s, PER_OUTPUT) + n
    for j in range(n):
        deviation[j] = math.sqrt(row[x_lane + j])
    for i in range(n if detail == 2 else 0):
        for k in range(i + 1):
            shares[k] = pivots[k] * factor[k * width + x_lane + i]
        combine(row, shares, factor, i + 1, width, (x_lane + i) & -LANES)
        for j in range(i, n):
            cov[i * n + j] = cov[j * n + i] = row[x_lane + j]
