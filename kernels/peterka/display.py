"""Estimators and traces as text, tables and figures, for people."""

import reprlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from peterka.checks import Array
from peterka.flags import flag_words

if TYPE_CHECKING:
    from peterka.models.base import Estimator
    from peterka.results import Trace

_MOST_LINES = 60
_MOST_PANELS = 8


def parameter_labels(outputs: Sequence[str], names: Sequence[str], width: int) -> list[str]:
    """Names for `width` parameters: `names`, once for each output that has its own."""
    if width == len(names):
        return list(names)
    return [f"{output}: {name}" for output in outputs for name in names]


def flat(array: np.ndarray) -> np.ndarray:
    """Shape (rows, everything else)."""
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def parameter_keys(estimator: "Estimator") -> tuple[str, ...]:
    """What `run` has to keep for a history of the parameters or states."""
    return tuple(key for key in estimator._keepable() if key in ("theta", "theta_std", "state", "state_cov"))


def parameters(estimates: dict[str, Array]) -> tuple[Array, Array] | None:
    """The parameters or states among these estimates, and their deviations."""
    if "theta" in estimates:
        theta = estimates["theta"]
        return theta, estimates.get("theta_std", np.full(theta.shape, np.nan))
    if "state" in estimates:
        state, cov = estimates["state"], estimates.get("state_cov")
        return state, np.full(state.shape, np.nan) if cov is None else np.sqrt(np.einsum("...ii->...i", cov))
    return None


def trace_columns(trace: "Trace", with_parameters: bool = True) -> list[tuple[str, Array]]:
    """For each output NAME, NAME_pred, NAME_lo and NAME_hi; then the parameters that were kept."""
    parts = {"": flat(trace.y), "_pred": flat(trace.pred), "_lo": flat(trace.lo), "_hi": flat(trace.hi)}
    named = enumerate(trace.outputs)
    columns = [(name + suffix, part[:, k]) for k, name in named for suffix, part in parts.items()]
    if with_parameters and (kept := parameters(trace.kept)):
        value, std = map(flat, kept)
        for k, name in enumerate(parameter_labels(trace.outputs, trace.names, value.shape[1])):
            columns += [(name, value[:, k]), (f"{name}_std", std[:, k])]
    return columns


def trace_frame(trace: "Trace") -> Any:
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("to_pandas needs pandas: pip install pandas") from None

    names, columns = zip(*trace_columns(trace), strict=True)
    frame = pd.DataFrame(np.column_stack(columns), trace.index, list(names))
    bits, rows = np.unique(np.bitwise_or.reduce(flat(trace.flags), axis=1), return_inverse=True)
    words = pd.Categorical.from_codes(rows, [" ".join(flag_words(int(each))) for each in bits])
    frame.insert(len(names), "flags", words, allow_duplicates=True)
    return frame


def trace_figure(trace: "Trace") -> Any:
    import matplotlib.pyplot as plt

    y, pred, lo, hi = map(flat, (trace.y, trace.pred, trace.lo, trace.hi))
    x = getattr(trace.index, "to_timestamp", lambda: trace.index)()
    x = x if np.ndim(x) == 1 and x.dtype.kind in "fiuM" else np.arange(len(y))
    names = trace.outputs[:_MOST_PANELS]
    size = 9, 1 + 2 * len(names)
    figure, panels = plt.subplots(len(names), sharex=True, squeeze=False, figsize=size, layout="constrained")
    for k, (name, panel) in enumerate(zip(names, panels[:, 0], strict=True)):
        panel.plot(x, y[:, k], ".", color="0.2", markersize=3, label="measured", zorder=3)
        panel.plot(x, pred[:, k], linewidth=1, label="predicted")
        panel.fill_between(x, lo[:, k], hi[:, k], alpha=0.25, linewidth=0, label="95% interval")
        panel.set_ylabel(name, parse_math=False)
        if limits := view_limits(y[:, k]):  # the first intervals are far wider than the data
            panel.set_ylim(limits)
    panels[0, 0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
    if len(names) < y.shape[1]:
        panels[0, 0].set_title(f"the first {len(names)} of {y.shape[1]}", loc="left")
    return figure


def view_limits(values: Array, margin: float = 0.1) -> tuple[float, float] | None:
    """Axis limits around the finite values, if there are any."""
    if not (values := values[np.isfinite(values)]).size:
        return None
    low, high = values.min(), values.max()
    pad = max(margin * (high - low), 1e-9 * abs(high)) if high > low else margin * abs(high) or 1.0
    return low - pad, high + pad


def estimator_repr(estimator: "Estimator") -> str:
    short = reprlib.Repr()
    short.maxstring = short.maxother = 60

    def shown(value: Any) -> str:
        if isinstance(value, np.ndarray):
            return (
                f"<array {'×'.join(map(str, value.shape))}>" if value.size > 9 else short.repr(value.tolist())
            )
        return getattr(value, "__name__", None) or short.repr(value)

    arguments = ", ".join(f"{name}={shown(value)}" for name, value in estimator.arguments.items())
    return f"{type(estimator).__name__}({arguments})"


def output_labels(estimator: "Estimator") -> list[str]:
    """What each entry of an estimate's `pred` predicts."""
    if outcomes := estimator.details().get("outcomes"):
        return [f"{estimator.outputs[0]}={outcome}" for outcome in outcomes]
    return list(estimator.outputs)


def parameter_rows(estimator: "Estimator") -> list[tuple[str, float, float]]:
    """The name, value and deviation of each parameter in use."""
    if not (found := parameters(estimator.values("state" in dict(estimator.layout(False))))):
        return []
    names = parameter_labels(output_labels(estimator), estimator.names, found[0].size)
    rows = zip(names, found[0].ravel().tolist(), found[1].ravel().tolist(), strict=True)
    averaged = "structure" in estimator.details()  # the terms that its shown member leaves out are zeros
    return [(name, value, std) for name, value, std in rows if not averaged or value or std > 0]


def figure_text(value: float, digits: int = 5) -> str:
    return "unknown" if value is None or np.isnan(value) else f"{value:.{digits}g}"


def summary(estimator: "Estimator") -> str:
    values, outputs = estimator.values(False), output_labels(estimator)
    bands = zip(outputs, *(values[key].ravel() for key in ("pred", "lo", "hi")), strict=True)
    structures = zip(outputs, estimator.details().get("structure", ()), strict=False)
    lines = [
        repr(estimator),
        f"flags: {', '.join(estimator.flags) or 'none'}{' (frozen)' * estimator.frozen}",
        *(f"{name}: {', '.join(f'{k}={v}' for k, v in found.items())}" for name, found in structures),
        *_table(
            ("prediction", "value", "95% from", "to"), [(n, *map(figure_text, band)) for n, *band in bands]
        ),
        *_table(
            ("state" if "state" in values else "parameter", "value", "deviation"),
            [
                (name, figure_text(value), figure_text(std, 2))
                for name, value, std in parameter_rows(estimator)
            ],
        ),
    ]
    return "\n".join(lines)


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> list[str]:
    shown = [header, *rows[:_MOST_LINES]]
    width = max(len(row[0]) for row in shown)
    lines = [name.ljust(width) + "".join(cell.rjust(13) for cell in cells) for name, *cells in shown]
    more = [f"… and {len(rows) - _MOST_LINES} more"] * (len(rows) > _MOST_LINES)
    return ["", *lines, *more] if rows else []
