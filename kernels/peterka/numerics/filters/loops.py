"""`few` is `range` for a loop of a few turns, which the compiler must leave as it is.

Left to itself, LLVM unrolls and vectorises every loop of unknown length. For loops over a handful of states
that makes kernels slower, and many times slower to compile.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model, type_callable

from peterka.numerics.lanes import INT64


def few(*bounds: int) -> range:
    """As `range`, with a positive step."""
    return range(*bounds)


class _Few(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Few", types.int64)


_FEW = _Few()


@register_model(_Few)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        members = [
            ("next", types.EphemeralPointer(types.int64)),
            ("stop", types.int64),
            ("step", types.int64),
        ]
        super().__init__(manager, kind, members)


@type_callable(few)
def _type(context: Any) -> Any:
    def typer(a: Any, b: Any = None, c: Any = None) -> Any:
        return _FEW(*[types.int64] * sum(each is not None for each in (a, b, c)))

    return typer


@lower_builtin(few, types.VarArg(types.int64))
def _start(context: Any, builder: Any, signature: Any, bounds: Any) -> Any:
    start, stop, step = [*([INT64(0)] if len(bounds) == 1 else []), *bounds, INT64(1)][:3]
    loop = context.make_helper(builder, _FEW)
    loop.next, loop.stop, loop.step = cgutils.alloca_once_value(builder, start), stop, step
    return loop._getvalue()


lower_builtin("getiter", _Few)(lambda context, builder, signature, args: args[0])


@lower_builtin("iternext", _Few)
@iternext_impl(RefType.UNTRACKED)
def _turn(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    loop = context.make_helper(builder, _FEW, args[0])
    index = builder.load(loop.next)
    result.set_valid(builder.icmp_signed("<", index, loop.stop))
    result.yield_(index)
    builder.store(builder.add(index, loop.step, flags=["nsw"]), loop.next)
    # No instruction, but one that the loop optimisers cannot see through.
    nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
    builder.call(nothing, [], attrs=("nounwind", "readnone"))
