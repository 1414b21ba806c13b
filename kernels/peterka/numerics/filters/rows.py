"""Covariances as weighted rows. A row's width is a multiple of `LANES`."""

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
    while b + LANES < width:  # two blocks at a time hide the latency of the sums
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
            total = fma(weights[r] * row, row, total)
        out.chunk[b] = total


@inline
def eliminate(
    out: Any, lane: int, rows: Any, weights: Any, count: int, width: int, floor: float, column: Any
) -> float:
    """One step of Thornton's weighted Gram-Schmidt: condition the rows on the quantity in `lane`.

    Returns its variance, and puts in `out` the slopes of the later lanes on it. Nothing is subtracted
    from a variance, so none can turn negative. A variance under `floor` is rounding, and gives 0.
    """
    first = lane & -LANES
    weighted = column + count
    variance, total = 0.0, 0.0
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
    combine(out, weighted, rows, count, width, first + LANES)
    for b in range(first, width, LANES):
        slopes = out.chunk[b] / variance
        out.chunk[b] = slopes
        if lane + 1 < width:
            minus = -slopes
            for r in range(count):
                rows.chunk[r * width + b] = fma(column[r], minus, rows.chunk[r * width + b])
    return variance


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
