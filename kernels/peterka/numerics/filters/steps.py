"""The life of a sample, the same for every state-space filter: stamps, missing values and the verbs."""

import math
from collections.abc import Callable
from typing import Any

from peterka.checks import LARGEST
from peterka.flags import CHANGE, GAP, LATE, MISSING, WARMUP
from peterka.numerics.cells import floats_at
from peterka.numerics.clock import LAST, LONG_GAP, PERIOD, tick
from peterka.numerics.filters.gate import judge, open_gate
from peterka.numerics.filters.memory import (
    CLOSED,
    DOF,
    DONE,
    GIVEN_SCALARS,
    HI,
    LO,
    NO_PERIOD,
    NOT_FINITE,
    OBSERVED,
    PER_OUTPUT,
    PRED,
    PRED_STD,
    REFUSED,
    SHOWN_ERROR,
    WAITING,
    copy,
    fill,
    held,
    open_filter,
    shown,
)
from peterka.numerics.jit import inline, kernel
from peterka.numerics.student import compiled_quantile95

# What Python asks of a filter's `act`.
APPLY, OBSERVE, STEP, LOOK_AHEAD, SHOW, SHOW_COVARIANCE = range(1, 7)
ACT = "i8(i8, i8)"
RUN = "i8(i8, f8[:, ::1], f8[:, ::1], f8[::1], f8[::1], f8[::1], f8[:, :, ::1], u2[::1], i8[:, ::1], i8)"

RESTART_PERIODS = 1000.0  # what a feed that restarts counts as
_LONG_SILENCE = 20  # periods, over which a held input says little

Kernel = Callable[..., Any]


def verbs(advance: Kernel, view: Kernel, correct: Kernel, publish: Kernel, fallible: bool) -> tuple[Any, Any]:
    """The kernels `act` and `run` of a filter, from its parts. All but `publish` return a status.

    `advance(s, span)` predicts the state under `held`, `view(s)` the outputs under `now`; neither changes
    what is carried. `correct(s, flags)` learns, and `publish(s, detail)` fills in the state's uncertainty.
    A `fallible` filter saves what is carried to `backup` first.
    """

    @inline
    def predict(s: Any, span: float) -> int:
        status = DONE
        if s.span != span:
            s.viewed = s.lost = 0.0
            status = advance(s, span)
            s.span = span
        if s.viewed == 0 and status == DONE:
            status = view(s)
            s.viewed = 1.0
        return status

    @kernel
    def measure(s: Any) -> int:
        status = predict(s, s.taken_span)
        if status != DONE:
            return status
        if s.lost:
            open_gate(s)
        flags = judge(s)
        status = correct(s, flags)
        flags |= (WARMUP if s.samples < s.warm_after else 0) | (CHANGE if s.lost else 0)
        s.flags = int(s.flags) | flags
        s.samples += 1
        s.gate_open = max(s.gate_open - 1, 0.0)
        _hold(s)
        return status

    @inline
    def sample(s: Any, verb: int, u: Any, y: Any, t: float, weight: float, learn: float) -> int:
        phase = s.phase
        completes = verb == APPLY and phase != CLOSED and (t != t or t == s.stamp)
        if s.continuous and t != t and not completes and s.clock[PERIOD] == 0:
            return NO_PERIOD
        s.phase = CLOSED
        if completes and phase != REFUSED:
            _take_input(s, u)
            if phase == OBSERVED:
                _hold(s)
        status = measure(s) if phase == WAITING else DONE
        if completes or status != DONE:
            return status
        if not _take_stamp(s, t):
            s.phase = REFUSED if verb == OBSERVE else CLOSED
            return DONE
        s.weight, s.learn = weight, learn
        _take_output(s, y, verb != APPLY)
        if verb != OBSERVE:
            _take_input(s, u)
        elif s.feedthrough:
            s.phase = WAITING
            return DONE
        else:
            s.phase = OBSERVED
        return measure(s)

    @kernel
    def look_ahead(s: Any) -> int:
        span = _usual_span(s)
        if span == span:
            return predict(s, span)
        fill(shown(s, PRED), 2 * s.outputs, math.nan)  # no one knows when the next sample is due
        s.viewed = 0.0
        return DONE

    @inline
    def show(s: Any, detail: int) -> None:
        if s.published < detail:
            publish(s, detail)
            s.published = detail
        n, state = s.shown_states, shown(s, PER_OUTPUT)
        copy(s.state, state, n)
        state[2 * n] = s.log_likelihood

    @inline
    def act(address: int, verb: int) -> int:
        """Returns the flags, or minus the status."""
        s = open_filter(address)
        if verb >= SHOW:
            show(s, verb - LOOK_AHEAD)
            _show_interval(s)
            return int(s.flags)
        status = DONE
        if fallible:
            copy(floats_at(address), s.backup, s.carried_size)
        if verb != LOOK_AHEAD:
            given = s.given
            u, y = given + GIVEN_SCALARS, given + GIVEN_SCALARS + s.inputs
            for i in range(GIVEN_SCALARS + s.inputs + s.outputs):
                if abs(given[i]) > LARGEST:
                    return -NOT_FINITE
            status = sample(s, verb, u, y, given[0], given[1], given[2])
        if status == DONE:
            status = look_ahead(s)
        return int(s.flags) if status == DONE else -status

    @inline
    def run(
        address: int, U: Any, Y: Any, t: Any, weight: Any, learn: Any, trace: Any, flags: Any, kept: Any, detail: int
    ) -> int:  # fmt: skip
        """`trace` is [pred, pred_std, dof][row][output]. A row of `kept` is (offset, size, address)."""
        s = open_filter(address)
        p, m = s.inputs, s.outputs
        inputs, outputs = floats_at(U.ctypes.data), floats_at(Y.ctypes.data)
        pred, deviation, dof = shown(s, PRED), shown(s, PRED_STD), shown(s, DOF)
        if fallible:
            copy(floats_at(address), s.backup, s.carried_size)
        for k in range(len(Y)):
            for i in range(m):
                trace[2, k, i] = dof[i]
            stamp = t[k] if len(t) else math.nan
            u, y = inputs + k * p, outputs + k * m
            status = sample(
                s, STEP, u, y, stamp, weight[k] if len(weight) else 1.0, learn[k] if len(learn) else 1.0
            )
            if status != DONE:
                return -status
            flags[k] = bits = int(s.flags)
            for i in range(m):
                trace[0, k, i] = math.nan if bits & LATE else pred[i]
                trace[1, k, i] = math.nan if bits & LATE else deviation[i]
            if len(kept):
                show(s, detail)
            for i in range(len(kept)):
                copy(floats_at(address) + kept[i, 0], floats_at(kept[i, 2]) + k * kept[i, 1], kept[i, 1])
        status = look_ahead(s)
        return int(s.flags) if status == DONE else -status

    return act, run


