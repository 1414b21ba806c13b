"""A user's function, made callable from a kernel: compiled where numba can, and called back otherwise."""

import ctypes
import dis
import inspect
import logging
import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted, overload

from peterka.checks import LARGEST, Array
from peterka.numerics.filters.calls import CALLEE

log = logging.getLogger("peterka")

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_int64, *[ctypes.c_void_p] * 3)
_MOST_REMEMBERED = 256
_compiled: dict[Any, Any] = {}  # so that copies of a filter, and streams of one kind, compile once


class UserFunction:
    """`function(x, u)`, or with `outputs`, `function(x, u, y)`, whose result has `shape`."""

    def __init__(
        self, name: str, function: Any, shape: tuple[int, ...], states: int, inputs: int, outputs: int = 0
    ) -> None:
        self.name, self._function, self._shape = name, plain(function), shape
        self._sizes = states, inputs, outputs, int(np.prod(shape))
        self._callee: Any = None
        self._raised: list[BaseException] = []
        self.is_compiled = False

    def may_read_input(self) -> bool:
        """False only if the function's code never names u."""
        if not inspect.isfunction(self._function) or self._function.__code__.co_argcount < 2:
            return True
        code = self._function.__code__
        u = code.co_varnames[1]
        named = (
            each.argval if isinstance(each.argval, tuple) else (each.argval,) for each in dis.Bytecode(code)
        )
        return any(u in names or "locals" in names for names in named)

    def address(self, compiled: bool) -> int:
        if self._callee is None:
            self._callee = _compile(self.name, self._function, self._sizes) if compiled else None
            self.is_compiled = self._callee is not None
            if not self.is_compiled:
                self._callee = _CALLBACK(self._call_back)
        pointer = self._callee.ctypes if self.is_compiled else self._callee
        return ctypes.cast(pointer, ctypes.c_void_p).value or 0

    def __call__(self, x: Array, given: Array) -> Array:
        """The result, flat, from Python. `given` is u, then y."""
        _, p, m, size = self._sizes
        result = evaluated(self.name, self._function, x, given[:p], *([given[p : p + m]] if m else []))
        if result.size != size or (result.ndim == len(self._shape) and result.shape != self._shape):
            raise ValueError(f"{self.name} must return shape {self._shape}, not {result.shape}")
        return result.ravel()

    def _call_back(self, points: int, count: int, given: int, images: int, scratch: int) -> int:
        n, p, m, size = self._sizes
        done = 0
        try:
            fixed, out = _floats_at(given, p + m), _floats_at(images, size * count).reshape(size, count).T
            for done, x in enumerate(_floats_at(points, n * count).reshape(n, count).T):
                out[done] = self(x, fixed)
        except BaseException as error:  # it cannot pass through the kernel; `failure` hands it on
            self._raised.append(error)
            return done
        return count

    def failure(self, arguments: Array) -> BaseException:
        """Why a kernel's call failed, given its x, u and y."""
        if self._raised:
            return self._raised.pop()
        n, p = self._sizes[:2]
        x, given = arguments[:n].copy(), arguments[n:].copy()
        try:
            with np.errstate(all="ignore"):
                result = self(x, given)
        except ValueError as error:
            return error
        what = (
            "NaN"
            if np.isnan(result).any()
            else "a value past ±1e100"
            if (abs(result) > LARGEST).any()
            else ""
        )
        said = f"returned {what}" if what else "failed, or returned a value that is not finite,"
        return ValueError(f"{self.name} {said} at x = {x}, u = {given[:p]}")


def plain(function: Any) -> Any:
    """The Python function behind a jitted one, whose own machine code checks no index."""
    return function.py_func if is_jitted(function) else function


def evaluated(name: str, function: Any, *arguments: Array) -> Array:
    """What a function returns for copies of these arguments, as an array."""
    try:
        result = function(*[each.copy() for each in arguments])
    except Exception as error:
        raise ValueError(
            f"{name} raised {type(error).__name__} ({error}) at x = {arguments[0]}, u = {arguments[1]}"
        ) from error
    try:
        try:
            array = np.asarray(result)
        except ValueError:  # numbers mixed with arrays of one, as from (x[1], 0.5 * u)
            array = np.hstack(result)
        if array.dtype.kind in "fiub":
            return array
    except (TypeError, ValueError):
        pass
    raise ValueError(f"{name} must return real numbers, not {result!r:.80}")


