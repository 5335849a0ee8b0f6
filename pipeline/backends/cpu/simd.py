"""Adjacent entries of a C-ordered array as one SIMD value in Numba.

LLVM vectorises plain loops well only from 64 columns, and then keeps the sums in memory. These
intrinsics hand it a fixed-width vector, which it maps to the registers of any processor.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

TRANSPOSE_SIZE = 8
_INT32 = ir.IntType(32)


class SimdType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype} x {count})")


@register_model(SimdType)
class _SimdModel(models.PrimitiveModel):
    def __init__(self, manager: Any, simd_type: SimdType) -> None:
        super().__init__(
            manager, simd_type, ir.VectorType(manager.lookup(simd_type.dtype).get_value_type(), simd_type.count)
        )


def _get_data(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    return context.make_array(array_type)(context, builder, array).data


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any, element_type: Any) -> Any:
    """Return the address of an entry as a pointer to `element_type`. `arguments` begin with (array, flat index)."""
    data = _get_data(context, builder, signature.args[0], arguments[0])
    return builder.bitcast(builder.gep(data, [arguments[1]]), element_type.as_pointer())


def _unpack_operand(context: Any, builder: Any, operand_type: Any, operand: Any) -> Callable[..., Any]:
    """Return a function from a row and a column to their address in `operand`, an (array, flat offset, row stride)."""
    array, offset, stride = cgutils.unpack_tuple(builder, operand)
    first = builder.gep(_get_data(context, builder, operand_type[0], array), [offset])

    def get_address(row: Any, column: Any, element_type: Any = None) -> Any:
        row, column = (stride.type(index) if isinstance(index, int) else index for index in (row, column))
        address = builder.gep(builder.gep(first, [builder.mul(row, stride)]), [column])
        return address if element_type is None else builder.bitcast(address, element_type.as_pointer())

    return get_address


def _multiply_add(builder: Any, factor: Any, vector: Any, total: Any) -> Any:
    product = builder.fmul(_broadcast_scalar(builder, factor, vector.type), vector, flags=["contract"])
    return builder.fadd(product, total, flags=["contract"])


def _prefetch(builder: Any, address: Any, cache_level: int) -> None:
    llvm_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
    function = cgutils.get_or_insert_function(builder.module, llvm_type, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), _INT32(0), _INT32(4 - cache_level), _INT32(1)])


def _broadcast_scalar(builder: Any, scalar: Any, llvm_type: Any) -> Any:
    first = builder.insert_element(ir.Constant(llvm_type, None), scalar, _INT32(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_INT32, llvm_type.count), None))


@intrinsic
def create_zeros(_: Any, array: Any, width: Any) -> Any:
    """Return zeros of the type of `array`. `width` is a tuple, because a tuple's length is known at compile time."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return SimdType(array.dtype, width.count)(array, width), generate


@intrinsic
def multiply_add(_: Any, array: Any, offset: Any, total: Any, factor: Any) -> Any:
    """Return total + factor · array.flat[offset:]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        loaded = builder.load(_get_pointer(context, builder, signature, arguments, arguments[2].type), align=1)
        return _multiply_add(builder, arguments[3], loaded, arguments[2])

    return total(array, types.intp, total, total.dtype), generate


@intrinsic
def scale_vector(_: Any, total: Any, factor: Any) -> Any:
    """Return factor · total."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fmul(_broadcast_scalar(builder, arguments[1], arguments[0].type), arguments[0])

    return total(total, total.dtype), generate


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, total: Any) -> Any:
    """Set array.flat[offset:] = total."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments, arguments[2].type), align=1)

    return types.none(array, types.intp, total), generate


@intrinsic
def load_entry(_: Any, array: Any, offset: Any) -> Any:
    """Return array.flat[offset], without a bounds check."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments, context.get_value_type(array.dtype)))

    return array.dtype(array, types.intp), generate


@intrinsic
def prefetch_entry(_: Any, array: Any, offset: Any) -> Any:
    """Start loading the cache line of array.flat[offset]. An `offset` outside the array is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _prefetch(builder, _get_pointer(context, builder, signature, arguments, ir.IntType(8)), cache_level=1)

    return types.none(array, types.intp), generate


@intrinsic
def multiply_tile(_: Any, out: Any, left: Any, right: Any, upcoming: Any, sizes: Any, shape: Any) -> Any:
    """Add `left` @ `right` to `out`, with the sums in registers. Each operand is (array, flat offset, row stride).

    The lengths of the tuples in `shape` give the tile's rows, the vectors in a row, and the lanes in a vector. `sizes`
    is (the rows that exist, the terms in each sum). Each term prefetches the start of one row of `upcoming`.
    """
    row_count, vector_count, lane_count = (len(part) for part in shape)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        in_out, in_left, in_right, in_upcoming = (
            _unpack_operand(context, builder, signature.args[i], arguments[i]) for i in range(4)
        )
        existing_count, term_count = cgutils.unpack_tuple(builder, arguments[4])
        vector_type, index = ir.VectorType(context.get_value_type(out[0].dtype), lane_count), term_count.type
        rows, columns = range(row_count), range(0, vector_count * lane_count, lane_count)
        exists = [builder.icmp_signed("<", index(row), existing_count) for row in rows]
        left_rows = [builder.select(exists[row], index(row), index(0)) for row in rows]
        sums = {key: cgutils.alloca_once_value(builder, vector_type(None)) for key in product(rows, columns)}
        with cgutils.for_range(builder, term_count) as loop:
            _prefetch(builder, in_upcoming(loop.index, 0), cache_level=2)
            vectors = {column: builder.load(in_right(loop.index, column, vector_type), align=1) for column in columns}
            for (row, column), total in sums.items():
                factor = builder.load(in_left(left_rows[row], loop.index))
                builder.store(_multiply_add(builder, factor, vectors[column], builder.load(total)), total)
        for row in rows:
            with builder.if_then(exists[row], likely=True):
                for column in columns:
                    address = in_out(row, column, vector_type)
                    total = builder.fadd(builder.load(address, align=1), builder.load(sums[row, column]))
                    builder.store(total, address, align=1)

    return types.none(out, left, right, upcoming, sizes, shape), generate


@intrinsic
def transpose_tile(_: Any, target: Any, source: Any) -> Any:
    """Write the transpose of TRANSPOSE_SIZE² entries of `source` to `target`, which are operands of `multiply_tile`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        in_target, in_source = (_unpack_operand(context, builder, signature.args[i], arguments[i]) for i in range(2))
        size, half = TRANSPOSE_SIZE, TRANSPOSE_SIZE // 2
        vector_type = ir.VectorType(context.get_value_type(target[0].dtype), size)
        rows = [builder.load(in_source(row, 0, vector_type), align=1) for row in range(size)]
        masks = [
            ir.VectorType(_INT32, size)([first + lane // 2 + lane % 2 * size for lane in range(size)])
            for first in (0, half)
        ]
        # Each round of interleaving moves one bit of the row's index into the column's.
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[row], rows[row + half], mask) for row in range(half) for mask in masks]
        for row, vector in enumerate(rows):
            builder.store(vector, in_target(row, 0, vector_type), align=1)

    return types.none(target, source), generate
