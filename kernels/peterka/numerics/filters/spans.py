"""A linear model over any stretch of time, in work that grows with the logarithm of its length.

A *stretch* is Φ, Γ and Q in x' = Φ x + Γ u + w, w ~ N(0, Q): n×n, n×p and n×n floats in a row.
"""

import math
from typing import Any

from peterka.numerics.filters.memory import (
    copy,
    fill,
)
from peterka.numerics.jit import inline, kernel

_SHORT = 0.25  # |A|·seconds for which a Taylor series is quick and cancels little
_TERMS = 15  # of it; the first one left out is under 1e-17


@inline
def stretch_size(n: int, p: int) -> int:
    return n * (2 * n + p)


@kernel
def multiply(out: Any, left: Any, right: Any, rows: int, inner: int, columns: int) -> None:
    fill(out, rows * columns, 0.0)
    for i in range(rows):
        for k in range(inner):
            factor = left[i * inner + k]
            if factor != 0:
                for j in range(columns):
                    out[i * columns + j] += factor * right[k * columns + j]


@kernel
def _follow(first: Any, then: Any, n: int, p: int, work: Any) -> None:
    """Extend `first` by `then`, which may be the same stretch. `work` holds a stretch and n×n more."""
    gamma, q, size = n * n, n * (n + p), stretch_size(n, p)
    half = work + size
    multiply(work, then, first, n, n, n)
    multiply(work + gamma, then, first + gamma, n, n, p)
    multiply(half, then, first + q, n, n, n)
    for i in range(n):
        for j in range(i + 1):
            total = 0.0
            for k in range(n):
                total += half[i * n + k] * then[j * n + k]
            work[q + i * n + j] = work[q + j * n + i] = total
    for i in range(gamma, size):
        work[i] += then[i]
    copy(work, first, size)


@kernel
def repeat(stretch: Any, each: Any, times: int, n: int, p: int, work: Any) -> None:
    """Extend `stretch` by `each` so many times, by squaring. `each` is spoilt."""
    while times > 0:
        if times & 1:
            _follow(stretch, each, n, p, work)
        times >>= 1
        if times:
            _follow(each, each, n, p, work)


@kernel
def discretise(stretch: Any, rates: Any, seconds: float, n: int, p: int, work: Any) -> None:
    """The exact stretch of dx = (A x + B u) dt + dw under a held u; `rates` is A, B and w's density.

    Taylor series over a short time, then doubling: unlike Van Loan's block exponential, it never forms
    exp(-A t), which overflows for a stiff model or a long gap.
    """
    gamma, q, size = n * n, n * (n + p), stretch_size(n, p)
    norm, doublings = 0.0, 0
    for i in range(n):
        across = 0.0
        for j in range(n):
            across += abs(rates[i * n + j])
        norm = max(norm, across)
    while _SHORT < norm * seconds < math.inf:
        seconds, doublings = seconds / 2, doublings + 1
    # Φ - I is summed and doubled in place of Φ, or the slow modes of a stiff model would be rounded away.
    term, product = work, work + size
    for i in range(size):
        stretch[i] = term[i] = rates[i] * seconds
    for k in range(2, _TERMS + 1):
        multiply(product, rates, term, n, n, n)
        multiply(product + gamma, rates, term + gamma, n, n, p)
        multiply(product + q, rates, term + q, n, n, n)
        step = seconds / k
        for i in range(q):
            term[i] = product[i] * step
        for i in range(n):
            for j in range(n):
                term[q + i * n + j] = (product[q + i * n + j] + product[q + j * n + i]) * step
        for i in range(size):
            stretch[i] += term[i]
    less_identity, square = work, work + gamma
    copy(stretch, less_identity, gamma)
    for k in range(doublings + 1):
        copy(less_identity, stretch, gamma)
        for i in range(n):
            stretch[i * n + i] += 1.0
        if k < doublings:
            _follow(stretch, stretch, n, p, square)
            multiply(square, less_identity, less_identity, n, n, n)
            for i in range(gamma):
                less_identity[i] = 2 * less_identity[i] + square[i]
