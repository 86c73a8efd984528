"""Fixed-width vectors for Numba, so that SIMD does not depend on LLVM's auto-vectoriser.

`load(array, offset, width)` makes one from a C-ordered array at a flat offset. Arithmetic and
comparisons work between lanes, or lanes and a scalar, which is converted to the lanes' type.
LLVM splits a vector into as many registers as the processor needs.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

# With AVX-512 a register tile can be twice as wide. Numba keys its cache on the processor.
_CPU_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
HAS_WIDE_REGISTERS = "+avx512f" in (
    binding.get_host_cpu_features().flatten() if _CPU_FEATURES is None else _CPU_FEATURES
)


class Lanes(types.Type):
    """`width` values of one `dtype`."""

    def __init__(self, dtype: Any, width: int) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(f"Lanes({dtype}, {width})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: Lanes) -> None:
        element = manager.lookup(value_type.dtype).get_value_type()
        super().__init__(manager, value_type, ir.VectorType(element, value_type.width))


def _define_builtin(
    function: Any, result: Callable[..., Any], generate_code: Callable[..., Any], *signatures: Any
) -> Any:
    """Type and lower `function` in place. An overload would compile a function for each use."""

    class Template(AbstractTemplate):
        key = staticmethod(function)
        prefer_literal = True

        def generic(self, args: tuple, keywords: dict) -> Any:
            for signature in signatures:
                if len(signature) == len(args) and all(map(isinstance, args, signature)):
                    return result(*args)(*args)
            return None

    infer_global(function, types.Function(Template))
    for signature in signatures:
        lower_builtin(function, *signature)(generate_code)
    return function


def _as_builtin(
    result: Callable[..., Any], *signatures: Any
) -> Callable[[Callable[..., Any]], Any]:
    """Turn a code generator into a function that compiled code can call."""

    def decorator(generate_code: Callable[..., Any]) -> Any:
        def python_stub(*args: Any) -> None:
            raise TypeError(f"{generate_code.__name__} can only be called from compiled code")

        python_stub.__name__ = python_stub.__qualname__ = generate_code.__name__
        python_stub.__doc__ = generate_code.__doc__
        return _define_builtin(python_stub, result, generate_code, *signatures)

    return decorator


def _get_first_type(*value_types: Any) -> Lanes:
    return next(value_type for value_type in value_types if isinstance(value_type, Lanes))


def _broadcast_scalar(context: Any, builder: Any, value: Any, value_type: Any, to: Lanes) -> Any:
    if isinstance(value_type, Lanes):
        return value
    vector, index = context.get_value_type(to), ir.IntType(32)
    value = context.cast(builder, value, value_type, to.dtype)
    seed = builder.insert_element(vector(ir.Undefined), value, index(0))
    return builder.shuffle_vector(seed, seed, ir.VectorType(index, to.width)(None))


def _get_operands(context: Any, builder: Any, value_types: Any, values: Any) -> list[Any]:
    to = _get_first_type(*value_types)
    return [
        _broadcast_scalar(context, builder, v, value_type, to)
        for v, value_type in zip(values, value_types, strict=True)
    ]


def _is_float(*value_types: Any) -> bool:
    return isinstance(_get_first_type(*value_types).dtype, types.Float)


def _call_intrinsic(
    builder: Any,
    name: str,
    lanes: Lanes,
    args: list[Any],
    result: Any = None,
    extra_suffix: str = "",
) -> Any:
    suffix = f"v{lanes.width}{'f' if _is_float(lanes) else 'i'}{lanes.dtype.bitwidth}{extra_suffix}"
    signature = ir.FunctionType(result or args[0].type, [arg.type for arg in args])
    declared = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}")
    return builder.call(declared, args)


def _compare_lanes(builder: Any, symbol: str, value_types: Any, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if _is_float(*value_types) else builder.icmp_signed)(symbol, a, b)


_BINARY_SIGNATURES = [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]


def _emit_arithmetic(float_op: str, integer_op: str) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        instruction = getattr(builder, float_op if _is_float(*sig.args) else integer_op)
        return instruction(*_get_operands(context, builder, sig.args, args))

    return generate_code


def _emit_comparison(symbol: str) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _compare_lanes(
            builder, symbol, sig.args, *_get_operands(context, builder, sig.args, args)
        )

    return generate_code


def _emit_selection(symbol: str) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        a, b = _get_operands(context, builder, sig.args, args)
        return builder.select(_compare_lanes(builder, symbol, sig.args, a, b), a, b)

    return generate_code


def _emit_reduction(symbol: str | None) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        value, width, index = args[0], sig.args[0].width, ir.IntType(32)
        while width := width // 2:
            halves = (list(range(start, start + width)) for start in (0, width))
            shuffle_masks = ir.VectorType(index, width)
            a, b = (builder.shuffle_vector(value, value, shuffle_masks(half)) for half in halves)
            if symbol:
                value = builder.select(_compare_lanes(builder, symbol, sig.args, a, b), a, b)
            else:
                value = builder.fadd(a, b) if _is_float(*sig.args) else builder.add(a, b)
        return builder.extract_element(value, index(0))

    return generate_code


for _name, _float_op, _integer_op in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", "sdiv"),
    ("and_", "", "and_"),
    ("or_", "", "or_"),
    ("xor", "", "xor"),
    ("lshift", "", "shl"),
    ("rshift", "", "ashr"),
]:
    _define_builtin(
        getattr(operator, _name),
        _get_first_type,
        _emit_arithmetic(_float_op, _integer_op),
        *_BINARY_SIGNATURES,
    )
for _name, _symbol in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_builtin(
        getattr(operator, _name),
        lambda a, b: Lanes(types.boolean, _get_first_type(a, b).width),
        _emit_comparison(_symbol),
        *_BINARY_SIGNATURES,
    )

# Where either operand is NaN these give the second.
minimum = _as_builtin(_get_first_type, *_BINARY_SIGNATURES)(_emit_selection("<"))
maximum = _as_builtin(_get_first_type, *_BINARY_SIGNATURES)(_emit_selection(">"))
lane_min = _as_builtin(lambda a: a.dtype, (Lanes,))(_emit_reduction("<"))
lane_max = _as_builtin(lambda a: a.dtype, (Lanes,))(_emit_reduction(">"))
lane_sum = _as_builtin(lambda a: a.dtype, (Lanes,))(_emit_reduction(None))


def _emit_math(name: str) -> Callable[..., Any]:
    def generate_code(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return _call_intrinsic(
            builder, name, sig.return_type, _get_operands(context, builder, sig.args, args)
        )

    return generate_code


_define_builtin(abs, _get_first_type, _emit_math("fabs"), (Lanes,))
_define_builtin(operator.pow, _get_first_type, _emit_math("pow"), (Lanes, types.Number))
lane_sqrt = _as_builtin(_get_first_type, (Lanes,))(_emit_math("sqrt"))
truncate_lanes = _as_builtin(_get_first_type, (Lanes,))(_emit_math("trunc"))
# a·b + c, fused where the processor can, so never for an exact rdist.
multiply_add = _as_builtin(_get_first_type, (Lanes, Lanes, Lanes))(_emit_math("fmuladd"))


@_as_builtin(_get_first_type, (Lanes,))
def power_of_two(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """power_of_two(lanes): 2**k for integral float64 k from −1022 to 1023, and 0 for −1023."""
    width = sig.return_type.width
    # The sum holds the biased exponent in its lowest bits.
    biased = builder.fadd(args[0], args[0].type([2.0**52 + 1023] * width))
    int_type = ir.VectorType(ir.IntType(64), width)
    shifted = builder.shl(builder.bitcast(biased, int_type), int_type([52] * width))
    return builder.bitcast(shifted, args[0].type)


@_as_builtin(lambda lanes: Lanes(types.int64, lanes.width), (Lanes,))
def to_small_integers(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """to_small_integers(lanes): integral float64 under 2**51 as int64, which AVX2 cannot `cast`."""
    bias = args[0].type([1.5 * 2.0**52] * sig.return_type.width)
    int_type = context.get_value_type(sig.return_type)
    biased = builder.bitcast(builder.fadd(args[0], bias), int_type)
    return builder.sub(biased, builder.bitcast(bias, int_type))


def _get_pointer(context: Any, builder: Any, sig: Any, args: Any, value_type: Lanes) -> Any:
    data = context.make_array(sig.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], sig.args[1], types.intp)
    return builder.bitcast(
        builder.gep(data, [offset]), context.get_value_type(value_type).as_pointer()
    )


@_as_builtin(
    lambda array, offset, width: Lanes(array.dtype, width.literal_value),
    (types.Array, types.Integer, types.IntegerLiteral),
)
def load(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """load(array, offset, width): `width` values from a flat offset, unchecked."""
    return builder.load(_get_pointer(context, builder, sig, args, sig.return_type), align=1)


@_as_builtin(lambda *args: types.none, (types.Array, types.Integer, Lanes))
def store(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """store(array, offset, lanes): converts to the array's type, unchecked."""
    to = Lanes(sig.args[0].dtype, sig.args[2].width)
    value = _convert_lanes(context, builder, args[2], sig.args[2], to)
    builder.store(value, _get_pointer(context, builder, sig, args, to), align=1)
    return context.get_dummy_value()


