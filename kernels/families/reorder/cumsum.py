"""The running sum, in two launches so that no workgroup ever waits for another.

The first sums each chunk. The second adds up the chunks before its own, and scans that.
"""

from dataclasses import dataclass

from ridgeline.ir import sizes
from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import I64
from ridgeline.ir.sizes import Size
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    add_all,
    constant,
    from_elements,
    loop,
    minimum,
    when,
)
from ridgeline.kernels.families.family import Launch, scratch_buffer
from ridgeline.kernels.families.reorder.problem import CumsumProblem
from ridgeline.kernels.families.reorder.schedule import VECTOR_BYTES, CumsumSchedule
from ridgeline.kernels.tile.collectives import (
    across_waves,
    wave_scan,
    workgroup_total,
)
from ridgeline.targets.gpus import Target

# One workgroup scans this many tiles in less time than a second launch takes.
_TILES_IN_ONE_LAUNCH = 3
_CHUNKS_PER_UNIT = 4


@dataclass(frozen=True)
class Cumsum:
    problem: CumsumProblem
    schedule: CumsumSchedule
    target: Target

    @property
    def chunks(self) -> Size:
        return self.problem.result.elements.ceil_div(self._chunk)

    def launches(self) -> list[Launch]:
        """Nothing needs the sum of the last chunk, which is the only ragged one."""
        source, result, threads = self.problem.source, self.problem.result, self.schedule.threads
        if self.chunks.high <= 1:
            return [Launch(self._scan, (source,), (result,), threads, (self.chunks,))]
        return [
            Launch(self._sum, (source,), (self._sums,), threads, (self.chunks - 1,), role="sum"),
            Launch(
                self._scan, (source, self._sums), (result,), threads, (self.chunks,), role="scan"
            ),
        ]

    @property
    def _vector_width(self) -> int:
        return VECTOR_BYTES // self.problem.source.dtype.bytes

    @property
    def _tile(self) -> int:
        return self.schedule.threads * self.schedule.unroll * self._vector_width

    @property
    def _most_chunks(self) -> int:
        return self.target.compute_units * _CHUNKS_PER_UNIT

    @property
    def _chunk(self) -> Size:
        tiles = self.problem.result.elements.ceil_div(self._tile)
        is_short = sizes.less(tiles, _TILES_IN_ONE_LAUNCH + 1)
        return (
            sizes.maximum(tiles.ceil_div(self._most_chunks), is_short * _TILES_IN_ONE_LAUNCH)
            * self._tile
        )

    @property
    def _sums(self) -> Buffer:
        return scratch_buffer(0, self.problem.source.dtype, self._most_chunks)

    def _sum(self, kernel: Kernel) -> None:
        """Goes backwards, so that what the scan reads first is still in the cache."""
        source, chunk = kernel.memory(self.problem.source), kernel.size(self._chunk)
        last_tile = (kernel.workgroup().to(I64) + 1) * chunk - self._tile
        total = Variable(constant(0, source.dtype).broadcast(self._vector_width))
        for done in loop(0, chunk, self._tile, carry=[total]):
            for position in self._positions(kernel, last_tile - done):
                total.value += source.load(position, self._vector_width)
        whole = workgroup_total(kernel, self.schedule.threads, add_all(total.value.elements()))
        with when(kernel.thread() == 0):
            kernel.memory(self._sums).store(kernel.workgroup(), whole)

    def _scan(self, kernel: Kernel) -> None:
        source, result = kernel.memory(self.problem.source), kernel.memory(self.problem.result)
        count, width = kernel.size(self.problem.source.elements), self._vector_width
        chunk = kernel.size(self._chunk)
        start = kernel.workgroup().to(I64) * chunk
        carried = Variable(self._before_chunk(kernel))
        for tile in loop(start, minimum(start + chunk, count + 1), self._tile, carry=[carried]):
            positions = self._positions(kernel, tile)
            vectors = [Variable(constant(0, source.dtype).broadcast(width)) for _ in positions]
            for position, vector in zip(positions, vectors, strict=True):
                with when(position + width <= count, carry=[vector]):
                    vector.value = source.load(position, width)

            in_wave, prefixes = constant(0, source.dtype), []
            for vector in vectors:
                *within, own = _running_sums(vector.value)
                through = wave_scan(kernel, own)
                prefixes.append(from_elements(within) + (in_wave + through - own))
                in_wave += kernel.shuffle(through, "idx", self.target.wave_size - 1)
            before_wave, in_tile = across_waves(kernel, self.schedule.threads, in_wave)

            for position, prefix in zip(positions, prefixes, strict=True):
                sums = prefix + (carried.value + before_wave)
                with when(position + width <= count) as whole:
                    result.store(position, sums)
                with whole.otherwise(), when(position <= count):
                    self._finish(kernel, position, sums[0])
            carried.value += in_tile

    def _finish(self, kernel: Kernel, start: Value, before: Value) -> None:
        """The entries that fill no vector, and the total."""
        source, result = kernel.memory(self.problem.source), kernel.memory(self.problem.result)
        count, total = kernel.size(self.problem.source.elements), Variable(before)
        for position in loop(start, count, carry=[total], rolled=True):
            result.store(position, total.value)
            total.value += source.load(position)
        result.store(count, total.value)

    def _before_chunk(self, kernel: Kernel) -> Value:
        total = Variable(constant(0, self.problem.source.dtype))
        if self.chunks.high <= 1:
            return total.value
        for chunk in loop(
            kernel.thread(), kernel.workgroup(), self.schedule.threads, carry=[total]
        ):
            total.value += kernel.memory(self._sums).load(chunk)
        return workgroup_total(kernel, self.schedule.threads, total.value)

    def _positions(self, kernel: Kernel, tile: Value) -> list[Value]:
        """Each wave takes a contiguous run, in which a thread's vectors are a wave apart."""
        wave, unroll, thread = self.target.wave_size, self.schedule.unroll, kernel.thread()
        first = tile + (thread // wave * wave * unroll + thread % wave) * self._vector_width
        return [first + step * wave * self._vector_width for step in range(unroll)]


def _running_sums(vector: Value) -> list[Value]:
    sums = [constant(0, vector.dtype)]
    for element in vector.elements():
        sums.append(sums[-1] + element)
    return sums
