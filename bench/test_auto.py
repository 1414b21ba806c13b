"""Auto, beside one fixed model in padasip."""

import time
import tracemalloc

import numpy as np
import padasip
import pytest
from scipy.signal import lfilter

import peterka


def plant(rows, inputs=1, outputs=1):
    rng = np.random.default_rng(0)
    u = rng.choice([-1.0, 1.0], (rows, inputs))
    drive = np.roll(u, 1, axis=0) @ rng.uniform(0.3, 0.7, (inputs, outputs))
    return u, lfilter([1], [1, -0.8], drive + rng.normal(0, 0.1, (rows, outputs)), axis=0)


def test_step(race):
    u, y = (column.ravel() for column in plant(5000))
    samples, step = list(zip(u.tolist(), y.tolist(), strict=True)), peterka.Auto().step
    # The peer is handed its eight regressors ready made.
    x = np.column_stack([np.roll(column, lag) for column in (y, u) for lag in range(1, 5)])
    rows, rls = list(zip(x, y.tolist(), strict=True)), padasip.filters.FilterRLS(8, mu=0.999, w="zeros")

    def ours():
        for u, y in samples:
            step(u, y)

    def peer():
        for x, y in rows:
            rls.predict(x)
            rls.adapt(y, x)

    race("S8 Auto.step, one input and one output", (ours, len(y)), {"padasip": (peer, len(y))}, faster=2)


@pytest.mark.parametrize(
    ("inputs", "outputs", "max_delay"), [(1, 1, 10), (1, 1, 100), (7, 1, 10), (4, 16, 10)]
)
def test_cost_by_size(figure, inputs, outputs, max_delay):
    u, y = plant(2000, inputs, outputs)
    auto, times = peterka.Auto(inputs, outputs, max_delay), []
    for _ in range(5):
        start = time.perf_counter()
        auto.run(u, y)
        times.append((time.perf_counter() - start) / len(y))
    tracemalloc.start()
    twin = auto.copy()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    what = f"Auto, {inputs} in, {len(twin.outputs)} out, max_delay {max_delay}"
    figure(f"{what}: run", np.median(times) * 1e6, "µs per row")
    figure(f"{what}: memory", size / 1000, "kB")
