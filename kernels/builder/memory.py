"""Flat arrays in global or shared memory, and raw addresses for instructions that take no memref.

A shared address is an `i32` and a global one an `i64`, both in bytes.
"""

from dataclasses import dataclass, replace

from iree.compiler import ir
from iree.compiler.dialects import memref, vector

from ridgeline.dialects.lazy import llvm
from ridgeline.ir.dtypes import BF16, I1, I8, I16, I32, I64, INDEX, DType
from ridgeline.kernels.builder.values import (
    Operand,
    Value,
    as_value,
    concatenate,
    from_elements,
    mlir_type,
)
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

_WORKGROUP = "#gpu.address_space<workgroup>"

GENERIC, GLOBAL, SHARED, CLUSTER_SHARED = 0, 1, 3, 7


def storage_type(dtype: DType) -> DType:
    """The type under which elements lie in memory.

    A `vector<16xi1>` would be read as two bit-packed bytes, and IREE rewrites buffers of the
    floats that its back ends lack, so all of these are bound as integers.
    """
    if dtype == I1 or (dtype.is_float and dtype.bits == 8):
        return I8
    return {BF16: I16, INDEX: I64}.get(dtype, dtype)


def as_stored(value: Value) -> Value:
    """A float's bits in its storage type, since IREE's back ends cannot carry every kind."""
    return value.bitcast(storage_type(value.dtype)) if value.dtype.is_float else value


def as_words(run: Value) -> Value:
    """Its stored bits. Across a branch, each narrow element would take a register of its own."""
    return (run if run.dtype.is_float else run.to(storage_type(run.dtype))).bitcast(I32)


@dataclass(frozen=True)
class Memory:
    """An array of `dtype`, indexed by element.

    `alignment` is what the caller knows to divide the index of a vector access. It
    defaults to the vector's length. The access is made in the widest pieces that it allows.
    """

    memref: ir.Value
    dtype: DType

    @property
    def is_shared(self) -> bool:
        return ir.MemRefType(self.memref.type).memory_space is not None

    def load(
        self, index: Operand, vector_width: int | None = None, alignment: int | None = None
    ) -> Value:
        start, stored = as_value(index), storage_type(self.dtype)
        if vector_width is None:
            loaded = Value(memref.LoadOp(self.memref, [start.to(INDEX).ir]).result, stored)
            return self.from_storage(loaded)
        width = self._access_width(vector_width, alignment)
        if width == 1:
            # Widened first, each element's distance becomes a constant of its instruction.
            return from_elements([self.load(start.to(INDEX) + i) for i in range(vector_width)])
        pieces = [
            vector.LoadOp(
                mlir_type(stored, width),
                self.memref,
                [(start + first).to(INDEX).ir],
                alignment=width * stored.bytes,
            ).result
            for first in range(0, vector_width, width)
        ]
        return self.from_storage(concatenate([Value(piece, stored, width) for piece in pieces]))

    def store(self, index: Operand, value: Value, alignment: int | None = None) -> None:
        if value.dtype != self.dtype:
            raise TypeError(f"a value of {value.dtype} is stored to an array of {self.dtype}")
        start, stored = as_value(index), storage_type(self.dtype)
        value = value.bitcast(stored) if value.dtype.is_float else value.to(stored)
        width = self._access_width(value.vector_width or 1, alignment)
        for first in range(0, value.vector_width or 1, width):
            at = [(start + first).to(INDEX).ir]
            if width == 1:
                memref.StoreOp(value[first].ir, self.memref, at)
            else:
                piece = value.slice(first, width)
                vector.StoreOp(piece.ir, self.memref, at, alignment=width * stored.bytes)

    def address(self, index: Operand = 0) -> Value:
        """The byte address of an element: an `i32` in shared memory, an `i64` in global."""
        if self.is_shared:
            return _aligned_pointer(self.memref).to(I32) + index * self.dtype.bytes
        base, offset, *_ = memref.ExtractStridedMetadataOp(self.memref).results
        element = Value(offset, INDEX).to(I64) + index
        return _aligned_pointer(base).to(I64) + element * self.dtype.bytes

    def from_storage(self, value: Value) -> Value:
        return value.bitcast(self.dtype) if self.dtype.is_float else value.to(self.dtype)

    def _access_width(self, width: int, alignment: int | None) -> int:
        common = width | (alignment or 0) | WIDEST_ACCESS_BYTES // self.dtype.bytes
        return common & -common


def allocate_shared(dtype: DType, elements: int) -> Memory:
    """An array that the workgroup shares, aligned to 16 bytes."""
    padded = elements + -elements % (WIDEST_ACCESS_BYTES // dtype.bytes)
    array = ir.Type.parse(f"memref<{padded}x{storage_type(dtype)}, {_WORKGROUP}>")
    return Memory(memref.AllocOp(array, [], [], alignment=WIDEST_ACCESS_BYTES).result, dtype)


def view_shared(block: Memory, byte_offset: Operand, dtype: DType, elements: int) -> Memory:
    """Part of a shared array of `i8` as an array of `dtype`."""
    array = ir.Type.parse(f"memref<{elements}x{storage_type(dtype)}, {_WORKGROUP}>")
    view = memref.ViewOp(array, block.memref, as_value(byte_offset).to(INDEX).ir, [])
    return replace(block, memref=view.result, dtype=dtype)


def _aligned_pointer(array: ir.Value) -> Value:
    return Value(memref.ExtractAlignedPointerAsIndexOp(array).result, INDEX)


def pointer(address: Value, space: int) -> ir.Value:
    return llvm.IntToPtrOp(llvm.PointerType.get(space), address.ir).res


def load_from(
    address: Value,
    space: int,
    dtype: DType,
    vector_width: int | None = None,
    alignment: int | None = None,
) -> Value:
    """`address` must be aligned to `alignment` bytes, by default to the whole value."""
    alignment = alignment or dtype.bytes * (vector_width or 1)
    op = llvm.LoadOp(mlir_type(dtype, vector_width), pointer(address, space), alignment=alignment)
    return Value(op.res, dtype, vector_width)


def store_to(address: Value, space: int, value: Value) -> None:
    """`address` must be aligned to the whole value."""
    alignment = value.dtype.bytes * (value.vector_width or 1)
    llvm.StoreOp(value.ir, pointer(address, space), alignment=alignment)
