"""Covariances as weighted rows. A row's width is a multiple of `LANES`."""

import math
from typing import Any

from peterka.numerics.cells import floats_at
from peterka.numerics.filters.memory import (
    fill,
)
from peterka.numerics.jit import entry, inline, kernel
from peterka.numerics.lanes import LANES, fma

_NEGLIGIBLE = 1e-280  # smaller variances would soon be subnormal, which is slow


@inline
def copy_rows(source: Any, target: Any, floats: int) -> None:
    for b in range(0, floats, LANES):
        target.chunk[b] = source.chunk[b]


@inline
def clear_rows(target: Any, floats: int) -> None:
    for b in range(0, floats, LANES):
        target.chunk[b] = 0.0


@inline
def combine(out: Any, factors: Any, rows: Any, count: int, width: int, first: int) -> None:
    """out = Σ factors[r]·rows[r], from the block of lanes that starts at `first`."""
    b = first
    while b + 2 * LANES < width and b + 4 * LANES != width:  # several blocks at a time hide the sums' latency
        left = middle = right = 0.0
        for r in range(count):
            row, factor = rows + (r * width + b), factors[r]
            left, middle = fma(factor, row.chunk[0], left), fma(factor, row.chunk[LANES], middle)
            right = fma(factor, row.chunk[2 * LANES], right)
        out.chunk[b], out.chunk[b + LANES], out.chunk[b + 2 * LANES] = left, middle, right
        b += 3 * LANES
    while b + LANES < width:
        left = right = 0.0
        for r in range(count):
            factor = factors[r]
            left = fma(factor, rows.chunk[r * width + b], left)
            right = fma(factor, rows.chunk[r * width + b + LANES], right)
        out.chunk[b] = left
        out.chunk[b + LANES] = right
        b += 2 * LANES
    if b < width:
        left = 0.0
        for r in range(count):
            left = fma(factors[r], rows.chunk[r * width + b], left)
        out.chunk[b] = left


@inline
def variances(out: Any, rows: Any, weights: Any, count: int, width: int) -> None:
    for b in range(0, width, LANES):
        total = 0.0
        for r in range(count):
            row = rows.chunk[r * width + b]
            total = fma(row * row, weights[r], total)
        out.chunk[b] = total


@inline
def eliminate(s: Any, out: Any, lane: int, count: int, floor: float, own: Any, own_weight: float) -> float:
    """One step of Thornton's weighted Gram-Schmidt: condition `count` of `rows` on the quantity in `lane`.

    Returns its variance, and puts in `out` the slopes of the later lanes on it. Nothing is subtracted
    from a variance, so none can turn negative. A variance under `floor` is rounding, and gives 0.

    `own` is one more row, which starts with a 1 in this lane. What is left of it goes into the others,
    as in a Householder reflection, so a triangle of such rows never adds to their number.
    """
    rows, weights, width, column = s.rows, s.weights, s.width, s.column
    first, weighted = lane & -LANES, column + count
    mine = own.chunk[first] if own_weight else 0.0
    total = own_weight * mine
    for r in range(count):
        column[r] = value = rows[r * width + lane]
        weighted[r] = share = weights[r] * value
        total = fma(share, rows.chunk[r * width + first], total)
    out.chunk[first] = total
    variance = out[lane]
    if not variance > max(floor, _NEGLIGIBLE):
        clear_rows(out + first, width - first)
        out[lane] = 1.0
        return 0.0
    own_root = math.sqrt(own_weight)
    blend = own_root / (own_root + math.sqrt(variance)) if own_weight else 0.0
    out.chunk[first] = slopes = total / variance  # a true division, so that the lane's own is exactly 1
    minus, b = fma(blend, slopes - mine, -slopes), first
    combine(out, weighted, rows, count, width, first + LANES)
    if (width - first) & LANES:
        for r in range(count if lane + 1 < width else 0):
            rows.chunk[r * width + b] = fma(column[r], minus, rows.chunk[r * width + b])
        b += LANES
    while b < width:
        left = minus if b == first else _finish_slopes(out, b, own, own_weight, variance, blend)
        right = _finish_slopes(out, b + LANES, own, own_weight, variance, blend)
        for r in range(count):
            row, value = rows + (r * width + b), column[r]
            row.chunk[0], row.chunk[LANES] = (
                fma(value, left, row.chunk[0]),
                fma(value, right, row.chunk[LANES]),
            )
        b += 2 * LANES
    return variance


@inline
def _finish_slopes(out: Any, b: int, own: Any, own_weight: float, variance: float, blend: float) -> Any:
    """Turn a block of sums into slopes. Returns what to add to a row, per unit of its value in the lane."""
    mine = own.chunk[b] if own_weight else 0.0
    out.chunk[b] = slopes = fma(own_weight, mine, out.chunk[b]) * (1 / variance)
    return fma(blend, slopes - mine, -slopes)


@kernel
def root_of(matrix: Any, n: int, root: Any) -> None:
    """Write a covariance as U'·diag(d)·U: U, unit upper triangular, and then d. It may be singular."""
    weights = root + n * n
    fill(root, n * n, 0.0)
    for i in range(n):
        row = root + i * n
        for j in range(i, n):
            row[j] = matrix[i * n + j]
        for k in range(i):
            share = weights[k] * root[k * n + i]
            for j in range(i, n):
                row[j] -= share * root[k * n + j]
        weights[i] = row[i] if not row[i] <= 1e-15 * n * matrix[i * n + i] else 0.0
        for j in range(i, n):
            row[j] = row[j] / weights[i] if weights[i] != 0 else 0.0
        row[i] = 1.0


@entry("void(f8[:, ::1], f8[::1])")
def factorise(matrix: Any, root: Any) -> None:
    root_of(floats_at(matrix.ctypes.data), len(matrix), floats_at(root.ctypes.data))


@inline
def lay_root(root: Any, n: int, rows: Any, weights: Any, width: int, lane: int) -> int:
    """Lay those rows of a root that have weight into full rows, from `lane`. Returns their number."""
    count = 0
    for i in range(n):
        if root[n * n + i] != 0:
            clear_rows(rows + count * width, width)
            for j in range(i, n):
                rows[count * width + lane + j] = root[i * n + j]
            weights[count] = root[n * n + i]
            count += 1
    return count
