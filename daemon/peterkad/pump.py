"""Many messages to or from a ZeroMQ socket in one compiled call.

pyzmq's calls for one message, with the frame counts checked, cost more than all the estimation. These
kernels call the same libzmq on the same sockets, which pyzmq still opens, configures and closes.
"""

import ctypes
import errno
import sys
from typing import Any

import msgspec
import numpy as np
import zmq
from numba import int32

from peterka.numerics.jit import entry, inline
from peterkad.memory import address, call, store_size
from peterkad.outbox import ARRAY32, BIN8, BIN32, FIXARRAY, HEADER, UINT32, Outbox

MAX_FRAMES = 15  # kept of one message
_BATCH_MESSAGES, _BATCH_BYTES = 128, 1 << 16  # so that no socket keeps the others waiting
_DONTWAIT, _SNDMORE, _RCVMORE, _EINTR = int(zmq.DONTWAIT), int(zmq.SNDMORE), int(zmq.RCVMORE), errno.EINTR
_EVENTS, _POLLIN = int(zmq.EVENTS), int(zmq.POLLIN)

# What the kernels know of a socket: its address, libzmq's functions, and room for an option's value.
_FUNCTIONS = "zmq_recv", "zmq_send", "zmq_getsockopt", "zmq_errno"
_SOCKET, _RECV, _SEND, _GETSOCKOPT, _ERRNO, _OPTION, _OPTION_SIZE, _DRAINED, _TWO_WAY = range(9)

_library = ctypes.CDLL(sys.modules[zmq.backend.Socket.__module__].__file__)
_ADDRESSES = [ctypes.cast(_library[name], ctypes.c_void_p).value for name in _FUNCTIONS]
_decode = msgspec.msgpack.Decoder(list[list[Any]]).decode


@inline
def _transfer(link: Any, function: int, data: int, size: int, flags: int) -> int:
    """zmq_recv or zmq_send, tried again if a signal interrupts it."""
    while True:
        result = call(link[function], (link[_SOCKET], data, size, int32(flags)))
        if result >= 0 or call(link[_ERRNO], ()) != _EINTR:
            return result


@inline
def _option(link: Any, which: int) -> int:
    link[_OPTION], link[_OPTION_SIZE] = 0, 4
    option = address(link) + 8 * _OPTION
    call(link[_GETSOCKOPT], (link[_SOCKET], int32(which), option, option + 8))
    return link[_OPTION]


@inline
def _header(out: Any, at: int, kind: int, size: int) -> None:
    out[at] = kind
    store_size(address(out) + at + 1, size)


@entry("int64(int64[::1], uint8[::1], int64)")
def receive_batch(link: Any, out: Any, limit: int) -> int:
    """Write the waiting messages as a MessagePack list of lists of bins, and return its size.

    A frame that takes its message past `limit` bytes is replaced by its size.
    """
    used, messages = HEADER, 0
    link[_DRAINED] = 0
    while messages < _BATCH_MESSAGES and used < _BATCH_BYTES:
        end, frames, room = used + HEADER, 0, limit
        while frames == 0 or _option(link, _RCVMORE):
            size = _transfer(link, _RECV, address(out) + end + HEADER, room, _DONTWAIT)
            if size < 0:
                break
            if frames < MAX_FRAMES:
                kept = size if size <= room else 0
                _header(out, end, BIN32 if size == kept else UINT32, size)
                end, frames, room = end + HEADER + kept, frames + 1, room - kept
        if frames == 0:
            link[_DRAINED] = 1
            break
        _header(out, used, ARRAY32, frames)
        used, messages = end, messages + 1
    _header(out, 0, ARRAY32, messages)
    return used


@entry("int64(int64[::1], uint8[::1], int64)")
def send_batch(link: Any, waiting: Any, used: int) -> int:
    """Send an outbox's messages without ever waiting. Returns how many the socket would not take."""
    at, lost = 0, 0
    while at < used:
        frames, failed = waiting[at] - FIXARRAY, False
        at += 1
        for frame in range(frames):
            size, data = 0, at + 1 + (1 << (waiting[at] - BIN8))
            for k in range(at + 1, data):
                size = 256 * size + waiting[k]
            flags = _DONTWAIT | _SNDMORE * (frame + 1 < frames)
            failed = failed or _transfer(link, _SEND, address(waiting) + data, size, flags) < 0
            at = data + size
        lost += failed
    # A send may swallow the signal of the socket's descriptor.
    if link[_TWO_WAY] and _option(link, _EVENTS) & _POLLIN:
        link[_DRAINED] = 0
    return lost


class Pump:
    """A socket's traffic. Its file descriptor signals only what arrives after `receive` has drained it."""

    def __init__(self, socket: zmq.Socket, message_bytes: int) -> None:
        self.socket, self.descriptor = socket, socket.fileno()
        self._link = np.array([socket.underlying, *_ADDRESSES, 0, 0, 0, socket.type == zmq.ROUTER], np.int64)
        self._state = self._link.data
        self._limit = message_bytes
        self._inbox = np.empty(_BATCH_BYTES + message_bytes + HEADER * (MAX_FRAMES + 3), np.uint8)
        self._view = self._inbox.data
        self._receive, self._send = receive_batch.call, send_batch.call
        self.drained = False

    def receive(self) -> list[list[Any]]:
        """A bounded batch of messages, each a list of frames; one that is too large is an int, its size."""
        size = self._receive(self._link, self._inbox, self._limit)
        self.drained = self._state[_DRAINED] == 1
        return _decode(self._view[:size])

    def send(self, outbox: Outbox) -> int:
        """Empty the outbox, and return how many messages were lost."""
        used, outbox.used = outbox.used, 0
        lost = self._send(self._link, outbox.buffer, used)
        if not self._state[_DRAINED]:
            self.drained = False
        return lost
