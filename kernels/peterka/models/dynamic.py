"""What the models with dynamics add to a stream: forecasts, measured disturbances, and advice."""

import math
import struct
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from peterka import checks
from peterka.analysis.control import MAX_STEPS, Advice, Goal, best_plan, leading_rows
from peterka.checks import Array, Rows
from peterka.flags import WARMUP
from peterka.flat import joined
from peterka.models.disturbances import ORDER, Disturbances
from peterka.models.exports import Exports
from peterka.models.forecaster import Forecaster, ReadyForecast
from peterka.models.keeping import State
from peterka.models.structure import Structure
from peterka.numerics.blocks import Plan, address_of, aligned
from peterka.numerics.forecast import BAD_PLAN, MAX_WORK, PARTLY_UNSEEN
from peterka.numerics.jit import Entry
from peterka.numerics.stream.calls import HAS_U, RECURSION, REFUSED, SCALAR
from peterka.results import Forecast, Trace

_FLOAT = np.dtype(np.float64)
_COUNT_AT: Any = struct.Struct("q").unpack_from
_HELD = np.empty(0)
_COUNTS = int, np.integer
_MOST_KEPT = 100_000  # floats of working memory, from one forecast to the next
_USUAL_STEPS = 12  # past the oldest input lag


class DynamicModel(Exports):
    """ARX, ARMAX and Auto."""

    _disturbances: Disturbances | None = None
    _all_tried = False  # known to be so

    def _build(
        self,
        structure: Structure,
        plan: Plan,
        kernel: Entry,
        max_lateness: float | None = None,
        disturbances: Any = None,
    ) -> None:
        if disturbances is not None and (measured := Disturbances(structure, disturbances)).names:
            self._disturbances = measured
        super()._build(structure, plan, kernel, max_lateness)
        if self._disturbances:
            self._direct, self._scalar, self._many = False, False, None

    def compile(self) -> None:
        self.forecast(1)

    # Forecasts.

    @cached_property
    def _forecaster(self) -> Forecaster:
        design, measured = self._design, self._disturbances
        if design.forecaster is None and measured:
            deeper = replace(design.structure, least_depth=max(design.structure.depth, ORDER + 1))
            design.forecaster = Forecaster(deeper, design.plan, measured.columns, measured.lags)
        elif design.forecaster is None:
            design.forecaster = Forecaster(design.structure, design.plan)
        return design.forecaster

    def _is_observed(self) -> bool:
        return _COUNT_AT(self._slab, 8 * self._forecaster.observed_at)[0] > 0

    def forecast(self, U: Any) -> Forecast:
        """Predict y(t+1), y(t+2)… under planned inputs, a row each; a count holds them. Changes nothing.

        A missing input is held. A disturbance is predicted where it is missing, and may be left out.
        """
        inputs = len(self.inputs)
        if isinstance(U, _COUNTS):
            return self._ahead(_HELD, U)
        if type(U) is list:
            U = _packed(U)
        plain = type(U) is np.ndarray and U.dtype is _FLOAT
        if not (plain and (U.shape[1] == inputs if U.ndim == 2 else U.ndim == 1 == inputs)):
            U = self._planned(U)
        if self.equation is None and U.size and self._is_observed() and not self._disturbances:
            return self._ahead_of_applying(U.ravel(), len(U))
        return self._ahead(U.ravel(), len(U))

    def _ahead_of_applying(self, plan: Array, steps: int) -> Forecast:
        """An average's weights answer to the input that is yet to be applied, so let a copy apply it."""
        if not self._all_tried and self._untried_inputs().any():
            return self._ahead(plan, steps)
        spares, inputs = self._forecaster.spare_slabs, len(self.inputs)
        try:
            spare = spares.pop()
        except IndexError:
            slab = aligned(len(self._slab))
            spare = slab, slab[self._design.inbox :][:inputs], address_of(slab)
        slab, inbox, address = spare
        slab[...], asked = self._slab, HAS_U + SCALAR
        if inputs > 1:
            inbox[...], asked = plan[:inputs], HAS_U
        if self._call(address, asked, 0, plan.item(0), 0.0, math.nan, 1.0) == REFUSED:
            checks.floats("the planned u", plan)
        forecast = self._ahead(plan[inputs:], steps, address)
        spares.append(spare)
        return forecast

    def _ahead(self, plan: Array, steps: Any, stream: int = 0) -> Forecast:
        """Linear in the flat `plan`. `stream` is the address of another slab than this model's own."""
        ahead, outputs, stream = self._forecaster, len(self.outputs), stream or self._address
        if type(steps) is not int or not 0 < steps <= ahead.longest:
            steps = checks.whole("the horizon", steps, 1, ahead.longest)
        said = np.empty((5, steps, outputs) if outputs > 1 else (5, steps))
        work, address = memory = ahead.spare_work.pop(steps, None) or ahead.new_work(steps)
        if self._disturbances:
            self._disturbances.join(self, ahead, work)
        else:
            self._call(stream, RECURSION, address + 8 * ahead.model_at, 0.0, 0.0, 0.0, 0.0)
        if ahead.drifts:
            work[ahead.wander_at :][:outputs] = self._drift_in_level()
        answer = ahead.call(address, ahead.shape, stream, plan, steps, address_of(said))
        if answer or not self._all_tried:
            self._qualify(answer, plan, work, said.reshape(5, steps, outputs))
        if len(work) <= _MOST_KEPT:
            ahead.spare_work[steps] = memory
        return ReadyForecast(said)

    def _planned(self, U: Any) -> Array:
        if self._disturbances:
            commanded = self._commanded()
            try:
                part = checks.many_rows("the planned u", U, [self.inputs[i] for i in commanded])
            except ValueError:
                return self._planned_rows(U)
            U = np.full((len(part), len(self.inputs)), np.nan)
            U[:, commanded] = part
        return self._planned_rows(U)

    def _qualify(self, answer: int, plan: Array, work: Array, said: Array) -> None:
        """Refuse what the kernel refused, and withdraw the steps about which the data say nothing."""
        steps, structure = said.shape[1], self._design.structure
        if answer == BAD_PLAN:
            checks.floats("the planned u", plan)
        if answer < 0:
            raise ValueError(f"the horizon of a model this large must be at most {-answer}, not {steps}")
        supported, untried = np.full(len(self.outputs), steps), self._untried_inputs()
        if answer == PARTLY_UNSEEN:
            sizes = np.maximum(-self._field("low"), self._field("high")).clip(0)
            supported = self._forecaster.supported_steps(work, steps, sizes)
        self._all_tried = not untried.any()
        if untried.any():
            usual = self._field("low")[structure.first_input :][: len(untried)]
            moved = np.flatnonzero((np.abs(plan.reshape(-1, len(untried)) - usual)[:, untried] > 0).any(1))
            supported = supported.clip(0, moved.min(initial=steps) + 1 - self._is_observed())
        for part in (said[:2], said[3:]):  # all but dof
            part[:, np.arange(steps)[:, None] >= supported] = np.nan

    def _drift_in_level(self) -> Array:
        """The variance that drifting parameters add to each output per sample, at the usual regressors."""
        learner = self._design.plan.given["output"][0].given
        return self._field("output.centre")[:, learner["term"]] ** 2 @ learner["drift"]

    # Control.

    def advise(
        self,
        setpoint: Any,
        steps: int | None = None,
        *,
        limits: Any = None,
        move_cost: Any = None,
        weight: Any = None,
        moves: int | None = None,
        disturbances: Any = None,
    ) -> Advice:
        """The inputs that minimise the expected squared error over `steps`, plus a cost on their changes.

        Changes nothing. docs/control.md explains each argument.
        """
        structure, commanded, measured = self._design.structure, self._commanded(), self._disturbances
        if not commanded:
            raise ValueError("advise needs a model with an input that is not a disturbance")
        if steps is None:
            oldest = max((term.lag for term in structure.terms if term.kind == "u"), default=0)
            steps = min(oldest + _USUAL_STEPS * structure.input_span, MAX_STEPS)
        names, wishes = [self.inputs[i] for i in commanded], {"move_cost": move_cost, "weight": weight}
        goal = Goal.of(names, self.outputs, steps, setpoint, limits=limits, moves=moves, **wishes)
        terms = np.count_nonzero(self.theta)
        if goal.forecasts * steps * terms**2 > 8 * MAX_WORK:
            raise ValueError("advice for a model this large would take too long: lower steps or moves")
        every = np.full((steps, len(self.inputs)), np.nan)
        if disturbances is not None:
            if not measured:
                raise ValueError("disturbances were given, but the model declares none")
            every[:, measured.columns] = leading_rows(
                "disturbances", disturbances, measured.names, steps, False
            )

        def forecast(plan: Array) -> Forecast:
            every[:, commanded] = plan
            return self._ahead(every.ravel(), steps)

        channels = structure.first_input + np.array(commanded)
        held, span = (
            self.recursion()["history"][1, channels],
            (self._field("high") - self._field("low"))[channels],
        )
        if self.flag_bits & WARMUP:
            plan, reason = np.tile(held.clip(*goal.limits.T), (steps, 1)), "the model is still warming up"
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                plan, reason = best_plan(forecast, goal, held, np.where(span > 0, span, 1.0), self.outputs)
        ahead = forecast(plan)
        u, plan = (plan[0].copy(), plan) if len(commanded) > 1 else (plan.item(0), plan[:, 0])
        return Advice(u, plan, ahead, not reason, reason)

    # Measured disturbances.

    def _commanded(self) -> list[int]:
        measured = self._disturbances.columns if self._disturbances else ()
        return [i for i in range(len(self.inputs)) if i not in measured]

    def _take(self, u: Array | None, y: Array | None, t: float, weight: float, learn: bool) -> None:
        super()._take(u, y, t, weight, learn)
        if self._disturbances and u is not None:
            self._disturbances.take(u, t, learn)

    def _pass_on(self, u: Array | None, t: float, weight: float, learn: bool) -> None:
        if self._disturbances and u is not None:
            self._disturbances.take(u, t, learn)
        super()._pass_on(u, t, weight, learn)

    def _run(self, rows: Rows, keep: tuple[str, ...]) -> Trace:
        if self._disturbances:
            self._disturbances.run(rows)
        return super()._run(rows, keep)

    def forget_time(self) -> None:
        for model in self._disturbances.models if self._disturbances else ():
            model.forget_time()
        super().forget_time()

    def _get_state(self) -> State:
        state = super()._get_state()
        return state | dict(joined(self._disturbances.parts())) if self._disturbances else state

    def _set_state(self, state: State) -> None:
        restored = self._disturbances.restored(state) if self._disturbances else None
        super()._set_state(state)
        self._disturbances, self._all_tried = restored, False

    def _snapshot(self) -> Any:
        return super()._snapshot(), self._disturbances and self._disturbances.copy()

    def _return_to(self, snapshot: Any) -> None:
        slab, measured = snapshot
        super()._return_to(slab)
        self._disturbances, self._all_tried = measured and measured.copy(), False

    def _state_in(self, snapshot: Any) -> Mapping[str, Array]:
        slab, measured = snapshot
        own = super()._state_in(slab)
        return joined([("", own), *measured.parts()]) if measured else own

    def copy(self) -> Self:
        twin = super().copy()
        if self._disturbances:
            twin._disturbances = self._disturbances.copy()
        return twin

    __copy__ = copy


def _packed(values: list[Any]) -> Any:
    """A table of plain numbers as an array. Any other list comes back as it is, for a closer look."""
    try:
        table = np.array(values)
    except (ValueError, TypeError, OverflowError):
        return values
    return table if table.dtype is _FLOAT else table.astype(_FLOAT) if table.dtype.kind == "i" else values
