"""Attention on Hopper, after FlashAttention-3.

It is persistent and warp-specialised. The first warpgroup has a warp for each of Q, K and V, which
fills that operand's ring by TMA. Each other warpgroup attends to its share of a tile's rows.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import F32
from ridgeline.ir.sizes import Size, minimum
from ridgeline.kernels.builder import Kernel, Value, Variable, constant, loop, when
from ridgeline.kernels.families.attention.footprints import HopperFootprint
from ridgeline.kernels.families.attention.results import finish, start
from ridgeline.kernels.families.attention.schedule import Tiling, padded
from ridgeline.kernels.families.attention.softmax import OnlineSoftmax, rescale, score
from ridgeline.kernels.families.attention.tiles import Tile
from ridgeline.kernels.hardware.matrix_cores import WGMMA_PART
from ridgeline.kernels.hardware.nvidia import synchronization as sync
from ridgeline.kernels.hardware.nvidia.synchronization import WARP, WARPGROUP, NamedBarrier
from ridgeline.kernels.hardware.nvidia.tensor_map import MAP_BYTES, workgroup_maps
from ridgeline.kernels.tile.addressing import Corner
from ridgeline.kernels.tile.collectives import uniform
from ridgeline.kernels.tile.epilogue import EpilogueTile
from ridgeline.kernels.tile.loaders import TmaLoader
from ridgeline.kernels.tile.matrices import Source
from ridgeline.kernels.tile.pipeline import PipelineState, Ring, allocate_stages
from ridgeline.kernels.tile.registers import RegisterOperand, RegisterTile
from ridgeline.kernels.tile.scheduler import persistent_tiles
from ridgeline.kernels.tile.shared import STAGING_SLOT_BYTES
from ridgeline.kernels.tile.warp_store import WarpStore, stores_by_tma
from ridgeline.kernels.tile.warpgroup_products import (
    SharedOperand,
    WarpgroupProduct,
    warpgroup_columns,
    warpgroup_rows,
)

MAPS_PER_WORKGROUP = 4
_Q, _K = 0, 1

# Named barriers. In ping-pong, each consumer waits at one of its own.
_ALL_READY, _PING_PONG = 1, 2
_RING_BARRIERS_BYTES = 128


def workgroups(tiling: Tiling) -> Size:
    return minimum(tiling.tiles, tiling.workers)


@dataclass(frozen=True)
class _Stream:
    """One operand's way through shared memory, as the warp that holds `state` sees it."""

    loader: TmaLoader
    state: PipelineState
    operand: SharedOperand

    def load(self, corner: Corner) -> None:
        ring, stage = self.state.ring, self.state.wait_empty()
        with when(sync.elect()):
            self.loader.load(ring.start(stage), corner, ring.full(stage))
        self.state.advance()

    def acquire(self) -> SharedOperand:
        return self.operand.moved(self.state.wait_full(), self.state.ring.stage_bytes)

    def release(self) -> None:
        """Once its product has been waited for. One thread arrives for the warpgroup."""
        with when(self.loader.kernel.thread() % WARPGROUP == 0):
            self.state.ring.empty(self.state.stage.value).arrive()
        self.state.advance()


