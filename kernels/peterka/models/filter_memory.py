"""A state-space filter's block, seen from Python: its sizes, and what is saved of it."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from peterka.checks import Array
from peterka.models.base import State
from peterka.numerics.blocks import Plan, aligned, whole_chunks
from peterka.numerics.clock import CLOCK_FIELDS
from peterka.numerics.filters.gate import GATE_SIZE
from peterka.numerics.filters.memory import GIVEN_SCALARS, PER_OUTPUT, REFUSED, FilterBlock
from peterka.numerics.filters.noise import PRODUCTS
from peterka.numerics.filters.spans import stretch_size

# What is saved: these arrays, the factor, and as "progress" these numbers.
_SAVED = (
    "state",
    "now",
    "clock",
    "gates",
    "used",
    "error",
    "pivots",
    "noise",
    "seed",
    "particles",
    "log_masses",
)
_PROGRESS = (
    *("samples", "flags", "log_likelihood", "gate_open", "calm", "steady", "log_determinant"),
    *("phase", "stamp", "taken_span", "weight", "learn"),
)
_STALE = ("span", "rows_span", "log_total")


class Sizes(NamedTuple):
    states: int
    outputs: int
    inputs: int
    learns_noise: bool = False  # the innovation form, whose last noise values are extra states
    smooths: bool = False
    nonlinear: bool = False
    particles: int = 0


class _Shape(NamedTuple):
    plan: Plan
    where: dict[str, slice]
    progress: np.ndarray
    blank: Array


def _family_cells(sizes: Sizes, n: int, width: int) -> dict[str, int]:
    m, p, count = sizes.outputs, sizes.inputs, sizes.particles
    if not sizes.nonlinear:
        stretch = stretch_size.py_func(n, p)  # type: ignore[attr-defined]
        return {
            "system": stretch + m * p,
            "transition": (2 * n + p) * width + n,
            "work": width + m * n + 5 * stretch,
        }
    return (
        dict.fromkeys(("seen",), m * count)
        | dict.fromkeys(("masses", "equal_masses", "spare"), count)
        | {
            "shock_root": n * n + n,
            "functions": 8,
            "transition": (2 * n + m + 1) * n,
            "points": n * max(2 * n + 1, count),
            "images": max(n, m) * (2 * n + 1),
            "ahead": n * max(count, width + 1),
            "work": width + m * n + p,
        }
    )


@lru_cache(maxsize=64)
def _shape(sizes: Sizes) -> _Shape:
    shown, m, p = sizes[:3]
    n = shown + m * sizes.learns_noise
    tags, rows = n * sizes.smooths, 3 * n + m + 1
    width = whole_chunks(m + n + tags)
    noise_at = PER_OUTPUT * m + 2 * shown + 1
    cov_at = noise_at + m * m * sizes.learns_noise
    given: dict[str, Any] = {
        **dict(states=n, shown_states=shown, outputs=m, inputs=p, tags=tags, particle_count=sizes.particles),
        **dict(width=width, y_lane=width - tags - n - m, x_lane=width - tags - n),
        **dict(noise_at=noise_at * sizes.learns_noise, cov_at=cov_at, estimate=cov_at + shown * shown),
        **dict(state=n + p, now=p + m, valid=2 * (p + m), given=GIVEN_SCALARS + p + m),
        **dict(clock=len(CLOCK_FIELDS), gates=m * GATE_SIZE, noise=(PRODUCTS + m) * m * sizes.learns_noise),
        **dict(factor=(m + n + tags) * width, pivots=m + n + tags, previous=n * width),
        **dict(seed=min(sizes.particles, 1), particles=n * sizes.particles, log_masses=sizes.particles),
        **dict(start=n, start_root=n * n + n, sensor_root=m * m + m, sight=m * n, doubt=n, tuning=m + 2),
        **dict(mean=width, spread=width, rows=rows * width, weights=rows, column=2 * rows),
        **dict.fromkeys(("used", "error", "sensor_variance", "innovation", "jump"), m),
        **dict.fromkeys(("stamp", "loaded_span", *_STALE), math.nan),
        **_family_cells(sizes, n, width),
    }  # fmt: skip
    if sizes.nonlinear:
        given["backup"] = given["carried_size"] = int(Plan(FilterBlock, **given).places("valid")[0])
    plan = Plan(FilterBlock, **given)
    where = dict.fromkeys(FilterBlock.__annotations__, slice(0, 0))
    where |= {name: slice(int(at.min()), int(at.max()) + 1) for name, at, _ in plan.named()}
    return _Shape(plan, where, np.array([where[name].start for name in _PROGRESS]), plan.slab()[0])


class Memory:
    """`memory[field]` is a flat view of a field of the block that kernels open at `address`."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes, self._shape = sizes, _shape(sizes)
        self.where, self.dimensions = self._shape.where, self._shape.plan.given
        self.slab = aligned(len(self._shape.blank))
        self.slab[:] = self._shape.blank
        self.address: int = self.slab.ctypes.data

    def __getitem__(self, field: str) -> Array:
        return self.slab[self.where[field]]

    def __setitem__(self, field: str, value: Any) -> None:
        self.slab[self.where[field]] = value

    def number(self, field: str) -> float:
        return self.slab.item(self.where[field].start)

    def copy(self) -> "Memory":
        twin = Memory(self.sizes)
        twin.slab[1:] = self.slab[1:]
        return twin

    @property
    def factor(self) -> Array:
        """The factor as a square over outputs, states and tags."""
        return self["factor"].reshape(-1, self.dimensions["width"])[:, self.dimensions["y_lane"] :]

    def roll_back(self) -> None:
        """Undo the last call, which failed."""
        self.slab[: len(self["backup"])] = self["backup"]
        self._forget_derived()

    def get_state(self) -> State:
        state = {name: part.copy() for name in _SAVED if (part := self[name]).size}
        return state | {"progress": self.slab[self._shape.progress], "factor": self.factor.copy()}

    def set_state(self, state: State) -> None:
        progress = dict(zip(_PROGRESS, state["progress"].tolist(), strict=True))
        if not (0 <= progress["flags"] < 1 << 16 and progress["phase"] in range(REFUSED + 1)):
            raise ValueError("the state's 'progress' holds flags or a phase that no filter has")
        for name in _SAVED:
            self[name] = state.get(name, 0.0)
        self.slab[self._shape.progress], self.factor[:] = state["progress"], state["factor"]
        self._forget_derived()

    def _forget_derived(self) -> None:
        for name in _STALE:
            self[name] = math.nan
        self["published"] = 0.0
