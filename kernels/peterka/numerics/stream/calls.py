"""What Python asks of a stream. One entry point serves all of it, so the kernel is compiled once."""

import math
from typing import Any

from peterka.flags import LATE, MISSING, WARMUP
from peterka.numerics.blocks import part
from peterka.numerics.cells import floats_at, integers_at, shorts_at
from peterka.numerics.clock import LAST, PERIOD, tick
from peterka.numerics.jit import inline, kernel
from peterka.numerics.stream.estimates import write_estimate, write_recursion
from peterka.numerics.stream.lags import predict_outputs
from peterka.numerics.stream.plant import Plant, slot
from peterka.numerics.stream.rows import (
    bridge_gap,
    hold_inputs,
    measure,
    move_on,
    note_prediction,
    set_inputs,
    take_row,
)

# (the slab's address, what is asked, a job's address, u, y, t, weight)
SIGNATURE = "float64(int64, int64, int64, float64, float64, float64, float64)"

# What is asked. A sample is HAS_U, HAS_Y or both; its values are in the inbox unless it is SCALAR.
HAS_U, HAS_Y, LEARNS, SCALAR, GIVE_FLAGS = 1, 2, 4, 8, 16
RUN, REFRESH, RECURSION, ESTIMATE = 32, 33, 34, 40  # add the detail to ESTIMATE
REFUSED = math.inf  # the answer to a sample with a value out of bounds

# The job of a RUN: integers, which are addresses (0 for none) but for the first four.
ROWS, KEPT_SIZE, DETAIL, MEMBERS, U, Y, T, WEIGHT, LEARN, PRED, STD, DOF, FLAGS, KEPT = range(14)


@inline
def serve(plant: Plant, asked: int, job: int, u: float, y: float, t: float, weight: float) -> float:
    """A sample is answered with the first output's prediction, or with the flags."""
    if asked < RUN:
        inbox = plant.inbox
        if asked & SCALAR:
            inbox[0], inbox[plant.inputs] = u, y
        refused = abs(t) > 1e100 or not 0 <= weight <= 1e100
        for i in range(
            0 if asked & HAS_U else plant.inputs, plant.inputs + (plant.outputs if asked & HAS_Y else 0)
        ):
            refused |= abs(inbox[i]) > 1e100
        if refused:
            return REFUSED
        _take(plant, asked, t, weight)
        if asked & GIVE_FLAGS:
            return flag_bits(plant)
        return part(plant.output, 0).pred if plant.dynamic else part(plant.output, 0).said
    if asked == RUN:
        _run(plant, integers_at(job))
    elif asked == REFRESH:
        if plant.dynamic:
            _refresh(plant)
    elif asked == RECURSION:
        write_recursion(plant, floats_at(job))
    else:
        write_estimate(plant, floats_at(job), asked - ESTIMATE)
    return 0.0


@inline
def flag_bits(plant: Plant) -> int:
    return int(plant.events) | int(plant.standing)


@kernel
def _take(plant: Plant, asked: int, t: float, weight: float) -> None:
    u, y, learns = plant.inbox, plant.inbox + plant.inputs, asked & LEARNS != 0
    if not plant.dynamic and not asked & HAS_Y:
        _predict_only(plant, u)
        return
    if plant.observed and not asked & HAS_Y and _same_row(plant.clock, t):
        _apply(plant, u, 1)
    elif not _begin_row(plant, t):
        return
    elif asked & HAS_U:
        take_row(plant, u, y if asked & HAS_Y else plant.nothing, 1, weight, learns)
    else:
        _observe(plant, y, weight, learns)
    if plant.feedthrough and plant.dynamic:
        _refresh(plant)


@inline
def _same_row(clock: Any, t: float) -> bool:
    """A controller may stamp its input a little after the measurement."""
    late = t - clock[LAST]
    return t != t or late == 0 or (late > 0 and not late >= 0.5 * clock[PERIOD] > 0)


@inline
def _begin_row(plant: Plant, t: float) -> bool:
    """Returns False for a stamp that is refused."""
    steps = tick(plant.clock, t) if plant.dynamic else 1.0
    plant.events = 0.0
    if steps != 1 or plant.observed:
        return _begin_odd_row(plant, steps)
    return True


