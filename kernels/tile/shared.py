"""Where a tile's elements lie in shared memory. TMA, wgmma, `ldmatrix` and threads agree on it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES

if TYPE_CHECKING:
    from ridgeline.kernels.builder import Value

T = TypeVar("T")

VECTOR_BYTES = WIDEST_ACCESS_BYTES
# One pass over all the banks.
LINE_BYTES = 128
# The swizzle repeats after eight lines, so a tile that the hardware reads starts on this boundary.
TILE_ALIGNMENT = 8 * LINE_BYTES

# What an allocation of such tiles takes beside them: to reach that boundary, and as much again for
# barriers and the copies of tensor maps.
OVERHEAD_BYTES = 2 * TILE_ALIGNMENT
# A warp's results leave through slots of this size.
STAGING_ROWS = 16
STAGING_SLOT_BYTES = STAGING_ROWS * LINE_BYTES


@dataclass(frozen=True)
class SharedTile:
    """`rows` by `depth` of K. A run is a row where it `is_k_major`, and else all rows at one K.

    Eight neighbouring runs must lie in different banks. If it `is_swizzled`, the runs are cut into
    slabs of up to a line, in which each run's 16-byte vectors are permuted. Otherwise each run is
    followed by 16 spare bytes.
    """

    rows: int
    depth: int
    element_bytes: int
    is_k_major: bool = True
    is_swizzled: bool = True

    def by_runs(self, row: T, k: T) -> tuple[T, T]:
        """From (row, K) to (along a run, across the runs), and back."""
        return (k, row) if self.is_k_major else (row, k)

    @property
    def runs(self) -> int:
        return self.by_runs(self.rows, self.depth)[1]

    @property
    def pitch_bytes(self) -> int:
        """From one run to the next."""
        if self.is_swizzled:
            return math.gcd(self._run_bytes, LINE_BYTES)
        return self._run_bytes + VECTOR_BYTES

    @property
    def slabs(self) -> int:
        return math.ceil(self._run_bytes / self.pitch_bytes)

    @property
    def slab_bytes(self) -> int:
        return self.runs * self.pitch_bytes

    @property
    def bytes(self) -> int:
        return self.slabs * self.slab_bytes

    def start(self, row: int, k: int) -> int:
        """The offset of an element before the swizzle, which is what the hardware is told."""
        along, run = self.by_runs(row, k)
        slab, byte = divmod(along * self.element_bytes, self.pitch_bytes)
        return slab * self.slab_bytes + run * self.pitch_bytes + byte

    def offset(self, own: tuple[Value, Value], row: int = 0, k: int = 0) -> Value:
        """The byte that is `row` and `k` further on than a thread's `own` row and K."""
        pitch, (along, run) = self.pitch_bytes, self.by_runs(*own)
        if not self.is_swizzled:
            return run * pitch + along * self.element_bytes + self.start(row, k)
        # Whole periods are added last, so that they become the instruction's immediate.
        more_along, more_runs = self.by_runs(row, k)
        near_along, near_runs = more_along % (pitch // self.element_bytes), more_runs % 8
        byte, line = (along + near_along) * self.element_bytes, (run + near_runs) * pitch
        slab, byte = (
            (byte // pitch * self.slab_bytes, byte % pitch) if self.slabs > 1 else (0, byte)
        )
        swizzle = line // LINE_BYTES % (pitch // VECTOR_BYTES) * VECTOR_BYTES
        periods = self.start(*self.by_runs(more_along - near_along, more_runs - near_runs))
        return line + (byte ^ swizzle) + slab + periods

    @property
    def _run_bytes(self) -> int:
        return self.by_runs(self.rows, self.depth)[0] * self.element_bytes
