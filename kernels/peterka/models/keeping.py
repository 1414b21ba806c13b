"""What an estimator has learned, as a state that can be copied, saved and restored."""

import copy
import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import lru_cache, wraps
from typing import Any, Self, cast

import numpy as np

from peterka.flat import FlatState, Form, joined
from peterka.models.lateness import Backlog

State = dict[str, np.ndarray]


class Keepable(ABC):
    """The side of an `Estimator` that is made of its arguments and its state."""

    arguments: dict[str, Any]  # as given to the constructor
    frozen = False
    _backlog: Backlog | None = None

    def __init_subclass__(cls) -> None:
        """Record each model's arguments, so that it can be saved, reset and shown."""
        if "__init__" not in cls.__dict__:
            return
        build = cls.__dict__["__init__"]
        positional = list(inspect.signature(build).parameters)[1:]

        @wraps(build)
        def recording(self: Keepable, *args: Any, **kwargs: Any) -> None:
            build(self, *args, **kwargs)
            self.arguments = copy.deepcopy(dict(zip(positional, args, strict=False)) | kwargs)

        cls.__init__ = recording  # type: ignore[assignment, method-assign]

    @abstractmethod
    def _get_state(self) -> State:
        """All that was learned, as named quantities that do not depend on a kernel's memory layout."""

    @abstractmethod
    def _set_state(self, state: State) -> None:
        """Take what `_get_state` gave. Names and shapes are already checked."""

    def get_state(self) -> State:
        """Named float64 or integer arrays from which `set_state` carries on, bit for bit."""
        if self._backlog is not None:
            return dict(self._flat_state())
        return {**self._get_state(), "frozen": np.array(float(self.frozen))}

    def state_to_save(self) -> Mapping[str, np.ndarray]:
        """What `get_state` gives, in the form that this model is quickest at."""
        return self.get_state() if self._backlog is None else self._flat_state()

    def _flat_state(self) -> FlatState:
        waiting = () if self._backlog is None else self._backlog.parts(self)
        frozen = {"frozen": np.array(float(self.frozen))}
        return joined([("", self._state_in(self._snapshot())), *waiting, ("", frozen)])

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Carry on from `get_state` of an estimator of the same structure; else change nothing."""
        own = self.state_to_save()
        if isinstance(own, FlatState) and isinstance(state, FlatState):
            _check_forms(own.form, state.form)
        else:
            state = dict(state)
            _check_shapes(*({name: array.shape for name, array in each.items()} for each in (own, state)))
        if self._backlog is None:
            self._set_state(cast(State, state))
        else:
            self._backlog.set_state(self, state)
        self.frozen = bool(state["frozen"])

    def reset(self) -> None:
        """Go back to the prior."""
        self.set_state(type(self)(**self.arguments).get_state())

    def copy(self) -> Self:
        """An independent estimator that knows what this one knows."""
        return copy.deepcopy(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self.arguments, self.get_state())

    def _snapshot(self) -> Any:
        """The state in the form that `_return_to` is quickest at. It is never changed or saved."""
        return self._get_state()

    def _return_to(self, snapshot: Any) -> None:
        self._set_state(snapshot)

    def _state_in(self, snapshot: Any) -> Mapping[str, np.ndarray]:
        """A snapshot by the names of `_get_state`. It may share the snapshot's memory."""
        return snapshot


def _check_shapes(own: dict[str, tuple[int, ...]], given: dict[str, tuple[int, ...]]) -> None:
    for name in own.keys() ^ given.keys():
        raise ValueError(f"the state does not fit this model: only one of them has {name!r}")
    for name, shape in own.items():
        if given[name] != shape and not Backlog.fits(name, given[name], shape):
            raise ValueError(f"the state's {name!r} has shape {given[name]}, not {shape}")


@lru_cache(maxsize=1024)
def _check_forms(own: Form, given: Form) -> None:
    _check_shapes(dict(own.shapes), dict(given.shapes))


def _rebuild(cls: type[Keepable], arguments: dict[str, Any], state: State) -> Keepable:
    estimator = cls(**arguments)
    estimator.set_state(state)
    return estimator
