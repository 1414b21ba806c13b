"""An estimate as the wire carries it, and its parts by name."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from peterka.checks import Array
from peterka.flags import flag_words
from peterka.flat import Layout, places
from peterka.results import half_width

_PER_OUTPUT = {"pred", "pred_std", "lo", "hi", "dof", "error", "theta", "theta_std", "cov", "noise_cov"}


def prediction_layout(outputs: int) -> Layout:
    """The keys with which every estimate of a continuous output begins."""
    return tuple((key, (outputs,)) for key in ("pred", "pred_std", "lo", "hi", "dof", "error"))


class Readable(ABC):
    """The side of an `Estimator` that changes nothing."""

    outputs: tuple[str, ...]
    _names: tuple[str, ...]

    @property
    @abstractmethod
    def flag_bits(self) -> int:
        """The last sample's flags, as the bits of `peterka.Flag`."""

    @abstractmethod
    def layout(self, covariance: bool = True) -> Layout:
        """The keys and shapes of an estimate on the wire. The same for the estimator's whole life."""

    @abstractmethod
    def estimate(self, covariance: bool = True) -> Array:
        """The values of `layout`, flat and in order. Scratch memory: use it before the next call."""

    def details(self) -> dict[str, Any]:
        """What the daemon's `get` adds to an estimate."""
        return {"names": self.names}

    def extras(self) -> Mapping[str, Any] | None:
        """Estimate keys that are not floats. The same object for as long as they stay the same."""
        return None

    def describe(self) -> dict[str, Any]:
        """The model for people and tools: what the daemon's `model` replies. Values may be arrays."""
        return {"names": self.names, **self.values()}

    @property
    def names(self) -> list[str]:
        """The names of the parameters or states."""
        return list(self._names)

    @property
    def flags(self) -> list[str]:
        return list(flag_words(self.flag_bits))

    def values(self, covariance: bool = True) -> dict[str, Array]:
        """The current estimate by key, as copies that keep their output axis."""
        flat = self._estimate_copy(covariance)
        return {
            key: flat[where].reshape(shape) for key, (where, shape) in places(self.layout(covariance)).items()
        }

    def _estimate_copy(self, covariance: bool) -> Array:
        return self.estimate(covariance).copy()

    def _value(self, key: str, covariance: bool = False) -> Any:
        where, shape = places(self.layout(covariance))[key]
        value = self._without_output_axis(key, self.estimate(covariance)[where].reshape(shape), 0)
        return float(value) if value.ndim == 0 else value.copy()

    @property
    def pred(self) -> Any:
        """The prediction of the next y."""
        return self._value("pred")

    @property
    def pred_std(self) -> Any:
        """The Student-t scale of `pred`."""
        return self._value("pred_std")

    @property
    def dof(self) -> Any:
        return self._value("dof")

    @property
    def error(self) -> Any:
        """The last y minus its prediction from everything before it."""
        return self._value("error")

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The central interval of the next y."""
        half = half_width(self.pred_std, self.dof, level)
        return self.pred - half, self.pred + half

    def _without_output_axis(self, key: str, array: Array, axis: int) -> Array:
        """Drop an output axis of length 1, which Python users do not see."""
        if len(self.outputs) > 1 or key not in _PER_OUTPUT:
            return array
        return array.squeeze((axis, axis + 1) if key == "noise_cov" else axis)
