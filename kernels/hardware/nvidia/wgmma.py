"""The warpgroup matrix instruction, which runs asynchronously on blocks of 64 rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ridgeline.ir.dtypes import F32, I32, I64, DType
from ridgeline.kernels.builder import Value
from ridgeline.kernels.hardware.nvidia.ptx import MATRIX_TYPES, ptx

BLOCK_ROWS = 64
DEPTH_BYTES = 32

_DESCRIPTOR_SWIZZLE = {128: 1, 64: 2, 32: 3}


def descriptor(address: Value, row_bytes: int, slab_bytes: int, is_k_major: bool) -> Value:
    """Of a swizzled tile in shared memory. It counts 16 bytes, and steps by plain addition."""
    next_slab, next_eight_rows = 16 if is_k_major else slab_bytes, 8 * row_bytes
    fields = next_slab >> 4 << 16 | next_eight_rows >> 4 << 32
    return ((address & 0x3FFFF) >> 4).to(I64) | fields | _DESCRIPTOR_SWIZZLE[row_bytes] << 62


class Term(NamedTuple):
    """One instruction, for a `block` of rows. `a` is a descriptor, or a vector of four words."""

    block: int
    a: Value
    b: Value


@dataclass(frozen=True)
class Wgmma:
    dtype: DType
    columns: int
    a_is_k_major: bool
    b_is_k_major: bool

    def start(self, terms: Sequence[Term], accumulators: Sequence[Value] | None) -> list[Value]:
        """Starts summing `terms`, as one group for `wait_for_products`. None starts from zero.

        It is one piece of PTX because LLVM would move register copies in between separate ones,
        and ptxas then serialises the instructions.
        """
        length, begun = self.columns // 2, set[int]()
        lines, operands = ["wgmma.fence.sync.aligned;"], list[Value]()

        def spelled(operand: Value) -> str:
            words = operand.elements()
            names = ", ".join(f"{{{len(operands) + at}}}" for at in range(len(words)))
            operands.extend(words)
            return f"{{{{{names}}}}}" if operand.vector_width else names

        for block, a, b in terms:
            registers = ", ".join(f"${block * length + v}" for v in range(length))
            flags = self._flags(a, adds=accumulators is not None or block in begun)
            lines.append(
                f"{self._mnemonic} {{{{{registers}}}}}, {spelled(a)}, {spelled(b)}, {flags};"
            )
            begun.add(block)
        text = " ".join([*lines, "wgmma.commit_group.sync.aligned;"])
        if accumulators is not None:
            return ptx(text, *operands, updates=accumulators)
        return ptx(
            text, *operands, results=[F32 if self.dtype.is_float else I32] * length * len(begun)
        )

    @property
    def _mnemonic(self) -> str:
        shape = f"m{BLOCK_ROWS}n{self.columns}k{DEPTH_BYTES // self.dtype.bytes}"
        inputs, result = MATRIX_TYPES[self.dtype], "f32" if self.dtype.is_float else "s32"
        return f"wgmma.mma_async.sync.aligned.{shape}.{result}.{inputs}.{inputs}"

    def _flags(self, a: Value, adds: bool) -> str:
        """Then for floats both scales; then for 16-bit types a transpose for each descriptor."""
        scales = [1, 1] if self.dtype.is_float else []
        majors = [self.b_is_k_major] if a.vector_width else [self.a_is_k_major, self.b_is_k_major]
        transposes = [not is_k_major for is_k_major in majors if self.dtype.bits == 16]
        return ", ".join(str(int(flag)) for flag in (adds, *scales, *transposes))


def wait_for_products(pending: int, accumulators: Sequence[Value]) -> list[Value]:
    """Waits for all but the last `pending` groups. Until then their registers hold garbage."""
    return ptx(f"wgmma.wait_group.sync.aligned {pending};", updates=accumulators)
