"""Inputs that are measured but not commanded: each has an autoregression, so that it can be forecast."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Any

from peterka.checks import Array, Rows
from peterka.models.base import State
from peterka.models.forecaster import Forecaster
from peterka.models.recursion import Recursion
from peterka.models.stream import StreamModel
from peterka.models.structure import Structure, Term

ORDER = 4


class Disturbances:
    def __init__(self, structure: Structure, names: Any) -> None:
        from peterka.models.arx import ARX

        if (
            isinstance(names, str)
            or not isinstance(names, Sequence)
            or not all(isinstance(n, str) for n in names)
        ):
            raise ValueError(f"disturbances must be a list of the names of inputs, not {names!r}")
        for name in names:
            if name not in structure.inputs:
                raise ValueError(
                    f"disturbances names no input {name!r}; the inputs are {', '.join(structure.inputs)}"
                )
        self.columns = tuple(i for i, name in enumerate(structure.inputs) if name in names)
        self.names = tuple(structure.inputs[i] for i in self.columns)
        valid = structure.valid or {}
        self.models: list[StreamModel] = [
            ARX(
                ORDER, inputs=0, valid={"y": valid.get(name, (None, None))}, sample_time=structure.sample_time
            )
            for name in self.names
        ]

    @property
    def lags(self) -> Sequence[Term]:
        return self.models[0]._design.structure.terms

    def take(self, u: Array, t: float, learn: bool) -> None:
        for model, i in zip(self.models, self.columns, strict=True):
            model._take(u[:0], u[i : i + 1], t, 1.0, learn)

    def run(self, rows: Rows) -> None:
        for model, i in zip(self.models, self.columns, strict=True):
            model._run(Rows(rows.u[:, :0], rows.u[:, [i]], rows.t, rows.weight[:0], rows.learn), ())

    def join(self, own: Recursion, ahead: Forecaster, work: Array) -> None:
        """Write the plant's recursion and the disturbances' into `work`, as one."""
        outputs, history = len(own.structure.outputs), ahead.part(work, "history")
        work[ahead.model_at : ahead.wander_at] = 0.0
        for key in ("pred", "pred_std", "dof", "noise_cov", "beta", "history", "doubt", "root"):
            _put(own[key], ahead.part(work, key))
        for j, (model, i) in enumerate(zip(self.models, self.columns, strict=True), outputs):
            its = model.recursion()
            ahead.part(work, "noise_cov")[j, j] = its["noise_cov"].item()
            for key in ("pred", "beta", "root"):
                _put(its[key], ahead.part(work, key)[j:])
            older = history[own.observed : own.observed + ORDER + 1, own.structure.first_input + i]
            kept = len(own["history"]) - own.observed
            older[kept:] = its["history"][kept:, 0]

    def get_state(self) -> State:
        return {
            f"disturbance{k}.{name}": array
            for k, model in enumerate(self.models)
            for name, array in model._get_state().items()
        }

    def restored(self, state: Mapping[str, Array]) -> "Disturbances":
        twin = self.copy()
        for k, model in enumerate(twin.models):
            prefix = f"disturbance{k}."
            model._set_state(
                {name.removeprefix(prefix): state[name] for name in state if name.startswith(prefix)}
            )
        return twin

    def copy(self) -> "Disturbances":
        twin = copy(self)
        twin.models = [model.copy() for model in self.models]
        return twin


def _put(part: Array, whole: Array) -> None:
    whole[tuple(map(slice, part.shape))] = part
