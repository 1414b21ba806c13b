"""A second opinion: now and then a fresh factor learns one row in every few.

Wild values that were taken for data can outweigh all later rows, in more ways than rules can foresee.
The fresh factor shares nothing with the learner, which gives way if it is clearly beaten.
"""

import math
from typing import Annotated, Any

from peterka.numerics.blocks import Indices, Number, inner, lane, lanes_in
from peterka.numerics.cells import lane_cells
from peterka.numerics.factor import Factor, absorb, clear, eliminate, new_direction, open_pivot
from peterka.numerics.jit import inline, kernel
from peterka.numerics.lanes import in_lane, lane_of, log, smaller, some, where
from peterka.numerics.stream.changes import EVIDENT
from peterka.numerics.stream.plant import Output, Plant, channel_of

_ROUTINE = 2048  # rows between audits, while the errors look white
_TRIAL_ROWS, _MOST_ROWS = 16, 250  # beyond one per parameter
_WORTHWHILE, _SLACK = 0.15, 8.0  # evidence per row, and how far it may fall behind that
_PROOF = 4
_FAR = 4.0  # a ratio of variances
_SIGNIFICANT = 20.0  # a squared t value
_ASTIR = 20.0  # an input whose own deviation is this share of its range is not at rest


class Audited(Output):
    term: Indices  # [pivot]: the regressor in x that stands for it
    fresh_factor: Annotated[Factor, inner(Factor)]  # of no size, for no audits
    audit_rows: Number
    own_squares: Number  # of the errors on those rows
    fresh_squares: Number
    first_noise: Number
    next_audit: Number  # a row
    tried: Number  # 1 after a short trial that was promising


@inline
def audit(out: Audited, plant: Plant, x: Any, y: Any, weight: Any, square: Any) -> int:
    """Offer a row just learned, and its squared error. Returns a bit for each lane that is beaten."""
    asked = (out.audit_rows + out.tried + out.correlated > 0) | (out.next_audit <= plant.row)
    # What a model has learned from large moves, and predicted well, is not given up for small ones.
    open_to_doubt = (out.lively > 0) | (out.proven < _PROOF)
    taken = asked & open_to_doubt & (weight > 0) & (out.counts > 0) & (out.fresh_factor.n > 0)
    if not some(taken):
        return 0
    return _take(out, plant, x, where(taken, y, 0.0), where(taken, weight, 0.0), where(taken, square, 0.0))


@kernel
def _take(out: Audited, plant: Plant, x: Any, y: Any, weight: Any, square: Any) -> int:
    f, taken = out.fresh_factor, weight > 0
    error = y - eliminate(f, x)[0]
    for k in range(lanes_in(f) if some(f.empty > 0) else 0):
        j = new_direction(lane(f, k), lane_cells(x, k)) if in_lane(taken, k) else -1
        if j >= 0:
            open_pivot(lane(f, k), j, lane_of(weight, k))
    out.fresh_squares += where(taken, absorb(f, x, y, weight, f.p, 0.0) * error * error, 0.0)
    out.own_squares += square
    out.first_noise = where(out.audit_rows > 0, out.first_noise, out.noise)
    rows = out.audit_rows = out.audit_rows + where(taken, 1.0, 0.0)
    known = f.n - f.empty
    ratio, free = out.own_squares / (out.fresh_squares + rows * out.floor + 1e-300), rows - known
    evidence = free * log(smaller(ratio, 1e300) + 1e-300) - known  # Wilks' statistic, less its mean by chance
    # Rows from a far louder time would drown the present ones.
    steady = (out.first_noise <= _FAR * out.noise) & (out.fresh_squares <= _FAR * (rows + _FAR) * out.noise)
    hopeful = steady & ((free < _TRIAL_ROWS) | (evidence > _WORTHWHILE * free - _SLACK))
    ends = taken & (~hopeful | (free >= where(out.tried > 0, _MOST_ROWS, _TRIAL_ROWS)))
    ahead, won = taken & steady & (evidence > EVIDENT + known), 0
    for k in range(lanes_in(f) if some(ahead | ends) else 0):
        own = lane(out, k)
        if in_lane(ahead, k) and _is_driven(own, lane(plant, k)):
            won |= 1 << k
        elif in_lane(ends, k):
            # A trial may have begun among the wild values, so the audit proper starts clean.
            promising = own.tried == 0 and in_lane(steady & (evidence > 0), k)
            end_audit(own, plant)
            own.tried = promising
    return won


@kernel
def _is_driven(out: Audited, plant: Plant) -> bool:
    """At rest, a noisy sensor or a disturbance favours any fresh fit. So the inputs must be at work."""
    f, rows = out.fresh_factor, out.audit_rows
    if rows % (1 + f.n // 4):
        return False  # this costs the cube of the parameters
    noise = out.fresh_squares / (rows - f.n + f.empty) + out.floor
    some_act, none_rests = False, True
    for i in range(plant.inputs):
        span = plant.high[plant.first_input + i] - plant.low[plant.first_input + i]
        acts, moves = False, span == 0
        for pivot in range(f.n):
            if channel_of(plant, out.term[pivot]) == plant.channels - plant.inputs + i:
                coefficient, variance = _estimate(f, pivot)
                acts |= coefficient * coefficient > _SIGNIFICANT * noise * variance
                moves |= span * span * rows * variance < _ASTIR * _ASTIR
        some_act, none_rests = some_act or acts, none_rests and (acts or moves)
    return none_rests or (some_act and out.own_squares > _FAR * rows * noise)


@kernel
def _estimate(f: Factor, pivot: int) -> tuple[float, float]:
    """A unit row's prediction is a coefficient, and its leverage is that coefficient's variance."""
    for k in range(f.n):
        f.gain[k] = k == pivot
    coefficient, variance = eliminate(f, f.gain)
    return coefficient, variance if new_direction(f, f.gain) < 0 else math.inf


@kernel
def end_audit(out: Audited, plant: Plant) -> None:
    clear(out.fresh_factor)
    out.audit_rows = out.own_squares = out.fresh_squares = out.tried = 0.0
    out.next_audit = (plant.row | (_ROUTINE - 1)) + 1  # in step with the other lanes
