"""Rows that are completed late: u and y from two publishers, or a value from the lab.

The estimator always stands at the newest row. Beside it is kept its state from before the oldest
row that can still be completed; when a part comes late, the rows since then are taken again.
"""

import math
from bisect import bisect_left
from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from peterka.checks import Array, Rows
from peterka.flags import LATE
from peterka.results import Trace

if TYPE_CHECKING:
    from peterka.models.base import Estimator

MAX_WAITING_ROWS = 10_000
_T, _WEIGHT, _LEARN, _HAS_U, _VALUES = range(5)  # a waiting row; its values are u, then y
_ROWS, _SETTLED = "waiting_rows", "settled."


class Backlog:
    def __init__(self, estimator: "Estimator", max_lateness: float) -> None:
        self._max_lateness = max_lateness
        self._first_y = _VALUES + len(estimator.inputs)
        self._width = self._first_y + len(estimator.outputs)
        self._settled = estimator._get_state()
        self._rows: list[Array] = []
        self._expired = 0  # leading rows that can no longer change; they are settled in batches

    def take(
        self, estimator: "Estimator", u: Array | None, y: Array | None, t: float, weight: float, learn: bool
    ) -> None:
        if math.isnan(t):
            if not self._rows or y is not None:
                raise ValueError("with max_lateness, each sample needs its stamp t")
            t = self._rows[-1][_T]
        row = np.full(self._width, np.nan)
        row[:_VALUES] = t, weight, learn, u is not None
        if u is not None:
            row[_VALUES : self._first_y] = u
        if y is not None:
            row[self._first_y :] = y
        if not self._rows or t > self._rows[-1][_T]:
            self._append(estimator, row)
        elif self._merge(row):
            self._retake(estimator)
        else:
            self._offer(estimator, row)

    def run(self, estimator: "Estimator", rows: Rows, keep: tuple[str, ...]) -> Trace:
        if len(rows.y) and not rows.t.size:
            raise ValueError("with max_lateness, each sample needs its stamp t")
        pred, pred_std, dof = np.full((3, *rows.y.shape), np.nan)
        flags = np.zeros(len(rows.y), np.uint16)
        now = estimator.values(bool(keep))
        kept = {name: np.empty((len(rows.y), *now[name].shape)) for name in keep}
        for k, (u, y, t) in enumerate(zip(rows.u, rows.y, rows.t, strict=True)):
            pred_std[k], dof[k], expected = now["pred_std"], now["dof"], now["pred"]
            weight = rows.weight[k] if rows.weight.size else 1.0
            self.take(estimator, u, y, t, weight, not rows.learn.size or bool(rows.learn[k]))
            now, flags[k] = estimator.values(bool(keep)), estimator.flag_bits
            if not self._rows or t == self._rows[-1][_T]:
                pred[k] = np.where(np.isnan(y - now["error"]), expected, y - now["error"])
            for name in keep:
                kept[name][k] = now[name]
        return Trace(pred, pred_std, dof, rows.y, flags, kept)

    def _append(self, estimator: "Estimator", row: Array) -> None:
        rows = self._rows
        # Judged by the row before this one, so that one wild stamp closes no row.
        while self._expired < len(rows) and (
            rows[-1][_T] - rows[self._expired][_T] > self._max_lateness
            or len(rows) - self._expired >= MAX_WAITING_ROWS
        ):
            self._expired += 1
        if self._expired > max(8, len(rows) - self._expired):
            self._retake(estimator)
        self._rows.append(row)
        self._feed(estimator, row)

    def _merge(self, row: Array) -> bool:
        """Fill the holes of the row with this stamp, or slot it in. False if it is too late or no news."""
        rows = self._rows
        if rows[-1][_T] - row[_T] > self._max_lateness:
            return False
        at = bisect_left(rows, row[_T], self._expired, key=lambda each: each[_T])
        if rows[at][_T] != row[_T]:
            rows.insert(at, row)
            return True
        news = np.isnan(rows[at]) & ~np.isnan(row)
        if news[self._first_y :].any():
            rows[at][[_WEIGHT, _LEARN]] = row[[_WEIGHT, _LEARN]]
        rows[at][_HAS_U] = max(rows[at][_HAS_U], row[_HAS_U])
        rows[at][news] = row[news]
        return bool(news.any())

    def _offer(self, estimator: "Estimator", row: Array) -> None:
        """Leave a stamp that completes nothing to the model's clock, which may see a restart in it."""
        row[_HAS_U] = 1
        self._feed(estimator, row)
        if not estimator.flag_bits & LATE:
            self.settle(estimator)

    def settle(self, estimator: "Estimator") -> None:
        """Wait for no row that has come so far."""
        self._settled, self._rows, self._expired = estimator._get_state(), [], 0

    def copy(self) -> "Backlog":
        twin = copy(self)
        twin._rows = [row.copy() for row in self._rows]
        return twin

    def _retake(self, estimator: "Estimator") -> None:
        estimator._set_state(self._settled)
        if self._expired:
            self._feed_all(estimator, self._rows[: self._expired])
            self._settled = estimator._get_state()
            self._rows, self._expired = self._rows[self._expired :], 0
        self._feed_all(estimator, self._rows[:-1])
        self._feed(estimator, self._rows[-1])

    def _feed(self, estimator: "Estimator", row: Array) -> None:
        u = row[_VALUES : self._first_y] if row[_HAS_U] else None
        estimator._take(u, row[self._first_y :], row[_T], row[_WEIGHT], bool(row[_LEARN]))

    def _feed_all(self, estimator: "Estimator", rows: list[Array]) -> None:
        table = np.array(rows).reshape(-1, self._width)
        parts = slice(_VALUES, self._first_y), slice(self._first_y, None), _T, _WEIGHT, _LEARN
        estimator._run(Rows(*(np.ascontiguousarray(table[:, part]) for part in parts)), ())

    def get_state(self) -> dict[str, np.ndarray]:
        return {
            **{_SETTLED + name: array.copy() for name, array in self._settled.items()},
            _ROWS: np.array(self._rows).reshape(-1, self._width),
            "expired_rows": np.array(float(self._expired)),
        }

    def set_state(self, state: Mapping[str, np.ndarray]) -> None:
        self._settled = {name: state[_SETTLED + name].copy() for name in self._settled}
        self._rows = list(state[_ROWS].astype(np.float64))
        self._expired = int(np.clip(np.nan_to_num(state["expired_rows"]), 0, max(len(self._rows) - 1, 0)))

    @staticmethod
    def fits(name: str, saved: np.ndarray, own: np.ndarray) -> bool:
        """The waiting rows are the one part of a state whose length varies."""
        return name == _ROWS and saved.shape[1:] == own.shape[1:]
