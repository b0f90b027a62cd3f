"""Scans a mask, and lists for each tile of queries the blocks of keys that can carry weight.

The heads share the lists, and so do all layers with the same mask, since IREE merges their scans.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ridgeline.ir import sizes
from ridgeline.ir.dispatch import Buffer, Shape, row_major_strides
from ridgeline.ir.dtypes import I32, I64
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    add_all,
    concatenate,
    constant,
    loop,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.kernel import coordinates, flat_grid, flat_workgroup
from ridgeline.kernels.families.attention.problem import Band, Mask
from ridgeline.kernels.families.attention.schedule import BLOCK_LISTS, Tiling
from ridgeline.kernels.families.attention.visibility import Queries
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.hardware.nvidia.synchronization import cluster_barrier, gather_in_cluster
from ridgeline.kernels.tile.collectives import (
    State,
    reduce_lanes,
    reduce_tree,
    workgroup_scan,
    workgroup_total,
)
from ridgeline.kernels.tile.epilogue import EpilogueTile
from ridgeline.kernels.tile.matrices import Epilogue
from ridgeline.targets.gpus import Target

_THREADS = 1024
_WIDEST_RUN = 16
_RUNS_AT_ONCE = 4
# A cluster shares a list that covers at least so many of the mask's points.
_CLUSTER, _CLUSTER_POINTS = 8, 2**16

# What a block's points may hold: a score that is not the plain one, not -inf, and not faint either.
_CHANGED, _SEEN, _WEIGHTY = 1, 2, 4


@dataclass(frozen=True)
class BlockLists:
    """A list is its length, and then for each block twice its number, plus 1 if it is masked."""

    tiling: Tiling

    @property
    def mask(self) -> Mask:
        assert self.tiling.problem.scores.mask is not None
        return self.tiling.problem.scores.mask

    @cached_property
    def shape(self) -> Shape:
        """The problem's batch and its tiles of queries, or 1 where they all have the same list."""
        problem, varies = self.tiling.problem, self.mask.expression.varies
        batch = (extent if varies(at) else sizes.size(1) for at, extent in enumerate(problem.batch))
        by_query = varies(-2) or problem.scores.band != Band()
        return (*batch, self.tiling.query_tiles if by_query else sizes.size(1))

    @cached_property
    def buffer(self) -> Buffer:
        return scratch_buffer(BLOCK_LISTS, I32, sizes.product(self.shape) * self._pitch)

    def start(self, kernel: Kernel, batch: Sequence[Value], query_tile: Value) -> Value:
        point = (*batch[: len(self.shape) - 1], query_tile)
        axes = zip(point, self.shape, row_major_strides(self.shape), strict=True)
        return add_all([at * kernel.size(by * self._pitch) for at, n, by in axes if n != 1], I64)

    def length(self, kernel: Kernel, start: Value) -> Value:
        return kernel.memory(self.buffer).load(start)

    def entry(self, kernel: Kernel, start: Value, place: Value) -> tuple[Value, Value]:
        """A block's number, and whether it is masked. Past the list's end they are garbage."""
        last = kernel.size(self.tiling.blocks, I32)
        entry = kernel.memory(self.buffer).load(start + minimum(place + 1, last))
        return entry >> 1, entry & 1 != 0

    def launch(self, target: Target) -> Launch:
        count, cluster = sizes.product(self.shape), self._cluster(target)
        grid = flat_grid(count * cluster, target)

        def body(kernel: Kernel) -> None:
            number = flat_workgroup(kernel, grid, I32) // cluster
            with when(number < kernel.size(count, I32)):
                _Scan(kernel, self, number).emit(cluster)

        reads, when_needed = self.mask.expression.read_buffers, sizes.less(0, self.tiling.tiles)
        return Launch(body, reads, (self.buffer,), _THREADS, grid, "scan", when_needed, cluster)

    @property
    def rows(self) -> int:
        """Those of the mask that one list covers."""
        by_query, tiling = self.mask.expression.varies(-2), self.tiling
        return min(tiling.tile_queries, tiling.problem.queries.high) if by_query else 1

    def _cluster(self, target: Target) -> int:
        """The workgroups that share a list. Few long ones would keep few compute units busy."""
        are_few = sizes.product(self.shape).high * _CLUSTER <= target.compute_units // 2
        is_long = self.rows * self.tiling.keys.low >= _CLUSTER_POINTS
        return _CLUSTER if target.has_clusters and are_few and is_long else 1

    @property
    def _pitch(self) -> sizes.Size:
        return self.tiling.blocks + 1


