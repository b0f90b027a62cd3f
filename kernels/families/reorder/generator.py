"""The reorder kernel. Workgroups share out the result, and not the segments.

Every store that lies within one segment is an aligned vector, wherever its source is. The few
elements at each end of a segment are copied one by one, and so is a tile of short segments.
"""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce

from ridgeline.ir.dtypes import I32, I64, DType, dtype
from ridgeline.ir.sizes import less
from ridgeline.kernels.builder import (
    Kernel,
    Memory,
    Value,
    Variable,
    apply,
    concatenate,
    constant,
    from_elements,
    loop,
    maximum,
    minimum,
    select,
    when,
)
from ridgeline.kernels.builder.kernel import flat_grid, flat_workgroup
from ridgeline.kernels.builder.unaligned import load_unaligned, skip_bytes
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.families.reorder.problem import ReorderProblem
from ridgeline.kernels.families.reorder.schedule import Tiling
from ridgeline.kernels.families.reorder.segments import Piece, Segment, Tile, clamp
from ridgeline.kernels.hardware.nvidia.ptx import store_bypassing_l1
from ridgeline.targets.gpus import CACHE_LINE_BYTES, WIDEST_ACCESS_BYTES

# Below this mean number of elements in a piece, its ends cost more than its vectors save.
_SHORT_PIECE = 64

# In a shorter list, most waves have a vector that wraps around, and would take both paths.
_WIDE_CYCLE_VECTORS = 256

_VECTOR_WORDS = WIDEST_ACCESS_BYTES // 4


def balanced_launch(tiling: Tiling) -> Launch:
    problem = tiling.problem
    narrow_sizes = problem.sizes if tiling.index_type == I32 else ()
    return Launch(
        partial(_reorder, tiling),
        reads=problem.inputs,
        writes=(problem.result,),
        threads=tiling.schedule.threads,
        grid=flat_grid(tiling.stripes * tiling.tiles_per_stripe, tiling.target),
        when=less(0, problem.result.elements),
        occupancy=tiling.schedule.occupancy or None,
        host_sizes=(tiling.segment_cost, tiling.stripes, tiling.tiles_per_stripe, *narrow_sizes),
    )


