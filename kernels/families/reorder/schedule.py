"""How reorders and running sums are divided among threads."""

from dataclasses import dataclass
from functools import reduce

from ridgeline.formats.picks import setting
from ridgeline.ir.dtypes import DType, dtype
from ridgeline.ir.sizes import Size, less, maximum, minimum
from ridgeline.kernels.families.reorder.problem import ReorderProblem
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES, Target

_LARGEST_NARROW_SIZE = 2**31 // 3 * 2
_TINY_SEGMENT = 16


@dataclass(frozen=True)
class ReorderSchedule:
    """A workgroup copies about `tile_bytes` at most, with `unroll` vectors a thread in flight.

    Where segments are short, a thread has `element_unroll` elements in flight instead. A workgroup
    can list `entries` segments, of which a thread reads `lookups` at a time. `index_bits` may be 32
    only at sizes where `Tiling.fits_32_bits`.
    """

    threads: int = setting("threads")
    unroll: int = setting("unroll", 4)
    element_unroll: int = setting("element_unroll", 8)
    entries: int = setting("entries", 256)
    lookups: int = setting("lookups", 1)
    tile_bytes: int = setting("tile_bytes", 262144)
    occupancy: int = setting("occupancy", 0)
    index_bits: int = setting("index_bits", 64)


@dataclass(frozen=True)
class CumsumSchedule:
    """A workgroup scans up to `unroll` vectors a thread at a time."""

    threads: int = setting("threads")
    unroll: int = setting("unroll", 4)


@dataclass(frozen=True)
class Tiling:
    """Cuts the result into tiles of equal cost. A segment costs `segment_cost` plus its elements.

    So a huge segment is shared among many tiles, and no tile has more than `capacity` tiny ones.
    """

    problem: ReorderProblem
    schedule: ReorderSchedule
    target: Target

    @property
    def vector_width(self) -> int:
        return WIDEST_ACCESS_BYTES // self.problem.source.dtype.bytes

    @property
    def index_type(self) -> DType:
        return dtype(f"i{self.schedule.index_bits}")

    @property
    def fits_32_bits(self) -> Size:
        """A third of the range is kept for the spare tiles of the last stripes."""
        problem = self.problem
        costs = problem.result.elements + self.segment_cost * (problem.segments + 1)
        sizes = [
            costs,
            problem.slots,
            problem.row_width,
            problem.source.shape[0],
            problem.result.shape[0],
        ]
        sizes += [buffer.elements for buffer in problem.inputs]
        return less(reduce(maximum, sizes), _LARGEST_NARROW_SIZE)

    @property
    def slack(self) -> int:
        """The search may stop this many segments short of a tile's first."""
        return self.schedule.entries // 8

    @property
    def capacity(self) -> int:
        return self.schedule.entries - self.slack

    @property
    def resident_workgroups(self) -> int:
        per_unit = (
            self.schedule.occupancy or self.target.max_threads_per_unit // self.schedule.threads
        )
        return self.target.compute_units * per_unit

    @property
    def is_crowded(self) -> Size:
        """Whether the segments are tiny, and too many for one round of workgroups to list."""
        segments = self.problem.segments
        is_tiny = less(self.problem.result.elements, _TINY_SEGMENT * segments)
        return is_tiny * less(self._entries_per_round, segments + segments // 4)

    @property
    def segment_cost(self) -> Size:
        """Whole vectors, and so many that the tiles fill the chip a whole number of times.

        Workgroups that start together also search together, while memory idles, so the fewer
        rounds the better. Segments' costs take at most four fifths of a round.
        """
        elements, segments = self.problem.result.elements, self.problem.segments + 2
        most_vectors = self.schedule.tile_bytes // self.capacity // WIDEST_ACCESS_BYTES
        largest = max(most_vectors, 1) * self.vector_width
        per_round = self._entries_per_round
        rounds = (segments + maximum(elements // largest, segments // 4)) // per_round + 1
        room = maximum(rounds * per_round - segments, 1)
        return maximum(elements.ceil_div(room * self.vector_width), 1) * self.vector_width

    @property
    def tiles(self) -> Size:
        """One more segment holds whatever the result has after the last real one."""
        units = self.problem.result.elements.ceil_div(self.segment_cost) + self.problem.segments + 1
        return units.ceil_div(self.capacity)

    @property
    def stripes(self) -> Size:
        """Workgroups go round-robin over the tables, so those that run together read neighbours."""
        return maximum(
            minimum(minimum(self.problem.tables, self._most_stripes), self.tiles // 8), 1
        )

    @property
    def tiles_per_stripe(self) -> Size:
        return self.tiles.ceil_div(self.stripes)

    @property
    def _entries_per_round(self) -> int:
        return (self.resident_workgroups - self._most_stripes) * self.capacity

    @property
    def _most_stripes(self) -> int:
        """Each may end in a spare tile."""
        return self.resident_workgroups // 24
