"""A vector of 16 floats for Numba kernels.

Numba's vectoriser does not keep accumulators in registers across a loop. These LLVM vectors do,
and LLVM splits them to fit any processor: one AVX-512 register, two AVX2 or four NEON ones.
Arrays are flat and unchecked. They hold float32, or bfloat16 bits as int16.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALF_WORDS = ir.VectorType(ir.IntType(16), LANES)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_lanes = _LanesType()


def _words(value: int) -> Any:
    return ir.Constant(_WORDS, [value] * LANES)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    vector = _FLOATS if array_type.dtype == types.float32 else _HALF_WORDS
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


@intrinsic
def splat(_typing: Any, value: Any) -> Any:
    """`value` in every lane."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        first = builder.insert_element(ir.Constant(_FLOATS, None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _words(0))

    return _lanes(types.float32), generate


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """array[index : index + LANES]"""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        value = builder.load(_pointer(context, builder, array, *args), align=2)
        if array.dtype == types.float32:
            return value
        return builder.bitcast(builder.shl(builder.zext(value, _WORDS), _words(16)), _FLOATS)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    """array[index : index + LANES] = value. bfloat16 rounds to nearest, ties to even."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        stored = args[2]
        if array.dtype != types.float32:
            bits = builder.bitcast(stored, _WORDS)
            odd = builder.and_(builder.lshr(bits, _words(16)), _words(1))
            rounded = builder.add(builder.add(bits, _words(0x7FFF)), odd)
            is_nan = builder.fcmp_unordered("uno", stored, stored)
            rounded = builder.select(is_nan, _words(0x7FC00000), rounded)
            stored = builder.trunc(builder.lshr(rounded, _words(16)), _HALF_WORDS)
        builder.store(stored, _pointer(context, builder, array, args[0], args[1]), align=2)

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def fma(_typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return _lanes(_lanes, _lanes, _lanes), generate
