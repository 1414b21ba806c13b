"""What `run` and `forecast` return."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from peterka.checks import Array, interval_level
from peterka.numerics.student import quantile95


def half_width(scale: Any, dof: Any, level: float = 0.95) -> Any:
    """Half the central interval of a Student-t; infinite `dof` gives the normal one."""
    if interval_level(level) == 0.95:
        return scale * quantile95(np.where(dof >= 1, dof, np.nan))
    from scipy.special import stdtrit

    return scale * stdtrit(dof, 0.5 + level / 2)


@dataclass(eq=False)
class Forecast:
    """Student-t predictions, a row per step: centre `pred`, scale `pred_std`, and `dof`."""

    pred: Array
    pred_std: Array
    dof: Array

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        half = half_width(self.pred_std, self.dof, level)
        return self.pred - half, self.pred + half

    @cached_property
    def _band(self) -> tuple[Array, Array]:
        return self.interval()

    @property
    def lo(self) -> Array:
        return self._band[0]

    @property
    def hi(self) -> Array:
        return self._band[1]


@dataclass(eq=False)
class Trace(Forecast):
    """A run, lined up with its data: `pred[k]` predicts `y[k]` and was made before `y[k]` was seen.

    What `keep` asked for is in `kept`, and reads as attributes: `theta[k]` is the estimate after row k.
    """

    y: Array
    flags: NDArray[np.uint16]
    kept: dict[str, Array] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    index: Any = None  # the caller's pandas index, or else the stamps, or None

    @cached_property
    def error(self) -> Array:
        return self.y - self.pred

    def __getattr__(self, name: str) -> Array:
        if name in self.__dict__.get("kept", ()):
            return self.kept[name]
        raise AttributeError(f"the trace has no {name!r}; run(..., keep=[...]) adds an estimate's history")

    def to_pandas(self) -> Any:
        """A data frame with the caller's index and column names."""
        from peterka.display import trace_frame

        return trace_frame(self)

    def plot(self) -> Any:
        """A matplotlib figure of the measurements, the predictions and their band."""
        from peterka.display import trace_figure

        return trace_figure(self)
