"""Many ARX plants of one structure, learned eight at a time on the processor's vector lanes."""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from peterka import checks
from peterka.checks import Array, Channels, Rows
from peterka.models.arx import ARX, arx_equation
from peterka.models.base import Estimator, Layout, State, places
from peterka.models.linear import Options, design
from peterka.models.stream import DETAIL_OF, Design
from peterka.models.structure import check_size
from peterka.numerics.blocks import address_of, aligned, whole_chunks
from peterka.numerics.lanes import LANES
from peterka.numerics.learners.fleet import serve_fleet
from peterka.numerics.stream.calls import ESTIMATE, REFRESH, RUN
from peterka.numerics.stream.estimates import COVARIANCE, DEVIATIONS, PREDICTION
from peterka.numerics.stream.samples import HAS_U, HAS_Y, LEARNS
from peterka.results import Forecast, Trace

_NONE = np.empty(0)
_WHOLE_FLEET = ("row", "observed", "clock")  # the fields of the state that members share


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256, "peterka-fleet")


class Fleet(Estimator):
    """`members` plants in step, each learned as its own `ARX` would learn it.

    Every value has one more axis, for the member: u[member] and U[time, member], then the channel if
    there are several. A stamp, weight or `learn` holds for all. `threads` share the members out.
    """

    def __init__(
        self,
        members: int,
        na: int = 2,
        nb: int | Sequence[int] = 2,
        delay: int | Sequence[int] = 1,
        inputs: Channels = 1,
        outputs: Channels = 1,
        offset: bool | Literal["drifting"] = True,
        forgetting: float | None = None,
        *,
        safeguards: bool = True,
        noise_std: float | None = None,
        noise_dof: float | None = None,
        input_filter: float | None = None,
        valid: Any = None,
        sample_time: float | None = None,
        threads: int = 1,
    ) -> None:
        given = dict(locals())
        self.members, self.threads = (
            checks.whole("members", members, 1),
            checks.whole("threads", threads, 1, 256),
        )
        equation = arx_equation(given)
        self._design = Design(*design(equation, Options.among(given), LANES))
        self._names, self._own = equation.names, (equation.inputs, equation.outputs)
        self._width = whole_chunks(members)
        check_size(
            self._width * self._design.plan.length + members * (len(equation.inputs) + len(equation.outputs))
        )
        # To a message or a table, the members' channels are simply more channels.
        self.inputs, self.outputs = (
            tuple(f"{name}[{k}]" for k in range(members) for name in own) for own in self._own
        )
        self._slab = self._design.plan.slab(self._width // LANES)
        self._pred, self._flags = (
            np.empty((len(equation.outputs), self._width)),
            np.empty(self._width, np.uint16),
        )
        self._ask_now(REFRESH)

    @classmethod
    def sized(cls, arguments: Mapping[str, Any], inputs: Channels, outputs: Channels) -> dict[str, Any]:
        """A first row tells how many members there are, each with one output unless `outputs` says."""
        given, each = (
            dict(arguments),
            len(checks.channel_names("outputs", arguments.get("outputs", 1), "y", 1)),
        )
        found = [count if isinstance(count, int) else len(count) for count in (inputs, outputs)]
        members = checks.whole("members", given.setdefault("members", found[1] // each), 1)
        return {"inputs": found[0] // members} | given

    def member(self, k: int) -> ARX:
        """An `ARX` that knows what member k knows, for forecasts and exports."""
        group, lane = divmod(checks.whole("the member", k, 0, self.members - 1), LANES)
        saved, single = self._design.saved, self._single.copy()
        state = saved.split(saved.read(self._slab[group]))
        single._set_state({name: _of_lane(name, values, lane) for name, values in state.items()})
        return single

    @cached_property
    def _single(self) -> ARX:
        return ARX(
            **{name: value for name, value in self.arguments.items() if name not in ("members", "threads")}
        )

    def compile(self) -> None:
        self._single.compile()

    # Learning.

    def _ask(
        self, asked: int, rows: int, detail: int, arrays: Sequence[Array], t: float = 0, weight: float = 0
    ) -> None:
        """`arrays` are those of a job, from U on."""
        groups, design = len(self._slab), self._design
        addresses = [*map(address_of, arrays)]

        def serve(first: int, end: int) -> None:
            work = np.empty(design.spare if arrays[-1].size else 0)
            job = np.array([0, rows, design.lengths[detail], detail, groups, address_of(work), *addresses])
            serve_fleet.call(
                address_of(self._slab), self._slab.strides[0], first, end, asked, address_of(job), t, weight
            )

        shares = min(self.threads, groups)
        own, *others = pairwise(groups * k // shares for k in range(shares + 1))
        started = [_workers().submit(serve, *share) for share in others]
        serve(*own)
        for each in started:
            each.result()

    def _ask_now(
        self, asked: int, u: Array = _NONE, y: Array = _NONE, t: float = 0, weight: float = 0
    ) -> None:
        self._ask(asked, 0, 0, (u, y, *[_NONE] * 3, self._pred, _NONE, _NONE, self._flags, _NONE), t, weight)  # type: ignore[arg-type]

    def _by_lanes(self, rows: Array) -> Array:
        """From [row][member and channel] to [row][channel][lane]. Spare lanes repeat the last member."""
        table = rows.reshape(len(rows), self.members, rows.shape[1] // self.members).swapaxes(1, 2)
        if self._width > self.members:
            table = table.take(np.arange(self._width), 2, mode="clip")
        return np.ascontiguousarray(table)

    def _by_member(self, lanes: Array) -> Array:
        return lanes[..., : self.members].swapaxes(-1, -2)

    def _take(self, u: Array | None, y: Array | None, t: float, weight: float, learn: bool) -> None:
        parts = HAS_U * (u is not None) + HAS_Y * (y is not None) + LEARNS * learn
        self._ask_now(
            parts, *(_NONE if row is None else self._by_lanes(row[None]) for row in (u, y)), t, weight
        )  # type: ignore[call-arg]

    def _run(self, rows: Rows, keep: tuple[str, ...]) -> Trace:
        design, count, outputs = self._design, len(rows.y), len(self._own[1])
        detail = max((DETAIL_OF[name] for name in keep), default=PREDICTION)
        kept = np.empty((count if keep else 0, self._width, design.lengths[detail]))
        said = aligned(3 * count * outputs * self._width, np.empty).reshape(3, count, outputs, self._width)
        flags = np.empty((count, self._width), np.uint16)
        u, y = self._by_lanes(rows.u), self._by_lanes(rows.y)
        self._ask(RUN, count, detail, (u, y, rows.t, rows.weight, rows.learn, *said, flags, kept))  # type: ignore[arg-type]
        self._ask_now(ESTIMATE)
        history = {key: self._part(kept[:, : self.members], key) for key in keep}
        y = rows.y.reshape(count, self.members, outputs)
        return Trace(*self._by_member(said), y, flags[:, : self.members], history)  # type: ignore[call-arg]

    def _forecast(self, planned: Array) -> Forecast:
        table = planned.reshape(len(planned), self.members, len(self._own[0]))
        each = [self.member(k).forecast(table[:, k]) for k in range(self.members)]
        shape = len(planned), self.members, len(self._own[1])
        keys = "pred", "pred_std", "dof"
        return Forecast(*(np.stack([getattr(one, key) for one in each], 1).reshape(shape) for key in keys))

    def _flat(self, values: Any, side: int, rows: int) -> Any:
        """Values [member][channel], or rows of them, with those two axes made one."""
        shape = self.members, len(self._own[side])
        if isinstance(values, list | tuple) and values and not isinstance(values[0], Mapping | float):
            values = checks.floats("uy"[side], values)
        if getattr(values, "shape", ())[rows:] == shape and not hasattr(values, "columns"):
            return values.reshape(*values.shape[:rows], math.prod(shape))
        return values

    def _input_row(self, u: Any) -> Array:
        return super()._input_row(self._flat(u, 0, 0))

    def _output_row(self, y: Any) -> Array:
        return super()._output_row(self._flat(y, 1, 0))

    def _input_rows(self, U: Any, count: int) -> Array:
        return super()._input_rows(self._flat(U, 0, 1), count)

    def _output_rows(self, Y: Any) -> Array:
        return super()._output_rows(self._flat(Y, 1, 1))

    def _planned_rows(self, U: Any) -> Array:
        return super()._planned_rows(self._flat(U, 0, 1))

    # Reading.

    @property
    def flag_bits(self) -> int:
        """Those of any member."""
        return int(np.bitwise_or.reduce(self._flags))

    @property
    def member_flags(self) -> np.ndarray:
        """Each member's flags, as the bits of `peterka.Flag`."""
        return self._flags[: self.members].copy()

    @property
    def pred(self) -> Array:
        return self._without_output_axis("pred", self._by_member(self._pred).copy(), 0)

    def layout(self, covariance: bool = True) -> Layout:
        own = self._design.layout if covariance else self._design.layout[:-1]
        shapes = [(key, (self.members * shape[0], *shape[1:])) for key, shape in own]
        return (*shapes, ("member_flags", (self.members,)))

    def _estimates(self, detail: int) -> Array:
        kept = np.empty((self._width, self._design.lengths[detail]))
        self._ask(ESTIMATE, 0, detail, (*[_NONE] * 9, kept))
        return kept[: self.members]

    def _part(self, estimates: Array, key: str) -> Array:
        where, shape = self._design.places[key]
        return estimates[..., where].reshape(*estimates.shape[:-1], *shape)

    def estimate(self, covariance: bool = True) -> Array:
        estimates, layout = (
            self._estimates(COVARIANCE if covariance else DEVIATIONS),
            places(self.layout(covariance)),
        )
        flat = np.empty(layout["member_flags"][0].stop)
        for key, (where, _) in layout.items():
            own = (
                self._flags[: self.members, None]
                if key == "member_flags"
                else estimates[:, self._design.places[key][0]]
            )
            flat[where].reshape(own.shape)[:] = own
        return flat

    _estimate_copy = estimate

    def _value(self, key: str, covariance: bool = False) -> Array:
        values = self._part(self._estimates(DETAIL_OF.get(key, PREDICTION)), key)
        return self._without_output_axis(key, values, 0).copy()

    def _without_output_axis(self, key: str, array: Array, axis: int) -> Array:
        if len(self._own[1]) > 1:
            return array
        return array.squeeze((axis + 1, axis + 2) if key == "noise_cov" else axis + 1)

    theta, theta_std, cov, noise_cov = ARX.theta, ARX.theta_std, ARX.cov, ARX.noise_cov

    @property
    def excited(self) -> Array:
        plan = self._design.plan
        pivots = self._slab[:, plan.places("output.excited")].reshape(self._width, len(self._own[1]), -1)
        shown = pivots[: self.members, :, np.argsort(plan.given["output"][0].given["shown"])]
        return self._without_output_axis("theta", shown > 0, 0) & ~np.isnan(self.theta)

    def details(self) -> dict[str, Any]:
        return {"names": self.names, "excited": self.excited.reshape(len(self.outputs), -1).tolist()}

    # Keeping.

    def _get_state(self) -> State:
        state = self._design.saved.split(self._design.saved.read(self._slab))
        return {
            name: _of_lane(name, groups[0], 0)
            if name in _WHOLE_FLEET
            else groups.reshape(self._width, *groups.shape[2:])[: self.members]
            for name, groups in state.items()
        }

    def _set_state(self, state: State) -> None:
        saved, groups, lanes = self._design.saved, len(self._slab), np.arange(self._width)
        shapes = saved.split(saved.read(self._slab))
        full = {
            name: np.broadcast_to(values, shapes[name].shape)
            if name in _WHOLE_FLEET
            else values.take(lanes, 0, mode="clip")
            for name, values in state.items()
            if name in shapes
        }
        saved.write(self._slab, saved.join(full, (groups,)))
        self._ask_now(REFRESH)


def _of_lane(name: str, values: Array, lane: int) -> Array:
    """A group's clock runs in its first lane, and its counts have no lanes."""
    return values[0 if name == "clock" else lane] if values.ndim else values
