"""Users' arguments and data, turned into clean arrays or refused with the reason."""

import math
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Channels = int | Sequence[str]

LARGEST = 1e100  # squares and their sums must stay finite
MAX_CHANNELS = 1024
MAX_HORIZON = 10_000
_FLOAT = np.dtype(np.float64)
_FEW = 32  # values that plain Python checks sooner than numpy does
_NONE = np.empty(0)


def whole(name: str, value: Any, least: int = 0, most: int = 1_000_000) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)


def number(name: str, value: Any, least: float = 0.0, most: float = LARGEST, *, above: bool = False) -> float:
    """A number from `least` (or, with `above`, past it) to `most`."""
    real = type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
    if not real or not least <= value <= most or (above and value == least):
        lower = "above" if above else "at least"
        raise ValueError(f"{name} must be a number {lower} {least:g} and at most {most:g}, not {value!r}")
    return float(value)


def interval_level(level: Any) -> float:
    return number("level", level, 0, 1 - 1e-15, above=True)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def channel_names(name: str, given: Channels, letter: str, least: int = 0) -> tuple[str, ...]:
    """The names of `inputs` or `outputs`: the user's, or `y` for one and `y1`, `y2`… for more."""
    if isinstance(given, str) or not hasattr(given, "__len__"):
        count = whole(name, given, least, MAX_CHANNELS)
        return (letter,) if count == 1 else tuple(f"{letter}{k + 1}" for k in range(count))
    names = tuple(given)  # type: ignore[arg-type]
    whole(f"the number of {name}", len(names), least, MAX_CHANNELS)
    if not all(isinstance(each, str) and each for each in names) or len(set(names)) < len(names):
        raise ValueError(f"{name} must be a count or a list of distinct names, not {given!r}")
    return names


def floats(name: str, values: Any) -> Array:
    """A C-ordered float64 array that may share memory with `values`. None is NaN, which is missing."""
    plain = type(values) is np.ndarray and values.dtype is _FLOAT and values.flags.c_contiguous
    array = values if plain else _as_floats(name, values)
    if array.size <= _FEW and math.hypot(*array.ravel().tolist()) <= LARGEST:
        return array
    if array.size and (np.fmax.reduce(array, None) > LARGEST or np.fmin.reduce(array, None) < -LARGEST):
        too_large = np.abs(array) > LARGEST
        row = f" in row {np.argwhere(too_large)[0][0]}" if array.ndim > 1 else ""
        raise ValueError(f"{name} holds {array[too_large][0]}{row}; values must be finite and within ±1e100")
    return array


def _as_floats(name: str, values: Any) -> Array:
    try:
        if hasattr(values, "isna"):
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        elif isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        array = np.asarray(values)
        if array.dtype.kind not in "fiubO":
            found = "text" if array.dtype.kind in "US" else f"values of type {array.dtype}"
            raise TypeError(f"found {found}")
        return np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold numbers: {error}") from None


def in_order(name: str, values: Mapping[str, Any], channels: Sequence[str], absent: Any) -> list[Any]:
    for key in values:
        if key not in channels:
            raise ValueError(f"{name} has no channel {key!r}; its channels are {', '.join(channels)}")
    return [values.get(channel, absent) for channel in channels]


def by_name(what: str, given: Any, names: Sequence[str], absent: Any) -> list[Any]:
    """One value per parameter, from a map by name, a list, or one value for all."""
    if isinstance(given, Mapping):
        for key in given:
            if key not in names:
                raise ValueError(f"{what} names no parameter {key!r}; the parameters are {', '.join(names)}")
        return [given.get(name, absent) for name in names]
    if isinstance(given, str) or not hasattr(given, "__len__"):
        return [absent if given is None else given] * len(names)
    labels = list(given.keys()) if hasattr(given, "keys") else []
    if labels != list(names) and any(label in names for label in labels):  # it is saved without them
        raise ValueError(f"{what} is labelled in another order than {', '.join(names)}; give dict({what})")
    if len(given) != len(names):
        raise ValueError(f"{what} must have {len(names)} values, for {', '.join(names)}")
    return [absent if each is None else each for each in given]


def one_row(name: str, values: Any, channels: Sequence[str]) -> Array:
    """One value per channel, from a number, a list or a map by name. None is a row of missing values."""
    if isinstance(values, float) and len(channels) == 1 and not abs(values) > LARGEST:
        return np.array((values,))
    if values is None:
        return np.full(len(channels), np.nan)
    if type(values) is not np.ndarray and isinstance(values, Mapping):
        values = in_order(name, values, channels, None)
    row = floats(name, values)
    if row.size != len(channels) or (row.ndim > 1 and row.size not in row.shape):
        raise ValueError(f"{name} must have {len(channels)} value(s), not shape {row.shape}")
    return row.reshape(-1)


