"""The probabilities of a discrete outcome, given past outcomes and discrete inputs."""

import math
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from peterka import checks
from peterka.checks import Array, Channels, Rows
from peterka.flags import LATE
from peterka.models.base import Layout, State, prediction_layout
from peterka.models.categorical import (
    MAX_CELLS,
    Categorical,
    Chances,
    ChanceTrace,
    Choices,
    States,
    beta_interval,
    beta_std,
    kinds_of,
)
from peterka.numerics import clock, dirichlet
from peterka.results import Trace

if TYPE_CHECKING:
    from peterka.analysis.tables import Table

MAX_DELAY = 1000
_STREAMED_CELLS = 256  # a larger table is left out of each estimate; `describe` has it
_NAN = math.nan


class Discrete(Categorical):
    """The Dirichlet model: y(t) given y(t-1)…y(t-na) and u(t-delay)…u(t-delay-nb+1).

    `outcomes` is a count, or a list of words or numbers. `levels` is the same for the inputs, or a map of
    them by name; by default an input has as many levels as there are outcomes. `prior` is the count that each
    cell starts with: a number, one per outcome, or [context][outcome]. A context forgets when it is visited;
    with `safeguards=False`, every context forgets at every sample that is learned.
    """

    def __init__(
        self,
        outcomes: Choices = 2,
        na: int = 0,
        nb: int = 0,
        forgetting: float = 1.0,
        *,
        delay: int = 1,
        inputs: Channels = 1,
        outputs: Channels = 1,
        levels: Any = None,
        prior: Any = 1.0,
        sample_time: float | None = None,
        safeguards: bool = True,
    ) -> None:
        self._set_output(outcomes, outputs)
        self.inputs = checks.channel_names("inputs", inputs, "u")
        if self.outputs[0] in self.inputs:
            raise ValueError(f"{self.outputs[0]!r} names both an input and the output")
        size = len(self._outcomes)
        na, nb = checks.whole("na", na, 0, 20), checks.whole("nb", nb, 0, 20)
        delay = checks.whole("delay", delay, 0, MAX_DELAY)
        kinds = kinds_of(levels, self.inputs, size)
        # With nb = 0 the inputs play no part, and the kernel does not see them.
        self._used = used = len(self.inputs) if nb else 0
        self._kinds = kinds if used else [None] * len(self.inputs)
        self._lags = [(age, 0) for age in range(1, na + 1)]
        self._lags += [(age, 1 + j) for age in range(delay, delay + nb) for j in range(used)]
        channels, states = (*self.outputs, *self.inputs), [self._outcomes, *filter(None, kinds)]
        self._variables: dict[str, States] = {
            f"{channels[c]}[t-{age}]" if age else f"{channels[c]}[t]": states[c] for age, c in self._lags
        }
        sizes = [len(each) for each in self._variables.values()]
        if math.prod(sizes) * size > MAX_CELLS:
            raise ValueError(f"the table would have over {MAX_CELLS:,} cells; lower na, nb or the levels")
        depth = 1 + max((age for age, _ in self._lags), default=0)
        self._lay_out(
            pred=np.zeros(size + 1),
            expected=np.full(size + 1, np.nan),
            history=np.full((depth, 1 + used), np.nan),
            places=np.array([age * (1 + used) + c for age, c in self._lags]),
            levels=np.array(sizes),
            inbox=np.zeros(max(used, 1)),
            prior=_prior_counts(prior, math.prod(sizes), size),
            counts=np.zeros((math.prod(sizes), size)),
        )
        self._slab[: dirichlet.FLAGS] = (
            *(size, used, len(sizes), depth, used > 0 and delay == 0),
            checks.number("forgetting", forgetting, 0, 1, above=True),
            not checks.switch("safeguards", safeguards),
        )
        if sample_time is not None:
            period = checks.number("sample_time", sample_time, above=True)
            self._parts["clock"][[clock.PERIOD, clock.GIVEN]] = period, 1
        mean_prior = self._parts["prior"].mean(axis=0)
        self._parts["pred"][:] = *mean_prior / mean_prior.sum(), mean_prior.sum()
        self._pred = self._parts["pred"][:size]
        self._y_codes = self._outcomes.codes
        self._u_codes = {} if used > 1 else states[1].codes if used else {None: _NAN}
        self._step: Any = self._first_step

    def _lay_out(self, **parts: Array) -> None:
        ordered = [parts[name] for name in dirichlet.PARTS]
        slab = self._slab = np.concatenate([np.zeros(dirichlet.HEADER), *map(np.ravel, ordered)])
        self._parts = {
            "progress": slab[dirichlet.FLAGS : dirichlet.PRED],
            "clock": slab[dirichlet.CLOCK : dirichlet.HEADER],
        }
        start = dirichlet.HEADER
        for slot, (name, part) in enumerate(zip(dirichlet.PARTS, ordered, strict=True), dirichlet.PRED):
            slab[slot], self._parts[name] = start, slab[start : start + part.size].reshape(part.shape)
            start += part.size

    def _first_step(self, slab: Array, u: float, y: float) -> None:
        self._step = dirichlet.step.call
        self._step(slab, u, y)

    def step(self, u: Any, y: Any, t: Any = None, weight: Any = None, learn: bool = True) -> Any:
        """Learn from one sample, and return the probabilities of the next outcome."""
        if t is None and weight is None and learn and not self.frozen:
            try:
                self._step(self._slab, self._u_codes[u], self._y_codes[y])
                return self._pred.copy()
            except (KeyError, TypeError):
                pass
        return super().step(u, y, t, weight, learn)

    def _take(self, u: Array | None, y: Array | None, t: float, weight: float, learn: bool) -> None:
        if u is not None and self._used:
            self._parts["inbox"][:] = u
        outcome = _NAN if y is None else y[0]
        dirichlet.take.call(self._slab, u is not None, outcome, y is not None, t, weight * learn)

    def _run(self, rows: Rows, keep: tuple[str, ...]) -> Trace:
        count, weights = len(rows.y), self._weights(rows)
        expected, flags = np.empty((count, len(self._pred) + 1)), np.empty(count, np.uint16)
        kept = {name: np.empty((count, *self._parts["counts"].T.shape)) for name in keep}
        for part in (slice(n, n + 1) for n in range(count)) if keep else [slice(None)]:
            given = rows.u, rows.y, rows.t, weights, expected, flags
            dirichlet.run.call(self._slab, *(each[part] for each in given))
            for name in keep:
                kept[name][part] = self._posterior()[name]
        pred, dof = expected[:, :-1], np.repeat(expected[:, -1:], len(self._pred), axis=1)
        return ChanceTrace(pred, beta_std(pred, dof), dof, self._indicators(rows.y), flags, kept)

    def _input_rows(self, U: Any, count: int) -> Array:
        return np.empty((count, 0)) if U is None and not self._used else super()._input_rows(U, count)

    def _forecast(self, planned: Array) -> Chances:
        from peterka.analysis.chains import chain_forecast

        history, waiting = self._parts["history"], bool(self._slab[dirichlet.AWAITING])
        inputs = np.vstack([history[::-1, 1:][: len(history) - waiting], planned[:, : self._used]])
        inputs = np.vstack([inputs, np.full(self._used, np.nan)])
        for n in range(max(len(history) - waiting, 1), len(inputs)):
            inputs[n] = np.where(np.isnan(inputs[n]), inputs[n - 1], inputs[n])
        steps = len(history) + np.arange(len(planned))
        lags = np.array([inputs[steps - age, c - 1] for age, c in self._lags if c]).reshape(-1, len(steps)).T
        shape = (*map(len, self._variables.values()), len(self._pred))
        prior, counts = self._parts["prior"].reshape(shape), self._parts["counts"].reshape(shape)
        return Chances(*chain_forecast(prior, counts, history[: len(self._lags) - lags.shape[1], 0], lags))

    def compile(self) -> None:
        _ = dirichlet.step.call, dirichlet.take.call, dirichlet.run.call
        self.estimate()

    @cached_property
    def _names(self) -> tuple[str, ...]:  # type: ignore[override]
        """The contexts. Made on demand, as there may be very many."""
        terms = ([f"{name}={label}" for label in each.labels] for name, each in self._variables.items())
        return tuple(" ".join(context) or "1" for context in product(*terms))

    @property
    def flag_bits(self) -> int:
        return int(self._slab[dirichlet.FLAGS])

    @property
    def pred(self) -> Any:
        """The probabilities of the next outcome."""
        return self._pred.copy()

    @property
    def counts(self) -> Array:
        """[context][outcome]: the weight of the samples seen, without the prior."""
        return self._parts["counts"].copy()

    @property
    def theta(self) -> Array:
        """[outcome][context]: the posterior mean probabilities. With no lags, one per outcome."""
        return self._posterior()["theta"][:, slice(None) if self._lags else 0]

    @property
    def theta_std(self) -> Array:
        return self._posterior()["theta_std"][:, slice(None) if self._lags else 0]

    def table(self) -> "Table":
        """What was learned, as the conditional table of the output given its lags."""
        from peterka.analysis.tables import Table

        variables = {name: each.labels for name, each in self._variables.items()}
        outcome = {self.outputs[0]: self.outcomes}
        return Table(variables | outcome, self._posterior()["theta"].T.ravel(), given=list(variables))

    def _posterior(self) -> dict[str, Array]:
        cells = (self._parts["prior"] + self._parts["counts"]).T
        total = cells.sum(axis=0)
        return {"theta": cells / total, "theta_std": beta_std(cells / total, total)}

    def _keepable(self) -> tuple[str, ...]:
        return ("theta", "theta_std")

    def _streamed(self) -> tuple[str, ...]:
        return self._keepable() if self._parts["counts"].size <= _STREAMED_CELLS else ()

    def layout(self, covariance: bool = True) -> Layout:
        shape = self._parts["counts"].T.shape
        return (*prediction_layout(len(self._pred)), *((key, shape) for key in self._streamed()))

    def estimate(self, covariance: bool = True) -> Array:
        parts, pred = self._parts, self._pred
        count = parts["pred"][-1]
        unjudged = self.flag_bits & LATE or (self._slab[dirichlet.AWAITING] and self._slab[dirichlet.DIRECT])
        error = self._indicators(_NAN if unjudged else parts["history"][0, 0]) - parts["expected"][:-1]
        table = self._posterior().values() if self._streamed() else ()
        band = beta_interval(pred, count)
        return np.concatenate(
            [pred, beta_std(pred, count), *band, np.full(len(pred), count), error, *table], None
        )

    def describe(self) -> dict[str, Any]:
        return {**self.details(), **self.values(), **self._posterior(), "counts": self.counts}

    def _get_state(self) -> State:
        saved = ("counts", "history", "pred", "expected", "progress", "clock")
        return {name: self._parts[name].copy() for name in saved}

    def _set_state(self, state: State) -> None:
        # The kernel indexes by the history and the flags, so neither may be trusted.
        for column, kind in zip(state["history"].T, [self._outcomes, *self._kinds], strict=False):
            if kind is not None and not np.isin(column[~np.isnan(column)], np.arange(len(kind))).all():
                raise ValueError("the state's history holds a value that this model does not have")
        for name in ("counts", "progress"):
            if not (np.isfinite(state[name]) & (state[name] >= 0)).all():
                raise ValueError(f"the state's {name!r} must be finite and not negative")
        for name in self._get_state():
            self._parts[name][:] = state[name]


def _prior_counts(prior: Any, contexts: int, size: int) -> Array:
    counts = checks.floats("prior", prior)
    if counts.shape not in ((), (size,), (contexts, size)) or not (counts > 0).all():
        raise ValueError(
            f"prior must be a count above 0, {size} of them, or a {contexts} × {size} table of them"
        )
    return np.broadcast_to(counts, (contexts, size))