@kernel
def _begin_odd_row(plant: Plant, steps: float) -> bool:
    if steps == 0:
        refuse_row(plant)
        return False
    if plant.observed:
        _apply(plant, plant.nothing, 0)
    if steps > 1:
        bridge_gap(plant, steps)
    return True


@kernel
def refuse_row(plant: Plant) -> None:
    plant.events = LATE
    for j in range(plant.outputs):
        out = part(plant.output, j)
        out.said = out.said_std = out.said_dof = math.nan


@kernel
def _observe(plant: Plant, y: Any, weight: float, learns: bool) -> None:
    """Take y, and move on as if the input were held; `_apply` comes back to put the real one in."""
    if plant.feedthrough:
        for j in range(plant.outputs):
            out, plant.waiting[j] = part(plant.output, j), y[j]
            note_prediction(out)
            out.measured = y[j] if plant.valid[2 * j] <= y[j] <= plant.valid[2 * j + 1] else math.nan
            guess = out.pred if abs(out.pred) <= 1e100 else plant.ring[slot(plant, 1, j)]
            plant.ring[slot(plant, 0, j)] = y[j] if out.measured == y[j] else guess
        plant.waiting[plant.outputs], plant.waiting[plant.outputs + 1] = weight, learns
    else:
        measure(plant, y, 1, weight, learns)
    hold_inputs(plant)
    move_on(plant, 1)
    plant.observed = 1.0
    if not plant.feedthrough:
        predict_outputs(plant)


@kernel
def _apply(plant: Plant, u: Any, spacing: int) -> None:
    move_on(plant, -1)
    plant.observed = 0.0
    set_inputs(plant, u, spacing)
    if plant.feedthrough:
        predict_outputs(plant)
        measure(plant, plant.waiting, 1, plant.waiting[plant.outputs], plant.waiting[plant.outputs + 1] > 0)
    move_on(plant, 1)
    if not plant.feedthrough:
        predict_outputs(plant)


@kernel
def _predict_only(plant: Plant, x: Any) -> None:
    """A regression's prediction, which leaves no trace in what is learned."""
    known = True
    for i in range(plant.inputs):
        channel = plant.first_input + i
        known &= plant.valid[2 * channel] <= x[i] <= plant.valid[2 * channel + 1]
        plant.ring[slot(plant, 0, channel)] = x[i] if known else 0.0
    predict_outputs(plant)
    plant.events = (int(plant.events) & WARMUP) | (0 if known else MISSING)
    for j in range(plant.outputs):
        out = part(plant.output, j)
        if not known:
            out.pred = out.variance = math.nan
        note_prediction(out)
        out.measured = math.nan


@kernel
def _refresh(plant: Plant) -> None:
    if plant.feedthrough:
        hold_inputs(plant)
    predict_outputs(plant)


@kernel
def _run(plant: Plant, job: Any) -> None:
    u, y, flags = floats_at(job[U]), floats_at(job[Y]), shorts_at(job[FLAGS])
    pred, std, dof = floats_at(job[PRED]), floats_at(job[STD]), floats_at(job[DOF])
    for k in range(job[ROWS]):
        if _begin_row(plant, floats_at(job[T])[k] if job[T] else math.nan):
            weight = floats_at(job[WEIGHT])[k] if job[WEIGHT] else 1.0
            learns = job[LEARN] == 0 or floats_at(job[LEARN])[k] != 0
            take_row(plant, u + k * plant.inputs, y + k * plant.outputs, 1, weight, learns)
        flags[k] = flag_bits(plant)
        for j in range(plant.outputs):
            out, place = part(plant.output, j), k * plant.outputs + j
            pred[place], std[place], dof[place] = out.said, out.said_std, out.said_dof
        if job[KEPT]:
            # Each estimate's scratch space is the rows after it; the last has spare ones.
            write_estimate(plant, floats_at(job[KEPT]) + k * job[KEPT_SIZE], job[DETAIL])
    if plant.feedthrough and plant.dynamic:
        _refresh(plant)