def many_rows(name: str, values: Any, channels: Sequence[str], count: int | None = None) -> Array:
    """Shape (rows, channels). A data frame whose columns are the channels is read by name."""
    width = len(channels)
    if values is None and count is not None and width == 0:
        return np.empty((count, 0))
    if width > 1 and hasattr(values, "columns") and set(values.columns) == set(channels):
        values = values[list(channels)]
    elif isinstance(values, list) and values and isinstance(values[0], Mapping):
        values = [one_row(name, row, channels) for row in values]
    table = floats(name, values)
    if table.ndim == 1 and (width == 1 or table.size == 0):
        table = table.reshape(len(table), width)
    if table.ndim != 2 or table.shape[1] != width or count not in (None, len(table)):
        rows = "rows" if count is None else count
        raise ValueError(f"{name} must have shape ({rows}, {width}), not {table.shape}")
    return table


def stamp(t: Any) -> float:
    """A sample's stamp in seconds; NaN for none."""
    return math.nan if t is None else number("t", t, -LARGEST)


def sample_weight(weight: Any) -> float:
    return 1.0 if weight is None else number("weight", weight)


def _seconds(t: Any) -> Any:
    """Date-times as Unix time, and durations as their length."""
    kind = getattr(getattr(t, "dtype", None), "kind", "")
    if kind not in ("M", "m"):
        return t
    times = np.asarray(t, f"{kind}8[ns]")
    return np.where(np.isnat(times), np.nan, times.view(np.int64) / 1e9)


def _column(name: str, values: Any, count: int) -> Array:
    column = floats(name, values)
    if column.shape not in ((), (count,)) or np.count_nonzero(np.isnan(column)):
        raise ValueError(f"{name} must have one value for each of the {count} rows, and none missing")
    return np.full(count, column) if column.ndim == 0 else column


class Rows(NamedTuple):
    """Checked samples. `t`, `weight` and `learn` (1 or 0) are empty where the caller gave none."""

    u: Array
    y: Array
    t: Array
    weight: Array
    learn: Array

    @classmethod
    def of(cls, u: Array, y: Array, t: Any, weight: Any, learn: Any) -> "Rows":
        none, count = _NONE, len(y)
        if t is not None and np.ndim(t) != 1:
            raise ValueError(f"t must have one stamp for each of the {count} rows")
        weights = none if weight is None else _column("weight", weight, count)
        if weights.size and weights.min() < 0:
            raise ValueError("weight must not be negative")
        stamps = none if t is None else _column("t", _seconds(t), count)
        return cls(u, y, stamps, weights, none if learn is True else _column("learn", learn, count))

    def part(self, which: slice) -> "Rows":
        return Rows(*(column[which] for column in self))


def valid_ranges(valid: Any, channels: Sequence[str]) -> Array:
    """Shape (channels, 2), from a map of channel names to (low, high). None leaves a side open."""
    if not isinstance(valid, Mapping | None):
        raise ValueError(f"valid must map channel names to [low, high], not {valid!r}")
    pairs = in_order("valid", valid or {}, channels, (None, None))
    return np.array([interval(f"valid[{c!r}]", pair) for c, pair in zip(channels, pairs, strict=True)])


def interval(name: str, pair: Any) -> tuple[float, float]:
    """(low, high) with low <= high; None or an infinity leaves a side open."""
    try:
        low, high = pair
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be [low, high], not {pair!r}") from None
    if not low <= high or low == math.inf or high == -math.inf:
        raise ValueError(f"{name} is impossible: no value lies from {low:g} to {high:g}")
    return low, high


def matrix(name: str, values: Any, rows: int | None = None, columns: int | None = None) -> Array:
    """A complete matrix, as a copy. A number or a flat list serves where the shape leaves no doubt."""
    array = floats(name, values)
    if array.ndim < 2:
        array = array.reshape((-1, 1) if columns == 1 or rows == array.size else (1, -1))
    if array.ndim != 2 or rows not in (None, array.shape[0]) or columns not in (None, array.shape[1]):
        wanted = ", ".join("any" if size is None else str(size) for size in (rows, columns))
        raise ValueError(f"{name} must have shape ({wanted}), not {np.shape(values)}")
    if np.isnan(array).any():
        raise ValueError(f"{name} must have no missing value")
    return array.copy()


def covariance(name: str, values: Any, size: int) -> Array:
    """A symmetric positive semi-definite matrix; a number or a flat list gives its diagonal."""
    array = floats(name, values)
    if array.shape in ((), (size,)):
        array = np.diag(np.broadcast_to(array, size))
    array = matrix(name, array, size, size)
    # Judged as correlations, so that the verdict does not depend on units.
    scale = np.sqrt(np.abs(np.diag(array)))
    still = scale == 0
    scaled = array / np.outer(scale + still, scale + still)
    if not np.allclose(scaled, scaled.T, rtol=0, atol=1e-9):
        raise ValueError(f"{name} must be symmetric")
    if array[still].any() or np.linalg.eigvalsh(scaled).min(initial=0) < -1e-9:
        raise ValueError(f"{name} must be positive semi-definite")
    return (array + array.T) / 2
