"""Attention's schedules, and how one cuts a problem into tiles of queries and blocks of keys."""

from dataclasses import dataclass
from functools import cached_property

from ridgeline.formats.picks import setting
from ridgeline.ir.dispatch import Shape
from ridgeline.ir.sizes import Size, maximum, minimum, product, size
from ridgeline.kernels.expression.steps import Expression, Layout
from ridgeline.kernels.families.attention.problem import FIRST_FREE_SCRATCH, AttentionProblem
from ridgeline.kernels.tile.matrices import Epilogue
from ridgeline.kernels.tile.shared import SharedTile

REPACKED_Q, REPACKED_K, REPACKED_V, MAPS, BLOCK_LISTS, PARTIALS, STATISTICS = range(
    FIRST_FREE_SCRATCH, FIRST_FREE_SCRATCH + 7
)

# One instruction's worth of a 16-bit K.
SLICE = 16


@dataclass(frozen=True)
class AttentionSchedule:
    """A workgroup takes `tile_m` rows, `wave_rows` to a wave, against blocks of `tile_n` keys.

    If it `packs_group`, a row is a query of one of the heads that share their keys, which fills a
    tile from few queries. If it `scans_mask`, an earlier launch lists the blocks that the mask lets
    through. Where the tiles are too few for `split_rounds` rounds of the GPU's workgroups, their
    keys are split until they are enough. `stages` and `ping_pong` are for Hopper.
    """

    tile_m: int = setting("tile_m")
    tile_n: int = setting("tile_n")
    wave_rows: int = setting("wave_rows", 16)
    stages: int = setting("stages", 2)
    ping_pong: bool = setting("ping_pong", False)
    packs_group: bool = setting("packs_group", False)
    scans_mask: bool = setting("scans_mask", False)
    split_rounds: int = setting("split_rounds", 0)

    @property
    def waves(self) -> int:
        """Those that multiply."""
        return self.tile_m // self.wave_rows

    def shared_tiles(
        self, problem: AttentionProblem, k_is_k_major: bool, *, is_swizzled: bool
    ) -> tuple[SharedTile, SharedTile]:
        """Of a block of K and of V."""
        p, keys = problem, self.tile_n
        return (
            SharedTile(keys, stored(p.depth), p.dtype.bytes, k_is_k_major, is_swizzled),
            SharedTile(stored(p.width), keys, p.dtype.bytes, p.v.is_k_major, is_swizzled),
        )

    def why_illegal(self, problem: AttentionProblem) -> str | None:
        """By the rules that both kernels share."""
        s, mask = self, problem.scores.mask
        if min(s.tile_m, s.tile_n, s.wave_rows, s.stages) < 1 or s.split_rounds < 0:
            return "every count is at least 1"
        rules = {
            "waves share out a tile in 16s": s.wave_rows % 16 == s.tile_m % s.wave_rows == 0,
            "a block has up to 256 keys, in 16s": s.tile_n <= 256 and s.tile_n % SLICE == 0,
            "a packed group has several heads, which fit in a tile": (
                not s.packs_group or 1 < problem.group <= s.tile_m
            ),
            "a mask is scanned in blocks of a power of two": (
                not s.scans_mask or (mask is not None and s.tile_n.bit_count() == 1)
            ),
        }
        return next((rule for rule, holds in rules.items() if not holds), None)


def padded(count: int, multiple: int = SLICE) -> int:
    return count + -count % multiple


def stored(head_size: int) -> int:
    """In shared memory. Slabs of under 64 bytes would load slowly."""
    return padded(head_size, 32)


@dataclass(frozen=True)
class Tiling:
    """`workers` workgroups run at once. A tile lies in one of the `batch` of matrices of `rows`."""

    problem: AttentionProblem
    schedule: AttentionSchedule
    workers: int

    @property
    def pack(self) -> int:
        """The rows of one query."""
        return self.problem.group if self.schedule.packs_group else 1

    @property
    def batch(self) -> Shape:
        return (*self.problem.batch, size(self.problem.group // self.pack))

    @property
    def rows(self) -> Shape:
        return (self.problem.queries, *([size(self.pack)] if self.pack > 1 else []))

    @property
    def tile_queries(self) -> int:
        return self.schedule.tile_m // self.pack

    @cached_property
    def query_tiles(self) -> Size:
        return self.problem.queries.ceil_div(self.tile_queries)

    @cached_property
    def keys(self) -> Size:
        """Those that some query can see. No others are read."""
        p, high = self.problem, self.problem.scores.band.high
        return p.keys if high is None else minimum(p.keys, maximum(p.queries + high, 0))

    @cached_property
    def blocks(self) -> Size:
        return self.keys.ceil_div(self.schedule.tile_n)

    @cached_property
    def whole_tiles(self) -> Size:
        return product(self.batch) * self.query_tiles

    @cached_property
    def splits(self) -> Size:
        wanted = size(self.schedule.split_rounds * self.workers) // maximum(self.whole_tiles, 1)
        # A tall tile's partial is worth writing only after a few blocks.
        least = 1 if self.schedule.tile_m <= 64 else 4
        return maximum(minimum(wanted, self.blocks // least), 1)

    @cached_property
    def tiles(self) -> Size:
        return self.whole_tiles * self.splits

    @property
    def is_triangular(self) -> bool:
        """Whether later queries are likely to see more keys, as most masks by query have it."""
        band, mask = self.problem.scores.band, self.problem.scores.mask
        by_query = mask is not None and mask.expression.varies(-2)
        return band.high is not None or (by_query and self.schedule.scans_mask)

    @property
    def result(self) -> Epilogue:
        return self.over_rows(self.problem.epilogue, size(self.problem.width))

    def over_rows(self, expression: Expression, columns: Size) -> Epilogue:
        """`expression` has the axes of the problem's epilogue, but `columns` last."""
        return Epilogue(expression.with_layouts(self.by_rows), self.batch, self.rows, (columns,))

    def by_rows(self, layout: Layout) -> Layout:
        *batch, head, query, column = layout.strides
        rows = (size(0), query, head) if self.pack > 1 else (head, query)
        return Layout(layout.offset, (*batch, *rows, column))
