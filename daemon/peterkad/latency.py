"""How long the daemon takes from reading a message to sending its answer."""

from bisect import bisect_left
from itertools import accumulate
from math import log2

_PER_OCTAVE, _OCTAVES = 8, 64


class Latency:
    """A histogram with buckets 9% wide."""

    def __init__(self) -> None:
        self._counts = [0] * (_PER_OCTAVE * _OCTAVES)
        self.percentiles: dict[str, float | None] = dict.fromkeys(("p50", "p99", "p999"))

    def add(self, nanoseconds: int, messages: int) -> None:
        self._counts[int(_PER_OCTAVE * log2(nanoseconds + 1))] += messages

    def roll(self) -> None:
        """Set `percentiles`, in seconds, from the messages since the last call that had any."""
        below = list(accumulate(self._counts))
        if below[-1]:
            for name, share in zip(self.percentiles, (0.5, 0.99, 0.999), strict=True):
                self.percentiles[name] = (
                    2 ** ((bisect_left(below, share * below[-1]) + 1) / _PER_OCTAVE) / 1e9
                )
            self._counts = [0] * len(below)