@inline
def _take_stamp(s: Any, t: float) -> bool:
    """Set `taken_span` and the first flags. False if the sample is late."""
    clock = s.clock
    elapsed, usual = t - clock[LAST], _usual_span(s)
    timed = s.stamp == s.stamp
    span = periods = tick(clock, t)
    s.stamp = t
    if periods == 0:
        s.flags = LATE
        fill(s.error, s.outputs, math.nan)
        return False
    s.flags = GAP if periods > 1 else 0
    if periods >= LONG_GAP:
        span = RESTART_PERIODS * (clock[PERIOD] if s.continuous and clock[PERIOD] > 0 else 1.0)
    elif s.continuous:
        # Even stamps differ by their rounding; that must not cost a new discretisation.
        span = elapsed if timed and t == t and not abs(elapsed - usual) <= _rounding(t) else usual
        span = span if span == span else 0.0
    if periods > _LONG_SILENCE:
        open_gate(s)
    s.taken_span = span if s.samples > 0 else 0.0
    return True


@inline
def _rounding(t: float) -> float:
    return 4.5e-16 * abs(t)


@inline
def _usual_span(s: Any) -> float:
    """From the last sample to the next prediction; NaN if that is unknown."""
    if s.phase == WAITING:
        return s.taken_span
    if s.samples == 0:
        return 0.0
    if s.continuous == 0:
        return 1.0
    clock = s.clock
    if clock[PERIOD] == 0:
        return math.nan
    return s.taken_span if abs(clock[PERIOD] - s.taken_span) <= _rounding(clock[LAST]) else clock[PERIOD]


@inline
def _take_input(s: Any, u: Any) -> None:
    """An input that is missing or out of range is taken as held."""
    now, valid = s.now, s.valid
    for i in range(s.inputs):
        if not valid[2 * i] <= u[i] <= valid[2 * i + 1]:
            s.flags = int(s.flags) | MISSING
        else:
            if s.feedthrough and u[i] != now[i]:
                s.viewed = 0.0
            now[i] = u[i]


@inline
def _take_output(s: Any, y: Any, present: bool) -> None:
    p = s.inputs
    now, valid = s.now + p, s.valid + 2 * p
    for i in range(s.outputs):
        now[i] = y[i] if present and valid[2 * i] <= y[i] <= valid[2 * i + 1] else math.nan


@inline
def _hold(s: Any) -> None:
    copy(s.now, held(s), s.inputs)
    s.span = math.nan


@inline
def _show_interval(s: Any) -> None:
    for i in range(s.outputs):
        half = shown(s, PRED_STD)[i] * compiled_quantile95(max(shown(s, DOF)[i], 1.0))
        shown(s, LO)[i], shown(s, HI)[i] = shown(s, PRED)[i] - half, shown(s, PRED)[i] + half
        shown(s, SHOWN_ERROR)[i] = s.error[i]
