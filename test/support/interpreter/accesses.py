"""Loads and stores, through memrefs and through raw addresses."""

import math
from dataclasses import dataclass, replace

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects.llvm import AtomicBinOp

from .barriers import owner_of
from .decoding import effect, pure
from .faults import Fault, Unsupported
from .memory import Memory, SharedMemory
from .values import dtype_of, from_bytes, integer_attribute, scalar, shape_of, to_bytes

# Binding `i` lies in an allocation at `(i + 1) << ADDRESS_BITS`, as in a buffer shared with others.
ADDRESS_BITS = 40
BINDING_OFFSET = 3 * 64


def binding_address(index):
    return (index + 1 << ADDRESS_BITS) + BINDING_OFFSET


def locate(threads, addresses, shared):
    """The memory that raw addresses point into, and their offsets in it."""
    addresses, workgroup = addresses.astype(np.int64), threads.workgroup
    if shared:
        return workgroup.shared, addresses
    index = (addresses[0] + (1 << ADDRESS_BITS - 1) >> ADDRESS_BITS) - 1
    if not 0 <= index < len(workgroup.bindings):
        raise Fault(f"out-of-bounds access: the address {addresses[0]:#x} is in no binding")
    memory = workgroup.bindings[index]
    return memory, addresses - memory.address


def load_raw(threads, address, width, alignment, shared):
    """`width` bytes for each thread."""
    memory, offsets = locate(threads, threads.active(address), shared)
    memory.check_alignment(offsets, alignment)
    return threads.spread(memory.read(offsets, width, threads.waves))


def store_raw(threads, address, value, alignment, shared):
    memory, offsets = locate(threads, threads.active(address), shared)
    memory.check_alignment(offsets, alignment)
    memory.write(offsets, to_bytes(threads.active(value)), threads.waves)


@dataclass(frozen=True)
class MemRef:
    """A row-major array that starts `start` bytes into `memory`."""

    memory: Memory
    start: np.ndarray
    shape: tuple
    itemsize: int

    def checked_offsets(self, threads, indices, length, alignment):
        """Where each active thread's access of `length` elements starts, in bytes."""
        linear = threads.active(scalar(0))
        for axis, (index, size) in enumerate(zip(indices, self.shape, strict=True)):
            index, extent = threads.active(index), length if axis == len(indices) - 1 else 1
            low, high = index.min(), index.max()
            if low < 0 or high > size - extent:
                raise Fault(
                    f"out-of-bounds access: {extent} elements at index {low if low < 0 else high} "
                    f"of a dimension of {size} in {self.memory.name}"
                )
            linear = linear * size + index if axis else index
        start = self.start if len(self.start) == 1 else threads.active(self.start)
        offsets = start + linear * self.itemsize
        self.memory.check_alignment(offsets, alignment)
        return offsets


def stored_dtype(mlir_type):
    dtype = dtype_of(mlir_type)
    if dtype == np.bool_:
        raise Fault("an i1 buffer: tensors hold a byte per element but vectors a bit, so use i8")
    return dtype


def _memref_maker(memref_type):
    itemsize = stored_dtype(memref_type).itemsize
    strides, _ = memref_type.get_strides_and_offset()
    shape = memref_type.shape
    for axis, stride in enumerate(strides):
        if min(shape[axis + 1 :], default=0) >= 0 and stride != math.prod(shape[axis + 1 :]):
            raise Unsupported(f"{memref_type} is not row-major")
    return lambda memory, start, sizes: MemRef(
        memory, start, shape_of(memref_type, sizes), itemsize
    )


@pure("stream.binding.subspan")
def _subspan(op):
    make = _memref_maker(op.result.type)
    if op.result.type.get_strides_and_offset()[1] != ir.ShapedType.get_dynamic_stride_or_offset():
        raise Fault("a binding's memref needs `offset: ?`, or IREE drops the binding's offset")
    return lambda memory, start, *sizes: make(memory, start, sizes)


@effect("memref.alloc")
def _allocation(op):
    make = _memref_maker(op.result.type)

    def allocate(threads):
        workgroup = threads.workgroup
        return make(workgroup.shared, scalar(workgroup.kernel.allocations[op].start), ())

    return allocate