def _reorder(tiling: Tiling, kernel: Kernel) -> None:
    grid = flat_grid(tiling.stripes * tiling.tiles_per_stripe, tiling.target)
    workgroup = flat_workgroup(kernel, grid, I32)
    stripes, per_stripe = (kernel.size(n, I32) for n in (tiling.stripes, tiling.tiles_per_stripe))
    # A grid may have spare workgroups, which must not take a tile a second time.
    with when(workgroup < stripes * per_stripe):
        tile = Tile(kernel, tiling, workgroup % stripes * per_stripe + workgroup // stripes)
        reader = Cyclic if tiling.problem.broadcast else Straight
        source = reader(kernel, tiling.problem, tile.origin)
        _Copy(kernel, tiling, tile, source, *tile.list_pieces(source.cut)).emit()


@dataclass(frozen=True)
class _Copy:
    """Of a tile's pieces, from entry `first` to entry `last`."""

    kernel: Kernel
    tiling: Tiling
    tile: Tile
    source: Source
    first: Value
    last: Value

    def emit(self) -> None:
        begin, end = self._extent()
        with when(end - begin < (self.last - self.first) * _SHORT_PIECE) as short:
            for pieces, positions in self._runs(1, self.tiling.schedule.element_unroll):
                places = zip(pieces, positions, strict=True)
                self._elements([(piece, at, piece.holds(at)) for piece, at in places])
        with short.otherwise():
            # The ends go first, so that other waves' vectors hide their latency.
            if not self.tiling.problem.row_width.is_multiple_of(self.tiling.vector_width):
                self._ends()
            self._vectors()

    @property
    def _result(self) -> Memory:
        return self.kernel.memory(self.tiling.problem.result, bits_of(self.tiling.problem))

    def _extent(self) -> tuple[Value, Value]:
        return self.tile.piece(self.first).begin, self.tile.piece(self.last).end

    def _vectors(self) -> None:
        width = self.tiling.vector_width
        for pieces, positions in self._runs(width, self.tiling.schedule.unroll):
            vectors = self.source.vectors(pieces, positions)
            for piece, position, vector in zip(pieces, positions, vectors, strict=True):
                with when(piece.holds(position, width)):
                    self._store(self.tile.origin + position, vector)

    def _store(self, index: Value, words: Value) -> None:
        result = self._result
        if self.tiling.problem.broadcast and self.kernel.target.backend == "cuda":
            # A plain store would push the repeated lists out of L1.
            store_bypassing_l1(result.address(index), words)
        else:
            result.store(index, words.bitcast(result.dtype))

    def _ends(self) -> None:
        """A piece gets a thread for each element that it can have in a vector that it cuts."""
        threads, width = self.tiling.schedule.threads, self.tiling.vector_width
        # The last waves have the fewest runs of vectors.
        per_piece, rank = width - 1, threads - 1 - self.kernel.thread()
        for job in loop(
            self.first * per_piece + rank, (self.last + 1) * per_piece, threads, rolled=True
        ):
            piece, within = self.tile.piece(job // per_piece), job % per_piece
            head, tail = piece.begin & -width, piece.end & -width
            early, late = head + 1 + within, tail + within
            is_early = piece.holds(early) & (head < piece.begin) & (head < tail)
            self._elements([(piece, early, is_early), (piece, late, piece.holds(late))])

    def _elements(self, places: list[tuple[Piece, Value, Value]]) -> None:
        """A place is a piece, a position, and whether to copy the element there."""
        elements = [self.source.element(*place) for place in places]
        for (_, position, is_wanted), element in zip(places, elements, strict=True):
            with when(is_wanted):
                self._result.store(self.tile.origin + position, element)

    def _runs(self, width: int, unroll: int) -> Iterator[tuple[list[Piece], list[Value]]]:
        """Loops over a wave's runs of the tile, and gives a thread's pieces and positions in each.

        Each pair of lanes first finds the entries at the two ends of one run. That leaves only the
        few between them to be searched for each position.
        """
        kernel, tile, wave = self.kernel, self.tile, self.kernel.target.wave_size
        run, stride = wave * unroll * width, self.tiling.schedule.threads * unroll * width
        (begin, end), lane = self._extent(), kernel.thread() % wave
        begin -= (tile.origin.to(I32) + begin) & (CACHE_LINE_BYTES // self._result.dtype.bytes - 1)
        begin += kernel.thread() // wave * run
        for base in loop(begin, end, wave // 2 * stride, rolled=True):
            edge = base + lane // 2 * stride + lane % 2 * (run - 1)
            (bound,) = tile.entries_at([edge], self.first, self.last)
            for iteration in loop(
                0, minimum((end - base).ceil_div(stride), wave // 2), rolled=True
            ):
                low, high = (
                    kernel.shuffle(bound, "idx", 2 * iteration + side) for side in range(2)
                )
                start = base + iteration * stride + lane * width
                positions = [start + step * wave * width for step in range(unroll)]
                yield list(map(tile.piece, tile.entries_at(positions, low, high))), positions


def bits_of(problem: ReorderProblem) -> DType:
    """Elements are only moved, so they travel as integers."""
    return dtype(f"i{8 * problem.source.dtype.bytes}")


class Source(ABC):
    """Reads a piece's elements. Positions count from `origin`, and vectors are four words."""

    def __init__(self, kernel: Kernel, problem: ReorderProblem, origin: Value) -> None:
        self._kernel, self._problem, self._origin = kernel, problem, origin
        self._bits = bits_of(problem)
        self._vector_width = WIDEST_ACCESS_BYTES // self._bits.bytes
        self._memory = kernel.memory(problem.source, self._bits)
        self._size = kernel.size(problem.source.elements, origin.dtype)
        # NVIDIA's wide loads must be aligned. Whole words are best loaded one by one, which takes
        # half the registers that shifting does.
        self._is_by_element = (
            kernel.target.backend == "cuda" and self._vector_width <= _VECTOR_WORDS
        )

    @abstractmethod
    def cut(self, segment: Segment, begin: Value, end: Value) -> Piece:
        """The piece between two positions. What it cannot cover is copied here and now."""

    @abstractmethod
    def vectors(self, pieces: Sequence[Piece], positions: Sequence[Value]) -> list[Value]:
        """The vector at each position, if its piece holds all of it."""

    @abstractmethod
    def _index(self, piece: Piece, position: Value) -> Value: ...

    def element(self, piece: Piece, position: Value, is_wanted: Value) -> Value:
        element = Variable(constant(0, self._bits))
        with when(is_wanted & (piece.source >= 0), carry=[element]):
            element.value = self._memory.load(self._index(piece, position))
        return element.value


class Straight(Source):
    """On NVIDIA, a vector of narrow elements is cut out of the two that it straddles."""

    @property
    def _is_shifted(self) -> bool:
        is_aligned = self._problem.row_width.is_multiple_of(self._vector_width)
        return self._kernel.target.backend == "cuda" and not (is_aligned or self._is_by_element)

    def cut(self, segment: Segment, begin: Value, end: Value) -> Piece:
        source = segment.source + (self._origin + begin - segment.start)
        is_padding = segment.length == 0

        def end_within(limit: Value) -> Value:
            reach = begin + clamp(limit - source, 0, end - begin).to(I32)
            return select(is_padding, end, reach)

        wide_end = end_within(self._size)
        if self._is_shifted:
            # The source's last few elements are in no aligned vector.
            whole_end, wide_end = wide_end, end_within(self._size & -self._vector_width)
            result = self._kernel.memory(self._problem.result, self._bits)
            for position in loop(wide_end, whole_end, rolled=True):
                result.store(
                    self._origin + position, self._memory.load(source + (position - begin))
                )
        return Piece(begin, wide_end, select(is_padding, -1, source))

    def vectors(self, pieces: Sequence[Piece], positions: Sequence[Value]) -> list[Value]:
        places = list(zip(pieces, positions, strict=True))
        # All the loads go out before the first is waited for.
        windows = [self._window(*place) for place in places]
        if not self._is_shifted:
            return windows
        skipped = [self._index(*place).to(I32) & (self._vector_width - 1) for place in places]
        return [
            skip_bytes(window, count * self._bits.bytes, WIDEST_ACCESS_BYTES)
            for window, count in zip(windows, skipped, strict=True)
        ]

    def _window(self, piece: Piece, position: Value) -> Value:
        index, width = self._index(piece, position), self._vector_width

        def straddled() -> Value:
            ends = (index, index + (width - 1))
            return concatenate([self._memory.load(i & -width, width).bitcast(I32) for i in ends])

        def direct() -> Value:
            alignment = width if self._problem.row_width.is_multiple_of(width) else 1
            return load_unaligned(self._kernel, self._problem.source, index, width, alignment)

        if self._is_shifted:
            return self._if_held(piece, position, 2 * _VECTOR_WORDS, straddled)
        return self._if_held(piece, position, _VECTOR_WORDS, direct)

    def _if_held(
        self, piece: Piece, position: Value, words: int, load: Callable[[], Value]
    ) -> Value:
        loaded = Variable(constant(0).broadcast(words))
        with when(piece.holds(position, self._vector_width) & (piece.source >= 0), carry=[loaded]):
            loaded.value = load().bitcast(I32)
        return loaded.value

    def _index(self, piece: Piece, position: Value) -> Value:
        return piece.source + (position - piece.begin)


class Cyclic(Source):
    """A piece's `cycle` is the list's length, its reciprocal, and the phase at position 0."""

    def cut(self, segment: Segment, begin: Value, end: Value) -> Piece:
        period = maximum(segment.length, 1)
        phase = maximum(self._origin + begin - segment.start, 0) - begin
        source = select(segment.length == 0, -1, segment.source)
        return Piece(begin, end, source, (period, constant(-1, period.dtype) // period, phase))

    def vectors(self, pieces: Sequence[Piece], positions: Sequence[Value]) -> list[Value]:
        """All the loads go out together. Any position has a phase, so none needs a guard."""
        width = self._vector_width
        places = [(p, *self._phase(p, at)) for p, at in zip(pieces, positions, strict=True)]
        if self._is_by_element:
            gathered = [self._gather_or_zeros(*place) for place in places]
            return [from_elements(elements).bitcast(I32) for elements in gathered]
        is_wide = reduce(
            operator.and_,
            [
                (period >= _WIDE_CYCLE_VECTORS * width) & (phase + 2 * width <= period)
                for _, period, phase in places
            ],
        )
        vectors = [Variable(constant(0).broadcast(_VECTOR_WORDS)) for _ in places]
        with when(is_wide, carry=vectors) as wide:
            for vector, (piece, _, phase) in zip(vectors, places, strict=True):
                vector.value = self._wide(piece.source + phase)
        with wide.otherwise(), when(self._size > 0, carry=vectors):
            gathered = [self._gather(*place) for place in places]
            for vector, piece, elements in zip(vectors, pieces, gathered, strict=True):
                vector.value = select(piece.source >= 0, from_elements(elements).bitcast(I32), 0)
        return [vector.value for vector in vectors]

    def _gather(self, piece: Piece, period: Value, phase: Value) -> list[Value]:
        source, elements = maximum(piece.source, 0), []
        for _ in range(self._vector_width):
            elements.append(self._memory.load(source + phase))
            phase = select(phase + 1 == period, 0, phase + 1)
        return elements

    def _gather_or_zeros(self, piece: Piece, period: Value, phase: Value) -> list[Value]:
        elements = [Variable(constant(0, self._bits)) for _ in range(self._vector_width)]
        with when(piece.source >= 0, carry=elements):
            for element, loaded in zip(elements, self._gather(piece, period, phase), strict=True):
                element.value = loaded
        return [element.value for element in elements]

    def _wide(self, index: Value) -> Value:
        width = self._vector_width
        if self._kernel.target.backend != "cuda":
            return load_unaligned(self._kernel, self._problem.source, index, width).bitcast(I32)
        window = self._memory.load(index & -width, 2 * width, width).bitcast(I32)
        skipped = index.to(I32) & (width - 1)
        return skip_bytes(window, skipped * self._bits.bytes, WIDEST_ACCESS_BYTES)

    def _index(self, piece: Piece, position: Value) -> Value:
        return piece.source + self._phase(piece, position)[1]

    def _phase(self, piece: Piece, position: Value) -> tuple[Value, Value]:
        """The period, and the place in it. The reciprocal's quotient is at most one too small."""
        period, reciprocal, offset = piece.cycle
        distance = position + offset
        if period.dtype == I64:
            return period, distance % period
        quotient = (_unsigned(distance) * _unsigned(reciprocal) >> 32).to(I32)
        remainder = distance - quotient * period
        return period, apply("arith.minui", I32, remainder, remainder - period)


def _unsigned(word: Value) -> Value:
    return apply("arith.extui", I64, word)
