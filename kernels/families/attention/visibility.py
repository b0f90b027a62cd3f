"""Which keys a tile's queries can see, as far as the band and the number of keys tell."""

from __future__ import annotations

from dataclasses import dataclass

from ridgeline.ir.dtypes import I1, I32
from ridgeline.kernels.builder import Kernel, Value, constant, maximum, minimum
from ridgeline.kernels.families.attention.schedule import Tiling


@dataclass(frozen=True)
class Queries:
    """From `first` to `last`."""

    kernel: Kernel
    tiling: Tiling
    first: Value
    last: Value

    @staticmethod
    def of(kernel: Kernel, tiling: Tiling, query_tile: Value) -> Queries:
        first = query_tile * tiling.tile_queries
        end = minimum(first + tiling.tile_queries, kernel.size(tiling.problem.queries, I32))
        return Queries(kernel, tiling, first, end - 1)

    def begin(self, query: Value) -> Value:
        """The first key that `query` sees. It may be negative."""
        low = self.tiling.problem.scores.band.low
        return constant(0) if low is None else query + self.kernel.size(low, I32)

    def end(self, query: Value) -> Value:
        """One past the last key that `query` sees. It may be negative."""
        keys, high = self.kernel.size(self.tiling.keys, I32), self.tiling.problem.scores.band.high
        return keys if high is None else minimum(keys, query + self.kernel.size(high + 1, I32))

    def blocks(self) -> tuple[Value, Value]:
        """The range of those in which some query sees a key."""
        begin, end = maximum(self.begin(self.first), 0), maximum(self.end(self.last), 0)
        return begin // self.tiling.schedule.tile_n, end.ceil_div(self.tiling.schedule.tile_n)

    def all_see(self, key: Value, count: int) -> Value:
        """Whether every query sees all `count` keys from `key` on."""
        has_begun = constant(1, I1)
        if self.tiling.problem.scores.band.low is not None:
            has_begun = key >= self.begin(self.last)
        return has_begun & (key + count <= self.end(self.first))
