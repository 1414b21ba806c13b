"""The Dirichlet model of an outcome given its lags: a row of counts for each context.

    P(y = k | context c) = (prior[c, k] + counts[c, k]) / Σj (prior[c, j] + counts[c, j])

Outcomes and inputs arrive as codes 0, 1, …, or NaN for missing. A slab is the header below, the clock,
and the parts whose starts the header holds.
"""

import math
from typing import Any

from peterka.flags import GAP, LATE, MISSING, STARVED, WARMUP
from peterka.numerics.clock import CLOCK_FIELDS, LAST, tick
from peterka.numerics.jit import entry, inline, kernel

OUTCOMES, INPUTS, LAGS, DEPTH, DIRECT, FORGETTING, FORGET_ALL = range(7)
PROGRESS_FIELDS = (
    "flags",
    "samples",
    "awaiting_input",  # y(t) has come and u(t) has not
    "sample_weight",  # of the current sample; 0 if it is not to be learned
    "unusable_run",  # outcomes in a row that lacked a lag
)
FLAGS, SAMPLES, AWAITING, WEIGHT, UNUSABLE = range(7, 12)
PARTS = (
    "pred",  # the next outcome's probabilities, then the count behind them
    "expected",  # the same for the current outcome, from before it was learned
    "history",  # [age][y, inputs…]; age 0 is the current sample
    "places",  # per lag, its position in the history
    "levels",  # per lag, how many values it takes
    "inbox",  # the inputs of the sample that is being passed in
    "prior",  # [context][outcome]
    "counts",  # [context][outcome]
)
PRED, EXPECTED, HISTORY, PLACES, LEVELS, INBOX, PRIOR, COUNTS = range(12, 20)
CLOCK = 20
HEADER = CLOCK + len(CLOCK_FIELDS)

_STARVING = 100


@inline
def _lag(slab: Any, j: int, ahead: bool) -> float:
    """Lag j of the current sample or of the next, whose own input is taken as held."""
    place, width = int(slab[int(slab[PLACES]) + j]), int(slab[INPUTS]) + 1
    return slab[int(slab[HISTORY]) + (place - width if ahead and place >= width else place)]


@inline
def _predict(slab: Any, ahead: bool, out: Any) -> float:
    """Write the probabilities and their count to `out`. Returns the context, NaN if a lag is missing."""
    size, levels, context = int(slab[OUTCOMES]), slab[int(slab[LEVELS]) :], 0.0
    for j in range(int(slab[LAGS])):
        context = context * levels[j] + _lag(slab, j, ahead)
    if context == context:
        prior, counts, row = slab[int(slab[PRIOR]) :], slab[int(slab[COUNTS]) :], int(context) * size
        for k in range(size):
            out[k] = prior[row + k] + counts[row + k]
    else:
        _pool(slab, ahead, out)
    total = 0.0
    for k in range(size):
        total += out[k]
    for k in range(size):
        out[k] /= total
    out[size] = total
    return context


@kernel
def _pool(slab: Any, ahead: bool, out: Any) -> None:
    """The counts of all contexts that agree with the known lags, plus their mean prior."""
    size, levels, matches = int(slab[OUTCOMES]), slab[int(slab[LEVELS]) :], 1
    prior, counts = slab[int(slab[PRIOR]) :], slab[int(slab[COUNTS]) :]
    for j in range(int(slab[LAGS])):
        if math.isnan(_lag(slab, j, ahead)):
            matches *= int(levels[j])
    for k in range(size):
        out[k] = 0.0
    for match in range(matches):
        context, rest = 0, match
        for j in range(int(slab[LAGS])):
            value, base = _lag(slab, j, ahead), int(levels[j])
            if math.isnan(value):
                value, rest = rest % base, rest // base
            context = context * base + int(value)
        for k in range(size):
            out[k] += prior[context * size + k] / matches + counts[context * size + k]


