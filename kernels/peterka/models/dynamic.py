"""What the models with dynamics add to a stream."""

from functools import cached_property
from typing import Any

import numpy as np

from peterka import checks
from peterka.checks import Array
from peterka.models.exports import Exports
from peterka.models.forecaster import Forecaster
from peterka.numerics.blocks import address_of
from peterka.numerics.forecast import BAD_PLAN, PARTLY_UNSEEN
from peterka.numerics.stream.calls import RECURSION
from peterka.results import Forecast

_FLOAT = np.dtype(np.float64)


class DynamicModel(Exports):
    """ARX, ARMAX and Auto."""

    @cached_property
    def _forecaster(self) -> Forecaster:
        shared = vars(self._design)
        if "forecaster" not in shared:
            shared["forecaster"] = Forecaster(self._design.structure, (), [])
        return shared["forecaster"]

    @cached_property
    def _observed_at(self) -> int:
        return int(self._design.plan.places("observed"))

    def _is_observed(self) -> bool:
        return self._slab.view(np.int64).item(self._observed_at) > 0

    @cached_property
    def _wanders(self) -> bool:
        output = self._design.plan.given["output"][0].given
        return bool(output.get("drifting") or output.get("drifts"))

    def compile(self) -> None:
        self.forecast(1)

    def forecast(self, U: Any) -> Forecast:
        inputs = len(self.inputs)
        plain = type(U) is np.ndarray and U.dtype is _FLOAT and U.size
        if not (plain and (U.shape[1] == inputs if U.ndim == 2 else U.ndim == 1 == inputs)):
            U = self._planned(U)
        steps, outputs = len(U), len(self.outputs)
        said = np.empty((5, steps, outputs) if outputs > 1 else (5, steps))
        self._run_ahead(U, said)
        ahead = Forecast(said[0], said[1], said[2])
        ahead._band = said[3], said[4]
        return ahead

    def _planned(self, U: Any) -> Array:
        longest = self._forecaster.longest
        if isinstance(U, int | np.integer):
            return np.full((checks.whole("the horizon", U, 1, longest), len(self.inputs)), np.nan)
        planned = self._planned_rows(U)
        checks.whole("the horizon", len(planned), 1, longest)
        return planned

    def _run_ahead(self, planned: Array, said: Array | None) -> Array:
        """Fill in `said`: pred, pred_std, dof, lo and hi. Returns the working memory."""
        ahead, steps = self._forecaster, len(planned)
        if steps > ahead.longest:
            self._planned(planned)
        work = np.empty(ahead.fixed + steps * ahead.per_step)
        address = address_of(work)
        self._call(self._address, RECURSION, address + 8 * ahead.model_at, 0.0, 0.0, 0.0, 0.0)
        if self._wanders:
            work[ahead.wander_at :][: len(self.outputs)] = self._wander(ahead.part(work, "noise_cov"))
        observed, result = self._is_observed(), 0 if said is None else address_of(said)
        answer = ahead.call(address, ahead.shape, planned.ravel(), steps, observed, result, self._wanders)
        if answer == BAD_PLAN:
            self._planned(planned)
        elif answer < 0:
            raise ValueError(f"the horizon of a model this large must be at most {-answer}, not {steps}")
        elif answer == PARTLY_UNSEEN and said is not None:
            supported = ahead.supported_steps(work, steps, self._term_sizes())
            unsupported = np.arange(steps)[:, None] >= supported
            said[:, unsupported.reshape(said.shape[1:])] *= [[np.nan], [np.nan], [1], [np.nan], [np.nan]]
        return work

    def _wander(self, noise_cov: Array) -> Array:
        """The variance that each output's level gains per sample; drift is taken at the usual regressors."""
        output = self._design.plan.given["output"][0].given
        rate = self._field("output.level_rate") * noise_cov.diagonal()[: len(self.outputs)]
        rate *= output["drifting"] / self._design.structure.input_span
        if output.get("drifts"):
            rate += self._field("output.centre")[:, output["term"]] ** 2 @ output["drift"]
        return rate

    def _term_sizes(self) -> Array:
        """The largest that each regressor has been: the scale of its rounding errors."""
        structure = self._design.structure
        sizes = np.maximum(-self._field("low"), self._field("high")).clip(0)
        first = {"y": 0, "u": structure.first_input}
        return np.array(
            [
                sizes[first[kind] + i] if kind in first else float(kind == "1")
                for kind, i, _ in structure.terms
            ]
        )