@pure("memref.view")
def _view(op):
    make = _memref_maker(op.result.type)

    def view(source, shift, *sizes):
        result = make(source.memory, source.start + shift, sizes)
        if shift.min() + math.prod(result.shape) * result.itemsize > source.shape[0]:
            raise Fault("out-of-bounds view: it ends past its source")
        return result

    return view


def _allocation_start(memref):
    """Where a memref's aligned pointer points, relative to its memory."""
    return memref.start if isinstance(memref.memory, SharedMemory) else scalar(-BINDING_OFFSET)


@pure("memref.extract_strided_metadata")
def _metadata(op):
    def extract(memref):
        base, shape = _allocation_start(memref), memref.shape
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        offset = (memref.start - base) // memref.itemsize
        return replace(memref, start=base, shape=()), offset, *map(scalar, [*shape, *strides])

    return extract


@pure("memref.extract_aligned_pointer_as_index")
def _aligned_pointer(op):
    return lambda memref: memref.memory.address + _allocation_start(memref)


def _access(op, value):
    """The dtype, shape, element count and promised alignment of the access that moves `value`."""
    dtype, shape = stored_dtype(value.type), shape_of(value.type)
    if len(shape) > 1:
        raise Unsupported(f"{value.type} is not one-dimensional")
    # LLVM assumes that a vector is aligned as a whole, and MLIR only that its elements are.
    natural = dtype.itemsize * (math.prod(shape) if op.name.startswith("llvm.") else 1)
    return dtype, shape, math.prod(shape), integer_attribute(op, "alignment", natural)


@effect("memref.load", "vector.load")
def _load(op):
    dtype, shape, length, alignment = _access(op, op.result)

    def load(threads, memref, *indices):
        offsets = memref.checked_offsets(threads, indices, length, alignment)
        rows = memref.memory.read(offsets, length * dtype.itemsize, threads.waves)
        return threads.spread(from_bytes(rows, dtype, shape))

    return load


@effect("memref.store", "vector.store")
def _store(op):
    _, _, length, alignment = _access(op, op.operands[0])

    def store(threads, value, memref, *indices):
        offsets = memref.checked_offsets(threads, indices, length, alignment)
        memref.memory.write(offsets, to_bytes(threads.active(value)), threads.waves)

    return store


def _is_shared(pointer):
    return str(pointer.type) == "!llvm.ptr<3>"


_ATOMICS = {"add": np.add, "min": np.minimum, "max": np.maximum, "xchg": lambda _, new: new}


@effect("llvm.atomicrmw")
def _atomic(op):
    dtype, shared = dtype_of(op.result.type), _is_shared(op.operands[0])
    kind = str(AtomicBinOp(op.attributes["bin_op"].value))
    if dtype.kind != "i":
        raise Fault("a floating-point atomic makes the result depend on the order of threads")
    if (combine := _ATOMICS.get(kind)) is None:
        raise Unsupported(f"the atomic {kind} is not modelled")

    def update(threads, address, value):
        memory, offsets = locate(threads, threads.active(address), shared)
        memory.check_alignment(offsets, dtype.itemsize)
        return threads.spread(memory.update(offsets, threads.active(value), combine, threads.waves))

    return update


@effect("llvm.load")
def _raw_load(op):
    dtype, shape, length, alignment = _access(op, op.result)
    width, shared = length * dtype.itemsize, _is_shared(op.operands[0])
    return lambda threads, address: from_bytes(
        load_raw(threads, address, width, alignment, shared), dtype, shape
    )


@effect("llvm.store")
def _raw_store(op):
    alignment, shared = _access(op, op.operands[0])[3], _is_shared(op.operands[1])
    if str(op.operands[1].type) == "!llvm.ptr<7>":
        return lambda threads, value, address: _store_in_cluster(threads, address, value, alignment)
    return lambda threads, value, address: store_raw(threads, address, value, alignment, shared)


def _store_in_cluster(threads, addresses, value, alignment):
    rows = to_bytes(threads.active(value))
    for thread, address in enumerate(threads.active(addresses)):
        workgroup, offset = owner_of(threads, int(address))
        offsets, one = np.array([offset]), slice(thread, thread + 1)
        workgroup.shared.check_alignment(offsets, alignment)
        workgroup.shared.write(offsets, rows[one], threads.waves[one])
