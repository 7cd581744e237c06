"""A SIMD vector of 16 floats for Numba kernels.

Numba's vectoriser does not keep accumulators in registers across a loop. These LLVM vectors do,
and LLVM splits them to fit any processor: one AVX-512 register, two AVX2 or four NEON ones.
+, -, * and / work lane by lane. Arrays are flat and unchecked. They hold float32, or bfloat16
bits as int16.
"""

import math
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALF_WORDS = ir.VectorType(ir.IntType(16), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)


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


def _floats(value: float) -> Any:
    return ir.Constant(_FLOATS, [value] * LANES)


def _call(builder: Any, name: str, *args: Any, result: Any = _FLOATS, **options: Any) -> Any:
    function_type = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"llvm.{name}.v{LANES}f32"
    )
    return builder.call(function, args, **options)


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
        return _call(builder, "fmuladd", *args)

    return _lanes(_lanes, _lanes, _lanes), generate


@intrinsic
def maximum(_typing: Any, a: Any, b: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return _lanes(_lanes, _lanes), generate


@intrinsic
def reduce_sum(_typing: Any, a: Any) -> Any:
    """The sum of the lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        zero = ir.FloatType()(0)
        return _call(
            builder, "vector.reduce.fadd", zero, *args, result=zero.type, fastmath=["reassoc"]
        )

    return types.float32(_lanes), generate


@intrinsic
def reduce_max(_typing: Any, a: Any) -> Any:
    """The largest of the lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _call(builder, "vector.reduce.fmax", *args, result=ir.FloatType())

    return types.float32(_lanes), generate


@intrinsic
def where_negative(_typing: Any, a: Any, negative: Any, other: Any) -> Any:
    """`negative` where a < 0, and `other` elsewhere."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], _floats(0)), *args[1:])

    return _lanes(_lanes, _lanes, _lanes), generate


def _power_of_two(builder: Any, power: Any) -> tuple[Any, Any]:
    """Two factors of 2^power: a Taylor series for the fraction, and an integer power of two."""
    integer = _call(builder, "rint", power)
    fraction, series = builder.fsub(power, integer), _floats(0)
    for n in range(6, -1, -1):
        term = _floats(math.log(2) ** n / math.factorial(n))
        series = _call(builder, "fmuladd", series, fraction, term)
    exponent = builder.add(builder.fptosi(integer, _WORDS), _words(127))
    return series, builder.bitcast(builder.shl(exponent, _words(23)), _FLOATS)


@intrinsic
def sigmoid(_typing: Any, a: Any) -> Any:
    """1 / (1 + exp(-a)). Results below 2^-60 are flushed to zero, as subnormals are slow."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        power = builder.fmul(args[0], _floats(-math.log2(math.e)))
        power = _call(builder, "minnum", _call(builder, "maxnum", power, _floats(-60)), _floats(60))
        numerator = builder.uitofp(builder.fcmp_ordered("<", power, _floats(60)), _FLOATS)
        denominator = _call(builder, "fmuladd", *_power_of_two(builder, power), _floats(1))
        return builder.fdiv(numerator, denominator)

    return _lanes(_lanes), generate


@intrinsic
def exp_nonpositive(_typing: Any, a: Any) -> Any:
    """exp(a) for a <= 0. Results below 2^-40 are flushed to zero, as subnormals are slow."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        power = builder.fmul(args[0], _floats(math.log2(math.e)))
        small = builder.fcmp_ordered("<", power, _floats(-40))
        value = builder.fmul(*_power_of_two(builder, builder.select(small, _floats(0), power)))
        return builder.select(small, _floats(0), value)

    return _lanes(_lanes), generate


@intrinsic
def bytes_at_least(_typing: Any, low: Any, high: Any, threshold: Any) -> Any:
    """For each byte of two 64-bit words, 1 if it is at least `threshold`, and otherwise 0."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        words = ir.Constant(ir.VectorType(ir.IntType(64), 2), None)
        for i in range(2):
            words = builder.insert_element(words, args[i], ir.IntType(32)(i))
        values = builder.uitofp(builder.bitcast(words, _BYTES), _FLOATS)
        return builder.uitofp(builder.fcmp_ordered(">=", values, args[2]), _FLOATS)

    return _lanes(types.uint64, types.uint64, _lanes), generate


def _define_operator(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(_typing: Any, a: Any, b: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args)

        return _lanes(_lanes, _lanes), generate

    overload(operation)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")
