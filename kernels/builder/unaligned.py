"""Wide loads from any element of a buffer."""

from iree.compiler.dialects import vector

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I32, INDEX
from ridgeline.kernels.builder.control import Variable, when
from ridgeline.kernels.builder.kernel import Kernel
from ridgeline.kernels.builder.memory import storage_type
from ridgeline.kernels.builder.values import Value, apply, concatenate, constant, mlir_type, select
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

_WORD_BYTES = 4


def load_unaligned(
    kernel: Kernel,
    buffer: Buffer,
    start: Value,
    vector_width: int,
    alignment: int = 1,
    *,
    is_inner: bool = False,
) -> Value:
    """`vector_width` elements from `start`, which is a multiple of `alignment`.

    This may read their neighbours too, so nothing may write the buffer meanwhile.
    With `is_inner`, the buffer must go on for as many elements again, which saves a branch.
    """
    memory, stored = kernel.memory(buffer), storage_type(buffer.dtype)
    width = min(vector_width, WIDEST_ACCESS_BYTES // stored.bytes)
    if alignment >= width:
        return memory.load(start, vector_width, alignment)
    if kernel.target.backend == "hip":
        # AMD's global loads take any address.
        at = [start.to(INDEX).ir]
        op = vector.LoadOp(
            mlir_type(stored, vector_width), memory.memref, at, alignment=stored.bytes
        )
        return memory.from_storage(Value(op.result, stored, vector_width))
    if alignment * stored.bytes >= _WORD_BYTES or width * stored.bytes < 2 * _WORD_BYTES:
        return memory.load(start, vector_width, alignment)

    raw = kernel.memory(buffer, stored)
    first, last = start & -width, (start + (vector_width - 1)) & -width

    def shifted() -> Value:
        window = [raw.load(first, vector_width, width), raw.load(last, width)]
        skipped = (start - first).to(I32) * stored.bytes
        words = concatenate([part.bitcast(I32) for part in window])
        return skip_bytes(words, skipped, width * stored.bytes)

    if is_inner or buffer.elements.is_multiple_of(width):
        return memory.from_storage(shifted().bitcast(stored))
    words = Variable(constant(0).broadcast(vector_width * stored.bytes // _WORD_BYTES))
    with when(last + width <= kernel.size(buffer.elements, start.dtype), carry=[words]) as inside:
        words.value = shifted()
    with inside.otherwise():
        words.value = raw.load(start, vector_width, alignment).bitcast(I32)
    return memory.from_storage(words.value.bitcast(stored))


def skip_bytes(words: Value, count: Value, limit: int) -> Value:
    """All but `limit` bytes of `words`, from byte `count` on, which is below `limit`.

    Registers cannot be indexed, so each bit of `count` selects between two positions.
    """
    remaining, step = words.vector_width or 1, limit // _WORD_BYTES // 2
    while step:
        remaining -= step
        is_set = (count & step * _WORD_BYTES) != 0
        words = select(is_set, words.slice(step, remaining), words.slice(0, remaining))
        step //= 2
    low, high = words.slice(0, remaining - 1), words.slice(1, remaining - 1)
    return apply("llvm.intr.fshr", I32, high, low, count % _WORD_BYTES * 8)