class HopperAttentionKernel:
    def __init__(
        self, kernel: Kernel, footprint: HopperFootprint, sources: Sequence[Source], maps: Buffer
    ) -> None:
        self.kernel, self.footprint, self.tiling = kernel, footprint, footprint.tiling
        problem, schedule = self.tiling.problem, self.tiling.schedule
        self.warp, self.lane = uniform(kernel, kernel.thread() // WARP), kernel.thread() % WARP
        self.consumer = self.warp // 4 - 1
        *self.maps, result_map = workgroup_maps(kernel, maps, MAPS_PER_WORKGROUP)

        free = allocate_stages(footprint.shared_bytes)
        self.barriers = free + footprint.barriers_offset
        streams, depths = [], (padded(problem.depth), padded(problem.depth), schedule.tile_n)
        for at, (tile, stages) in enumerate(zip(footprint.tiles, footprint.stages, strict=True)):
            ring = Ring(free, tile.bytes, stages, self.barriers + at * _RING_BARRIERS_BYTES)
            is_stacked = at == _Q and self.tiling.pack > 1 and problem.queries != 1
            loader = TmaLoader(
                kernel,
                sources[at],
                tile,
                self.maps[at],
                is_stacked=is_stacked,
                is_streamed=at == _Q,
            )
            operand = SharedOperand.at(free, tile, problem.dtype, depths[at])
            streams.append(_Stream(loader, ring.state(constant(0)), operand))
            free += ring.bytes
        self.q, self.k, self.v = self.streams = streams

        rows, width = footprint.consumer_rows, padded(problem.width)
        self.rows = warpgroup_rows(rows, self.consumer * rows, self.warp, self.lane)
        self.keys = warpgroup_columns(schedule.tile_n, self.lane)
        is_staged = footprint.slots_per_warp > 0 and self.tiling.splits.low <= 1
        by_tma = stores_by_tma(self.tiling.result, width) * int(is_staged)
        self.store = WarpStore(
            kernel,
            self.tiling.result,
            self.rows,
            warpgroup_columns(width, self.lane),
            slots=free + (self.warp - 4) * (footprint.slots_per_warp * STAGING_SLOT_BYTES),
            slot_count=footprint.slots_per_warp,
            map=result_map if by_tma != 0 else None,
            by_tma=by_tma,
            spare_registers=0,
        )

    def emit(self) -> None:
        with when(self.warp < 4) as is_producer:
            self._produce()
        with is_producer.otherwise():
            self._consume()

    def _attend(self, tile: Tile) -> tuple[OnlineSoftmax, RegisterTile]:
        """While a block's softmax runs, the last block's weights multiply its values."""
        k, v, softmax = self.k, self.v, OnlineSoftmax(self.kernel, self.rows)
        q = self.q.acquire()
        q = q.moved(self.consumer, q.tile.start(self.footprint.consumer_rows, 0))

        block = tile.block(0)
        products = WarpgroupProduct(self.rows, self.keys).add(q, k.acquire()).wait(pending=0)
        k.release()
        weights = self._as_operand(softmax.update(score(tile, block, products.result))[0])
        accumulators = RegisterTile.zeros(self.rows, self.store.columns, F32)

        carry = [*softmax.variables, *accumulators.variables, *weights.variables]
        carry += [*k.state.variables, *v.state.variables]
        for step in loop(1, tile.steps, carry=carry, rolled=True):
            block, keys = tile.block(step), k.acquire()
            with self._ping_pong():
                products = WarpgroupProduct(self.rows, self.keys).add(q, keys)
                weighted = WarpgroupProduct.onto(accumulators).add(weights, v.acquire())
            products.wait(pending=1)
            k.release()
            next_weights, shrink = softmax.update(score(tile, block, products.result))
            weighted.wait(pending=0)
            v.release()
            accumulators.assign(rescale(weighted.result, shrink))
            weights.assign(self._as_operand(next_weights))

        self.q.release()
        weighted = WarpgroupProduct.onto(accumulators).add(weights, v.acquire()).wait(pending=0)
        v.release()
        return softmax, weighted.result

    def _consume(self) -> None:
        if registers := self.footprint.consumer_registers:
            sync.alloc_registers(registers)
        start(self.kernel, self.tiling)
        self._all_ready.arrive_and_wait()
        with when(self.consumer == self.footprint.consumers - 1):
            self._signal_next_consumer()
        sent = [self.store.subtiles_sent]
        for tile in self._tiles(self.streams, carry=sent):
            finish(tile, *self._attend(tile), self._store, carry=sent)
        with when(self.consumer == 0):
            self._wait_for_previous_consumer()
        self.store.drain()

    def _store(self, points: EpilogueTile, result: RegisterTile) -> None:
        self.store.finish(self.store.begin(points), result)

    def _produce(self) -> None:
        if self.footprint.consumer_registers:
            sync.dealloc_registers(self.footprint.producer_registers)
        for number in sync.warp_roles(self.warp, MAPS_PER_WORKGROUP):
            shared_map = self.barriers + (MAPS_PER_WORKGROUP + number) * MAP_BYTES
            if number < len(self.streams):
                self._feed(number, shared_map)
            else:
                if self.store.map:
                    self.store.build_map(shared_map)
                self._all_ready.arrive()

    def _feed(self, operand: int, shared_map: Value) -> None:
        stream = self.streams[operand]
        stream = replace(stream, state=stream.state.ring.state(constant(0)))
        with when(sync.elect()):
            stream.state.ring.initialize(producers=1, consumers=self.footprint.consumers)
        stream.loader.build_map(self.lane, shared_map)
        self._all_ready.arrive()
        zero = constant(0)
        for tile in self._tiles([stream]):
            if operand == _Q:
                query = tile.queries.first
                is_packed = self.tiling.pack > 1
                stream.load(Corner((*tile.batch, query), zero if is_packed else query, zero))
                continue
            for step in loop(0, tile.steps, carry=stream.state.variables, rolled=True):
                key = tile.block(step).key
                stream.load(Corner(tile.batch, *((key, zero) if operand == _K else (zero, key))))

    def _tiles(self, streams: Sequence[_Stream], carry: Sequence[Variable] = ()) -> Iterator[Tile]:
        kernel, tiling = self.kernel, self.tiling
        carry = [*carry, *(each for stream in streams for each in stream.state.variables)]
        workers = tiling.tiles, workgroups(tiling), kernel.workgroup()
        for iteration in persistent_tiles(kernel, *workers, carry, to_and_fro=tiling.is_triangular):
            yield Tile.numbered(kernel, tiling, iteration.tile)

    def _as_operand(self, weights: RegisterTile) -> RegisterOperand:
        return weights.as_operand(WGMMA_PART, self.tiling.problem.dtype, self.kernel.target)

    @contextmanager
    def _ping_pong(self) -> Iterator[None]:
        """The consumers start their products in turn, so one's softmax hides under another's."""
        self._wait_for_previous_consumer()
        yield
        self._signal_next_consumer()

    def _wait_for_previous_consumer(self) -> None:
        if self.tiling.schedule.ping_pong:
            NamedBarrier(_PING_PONG + self.consumer, 2 * WARPGROUP).arrive_and_wait()

    def _signal_next_consumer(self) -> None:
        if self.tiling.schedule.ping_pong:
            following = (self.consumer + 1) % self.footprint.consumers
            NamedBarrier(_PING_PONG + following, 2 * WARPGROUP).arrive()

    @property
    def _all_ready(self) -> NamedBarrier:
        return NamedBarrier(_ALL_READY, self.footprint.threads)
