"""A value type for numba kernels: 64 floats that stay in vector registers.

numba's own vectoriser keeps accumulators in memory, which halves the speed of a product. LLVM
splits these vectors to fit whatever the processor has. Addresses are flat offsets into
C-contiguous arrays, and are not checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

# Kernels call an intrinsic without its first parameter, which numba's own annotations deny.
intrinsic: Any = extending.intrinsic

LANES = 64  # one bit of a mask for each lane


class Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, LANES))


def _address(context: Any, builder: Any, kind: types.Array, array: Any, offset: Any) -> Any:
    start = builder.gep(context.make_array(kind)(context, builder, array).data, [offset])
    return builder.bitcast(start, context.get_value_type(Lanes(kind.dtype)).as_pointer())


Typed = tuple[Any, Callable[..., Any]]


@intrinsic
def load(typing: Any, array: Any, offset: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, offset: Any, lanes: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return types.none(array, types.intp, Lanes(array.dtype)), emit


@intrinsic
def fill(typing: Any, array: Any, value: Any) -> Typed:
    """`value` in every lane, in the precision of `array`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        empty = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        first = builder.insert_element(empty, values[1], ir.IntType(32)(0))
        return builder.shuffle_vector(first, empty, ir.VectorType(ir.IntType(32), LANES)(None))

    return Lanes(array.dtype)(array, array.dtype), emit


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.fmul(values[0], values[1], flags=["contract"])
        return builder.fadd(product, values[2], flags=["contract"])

    return a(a, a, a), emit


@intrinsic
def subtract(typing: Any, a: Any, b: Any) -> Typed:
    return a(a, a), lambda context, builder, signature, values: builder.fsub(*values)


@intrinsic
def if_greater(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return a(a, a, a, a), emit


def _mask(relation: str) -> Any:
    @intrinsic
    def compare(typing: Any, a: Any, b: Any) -> Typed:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.bitcast(builder.fcmp_unordered(relation, *values), ir.IntType(LANES))

        return types.int64(a, a), emit

    return compare


# Both hold for NaN, so that a kernel never skips one.
unequal_mask = _mask("!=")
at_most_mask = _mask("<=")


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def count_bits(typing: Any, mask: Any) -> Typed:
    return types.int64(mask), lambda context, builder, signature, values: builder.ctpop(values[0])