def _floats_at(address: int, count: int) -> Array:
    return np.asarray((ctypes.c_double * count).from_address(address)) if count else np.empty(0)


def _compile(name: str, function: Any, sizes: tuple[int, ...]) -> Any:
    if not inspect.isfunction(function):
        return None
    key = function, sizes, _constants(function)
    if key not in _compiled:
        if len(_compiled) >= _MOST_REMEMBERED:
            del _compiled[next(iter(_compiled))]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", numba.NumbaWarning)
                _compiled[key] = _callee(
                    numba.njit(boundscheck=True, error_model="numpy", forceinline=True)(function), *sizes
                )
        except Exception as error:  # numba has many ways to refuse, and each means the same here
            log.info("numba cannot compile %s, so it runs in Python, which is slower", name)
            log.debug("%s", error)
            _compiled[key] = None
    return _compiled[key]


def _constants(function: Any) -> tuple[Any, ...]:
    """The outer values that compiling freezes, so that a function is compiled anew once they change."""
    names, codes = set(), [function.__code__]
    for code in codes:
        names.update(code.co_names)
        codes.extend(filter(inspect.iscode, code.co_consts))
    scopes = [function.__globals__]
    found = [cell.cell_contents for cell in function.__closure__ or ()] + list(function.__defaults__ or ())
    scopes += [vars(value) for name in sorted(names) if inspect.ismodule(value := scopes[0].get(name))]
    return _frozen((*found, *(scope[name] for scope in scopes for name in sorted(names & scope.keys()))))


def _frozen(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, value.tobytes()
    if isinstance(value, tuple):
        return tuple(map(_frozen, value))
    return value if isinstance(value, int | float | str | np.number) else id(value)


def _callee(function: Callable[..., Any], n: int, p: int, m: int, size: int) -> Any:
    """Machine code that applies `function` to each point. It gets copies, which it is free to change."""
    with_y = m > 0

    @numba.njit(forceinline=True)
    def each(points: Any, count: int, given: Any, images: Any, scratch: Any, i: int) -> bool:
        for j in range(n):
            scratch[j] = points[j * count + i]
        for j in range(p + m):
            scratch[n + j] = given[j]
        arguments = numba.carray(scratch, n + p + m)
        x, u = arguments[:n], arguments[n : n + p]
        if with_y:
            return (
                _put(function(x, u, arguments[n + p :]), images, count, i, size * count) == i + size * count
            )
        return _put(function(x, u), images, count, i, size * count) == i + size * count

    @numba.cfunc(CALLEE, error_model="numpy")
    def callee(points: Any, count: int, given: Any, images: Any, scratch: Any) -> int:
        for i in range(count):
            try:
                fits = each(points, count, given, images, scratch, i)
            except Exception:
                fits = False
            if not fits:
                return i
        return count

    return callee


def _put(value: Any, out: Any, stride: int, at: int, room: int) -> int:
    """In compiled code: write a number, or those of a tuple, list or array, from `at`. Returns the end."""
    raise TypeError("_put is for compiled code")


@overload(_put, jit_options={"forceinline": True})
def _put_by_type(value: Any, out: Any, stride: Any, at: Any, room: Any) -> Any:
    def number(value: Any, out: Any, stride: Any, at: Any, room: Any) -> Any:
        if at < room:
            out[at] = value
        return at + stride

    def head_and_tail(value: Any, out: Any, stride: Any, at: Any, room: Any) -> Any:
        return _put(value[1:], out, stride, _put(value[0], out, stride, at, room), room)

    def nothing(value: Any, out: Any, stride: Any, at: Any, room: Any) -> Any:
        return at

    def items(value: Any, out: Any, stride: Any, at: Any, room: Any) -> Any:
        end = at + 0
        for item in value:
            end = _put(item, out, stride, end, room)
        return end

    kinds = numba.types
    if isinstance(value, kinds.Float | kinds.Integer | kinds.Boolean):
        return number
    if isinstance(value, kinds.UniTuple | kinds.List | kinds.Array):
        return items
    if isinstance(value, kinds.BaseTuple):
        return head_and_tail if len(value) else nothing
    return None
