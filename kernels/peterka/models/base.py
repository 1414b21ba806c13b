"""What every streaming model offers, to Python users and to the daemon alike."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, ClassVar

import numpy as np

from peterka import checks
from peterka.checks import Array, Channels, Rows
from peterka.models.keeping import Keepable
from peterka.models.lateness import Backlog
from peterka.models.reading import Readable
from peterka.numerics.clock import forget_stamps
from peterka.results import Forecast, Trace


class Estimator(Readable, Keepable):
    """A model that learns from one sample at a time.

    The public verbs check their arguments and hand clean arrays to the underscored ones, which a model
    implements. A model may also override `step` and `take` with a shortcut for plain floats.
    """

    input_key: ClassVar[str] = "u"  # what a message calls this model's inputs
    code_arguments: ClassVar[tuple[str, ...]] = ()  # the arguments that are functions; never saved

    inputs: tuple[str, ...]

    # What a model implements, beside the abstract methods of `Readable` and `Keepable`.

    @abstractmethod
    def _take(self, u: Array | None, y: Array | None, t: float, weight: float, learn: bool) -> None:
        """One sample; t is NaN for none. Without u this is `observe`, and without y it is `apply`."""

    @abstractmethod
    def _run(self, rows: Rows, keep: tuple[str, ...]) -> Trace:
        """Many whole samples. Every array of the trace keeps its output axis; flags are one per row."""

    def _forecast(self, planned: Array) -> Forecast:
        """A row per planned input, with the output axis."""
        raise ValueError(f"{type(self).__name__} has no dynamics to forecast")

    @classmethod
    def sized(cls, arguments: Mapping[str, Any], inputs: Channels, outputs: Channels) -> dict[str, Any]:
        """`arguments`, with the sizes that they leave out taken from a stream's first row."""
        return {"inputs": inputs, "outputs": outputs, **arguments}

    # Learning.

    def take(self, u: Any, y: Any, t: Any = None, weight: Any = None, learn: bool = True) -> int:
        """A message as the wire carries it: None stands for a part that is absent. Returns the flags."""
        self._checked_take(
            None if u is None and self.inputs else self._input_row(u),
            None if y is None else self._output_row(y),
            t,
            weight,
            learn,
        )
        return self.flag_bits

    def step(self, u: Any, y: Any, t: Any = None, weight: Any = None, learn: bool = True) -> Any:
        """Learn from one sample, and return the prediction of the next y."""
        self._checked_take(self._input_row(u), self._output_row(y), t, weight, learn)
        return self.pred

    def observe(self, y: Any, t: Any = None, weight: Any = None, learn: bool = True) -> None:
        """Take the measurement y(t), before u(t) is chosen."""
        self._checked_take(None, self._output_row(y), t, weight, learn)

    def apply(self, u: Any, t: Any = None) -> Any:
        """Take the input u(t) that was really applied, and return the prediction of y(t+1)."""
        self._checked_take(self._input_row(u), None, t, None, True)
        return self.pred

    def run(
        self, U: Any, Y: Any, t: Any = None, weight: Any = None, learn: Any = True, keep: Sequence[str] = ()
    ) -> Trace:
        """Learn from whole arrays, a row per sample. `keep` names estimates whose history to record."""
        keep = (keep,) if isinstance(keep, str) else tuple(keep)
        for name in keep:
            if name not in self._keepable():
                raise ValueError(f"keep takes {', '.join(self._keepable())}, not {name!r}")
        y = self._output_rows(Y)
        rows = Rows.of(self._input_rows(U, len(y)), y, t, weight, False if self.frozen else learn)
        trace = self._run(rows, keep) if self._backlog is None else self._backlog.run(self, rows, keep)
        drop = self._without_output_axis
        trace.pred, trace.pred_std = drop("pred", trace.pred, 1), drop("pred", trace.pred_std, 1)
        trace.dof, trace.y = drop("pred", trace.dof, 1), drop("pred", trace.y.copy(), 1)
        if keep:
            trace.kept = {name: drop(name, kept, 1) for name, kept in trace.kept.items()}
        trace.outputs, trace.names = _labels(Y, self.outputs), self._names
        trace.index = Y.index if hasattr(Y, "isna") else rows.t.copy() if rows.t.size else None
        return trace

    def forecast(self, U: Any) -> Forecast:
        """Predict y(t+1), y(t+2)… under planned inputs, a row each; a count holds them. Changes nothing."""
        if isinstance(U, int | np.integer):
            planned = np.full(
                (checks.whole("the horizon", U, 1, checks.MAX_HORIZON), len(self.inputs)), np.nan
            )
        else:
            planned = self._planned_rows(U)
            checks.whole("the horizon", len(planned), 1, checks.MAX_HORIZON)
        ahead = self._forecast(planned)
        parts = ahead.pred, ahead.pred_std, ahead.dof
        return type(ahead)(*(self._without_output_axis("pred", part, 1) for part in parts))

    def freeze(self) -> None:
        """Stop learning. Lags, states and predictions go on."""
        self.frozen = True

    def thaw(self) -> None:
        self.frozen = False

    def forget_time(self) -> None:
        """Let the next stamp be anything, as when a model learned from a log goes live."""
        state = self._get_state()
        if "clock" in state:
            forget_stamps(state["clock"])
            self._set_state(state)
        if self._backlog is not None:
            self._backlog.settle(self)

    def compile(self) -> None:
        """Load every kernel that this estimator can need, so that no later call waits for the compiler."""
        trial = self.copy()
        trial.take(None, [None] * len(self.outputs))
        trial.run(np.full((1, len(self.inputs)), np.nan), np.full((1, len(self.outputs)), np.nan))
        trial.estimate()
        if type(self)._forecast is not Estimator._forecast:
            trial.forecast(1)

    # For people and files.

    def summary(self) -> str:
        """The estimate and the state of health, for a person to read."""
        from peterka.display import summary

        return summary(self)

    def __repr__(self) -> str:
        from peterka.display import estimator_repr

        return estimator_repr(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a state file that `peterka.load` and the daemon read."""
        from peterka.storage import save

        save(self, path)

    # Hooks with a usual answer.

    def _input_row(self, u: Any) -> Array:
        return checks.one_row(self.input_key, u, self.inputs)

    def _output_row(self, y: Any) -> Array:
        return checks.one_row("y", y, self.outputs)

    def _input_rows(self, U: Any, count: int) -> Array:
        return checks.many_rows(self.input_key, U, self.inputs, count)

    def _output_rows(self, Y: Any) -> Array:
        return checks.many_rows("y", Y, self.outputs)

    def _planned_rows(self, U: Any) -> Array:
        return checks.many_rows("the planned u", U, self.inputs)

    def _keepable(self) -> tuple[str, ...]:
        return ("theta", "theta_std", "cov")

    def _wait_for_late_rows(self, max_lateness: float | None) -> None:
        """The last line of a constructor that takes `max_lateness`."""
        if max_lateness is not None:
            self._backlog = Backlog(self, checks.number("max_lateness", max_lateness))

    def _checked_take(self, u: Array | None, y: Array | None, t: Any, weight: Any, learn: bool) -> None:
        rest = checks.stamp(t), checks.sample_weight(weight), bool(learn) and not self.frozen
        if self._backlog is None:
            self._take(u, y, *rest)
        else:
            self._backlog.take(self, u, y, *rest)


def _labels(Y: Any, outputs: tuple[str, ...]) -> tuple[str, ...]:
    """The caller's names for the outputs, where the data carry any."""
    if type(Y) is np.ndarray:
        return outputs
    labels = tuple(getattr(Y, "columns", [getattr(Y, "name", None)]))
    if len(labels) != len(outputs) or None in labels or set(labels) == set(outputs):
        return outputs
    return tuple(map(str, labels))
