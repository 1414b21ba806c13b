"""Raw loads, stores and C calls for the kernels that frame messages. Nothing here checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

_BYTE, _WORD, _LONG = ir.IntType(8), ir.IntType(32), ir.IntType(64)


@intrinsic
def address(_: Any, buffer: Any) -> Any:
    """Where an array's or a bytes object's data begin."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ptrtoint(context.make_array(signature.args[0])(context, builder, args[0]).data, _LONG)

    return types.int64(buffer), emit


@intrinsic
def copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = [builder.inttoptr(each, _BYTE.as_pointer()) for each in args[:2]]
        memcpy = builder.module.declare_intrinsic("llvm.memcpy", [_BYTE.as_pointer()] * 2 + [_LONG])
        builder.call(memcpy, [*pointers, args[2], ir.IntType(1)(0)])

    return types.void(types.int64, types.int64, types.int64), emit


@intrinsic
def store_float(_: Any, target: Any, value: Any, big_endian: Any) -> Any:
    """A float64 at any alignment. numba runs on little-endian machines only."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(args[1], _LONG)
        bits = builder.select(args[2], builder.bswap(bits), bits)
        builder.store(bits, builder.inttoptr(args[0], _LONG.as_pointer()), align=1)

    return types.void(types.int64, types.float64, types.boolean), emit


@intrinsic
def store_size(_: Any, target: Any, size: Any) -> Any:
    """A big-endian uint32 at any alignment."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.bswap(builder.trunc(args[1], _WORD))
        builder.store(word, builder.inttoptr(args[0], _WORD.as_pointer()), align=1)

    return types.void(types.int64, types.int64), emit


@intrinsic
def call(_: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address, which returns int. Pointers and size_t are passed as int64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [builder.extract_value(args[1], k) for k in range(len(signature.args[1]))]
        kind = ir.FunctionType(_WORD, [value.type for value in values])
        return builder.sext(builder.call(builder.inttoptr(args[0], kind.as_pointer()), values), _LONG)

    return types.int64(types.int64, arguments), emit
