"""A dynamic model in the forms that people and design tools take."""

from typing import Any

import numpy as np

from peterka.analysis.transfer import Transfer
from peterka.checks import Array
from peterka.models.equation import Equation
from peterka.models.stream import StreamModel
from peterka.numerics.stream.changes import FADE

# A description is for a message or a page, and a daemon must not be long about it.
MOST_DESCRIBED_STATES, MOST_DESCRIBED_POLES = 256, 512


class Exports(StreamModel):
    """As elsewhere, a single output has no axis; nor has a single input. `describe` keeps both."""

    equation: Equation | None = None  # without one, each parameter is the coefficient of one term

    def _transfer(self, now: dict[str, Array] | None = None) -> Transfer:
        structure, equation, now = self._design.structure, self.equation, now or self.values()
        span, gain = structure.input_span, structure.input_gain
        transfer = Transfer(
            structure.terms if equation is None else equation.parameters,
            now["theta"].copy(),
            now["cov"],
            now["noise_cov"],
            len(self.inputs),
            span * (1.0 if np.isnan(self.sample_time) else self.sample_time),
        )
        for i in np.flatnonzero(self._untried_inputs()):
            transfer.theta[:, [term[:2] == ("u", i) for term in structure.terms]] = np.nan
        if equation is not None:
            transfer.known_c, transfer.incremental = equation.known_c, equation.incremental
        if structure.filters_inputs and gain < 1:
            # The filter at the slow rate. Its input, a moving mean, ramps from one held value to the next.
            pole, back = (1 - gain) ** span, np.arange(span)
            at_once = float(gain * (1 - gain) ** back @ (1 - back / span))
            transfer.smoothing = (at_once, 1 - pole - at_once)[: min(span, 2)], (1.0, -pole)
        return transfer

    def _untried_inputs(self) -> Array:
        """That a model which chooses its terms leaves an input out says nothing until the input has moved."""
        moved = (self._field("high") > self._field("low"))[self._design.structure.first_input :]
        return ~moved[: len(self.inputs)] & (self.equation is None)

    def _per_path(self, values: Array) -> Any:
        values = values.squeeze(tuple(axis for axis in (-2, -1) if values.shape[axis] == 1))
        return values if values.ndim else float(values)

    @property
    def polynomials(self) -> dict[str, Any]:
        """A, B, C, D, F and offset in A y = (B / F) u + (C / D) e + offset; each starts at lag 0."""
        found = self._transfer().polynomials
        paths = {key: self._per_path(np.moveaxis(found[key], -1, 0)) for key in "AB"}
        rest = {key: self._per_output(value) for key, value in found.items() if key not in paths}
        return {key: np.moveaxis(value, 0, -1) for key, value in paths.items()} | rest

    @property
    def state_space(self) -> dict[str, Array]:
        """A, B, C and D from the inputs to the outputs, both taken from an operating point."""
        return self._transfer().state_space()

    @property
    def poles(self) -> Array:
        return self._transfer().poles

    @property
    def stable(self) -> bool | None:
        """None while the poles are unknown."""
        return self._transfer().stable

    def impulse_response(self, steps: int | None = None) -> Array:
        return self._per_path(self._transfer().impulse_response(steps))

    def step_response(self, steps: int | None = None) -> Array:
        """From the sample at which the input steps; by default until it has settled."""
        return self._per_path(self._transfer().step_response(steps))

    @property
    def gain(self) -> Any:
        """The steady change of each output per unit of each input; NaN for a model that is not stable."""
        return self._per_path(self._transfer().gain)

    @property
    def gain_std(self) -> Any:
        return self._per_path(self._transfer().gain_std)

    @property
    def time_constant(self) -> Any:
        """The dominant one, in seconds, or in samples while the sample time is unknown."""
        return self._per_path(self._transfer().time_constant)

    @property
    def dead_time(self) -> Any:
        """In the unit of `time_constant`. A `delay` of 1 is no dead time."""
        return self._per_path(self._transfer().dead_time)

    def to_control(self) -> Any:
        """`state_space` as a discrete-time system of python-control."""
        try:
            import control
        except ImportError:
            raise ImportError("to_control needs python-control: pip install control") from None

        if not self.inputs:
            raise ValueError("to_control needs a model with inputs")
        transfer = self._transfer()
        matrices = transfer.state_space().values()
        if any(np.isnan(matrix).any() for matrix in matrices):
            raise ValueError("the data have not yet told all the coefficients: see theta and excited")
        # python-control keeps the dot for the signals of subsystems.
        u, y = ([name.replace(".", "_") for name in names] for names in (self.inputs, self.outputs))
        return control.ss(*matrices, transfer.dt, inputs=u, outputs=y)

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Whether the recent errors are as a good model's would be."""
        found = self._diagnostics()
        return {key: self._per_output(value) for key, value in found.items()} | {
            "input_correlation": self._per_path(found["input_correlation"])
        }

    def _diagnostics(self) -> dict[str, Array]:
        def own(name: str) -> Array:
            return self._field(f"output.{name}")

        faded = FADE ** own("rows")
        with np.errstate(all="ignore"):
            worth = (1 + FADE) / (1 - FADE) * (1 - faded) / (1 + faded)  # rows
            by_term = (own("score") / np.sqrt(own("bias_spread") * worth)[:, None]).clip(-1, 1)
            autocorrelation, coverage = own("echo") / own("energy")[:, None], own("covered") / own("judged")
        by_input = np.full((len(self.outputs), len(self.inputs)), np.nan)
        for (kind, i, _), correlation in zip(self._design.structure.terms, by_term.T, strict=True):
            if kind == "u":
                stronger = np.isnan(by_input[:, i]) | (np.abs(correlation) > np.abs(by_input[:, i]))
                by_input[stronger, i] = correlation[stronger]
        return {
            "rows": own("rows"),
            "autocorrelation": autocorrelation,
            "white": own("correlated") == 0,
            "input_correlation": by_input,
            "coverage": coverage,
            "excited": self._excited(),
        }

    def describe(self) -> dict[str, Any]:
        described = super().describe()
        transfer = self._transfer(described)
        described |= {
            "inputs": self.inputs,
            "outputs": self.outputs,
            "sample_time": self.sample_time,
            "dt": transfer.dt,
            "diagnostics": self._diagnostics(),
        }
        try:
            described["polynomials"] = transfer.polynomials
        except ValueError as too_large:
            return described | {"omitted": f"polynomials and all that follows from them: {too_large}"}
        if transfer.order > MOST_DESCRIBED_POLES:
            return described | {"omitted": f"all that follows from more than {MOST_DESCRIBED_POLES} poles"}
        if transfer.states > MOST_DESCRIBED_STATES:
            described["omitted"] = f"a state space of more than {MOST_DESCRIBED_STATES} states"
        else:
            described["state_space"] = transfer.state_space()
        return described | {
            "poles": np.c_[transfer.poles.real, transfer.poles.imag + 0 * transfer.poles.real],
            "step_response": transfer.step_response(),
            **{k: getattr(transfer, k) for k in ("stable", "gain", "gain_std", "time_constant", "dead_time")},
        }
