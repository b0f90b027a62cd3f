"""Copies of matrices whose runs do not start on 16 bytes, or lie the wrong way round."""

from collections.abc import Mapping
from dataclasses import replace

from ridgeline.ir.dispatch import Shape, row_major_strides
from ridgeline.ir.sizes import maximum, product, size
from ridgeline.kernels.expression.steps import Expression, Layout, Read, Write
from ridgeline.kernels.families.elementwise.family import default_launch
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.tile.matrices import Matrix, Source, is_aligned
from ridgeline.targets.gpus import Target


def repacked(matrix: Matrix, shape: Shape, scratch: int, *, must_be_k_major: bool) -> Source:
    """`matrix`, of `shape` (batch, rows, K), copied to `scratch` at the sizes that need it."""
    dtype, transposes = matrix.buffer.dtype, must_be_k_major and not matrix.is_k_major
    needed = 1 - is_aligned(matrix.layout, -1 if matrix.is_k_major else -2, 16 // dtype.bytes)
    if matrix.window or (needed == 0 and not transposes):
        return Source(matrix, shape)
    when = size(1) if transposes else needed
    order = _memory_order(matrix, is_k_major=matrix.is_k_major or transposes)
    padded = (*(shape[axis] for axis in order[:-1]), shape[order[-1]].round_up(32 // dtype.bytes))
    strides = dict(zip(order, row_major_strides(padded), strict=True))
    layout = Layout(size(0), tuple(strides.get(axis, size(0)) for axis in range(len(shape))))
    buffer = scratch_buffer(scratch, dtype, maximum(when * product(padded), 1))
    return Source(matrix, shape, Matrix(buffer, layout), when)


def repacking_launches(sources: Mapping[str, Source], target: Target) -> list[Launch]:
    """`sources` are by the operands' names."""
    launches = []
    for name, source in sources.items():
        if source.packed:
            copy, role = _copy(source, source.packed), f"pack_{name}"
            launch = default_launch(copy, target)
            launches.append(replace(launch, role=role, when=source.is_packed, shared_work=copy))
    return launches


def _copy(source: Source, packed: Matrix) -> ElementwiseProblem:
    matrix, order = source.matrix, _memory_order(source.matrix, packed.is_k_major)
    read = Read(matrix.buffer.dtype, matrix.buffer, matrix.layout)
    expression = Expression((read,), (Write(0, packed.buffer, packed.layout),))
    expression = expression.regroup([[axis] for axis in order])
    return ElementwiseProblem.of(tuple(source.shape[axis] for axis in order), expression)


def _memory_order(matrix: Matrix, is_k_major: bool) -> list[int]:
    """The copy's axes, outermost first. It is broadcast wherever the matrix is."""
    rows = len(matrix.batch_strides)
    batch = [axis for axis, stride in enumerate(matrix.batch_strides) if stride != 0]
    return [*batch, rows, rows + 1] if is_k_major else [*batch, rows + 1, rows]
