"""Messages that wait to be sent, and estimates written straight into them.

Encoding some hundred floats one by one would cost more than estimating them. So msgspec encodes each
layout once, as a template, and a kernel copies the template with the values in their slots.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from peterka.models.base import Layout
from peterka.numerics.jit import entry
from peterkad.memory import address, copy, load_size, store_float, store_size


def _as_bin(array: np.ndarray) -> bytes:
    return np.asarray(array, "<f8").tobytes()


encode = msgspec.msgpack.Encoder(enc_hook=_as_bin).encode

# In an outbox, each frame follows a big-endian uint32: twice its size, plus 1 if its message goes on.
PREFIX = 4
_USUAL_BYTES = 1 << 20
_NIL, _MAP16 = 0xC0, 0xDE
_BYTES = "Bytes(uint8, 1, 'C', readonly=True)"


def plain(value: Any) -> Any:
    """What MessagePack can carry: arrays as lists, NaN as nil, a complex number as [real, imaginary]."""
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        unknown = np.isnan(value)
        return (np.where(unknown, None, value) if unknown.any() else value).tolist()  # type: ignore[call-overload]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, complex):
        return [plain(value.real), plain(value.imag)]
    return None if value != value else value


def _pairs(mapping: Mapping[str, Any]) -> bytes:
    """A map without its header."""
    return encode(mapping)[1 if len(mapping) < 16 else 3 :]


def _map_header(keys: int) -> bytes:
    return bytes((_MAP16, keys >> 8, keys & 255))


def _framed(frame: bytes, more: bool) -> bytes:
    return (2 * len(frame) + more).to_bytes(PREFIX) + frame


def extended(estimate: bytes, more: Mapping[str, Any]) -> bytes:
    """An encoded estimate with further keys."""
    return _map_header(int.from_bytes(estimate[1:3]) + len(more)) + _pairs(more) + estimate[3:]


class Template:
    """A layout's keys and lists, encoded, and where each value goes: negated if that is inside a bin."""

    def __init__(self, layout: Layout, binary: bool) -> None:
        def encoded(value: float) -> bytes:
            arrays = {key: np.full(shape, value, "<f8") for key, shape in layout}
            return _pairs(
                {k: a.tobytes() if binary and a.ndim > 1 else a.tolist() for k, a in arrays.items()}
            )

        self.keys, self.text = len(layout), np.frombuffer(encoded(0.0), np.uint8).copy()
        # No byte of 1/3 is zero, so the two encodings differ in the slots and nowhere else.
        slots = np.flatnonzero(self.text != np.frombuffer(encoded(1 / 3), np.uint8))[::8]
        signs = [-1 if binary and len(shape) > 1 else 1 for _, shape in layout]
        self.slots = (slots * np.repeat(signs, [math.prod(shape) for _, shape in layout])).astype(np.int32)
        self.size = len(self.text)

    def head(self, topic: bytes, steady: Mapping[str, Any]) -> bytes:
        """How a stream's estimates begin: the topic, then the keys that seldom change."""
        return _framed(topic, True) + bytes(PREFIX) + _map_header(self.keys + len(steady)) + _pairs(steady)


template_for = lru_cache(maxsize=128)(Template)


@entry(f"int64(uint8[::1], int64, {_BYTES}, {_BYTES}, uint8[::1], int32[::1], float64[::1])")
def write_estimate(out: Any, used: int, head: Any, fresh: Any, text: Any, slots: Any, values: Any) -> int:
    """Append a message: `head`, the pairs of the small map `fresh`, and the filled template.

    Returns the bytes now used, or else 0 if `out` is too small and -1 if `values` does not fit `slots`.
    """
    if len(values) != len(slots):
        return -1
    if used + len(head) + len(fresh) + len(text) > len(out):
        return 0
    base = address(out)
    copy(base + used, address(head), len(head))
    payload = used + PREFIX + load_size(base + used) // 2 + PREFIX
    keys = 256 * out[payload + 1] + out[payload + 2] + (fresh[0] & 15)
    out[payload + 1], out[payload + 2] = keys >> 8, keys & 255
    used += len(head)
    copy(base + used, address(fresh) + 1, len(fresh) - 1)
    used += len(fresh) - 1
    copy(base + used, address(text), len(text))
    # `used` is where the template would begin; each nil is 8 bytes shorter than a float and moves it back.
    start = used
    for k in range(len(slots)):
        slot, value = slots[k], values[k]
        if used != start:
            done = abs(slots[k - 1]) + 8
            copy(base + used + done, address(text) + done, abs(slot) - done)
        if slot < 0:
            store_float(base + used - slot, value, False)
        elif value == value:
            store_float(base + used + slot, value, True)
        else:
            out[used + slot - 1] = _NIL
            used -= 8
    if used != start:
        done = abs(slots[len(slots) - 1]) + 8
        copy(base + used + done, address(text) + done, len(text) - done)
    used += len(text)
    store_size(base + payload - PREFIX, 2 * (used - payload))
    return used


class Outbox:
    def __init__(self) -> None:
        self.buffer = np.empty(_USUAL_BYTES, np.uint8)
        self.used = 0
        self._write = write_estimate.call

    def add(self, envelope: Sequence[bytes], payload: bytes) -> None:
        message = b""
        for frame in envelope:
            message += _framed(frame, True)
        message += _framed(payload, False)
        end = self.used + len(message)
        if end > len(self.buffer):
            self._grow(len(message))
        self.buffer.data[self.used : end] = message
        self.used = end

    def add_estimate(self, head: bytes, fresh: bytes, template: Template, values: np.ndarray) -> None:
        used = self._write(self.buffer, self.used, head, fresh, template.text, template.slots, values)
        if used > 0:
            self.used = used
        elif used == 0:
            self._grow(len(head) + len(fresh) + template.size)
            self.add_estimate(head, fresh, template, values)
        else:
            raise RuntimeError("the model's estimate does not match its layout")

    def payload(self, start: int) -> bytes:
        """The second frame of the last message, which begins at `start`."""
        view = self.buffer.data
        return bytes(view[start + 2 * PREFIX + int.from_bytes(view[start : start + PREFIX]) // 2 : self.used])

    def drain(self) -> Iterator[list[bytes]]:
        """The waiting messages, for a caller that has no socket."""
        content, self.used, at, frames = self.buffer[: self.used].tobytes(), 0, 0, []
        while at < len(content):
            size, more = divmod(int.from_bytes(content[at : at + PREFIX]), 2)
            at += PREFIX + size
            frames.append(content[at - size : at])
            if not more:
                yield frames
                frames = []

    def shrink(self) -> None:
        """Give back the memory that a burst of large messages took."""
        if not self.used and len(self.buffer) > _USUAL_BYTES:
            self.buffer = np.empty(_USUAL_BYTES, np.uint8)

    def _grow(self, wanted: int) -> None:
        waiting, self.buffer = self.buffer[: self.used], np.empty(2 * (self.used + wanted), np.uint8)
        self.buffer[: self.used] = waiting
