"""The backward pass of the smoother.

Write the filtered state as x̂ + U'ξ, where ξ has independent parts. The forward pass carries the last
sample's ξ in the tag lanes, so its factor holds the regression of that ξ on this sample's innovations and
on its own ξ. This is the smoother of Rauch, Tung and Striebel with no inverse and no subtraction, so it
holds for a singular Q and for a vague P0.
"""

from typing import Any

from peterka.numerics.cells import floats_at
from peterka.numerics.filters.memory import (
    copy,
    fill,
)
from peterka.numerics.filters.spans import multiply
from peterka.numerics.jit import entry, kernel


@entry("void(f8[:, :, ::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[:, :, ::1], f8[::1], i8)", nogil=True)
def smooth_back(
    factors: Any, pivots: Any, innovations: Any, states: Any, covs: Any, zeros: Any, x_lane: int
) -> None:
    """Turn filtered `states` into smoothed ones, and fill `covs`. `zeros` is scratch for five n×n."""
    (count, n), m = states.shape, innovations.shape[1]
    mean = floats_at(zeros.ctypes.data)
    earlier, cov = mean + n * n, mean + 2 * n * n
    slopes, work = mean + 3 * n * n, mean + 4 * n * n
    for j in range(n if count else 0):
        cov[j * n + j] = pivots[count - 1, m + j]
    for k in range(count - 1, -1, -1):
        for i in range(n):
            for j in range(n):
                slopes[i * n + j] = factors[k, m + i, x_lane + j]
                states[k, j] += mean[i] * slopes[i * n + j]
        _sandwich(floats_at(covs.ctypes.data) + k * n * n, slopes, cov, n, work)
        tags = x_lane + n
        fill(earlier, n, 0.0)
        for i in range(m + n):
            value = innovations[k, i] if i < m else mean[i - m]
            for j in range(n):
                earlier[j] += value * factors[k, i, tags + j]
                if i >= m:
                    slopes[(i - m) * n + j] = factors[k, i, tags + j]
        copy(earlier, mean, n)
        _sandwich(cov, slopes, cov, n, work)
        for r in range(n):
            for i in range(r, n):
                share = pivots[k, m + n + r] * factors[k, m + n + r, tags + i]
                for j in range(r, n):
                    cov[i * n + j] += share * factors[k, m + n + r, tags + j]


@kernel
def _sandwich(out: Any, bread: Any, filling: Any, n: int, work: Any) -> None:
    """out = bread'·filling·bread, exactly symmetric. `out` may be `filling`."""
    multiply(work, filling, bread, n, n, n)
    fill(out, n * n, 0.0)
    for k in range(n):
        for i in range(n):
            row, factor = out + i * n, bread[k * n + i]
            for j in range(i + 1):
                row[j] += factor * work[k * n + j]
    for i in range(n):
        for j in range(i):
            out[j * n + i] = out[i * n + j]
