"""Matrix instructions as data: which lane of a wave holds which element."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ridgeline.ir.dtypes import BF16, F8E4M3, F8E5M2, F16, F32, FP8, I8, DType


@dataclass(frozen=True)
class LaneLayout:
    """Which positions along one side of a matrix each lane holds.

    A lane starts at the sum of the `weights` of its number's set bits, lowest bit first, and holds
    the positions at these `offsets` from there.
    """

    weights: tuple[int, ...]
    offsets: tuple[int, ...] = (0,)

    @property
    def extent(self) -> int:
        return sum(self.weights) + max(self.offsets) + 1

    @property
    def run(self) -> int:
        """A lane's positions come in aligned runs of so many neighbours."""
        starts = (at for at in self.offsets if at - 1 not in self.offsets)
        return math.gcd(len(self.offsets), *starts, *self.weights)

    def repeated(self, count: int, interleave: int = 1) -> "LaneLayout":
        """`count` blocks side by side. Each `interleave` of them take turns, one position each."""
        offsets = (
            self.place(block, at, interleave) for block in range(count) for at in self.offsets
        )
        return LaneLayout(tuple(w * interleave for w in self.weights), tuple(sorted(offsets)))

    def place(self, block: int, position: int, interleave: int = 1) -> int:
        """Where `repeated` puts a position of one of its blocks."""
        group, member = divmod(block, interleave)
        return (group * self.extent + position) * interleave + member


@dataclass(frozen=True)
class Instruction:
    """`accumulators[m, n] += a[m, k] * b[n, k]` on one block.

    A lane's accumulators are in row-major order. Its operands are runs of `run` neighbours along K,
    which `k` counts: for each of its runs, one for each of its rows. The hardware gets the operands
    of one that `is_transposed` the other way round.
    """

    kind: Literal["mma.sync", "mfma", "fma"]
    dtype: DType
    a_rows: LaneLayout
    b_rows: LaneLayout
    k: LaneLayout
    run: int
    c_rows: LaneLayout
    c_columns: LaneLayout
    is_transposed: bool = False

    @property
    def m(self) -> int:
        return self.a_rows.extent

    @property
    def n(self) -> int:
        return self.b_rows.extent

    @property
    def depth(self) -> int:
        return self.k.extent * self.run


def _mma_sync(dtype: DType) -> Instruction:
    """m16n8, by 32 bytes of K. Each four lanes share a row."""
    by_quad = (0, 0, 1, 2, 4)
    rows = LaneLayout(by_quad, (0, 8))
    k, columns = LaneLayout((1, 2), (0, 4)), LaneLayout((2, 4), (0, 1))
    return Instruction(
        "mma.sync", dtype, rows, LaneLayout(by_quad), k, 4 // dtype.bytes, rows, columns
    )


def _mfma(dtype: DType, depth: int) -> Instruction:
    """16x16, which draws less power than 32x32. Each sixteen lanes share a run of K."""
    side, k = LaneLayout((1, 2, 4, 8)), LaneLayout((0, 0, 0, 0, 1, 2))
    c_rows = LaneLayout((0, 0, 0, 0, 4, 8), (0, 1, 2, 3))
    return Instruction("mfma", dtype, side, side, k, depth // 4, c_rows, side)


# Each warp of a wgmma has 16 of its 64 rows, laid out as those of `mma.sync` are.
WGMMA_PART = _mma_sync(F16)

# One `fma` in each lane is an outer product of 4 by 8. Shared memory serves a 16-byte load at twice
# the rate where lanes 1 or 2 apart read the same address, so each side ignores one of those bits.
_FMA_ROWS, _FMA_COLUMNS = LaneLayout((1, 0, 0, 0, 2)), LaneLayout((0, 1, 2, 4))
FMA = Instruction("fma", F32, _FMA_ROWS, _FMA_COLUMNS, LaneLayout(()), 1, _FMA_ROWS, _FMA_COLUMNS)

# An f32 operand of a matrix core is read as TF32.
_AMPERE = tuple(map(_mma_sync, (F16, BF16, I8, F32)))
_ADA = (*_AMPERE, *map(_mma_sync, (F8E4M3, F8E5M2)))

MATRIX_CORES = {
    "sm_80": _AMPERE,
    "sm_86": _AMPERE,
    "sm_89": _ADA,
    "sm_90a": _AMPERE,
    "sm_100": _ADA,
    "sm_120": _ADA,
    "gfx90a": (_mfma(F16, 16), _mfma(BF16, 16), _mfma(I8, 16)),
    "gfx942": (_mfma(F16, 16), _mfma(BF16, 16), _mfma(I8, 32)),
    "gfx950": (_mfma(F16, 32), _mfma(BF16, 32), _mfma(I8, 64)),
}

# The formats of 8-bit floats that a chip has instructions for. CDNA 3 has two of its own.
_OCP = frozenset({F8E4M3, F8E5M2})
_FP8_FORMATS = {
    **dict.fromkeys(("sm_89", "sm_90a", "sm_100", "sm_120", "gfx950"), _OCP),
    "gfx942": FP8 - _OCP,
}


def missing_fp8(arch: str) -> frozenset[DType]:
    return FP8.difference(_FP8_FORMATS.get(arch, ()))


def chained_instruction(arch: str, dtype: DType) -> Instruction | None:
    """One whose accumulators lie as its operand A does, so that a product can feed the next."""
    if (plain := matrix_instruction(arch, dtype)) is None or plain.kind == "mma.sync":
        return plain
    square = _mfma(dtype, 16)
    return replace(square, c_rows=square.c_columns, c_columns=square.c_rows, is_transposed=True)


def matrix_instruction(arch: str, dtype: DType) -> Instruction | None:
    return next((each for each in MATRIX_CORES.get(arch, ()) if each.dtype == dtype), None)
