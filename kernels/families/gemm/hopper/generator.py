"""The Hopper gemm's kernel.

It is persistent and warp-specialised. The first warpgroup, the producer, fills a ring of stages
with the operands' tiles. The consumers multiply each stage as it arrives (`_main_loop`), release
it, and write the tile through the epilogue.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import mul
from typing import TypeAlias

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import F32, FP8, I1, I32
from ridgeline.ir.sizes import Size, less
from ridgeline.kernels.builder import Kernel, Value, Variable, constant, loop, minimum, when
from ridgeline.kernels.families.gemm.hopper.schedule import (
    HopperSchedule,
    Registers,
    SharedLayout,
    band_height,
    prefetch_steps,
    step_depth,
    unpacked_runs,
)
from ridgeline.kernels.families.gemm.problem import BlockScales, GemmProblem
from ridgeline.kernels.families.gemm.tiling import Tile, Tiling
from ridgeline.kernels.hardware.nvidia import synchronization as sync
from ridgeline.kernels.hardware.nvidia.synchronization import WARP, WARPGROUP, NamedBarrier
from ridgeline.kernels.hardware.nvidia.tensor_map import MAP_BYTES, workgroup_maps
from ridgeline.kernels.hardware.nvidia.wgmma import BLOCK_ROWS
from ridgeline.kernels.tile.addressing import Corner
from ridgeline.kernels.tile.collectives import uniform
from ridgeline.kernels.tile.epilogue import EpilogueTile
from ridgeline.kernels.tile.loaders import AsyncLoader, Multicast, TmaLoader, UnpackingLoader
from ridgeline.kernels.tile.matrices import Source
from ridgeline.kernels.tile.pipeline import Ring, allocate_stages
from ridgeline.kernels.tile.registers import RegisterTile
from ridgeline.kernels.tile.scheduler import TileIteration, persistent_tiles
from ridgeline.kernels.tile.shared import STAGING_SLOT_BYTES, SharedTile
from ridgeline.kernels.tile.warp_store import WarpStore, stores_by_tma
from ridgeline.kernels.tile.warpgroup_products import (
    SharedOperand,
    WarpgroupProduct,
    warpgroup_columns,
    warpgroup_rows,
)

# The operands' maps come first, then the result's, and then those of the operands' edges.
MAPS_PER_WORKGROUP, _RESULT_MAP, _EDGE_MAPS = 5, 2, 3

# Named barriers. Each consumer has one of its own, from `_PING_PONG` on.
_ALL_READY, _CONSUMERS_READY, _PING_PONG = range(3)
_NO_STAGE = -1

_Steps: TypeAlias = Iterator[tuple[Value, Value, Value]]


def cluster_tiling(problem: GemmProblem, schedule: HopperSchedule) -> Tiling:
    """The workgroups of a cluster take their tiles together."""
    rows = schedule.tile_m * schedule.cluster_m
    columns = problem.result_columns(schedule.tile_n) * schedule.cluster_n
    tiling = Tiling(problem, rows, columns, step_depth(problem.dtype))
    return replace(tiling, height=band_height(problem, columns, tiling.band))


class _PairLoader(TmaLoader):
    """Each half of its tile comes from one of the two matrices on the last batch axis."""

    def load(self, into: Value, corner: Corner, done: sync.MBarrier) -> None:
        super().load(into, corner._replace(batch=(*corner.batch, constant(0))), done)

    @property
    def _box_runs(self) -> int:
        return self.tile.runs // 2

    @property
    def _matrices(self) -> int:
        return 2


class HopperGemmKernel:
    def __init__(
        self,
        kernel: Kernel,
        problem: GemmProblem,
        schedule: HopperSchedule,
        sources: tuple[Source, Source],
        maps: Buffer,
        clusters: Size,
    ) -> None:
        self.kernel, self.problem, self.schedule = kernel, problem, schedule
        self.tiling = cluster_tiling(problem, schedule)
        self.layout = layout = SharedLayout.of(problem, schedule, kernel.target)
        self.shared = allocate_stages(layout.allocation_bytes)
        barriers = self.shared + layout.barriers_offset
        self.ring = Ring(self.shared, layout.stage_bytes, layout.stages, barriers)

        self.thread = kernel.thread()
        self.lane = self.thread % WARP
        self.warp = uniform(kernel, kernel.thread() // WARP)
        self.consumer = self.warp // 4 - 1
        self.own_rows = self.consumer % schedule.consumers_per_tile * schedule.consumer_rows

        self.sources, self.clusters = sources, clusters
        self.tiles = [
            SharedTile(rows, self.tiling.depth, problem.dtype.bytes, source.is_k_major)
            for rows, source in zip((schedule.tile_m, schedule.tile_n), sources, strict=True)
        ]
        self.prefetch_steps = min(prefetch_steps(problem, schedule), layout.stages)
        self.computed = unpacked_runs(problem, schedule)
        self.result_columns = problem.result_columns(schedule.tile_n)
        self.tma_loaders: dict[int, TmaLoader] = {}
        # With one tile there is nothing to overlap stores with, and threads finish them sooner.
        by_tma = stores_by_tma(problem.result, self.result_columns)
        by_tma *= less(clusters, self.tiling.count)
        # A map cannot leave out the rows of other groups.
        by_tma *= int(not problem.is_grouped)
        result_map = None
        if schedule.tma:
            own_maps = workgroup_maps(kernel, maps, MAPS_PER_WORKGROUP)
            along_row = Multicast(schedule.cluster_n, schedule.cluster_m, schedule.cluster)
            along_column = Multicast(schedule.cluster_m, 1, schedule.cluster)
            for n, multicast in enumerate((along_row, along_column)):
                parts = sources[n], self.tiles[n], own_maps[n], multicast
                if not (sources[n].matrix.window or n in self.computed):
                    self.tma_loaders[n] = (
                        _PairLoader(kernel, *parts)
                        if n and problem.is_paired
                        else TmaLoader(kernel, *parts, edge_map=own_maps[_EDGE_MAPS + n])
                    )
            result_map = own_maps[_RESULT_MAP] if by_tma != 0 else None
        self.copied = [operand for operand in range(2) if operand not in self.tma_loaders]
        self.registers = Registers.of(schedule, sources, copies=bool(self.copied))
        own_slots = (self.warp - 4) * (layout.slots_per_warp * STAGING_SLOT_BYTES)
        self.store = WarpStore(
            kernel,
            problem.result,
            warpgroup_rows(schedule.consumer_rows, self.own_rows, self.warp, self.lane),
            warpgroup_columns(self.result_columns, self.lane),
            slots=self.shared + layout.slots_offset + own_slots,
            slot_count=layout.slots_per_warp,
            map=result_map,
            by_tma=by_tma * int(schedule.tma),
            spare_registers=self.registers.held // schedule.occupancy - schedule.accumulators,
        )

    def emit(self) -> None:
        with when(self.warp < 4) as is_producer:
            self._produce()
        with is_producer.otherwise():
            self._consume()

    def _produce(self) -> None:
        if self._reallocates_registers:
            sync.dealloc_registers(self.registers.producer)
        if self.copied:
            self._load_by_threads()
            return
        # For each operand, one warp builds the map while another works out the first tile.
        with when(self.warp >= 2) as is_builder:
            for operand in sync.warp_roles(self.warp - 2, 2):
                self.tma_loaders[operand].build_map(self.lane, self._shared_map(operand))
            self._sync_after_setup()
        with is_builder.otherwise():
            for operand in sync.warp_roles(self.warp, 2):
                self._build_edge_map(operand)
                if operand and self.store.map:
                    self.store.build_map(self._shared_map(_RESULT_MAP))
                self._load_by_tma(operand)

    def _load_by_tma(self, operand: int) -> None:
        for tile, steps in self._empty_stages():
            for index, stage, is_prefetched in steps():
                with when(sync.elect()):
                    with when(is_prefetched) as fetched:
                        self.ring.full(stage).arrive()
                    with fetched.otherwise():
                        self._ask_for(operand, tile, index, stage)

    def _load_by_threads(self) -> None:
        """All threads copy a window or unpack. The first warp may ask TMA for the other operand."""
        for operand, tma_loader in self.tma_loaders.items():
            with when(self.warp == 0):
                tma_loader.build_map(self.lane, self._shared_map(operand))
            with when(self.warp == 2):
                self._build_edge_map(operand)
        if self.store.map:
            with when(self.warp == 1):
                self.store.build_map(self._shared_map(_RESULT_MAP))
        if self.computed:
            self._unpack()
            return
        for tile, steps in self._empty_stages():
            loaders = {n: self._thread_loader(n, tile, self.thread, WARPGROUP) for n in self.copied}
            for index, stage, _ in steps():
                self._ask_for_others(tile, index, stage)
                for operand, loader in loaders.items():
                    loader.fill(self._operands(stage)[operand], along_k=index)
                self.ring.full(stage).arrive_after_copies()

    def _unpack(self) -> None:
        # The first loads come before the set-up ends.
        sync.wait_for_earlier_kernels()
        for tile, steps in self._empty_stages():
            loaders = {operand: self._unpacking_loader(operand, tile) for operand in self.computed}
            for loader in loaders.values():
                loader.fetch()
            for index, stage, _ in steps(*(x for each in loaders.values() for x in each.carried)):
                self._ask_for_others(tile, index, stage)
                for operand, loader in loaders.items():
                    into = self._operands(stage)[operand]
                    loader.fill_after_fetching(into, index, has_next=index + 1 < tile.steps)
                self.ring.full(stage).arrive()

    def _ask_for_others(self, tile: Tile, index: Value, stage: Value) -> None:
        for operand in self.tma_loaders:
            with when(self.warp == 0), when(sync.elect()):
                self._ask_for(operand, tile, index, stage)

    def _ask_for(self, operand: int, tile: Tile, index: Value, stage: Value) -> None:
        corner = tile.corners(tile.k + index * self.tiling.depth)[operand]
        self.tma_loaders[operand].load(
            self._operands(stage)[operand], corner, self.ring.full(stage)
        )

    def _consume(self) -> None:
        schedule = self.schedule
        self._start_ring()
        self._sync_after_setup()
        if self._reallocates_registers:
            sync.alloc_registers(self.registers.consumer)
        step, store = Variable(constant(0)), self.store
        for iteration, tile in self._tile_iterations(carry=[step, store.subtiles_sent]):
            is_mine = iteration.number % 2 == self.consumer
            is_mine = is_mine if schedule.ping_pong else constant(1, I1)
            if may_idle := tile.group and schedule.consumers_per_tile > 1:
                is_mine = tile.row + self.own_rows < tile.group.stop
            with when(is_mine, carry=[store.subtiles_sent]) as has_work:
                subtiles = store.begin(self.tiling.epilogue(self.kernel, tile))
                self._wait_for_other_consumer(iteration)
                signal = partial(self._signal_other_consumer, iteration)
                product = self._main_loop(tile, step.value, when_issued=signal)
                store.finish(subtiles, *product.split(store.columns))
            if may_idle:
                with has_work.otherwise():
                    self._pass_over(tile, step.value)
            step.value += tile.steps
        store.drain()

    def _pass_over(self, tile: Tile, first: Value) -> None:
        """A consumer whose rows lie beyond the group's end leaves the tensor cores to the other."""
        state = self.ring.state(first)
        for _ in loop(0, tile.steps, carry=state.variables, rolled=True):
            stage = state.wait_full()
            # A warp that fell a whole ring behind would mistake the barrier's phase.
            NamedBarrier(_PING_PONG + self.consumer, WARPGROUP).arrive_and_wait()
            self._release(stage)
            state.advance()

    def _main_loop(self, tile: Tile, first: Value, when_issued: Callable[[], None]) -> RegisterTile:
        """Over K. One group of wgmmas stays in flight, so a stage is released a step late."""
        problem, rows = self.problem, self.store.rows
        columns = warpgroup_columns(self.schedule.tile_n, self.lane)
        total = WarpgroupProduct.onto(RegisterTile.zeros(rows, columns, problem.accumulator_dtype))
        a, b = (
            SharedOperand.at(start, shared, problem.dtype, shared.depth)
            for start, shared in zip(self._operands(constant(0)), self.tiles, strict=True)
        )
        a = a.moved(self.own_rows // BLOCK_ROWS, a.tile.start(BLOCK_ROWS, 0))
        state, previous = self.ring.state(first), Variable(constant(_NO_STAGE))
        carry = [*total.variables, *state.variables, previous]
        for step in loop(first, first + tile.steps, carry=carry):
            stage = state.wait_full()
            with when(self._is_copied_by_threads(step)):
                sync.fence_for_async_reads()
            operands = (each.moved(stage, self.ring.stage_bytes) for each in (a, b))
            if scales := problem.block_scales:
                term = WarpgroupProduct(rows, columns).add(*operands)
                by = self._scales(scales, tile, step - first)
                total.add_scaled(term.wait(pending=0), by)
            elif problem.dtype in FP8:
                # The fp8 units keep few bits of a long sum, so each step is added in true f32.
                term = WarpgroupProduct(rows, columns).add(*operands).wait(pending=0)
                for ours, theirs in zip(total.variables, term.variables, strict=True):
                    ours.value += theirs.value
            else:
                total.add(*operands).wait(pending=1)
            self._release(previous.value)
            previous.value = stage
            state.advance()
        when_issued()
        total.wait(pending=0)
        self._release(previous.value)
        # Or ptxas may put the release after the epilogue, and the next tile's loads wait for that.
        sync.fence_scheduling()
        return total.result

    def _scales(self, scales: BlockScales, tile: Tile, index: Value) -> RegisterTile:
        """Of a step's sum. They are read while the step is multiplied."""
        kernel, s = self.kernel, self.schedule
        block = (tile.k + index * self.tiling.depth) // kernel.size(scales.depth, I32)
        corner = (block, *tile.batch), tile.row, tile.column
        points = EpilogueTile(kernel, scales.scaling, *corner, s.tile_m, s.tile_n)
        blank = RegisterTile.zeros(self.store.rows, self.store.columns, F32)
        factors = zip(*(points.evaluate(step, blank).vectors for step in scales.steps), strict=True)
        return RegisterTile(blank.rows, blank.columns, [reduce(mul, row) for row in factors])

    def _sync_after_setup(self) -> None:
        """Each warp comes here once. Afterwards the maps and the ring are ready for all."""
        sync.wait_for_earlier_kernels()
        sync.let_next_kernel_start()
        NamedBarrier(_ALL_READY, (1 + self.schedule.consumers) * WARPGROUP).arrive_and_wait()
        if self.schedule.cluster > 1:
            sync.sync_cluster()

    def _build_edge_map(self, operand: int) -> None:
        self.tma_loaders[operand].build_edge_map(self.lane, self._shared_map(_EDGE_MAPS + operand))

    def _shared_map(self, number: int) -> Value:
        return self.shared + self.layout.maps_offset + number * MAP_BYTES

    def _start_ring(self) -> None:
        """While the maps are built, the idle consumers prefetch the first stages by `cp.async`."""
        schedule = self.schedule
        thread, threads = self.thread - WARPGROUP, schedule.consumers * WARPGROUP
        producers = len(self.tma_loaders) + (WARPGROUP if self.copied else 0)
        with when(self.warp == 4), when(sync.elect()):
            self.ring.initialize(producers, schedule.consumers_per_tile * schedule.cluster)
        if self.prefetch_steps:
            tile = self._tile(self._own_cluster)
            sync.wait_for_earlier_kernels()
            NamedBarrier(_CONSUMERS_READY, threads).arrive_and_wait()
            loaders = {n: self._thread_loader(n, tile, thread, threads) for n in range(2)}
            for step in loop(0, self._prefetch_steps_in(tile)):
                for operand, loader in loaders.items():
                    loader.fill(self._operands(step)[operand], along_k=step)
                self.ring.full(step).hold_for_copies()

    def _prefetch_steps_in(self, first_tile: Tile) -> Value:
        return minimum(first_tile.steps, self.prefetch_steps)

    def _is_copied_by_threads(self, step: Value) -> Value:
        if not self.prefetch_steps:
            return constant(bool(self.copied), I1)
        return step < self._prefetch_steps_in(self._tile(self._own_cluster))

    def _thread_loader(self, operand: int, tile: Tile, thread: Value, threads: int) -> AsyncLoader:
        source, shared = self.sources[operand], self.tiles[operand]
        corner, piece_bytes = tile.corners(tile.k)[operand], source.alignment_bytes
        return AsyncLoader(self.kernel, source, shared, piece_bytes, thread, threads, corner)

    def _unpacking_loader(self, operand: int, tile: Tile) -> UnpackingLoader:
        source, run = self.sources[operand], self.computed[operand]
        assert run is not None
        share = self.thread, WARPGROUP, tile.corners(tile.k)[operand]
        piece_bytes = run * source.element_bytes
        return UnpackingLoader(self.kernel, source, self.tiles[operand], piece_bytes, *share)

    def _empty_stages(self) -> Iterator[tuple[Tile, Callable[..., _Steps]]]:
        """Each tile, and its steps as their stages come free: which, where, and whether by threads.

        The steps take what else their loop is to carry. The first tile is worked out before the
        setup barrier, which hides its divisions.
        """
        step, state = Variable(constant(0)), self.ring.state(constant(0))

        def steps(iteration: TileIteration, tile: Tile, *carry: Variable) -> _Steps:
            with when(iteration.number == 0):
                self._sync_after_setup()
            for index in loop(0, tile.steps, carry=[step, *state.variables, *carry]):
                yield index, state.wait_empty(), self._is_copied_by_threads(step.value)
                step.value += 1
                state.advance()

        for iteration, tile in self._tile_iterations(carry=[step, *state.variables]):
            yield tile, partial(steps, iteration, tile)
        if isinstance(tiles := self.tiling.exact_count(self.kernel), Value):
            with when(tiles <= self._own_cluster):
                self._sync_after_setup()
        if self.schedule.cluster > 1 or self.copied:
            # The neighbour's consumers release these stages, and copies need their thread.
            for _ in loop(0, self.ring.stages, carry=state.variables, rolled=True):
                state.wait_empty()
                state.advance()

    def _tile_iterations(self, carry: Sequence[Variable]) -> Iterator[tuple[TileIteration, Tile]]:
        if self.problem.choice:
            sync.wait_for_earlier_kernels()
        tiles, own = self.tiling.exact_count(self.kernel), self._own_cluster
        for iteration in persistent_tiles(self.kernel, tiles, self.clusters, own, carry):
            yield iteration, self._tile(iteration.tile)

    def _tile(self, number: Value) -> Tile:
        """This workgroup's part of a cluster's tile."""
        s, rank = self.schedule, self.kernel.workgroup() % self.schedule.cluster
        tile = self.tiling.tile(self.kernel, number)
        return tile.moved(rank % s.cluster_m * s.tile_m, rank // s.cluster_m * self.result_columns)

    def _wait_for_other_consumer(self, iteration: TileIteration) -> None:
        """A consumer that ran a whole ring ahead of the other would mistake a barrier's phase."""
        if self.schedule.ping_pong:
            with when(iteration.number > 0):
                NamedBarrier(_PING_PONG + iteration.number % 2, 2 * WARPGROUP).arrive_and_wait()

    def _signal_other_consumer(self, iteration: TileIteration) -> None:
        if self.schedule.ping_pong:
            with when(iteration.has_next):
                NamedBarrier(_PING_PONG + (iteration.number + 1) % 2, 2 * WARPGROUP).arrive()

    def _release(self, stage: Value) -> None:
        """One thread arrives for the warpgroup, in each workgroup that fills the stage."""
        cluster, rank = self.schedule.cluster, self.thread % WARPGROUP
        with when((stage != _NO_STAGE) & (rank < cluster)):
            if cluster == 1:
                self.ring.empty(stage).arrive()
            else:
                self.ring.empty(stage).arrive_in(rank)

    def _operands(self, stage: Value) -> tuple[Value, Value]:
        """Where the stage's tiles of A and B lie."""
        start = self.ring.start(stage)
        return start, start + self.tiles[0].bytes

    @property
    def _own_cluster(self) -> Value:
        return self.kernel.workgroup() // self.schedule.cluster

    @property
    def _reallocates_registers(self) -> bool:
        """Three warpgroups start with 168 registers a thread, which large tiles outgrow."""
        return self.schedule.consumers == 2