@inline
def _learn(slab: Any) -> None:
    context, y = _predict(slab, False, slab[int(slab[EXPECTED]) :]), slab[int(slab[HISTORY])]
    if y != y or slab[WEIGHT] == 0:
        return
    if context != context:
        slab[UNUSABLE] += 1
        if slab[UNUSABLE] >= _STARVING + slab[DEPTH]:
            slab[FLAGS] = int(slab[FLAGS]) | STARVED
        return
    slab[UNUSABLE] = 0.0
    size, counts, forgetting = int(slab[OUTCOMES]), slab[int(slab[COUNTS]) :], slab[FORGETTING]
    row = int(context) * size
    if forgetting < 1:
        first, end = (0, len(counts)) if slab[FORGET_ALL] else (row, row + size)
        for cell in range(first, end):
            # Subnormal numbers would slow every later sample.
            counts[cell] = counts[cell] * forgetting if counts[cell] > 1e-290 else 0.0
    counts[row + int(y)] += slab[WEIGHT]


@inline
def _begin(slab: Any, t: float) -> bool:
    """Move on to a new sample, with y missing and u held. False if its stamp is refused."""
    depth, width, history = int(slab[DEPTH]), int(slab[INPUTS]) + 1, slab[int(slab[HISTORY]) :]
    steps = tick(slab[CLOCK:HEADER], t) if depth > 1 else 1.0
    if steps == 0:
        slab[FLAGS] = LATE
        return False
    if slab[AWAITING] and slab[DIRECT]:
        _learn(slab)
    for _ in range(int(min(steps, depth))):
        for place in range(depth * width - 1, width - 1, -1):
            history[place] = history[place - width]
        history[0] = math.nan
    slab[SAMPLES] += 1
    slab[FLAGS] = (GAP if steps > 1 else 0) | (WARMUP if slab[SAMPLES] < depth else 0)
    return True


@inline
def _sample(slab: Any, u: Any, has_u: bool, y: float, has_y: bool, t: float, weight: float) -> bool:
    completes = not has_y and slab[AWAITING] != 0 and (t != t or slab[DEPTH] == 1 or t == slab[CLOCK + LAST])
    if not completes and not _begin(slab, t):
        return False
    history, missing = slab[int(slab[HISTORY]) :], False
    if not completes:
        history[0], slab[WEIGHT], missing = y, weight, y != y
    if has_u:
        for channel in range(int(slab[INPUTS])):
            history[channel + 1] = u[channel]
            missing |= math.isnan(u[channel])
    if missing:
        slab[FLAGS] = int(slab[FLAGS]) | MISSING
    slab[AWAITING] = not has_u
    if has_u if slab[DIRECT] else not completes:
        _learn(slab)
    return True


@entry("none(f8[::1], f8, f8)")
def step(slab: Any, u: float, y: float) -> None:
    """A whole sample with at most one input, and no stamp or weight."""
    inbox = slab[int(slab[INBOX]) :]
    inbox[0] = u
    _sample(slab, inbox, True, y, True, math.nan, 1.0)
    _predict(slab, True, slab[int(slab[PRED]) :])


@entry("none(f8[::1], b1, f8, b1, f8, f8)")
def take(slab: Any, has_u: bool, y: float, has_y: bool, t: float, weight: float) -> None:
    """A sample, or one half of it. Its inputs are in the inbox."""
    _sample(slab, slab[int(slab[INBOX]) :], has_u, y, has_y, t, weight)
    _predict(slab, True, slab[int(slab[PRED]) :])


@entry("none(f8[::1], f8[:, ::1], f8[:, ::1], f8[::1], f8[::1], f8[:, ::1], u2[::1])", nogil=True)
def run(slab: Any, U: Any, Y: Any, t: Any, weight: Any, expected: Any, flags: Any) -> None:
    """Whole samples. `t` and `weight` may be empty; `expected` gets a row like the part of that name."""
    own = slab[int(slab[EXPECTED]) :]
    for n in range(len(Y)):
        stamp = t[n] if len(t) else math.nan
        taken = _sample(slab, U[n], True, Y[n, 0], True, stamp, weight[n] if len(weight) else 1.0)
        for k in range(expected.shape[1]):
            expected[n, k] = own[k] if taken else math.nan
        flags[n] = int(slab[FLAGS])
    _predict(slab, True, slab[int(slab[PRED]) :])