class _Scan:
    """One list. Up to a wave of `lanes` takes each block, `along` of them side by side in a row."""

    def __init__(self, kernel: Kernel, lists: BlockLists, number: Value) -> None:
        self.kernel, self.lists, self.tiling = kernel, lists, lists.tiling
        *self.batch, query_tile = coordinates(kernel, number, lists.shape)
        self.start = lists.start(kernel, self.batch, query_tile)
        self.queries = Queries.of(kernel, self.tiling, query_tile)

        self.rows, keys = lists.rows, self.tiling.schedule.tile_n
        self.width = self._points(constant(0)).widest_run(_WIDEST_RUN)
        # With few rows a lane takes two runs of each, to have enough loads in flight.
        runs = keys // self.width // (2 if self.rows < _RUNS_AT_ONCE else 1)
        self.along = min(max(runs, 1), kernel.target.wave_size)
        down = (self.rows - 1) // _RUNS_AT_ONCE
        self.lanes = min(self.along << down.bit_length(), kernel.target.wave_size)

    def emit(self, cluster: int) -> None:
        """The workgroups of a `cluster` share out the blocks, and the first lists them."""
        kernel, memory = self.kernel, self.kernel.memory(self.lists.buffer)
        thread, (begin, end) = kernel.thread(), self.queries.blocks()
        anchors, rank = Variable(constant(0)), kernel.workgroup() % cluster
        step = _THREADS // self.lanes
        for first in loop(begin + rank * step, end, cluster * step, carry=[anchors], rolled=True):
            block = first + thread // self.lanes
            with when(
                first + thread // kernel.target.wave_size * self._per_wave < end, carry=[anchors]
            ):
                contents, has_anchor = self._survey(minimum(block, end - 1))
                anchors.value |= has_anchor
                with when((thread % self.lanes == 0) & (block < end)):
                    memory.store(self.start + 1 + (block - begin), contents)

        found = workgroup_total(kernel, _THREADS, anchors.value)
        if cluster > 1:
            cluster_barrier()  # All have started.
            (by_rank,) = gather_in_cluster(kernel, [found], cluster)
            found = add_all(by_rank.load(0, cluster).elements())
        with when(rank == 0):
            # Beside an anchor, a faint key has no weight.
            self._compact(begin, end, select(found > 0, _WEIGHTY, _SEEN))

    def _compact(self, begin: Value, end: Value, needed: Value) -> None:
        """Replaces the blocks' contents by the list of those that hold what is `needed`."""
        kernel, memory = self.kernel, self.kernel.memory(self.lists.buffer)
        thread, length = kernel.thread(), Variable(constant(0))
        for first in loop(0, end - begin, _THREADS, carry=[length], rolled=True):
            place = first + thread
            contents = memory.load(self.start + 1 + minimum(place, end - begin - 1))
            is_kept = (place < end - begin) & (contents & needed != 0)
            before, kept = workgroup_scan(kernel, _THREADS, is_kept.to(I32))
            with when(is_kept):
                entry = 2 * (begin + place) + (contents & _CHANGED)
                memory.store(self.start + 1 + length.value + before, entry)
            length.value += kept
        with when(thread == 0):
            memory.store(self.start, length.value)

    def _survey(self, block: Value) -> tuple[Value, Value]:
        """What the block holds, and 1 if it has an anchor: a key that all queries see unchanged."""
        kernel, keys = self.kernel, self.tiling.schedule.tile_n
        lane = kernel.thread() % self.lanes
        starts = [
            lane % self.along * self.width + at for at in range(0, keys, self.along * self.width)
        ]
        by_key = self._contents(self._points(block), lane // self.along, starts).elements()
        offsets = [start + at for start in starts for at in range(self.width)]
        spoilt = [
            select(self.queries.all_see(block * keys + offset, 1), each & _CHANGED, 1) << bit
            for bit, (offset, each) in enumerate(zip(offsets, by_key, strict=True))
        ]
        state = [reduce_tree(operator.or_, terms) for terms in (by_key, spoilt)]
        contents, no_anchors = reduce_lanes(kernel, _either, state, self.along, self.lanes)
        (contents,) = reduce_lanes(kernel, _either, [contents], 1, self.along)
        return contents, (no_anchors != (1 << len(by_key)) - 1).to(I32)

    def _contents(self, points: EpilogueTile, own_row: Value, starts: Sequence[Value]) -> Value:
        """For each of this lane's keys, over its rows."""
        mask, apart = self.lists.mask, self.lanes // self.along
        at_once = min(_RUNS_AT_ONCE, -(-self.rows // apart))
        found = Variable(constant(0).broadcast(len(starts) * self.width))
        for first in loop(0, self.rows, apart * at_once, carry=[found], rolled=True):
            for ahead in range(at_once):
                row, parts = minimum(first + ahead * apart + own_row, self.rows - 1), []
                for run in (points.run(row, start, self.width) for start in starts):
                    changed = select(run.value(mask.is_faint), _SEEN, _SEEN | _WEIGHTY)
                    changed = select(run.value(mask.hides), 0, changed) | _CHANGED
                    contents = select(run.value(mask.is_neutral), _SEEN | _WEIGHTY, changed)
                    parts.append(contents.broadcast(self.width) if self.width > 1 else contents)
                found.value |= concatenate(parts)
        return found.value

    def _points(self, block: Value) -> EpilogueTile:
        """Those of the group's first head, which stands for all."""
        problem, keys = self.tiling.problem, self.tiling.schedule.tile_n
        batch = (*problem.batch, sizes.size(problem.group))
        matrices = Epilogue(self.lists.mask.expression, batch, (problem.queries,), (problem.keys,))
        corner = (*self.batch, constant(0)), self.queries.first, block * keys
        return EpilogueTile(self.kernel, matrices, *corner, self.tiling.tile_queries, keys)

    @property
    def _per_wave(self) -> int:
        return self.kernel.target.wave_size // self.lanes


def _either(ours: State, theirs: State) -> State:
    return [a | b for a, b in zip(ours, theirs, strict=True)]
