"""What a kernel's body sees: its place in the grid, its buffers and its sizes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from iree.compiler import ir

from ridgeline.dialects.lazy import gpu, llvm, nvvm, rocdl, stream
from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I8, I32, I64, INDEX, DType
from ridgeline.ir.dtypes import dtype as dtype_named
from ridgeline.ir.sizes import Size, SizeLike, Symbol, maximum, size
from ridgeline.kernels.builder.memory import Memory, storage_type
from ridgeline.kernels.builder.values import (
    Operand,
    Value,
    apply,
    as_value,
    constant,
    emit_size,
    from_elements,
    mlir_type,
)
from ridgeline.targets.gpus import LARGEST_I32_INDEX, Target

# How the ops that ask about the grid are named, in a `stream.executable` and in a `hal.executable`.
STREAM_GRID, HAL_GRID = "stream.dispatch.workgroup", "hal.interface.workgroup"

# HIP counts the threads along one dimension of a grid in 32 bits.
_HIP_WORKGROUPS_PER_DIMENSION = 2**21


@dataclass(frozen=True)
class Kernel:
    """Workgroups are one-dimensional; the grid has up to three dimensions."""

    target: Target
    bindings: Mapping[Buffer, ir.Value]
    symbols: Mapping[Symbol, Value]
    scalars: Mapping[int, Value]
    entry: ir.Block
    grid_ops: str
    _sizes: dict[tuple[Size, DType], Value] = field(default_factory=dict)
    _memories: dict[tuple[Buffer, DType], Memory] = field(default_factory=dict)

    def thread(self) -> Value:
        return Value(gpu.ThreadIdOp(gpu.Dimension.x).result, INDEX).to(I32)

    def workgroup(self, axis: int = 0) -> Value:
        return self._query("id", axis)

    def workgroup_count(self, axis: int = 0) -> Value:
        return self._query("count", axis)

    def size(self, formula: SizeLike, dtype: DType = I64) -> Value:
        """A size, computed in 64 bits and given as `dtype`."""
        key = size(formula), dtype
        if key[0].static is not None:
            return constant(key[0].static, dtype)
        if key not in self._sizes:
            with ir.InsertionPoint.at_block_begin(self.entry):
                self._sizes[key] = emit_size(key[0], self.symbols, I64).to(dtype)
        return self._sizes[key]

    def memory(self, buffer: Buffer, dtype: DType | None = None) -> Memory:
        """A buffer as a flat array, of `dtype` if given. It starts on a 16-byte boundary.

        Elements of 4 bits are read as the bytes that hold them.
        """
        key = buffer, dtype or (I8 if buffer.dtype.bits == 4 else buffer.dtype)
        if key not in self._memories:
            with ir.InsertionPoint.at_block_begin(self.entry):
                self._memories[key] = self._bind(*key)
        return self._memories[key]

    def barrier(self) -> None:
        """Waits for the whole workgroup, whose earlier accesses to any memory are then complete.

        This is what `gpu.barrier` lowers to. IREE drops that op wherever it sees no conflict
        across it, and it does not see that a raw address and a memref can be the same memory.
        """
        if self.target.backend == "cuda":
            nvvm.BarrierOp()
            return
        llvm.FenceOp(llvm.AtomicOrdering.release, syncscope="workgroup")
        rocdl.SBarrierOp()
        llvm.FenceOp(llvm.AtomicOrdering.acquire, syncscope="workgroup")

    def shuffle(self, value: Value, mode: str, lane: Operand) -> Value:
        """`value` as another lane of the wave holds it. `mode` is `xor`, `up`, `down` or `idx`."""
        if value.vector_width is not None:
            return from_elements([self.shuffle(each, mode, lane) for each in value.elements()])
        if value.dtype == INDEX:
            return self.shuffle(value.to(I64), mode, lane).to(INDEX)
        if value.dtype.bits == 64:
            return self.shuffle(value.bitcast(I32), mode, lane).bitcast(value.dtype)[0]
        bits = dtype_named(f"i{value.dtype.bits}")
        op = gpu.ShuffleOp(
            value.bitcast(bits).to(I32).ir,
            as_value(lane).ir,
            constant(self.target.wave_size).ir,
            gpu.ShuffleMode[mode.upper()],
        )
        return Value(op.shuffleResult, I32).to(bits).bitcast(value.dtype)

    def ballot(self, condition: Value) -> Value:
        """An integer with a bit for each lane of the wave, set where `condition` holds."""
        if self.target.backend == "cuda":
            op = nvvm.VoteSyncOp(constant(-1).ir, condition.ir, nvvm.VoteSyncKind.ballot)
            return Value(op.res, I32)
        lanes = dtype_named(f"i{self.target.wave_size}")
        return Value(rocdl.BallotOp(mlir_type(lanes), condition.ir).res, lanes)

    def _query(self, what: str, axis: int) -> Value:
        dimension = ir.IntegerAttr.get(mlir_type(INDEX), axis)
        return apply(f"{self.grid_ops}.{what}", INDEX, dimension=dimension).to(I32)

    def _bind(self, buffer: Buffer, dtype: DType) -> Memory:
        stored = buffer.elements.ceil_div(2) if buffer.dtype.bits == 4 else buffer.elements
        elements = stored * buffer.dtype.bytes // dtype.bytes
        start, length = constant(0, INDEX), emit_size(elements, self.symbols, I64).to(INDEX)
        # Under the identity layout IREE would silently drop the binding's offset.
        array = ir.Type.parse(f"memref<?x{storage_type(dtype)}, strided<[1], offset: ?>>")
        op = stream.BindingSubspanOp(array, self.bindings[buffer], start.ir, [length.ir])
        return Memory(op.result, dtype)


def index_type(*limits: SizeLike) -> DType:
    """`i32` where every limit is proved to leave room for a tile's overhang, else `i64`."""
    return I32 if all(size(limit).high < LARGEST_I32_INDEX for limit in limits) else I64


def unravel(kernel: Kernel, index: Value, shape: Sequence[Size]) -> list[Value]:
    """The coordinates of a row-major index. No extent may be 0."""
    inner = []
    for extent in reversed(shape[1:]):
        divisor = kernel.size(extent, index.dtype)
        quotient = index // divisor
        inner.append(index - quotient * divisor)
        index = quotient
    return [index, *reversed(inner)] if shape else []


def coordinates(kernel: Kernel, index: Value, shape: Sequence[Size]) -> list[Value]:
    """`unravel`, for an index that lies within `shape`: axes of extent 1 cost nothing."""
    found = iter(unravel(kernel, index, [extent for extent in shape if extent != 1]))
    return [constant(0, index.dtype) if extent == 1 else next(found) for extent in shape]


def flat_grid(workgroups: Size, target: Target) -> tuple[Size, ...]:
    """A grid of at least so many workgroups, which `flat_workgroup` numbers."""
    if target.backend != "hip" or workgroups.high <= _HIP_WORKGROUPS_PER_DIMENSION:
        return (workgroups,)
    rows = maximum(workgroups.ceil_div(_HIP_WORKGROUPS_PER_DIMENSION), 1)
    return workgroups.ceil_div(rows), rows


def flat_workgroup(kernel: Kernel, grid: Sequence[Size], dtype: DType) -> Value:
    number = kernel.workgroup().to(dtype)
    if len(grid) == 1:
        return number
    return kernel.workgroup(1).to(dtype) * kernel.workgroup_count() + number