@_as_builtin(
    lambda value, width: Lanes(types.unliteral(value), width.literal_value),
    (types.Number, types.IntegerLiteral),
)
def splat(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """splat(value, width): the value in every lane."""
    return _broadcast_scalar(context, builder, args[0], sig.args[0], sig.return_type)


@_as_builtin(lambda lanes, value: lanes, (Lanes, types.Number))
def splat_like(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """splat_like(lanes, value): the value in every lane, with the type and width of `lanes`."""
    return _broadcast_scalar(context, builder, args[1], sig.args[1], sig.return_type)


@_as_builtin(
    lambda lanes, to: Lanes(to.dtype, lanes.width), (Lanes, types.NumberClass), (Lanes, Lanes)
)
def cast(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """cast(lanes, to): convert to a NumPy scalar type, or to the type of other lanes."""
    return _convert_lanes(context, builder, args[0], sig.args[0], sig.return_type)


def _convert_lanes(context: Any, builder: Any, value: Any, value_type: Lanes, to: Lanes) -> Any:
    if value_type.dtype == to.dtype:
        return value
    if value_type.dtype == types.boolean:
        convert = builder.uitofp if _is_float(to) else builder.zext
    elif _is_float(value_type) != _is_float(to):
        convert = builder.sitofp if _is_float(to) else builder.fptosi
    elif value_type.dtype.bitwidth < to.dtype.bitwidth:
        convert = builder.fpext if _is_float(to) else builder.sext
    else:
        convert = builder.fptrunc if _is_float(to) else builder.trunc
    return convert(value, context.get_value_type(to))


@_as_builtin(
    lambda mask, a, b: _get_first_type(a, b), *[(Lanes, *pair) for pair in _BINARY_SIGNATURES]
)
def where(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """where(mask, a, b): `a` in the lanes where `mask` holds, else `b`."""
    return builder.select(args[0], *_get_operands(context, builder, sig.args[1:], args[1:]))


@_as_builtin(lambda mask: types.int64, (Lanes,))
def mask_to_bits(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """mask_to_bits(mask): an integer whose bit j is lane j."""
    return builder.zext(builder.bitcast(args[0], ir.IntType(sig.args[0].width)), ir.IntType(64))


@_as_builtin(
    lambda value, width: Lanes(types.boolean, width.literal_value),
    (types.Integer, types.IntegerLiteral),
)
def bits_to_mask(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """bits_to_mask(value, width): the mask whose lane j is bit j of an int64."""
    truncated = builder.trunc(args[0], ir.IntType(sig.return_type.width))
    return builder.bitcast(truncated, context.get_value_type(sig.return_type))


@_as_builtin(lambda value: types.int64, (types.Integer,))
def find_lowest_bit(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """find_lowest_bit(value): the position of the lowest set bit of an int64."""
    return builder.cttz(args[0], ir.IntType(1)(0))


@_as_builtin(lambda value: types.int64, (types.Integer,))
def count_bits(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """count_bits(value): how many bits of an int64 are set."""
    return builder.ctpop(args[0])


@_as_builtin(lambda array, offset: array.dtype, (types.Array, types.Integer))
def load_item(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """load_item(array, offset): one value at a flat offset, without negative index handling."""
    vector = builder.load(
        _get_pointer(context, builder, sig, args, Lanes(sig.return_type, 1)), align=1
    )
    return builder.extract_element(vector, ir.IntType(32)(0))


@_as_builtin(lambda array, *offsets: Lanes(array.dtype, 4), (types.Array, *[types.Integer] * 4))
def gather(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """gather(array, a, b, c, d): the values at four flat offsets, unchecked."""
    data = context.make_array(sig.args[0])(context, builder, args[0]).data
    lanes = context.get_value_type(sig.return_type)(ir.Undefined)
    for lane, (offset, value_type) in enumerate(zip(args[1:], sig.args[1:], strict=True)):
        value = builder.load(
            builder.gep(data, [context.cast(builder, offset, value_type, types.intp)])
        )
        lanes = builder.insert_element(lanes, value, ir.IntType(32)(lane))
    return lanes


@_as_builtin(lambda array, offset: types.none, (types.Array, types.Integer))
def prefetch(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """prefetch(array, offset): start loading a cache line that will soon be read."""
    address = _get_pointer(context, builder, sig, args, Lanes(sig.args[0].dtype, 1))
    hints = [builder.bitcast(address, cgutils.voidptr_t), *map(ir.IntType(32), (0, 3, 1))]
    signature = ir.FunctionType(ir.VoidType(), [hint.type for hint in hints])
    builder.call(
        cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0"), hints
    )
    return context.get_dummy_value()


@_as_builtin(_get_first_type, (Lanes, types.Integer))
def multiply_pairs(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """multiply_pairs(lanes, value): dot products of int32 values that each hold two int16."""
    width, index = sig.return_type.width, ir.IntType(32)
    halves, int32_type = (ir.VectorType(ir.IntType(size), 2 * width) for size in (16, 32))
    operands = _get_operands(context, builder, sig.args, args)
    products = builder.mul(
        *(builder.sext(builder.bitcast(x, halves), int32_type) for x in operands)
    )
    shuffle_masks = (ir.VectorType(index, width)(list(range(i, 2 * width, 2))) for i in (0, 1))
    return builder.add(
        *(builder.shuffle_vector(products, products, pick) for pick in shuffle_masks)
    )


def _get_integer_pointer(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    pointer = _get_pointer(context, builder, sig, args, Lanes(sig.return_type, 1))
    return builder.bitcast(pointer, ir.IntType(sig.return_type.bitwidth).as_pointer())


def _define_atomic(operation: str) -> Any:
    def emit_atomic(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        pointer = _get_integer_pointer(context, builder, sig, args)
        value = context.cast(builder, args[2], sig.args[2], sig.return_type)
        value = builder.bitcast(value, ir.IntType(sig.return_type.bitwidth))
        old_value = builder.atomic_rmw(operation, pointer, value, "seq_cst")
        return builder.bitcast(old_value, context.get_value_type(sig.return_type))

    signature = types.Array, types.Integer, types.Number
    return _as_builtin(lambda array, offset, value: array.dtype, signature)(emit_atomic)


# atomic_min(array, offset, value) lowers an element that threads share, and returns its old value.
# Floats must not be negative, since they are compared by their bits. `atomic_add` takes integers.
atomic_min, atomic_add = _define_atomic("min"), _define_atomic("add")


@_as_builtin(lambda array, offset: array.dtype, (types.Array, types.Integer))
def atomic_load(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """atomic_load(array, offset): an integer that other threads change."""
    pointer = _get_integer_pointer(context, builder, sig, args)
    return builder.load_atomic(pointer, "seq_cst", sig.return_type.bitwidth // 8)


@_as_builtin(
    lambda array, offset, mask: Lanes(array.dtype, mask.width), (types.Array, types.Integer, Lanes)
)
def load_masked(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """load_masked(array, offset, mask): like `load`, but unselected lanes are 0 and not read."""
    vector = context.get_value_type(sig.return_type)
    pointer = _get_pointer(context, builder, sig, args, sig.return_type)
    operands = [pointer, ir.IntType(32)(1), args[2], vector(None)]
    return _call_intrinsic(builder, "masked.load", sig.return_type, operands, vector, ".p0")


@_as_builtin(lambda *args: types.none, (types.Array, types.Integer, types.Integer, types.UniTuple))
def store_transposed(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """store_transposed(array, offset, stride, rows): store a transposed square, unchecked.

    `rows` is a square tuple of vectors of the array's dtype. Lane j of all of them is stored at
    `offset + j * stride`.
    """
    rows, width = cgutils.unpack_tuple(builder, args[3]), sig.args[3].count
    interleaved = [lane // 2 + lane % 2 * width for lane in range(2 * width)]
    selector = ir.VectorType(ir.IntType(32), width)
    for _ in range(width.bit_length() - 1):
        rows = [
            builder.shuffle_vector(rows[i], rows[i + width // 2], selector(half))
            for i in range(width // 2)
            for half in (interleaved[:width], interleaved[width:])
        ]
    offset, stride = (context.cast(builder, args[i], sig.args[i], types.intp) for i in (1, 2))
    data = context.make_array(sig.args[0])(context, builder, args[0]).data
    for row in rows:
        pointer = builder.bitcast(builder.gep(data, [offset]), row.type.as_pointer())
        builder.store(row, pointer, align=1)
        offset = builder.add(offset, stride)
    return context.get_dummy_value()


@_as_builtin(lambda lanes, to: Lanes(to.dtype, lanes.width), (Lanes, types.NumberClass))
def bitcast(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    """bitcast(lanes, to): the same bits as a NumPy scalar type of the same size."""
    return builder.bitcast(args[0], context.get_value_type(sig.return_type))
