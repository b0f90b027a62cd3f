"""Where a kernel finds an operand in global memory: in place, or repacked to align it."""

from dataclasses import dataclass, replace

from ridgeline.ir.dispatch import Buffer, Shape, row_major_strides
from ridgeline.ir.dtypes import I32
from ridgeline.ir.sizes import Size, choose, divides, maximum, product, size
from ridgeline.kernels.builder import Kernel, Value, select
from ridgeline.kernels.expression.steps import Expression, Layout, Read, Write
from ridgeline.kernels.families.elementwise.family import default_launch
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.tile.matrices import Matrix
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class Repacking:
    """`copy` writes `packed`, whose runs start on 16 bytes. It is needed where `when` is 1."""

    copy: ElementwiseProblem
    packed: Matrix
    when: Size


def is_aligned(layout: Layout, run_axis: int, elements: int) -> Size:
    """1 at the sizes where every run along `run_axis` starts on a multiple of `elements`."""
    others = (s for axis, s in enumerate(layout.strides) if axis != run_axis % len(layout.strides))
    return product(divides(elements, part) for part in {layout.offset, *others})


def repack(
    matrix: Matrix, shape: Shape, scratch: int, *, must_be_k_major: bool
) -> Repacking | None:
    """What makes `matrix`, of `shape` (batch, rows, K), aligned. None if it always is."""
    dtype, rank = matrix.buffer.dtype, len(shape)
    transposes = must_be_k_major and not matrix.is_k_major
    needed = 1 - is_aligned(matrix.layout, -1 if matrix.is_k_major else -2, 16 // dtype.bytes)
    if needed == 0 and not transposes:
        return None
    when = size(1) if transposes else needed
    order = [axis for axis in range(rank - 2) if matrix.layout.strides[axis] != 0]
    order += [rank - 2, rank - 1] if matrix.is_k_major or transposes else [rank - 1, rank - 2]
    padded = (*(shape[axis] for axis in order[:-1]), shape[order[-1]].round_up(32 // dtype.bytes))
    strides = dict(zip(order, row_major_strides(padded), strict=True))
    layout = Layout(size(0), tuple(strides.get(axis, size(0)) for axis in range(rank)))
    buffer = scratch_buffer(scratch, dtype, maximum(when * product(padded), 1))
    expression = Expression(
        (Read(dtype, matrix.buffer, matrix.layout),), (Write(0, buffer, layout),)
    )
    expression = expression.with_layouts(lambda at: at.regroup([[axis] for axis in order]))
    copy = ElementwiseProblem.of(tuple(shape[axis] for axis in order), expression)
    return Repacking(copy, Matrix(buffer, layout), when)


@dataclass(frozen=True)
class Source:
    """An operand where the kernel finds it: in place, or repacked at the sizes that need that.

    `shape` is its batch, rows and K.
    """

    matrix: Matrix
    shape: Shape
    repacking: Repacking | None

    @property
    def _packed(self) -> Matrix:
        return self.repacking.packed if self.repacking else self.matrix

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple({self.matrix.buffer: None, self._packed.buffer: None})

    @property
    def is_k_major(self) -> bool:
        return self._packed.is_k_major

    @property
    def element_bytes(self) -> int:
        return self.matrix.buffer.dtype.bytes

    @property
    def alignment_bytes(self) -> int:
        return 16 if self.repacking else self.matrix.alignment_bytes

    @property
    def runs(self) -> tuple[Size, Size]:
        return self._packed.runs(*self.shape[-2:])

    @property
    def batch_axes(self) -> list[int]:
        """Those along which it is not broadcast, innermost first."""
        return [axis for axis, s in enumerate(self.matrix.batch_strides) if s != 0][::-1]

    def stride_bytes(self, axis: int) -> Size:
        stride = self.matrix.layout.strides[axis]
        if self.repacking:
            stride = choose(self.repacking.when, self._packed.layout.strides[axis], stride)
        return stride * self.element_bytes

    @property
    def run_stride_bytes(self) -> Size:
        return self.stride_bytes(-2 if self.is_k_major else -1)

    def address(self, kernel: Kernel) -> Value:
        def start(matrix: Matrix) -> Value:
            return kernel.memory(matrix.buffer).address(kernel.size(matrix.layout.offset))

        if self.repacking is None or self.repacking.when == 1:
            return start(self._packed)
        is_packed = kernel.size(self.repacking.when, I32) != 0
        return select(is_packed, start(self._packed), start(self.matrix))


def repacking_launches(a: Source, b: Source, target: Target) -> list[Launch]:
    repackings = {"pack_a": a.repacking, "pack_b": b.repacking}
    return [
        replace(default_launch(each.copy, target), role=role, when=each.when, shared_work=each.copy)
        for role, each in repackings.items()
        if each
    ]
