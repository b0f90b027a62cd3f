"""Brings an operand's tiles into shared memory: by TMA, `cp.async` or registers, or computed.

What lies beyond the end of K arrives as zeros. Rows beyond the last may hold anything.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from ridgeline.ir import sizes
from ridgeline.ir.dtypes import I1, I32, I64, dtype
from ridgeline.kernels.builder import (
    Kernel,
    Operand,
    Value,
    Variable,
    add_all,
    as_value,
    assign,
    constant,
    from_elements,
    loop,
    maximum,
    minimum,
    select,
    values_of,
    when,
)
from ridgeline.kernels.builder.kernel import coordinates
from ridgeline.kernels.builder.memory import GLOBAL, SHARED, as_stored, load_from, store_to
from ridgeline.kernels.expression.evaluation import SharingRun
from ridgeline.kernels.expression.numerics import round_to
from ridgeline.kernels.expression.unpacking import UnpackingBox
from ridgeline.kernels.hardware.nvidia.ptx import copy_async
from ridgeline.kernels.hardware.nvidia.synchronization import MBarrier
from ridgeline.kernels.hardware.nvidia.tensor_map import TensorMap
from ridgeline.kernels.tile.addressing import Corner, Piece, Share, Strides, Windows, start_address
from ridgeline.kernels.tile.formulas import FormulaBoxes
from ridgeline.kernels.tile.matrices import Source, run_extents
from ridgeline.kernels.tile.shared import VECTOR_BYTES, SharedTile

T = TypeVar("T")

# Threads that transpose a tile take one 32-byte sector of each row, which lands in distinct banks.
_TRANSPOSING_THREADS = 8


@dataclass(frozen=True)
class Multicast:
    """So many workgroups of a `cluster`, whose ranks lie `stride` apart, need the same tile."""

    count: int = 1
    stride: int = 1
    cluster: int = 1

    def part(self, kernel: Kernel) -> Value:
        return kernel.workgroup() // self.stride % self.count

    def mask(self, kernel: Kernel) -> Value | None:
        if self.count == 1:
            return None
        first = kernel.workgroup() % self.cluster - self.part(kernel) * self.stride
        return constant(sum(1 << each * self.stride for each in range(self.count))) << first


@dataclass(frozen=True)
class TmaLoader:
    """One thread asks for the tile, or for its part of one that it shares by `multicast`.

    If it `is_stacked`, the tile holds as many whole matrices as fit, which are neighbours on the
    last batch axis. Filling rows with zeros takes longer than loading them. So with an `edge_map`,
    the operand's last tile gets a box of just its own rows, and garbage in the others.
    """

    kernel: Kernel
    source: Source
    tile: SharedTile
    map: TensorMap
    multicast: Multicast = Multicast()
    is_stacked: bool = False
    is_streamed: bool = False
    edge_map: TensorMap | None = None

    def build_map(self, lane: Value, shared_copy: Value) -> None:
        self._build(self.map, self._loaded_runs, lane, shared_copy)

    def build_edge_map(self, lane: Value, shared_copy: Value) -> None:
        if self.edge_map and self._has_edge != 0:
            with when(self.kernel.size(self._has_edge, I32) != 0):
                self._build(self.edge_map, self._edge_runs, lane, shared_copy)

    def load(self, into: Value, corner: Corner, done: MBarrier) -> None:
        tile, multicast = self.tile, self.multicast
        along, run = tile.by_runs(corner.row, corner.k)
        boxes = [self._box_at(run + part * self._box_runs) for part in range(multicast.count)]
        all_runs = add_all([runs for _, runs in boxes])
        done.arrive_expecting(all_runs * (self._matrices * tile.slabs * tile.pitch_bytes))
        part, mask = multicast.part(self.kernel) * self._box_runs, multicast.mask(self.kernel)
        which, runs = self._box_at(run + part)
        batch = [corner.batch[axis] for axis in self.source.batch_axes]
        with when(runs != 0) if mask is not None else nullcontext():
            for slab in range(tile.slabs):
                destination = into + slab * tile.slab_bytes + part * tile.pitch_bytes
                at = [along + slab * self._box_length, run + part, *batch]
                which.load(destination, at, done, mask, evict_first=self.is_streamed)

    def _box_at(self, run: Value) -> tuple[TensorMap, Value]:
        """The map for a box that starts there, and its runs. Parts beyond the end have none."""
        size, end = self.kernel.size, self.source.runs[1]
        which, runs = self.map, size(self._loaded_runs, I32)
        if self.edge_map and self._has_edge != 0:
            has_edge = size(self._has_edge, I32) != 0
            is_edge = has_edge & (run >= size(end - self._edge_runs, I32))
            which = TensorMap(select(is_edge, self.edge_map.address, which.address))
            runs = select(is_edge, size(self._edge_runs, I32), runs)
        if self._skips_rows and self.multicast.count > 1:
            runs = select(run < size(end, I32), runs, 0)
        return which, runs

    def _build(self, which: TensorMap, runs: sizes.Size, lane: Value, shared_copy: Value) -> None:
        source, size = self.source, self.kernel.size
        extents = (*source.runs, *(source.shape[axis] for axis in source.batch_axes))
        strides = (source.run_stride_bytes, *map(source.stride_bytes, source.batch_axes))
        box: list[Operand] = [size(runs, I32), self._matrices, 1, 1]
        which.build(
            lane=lane,
            shared_copy=shared_copy,
            base=start_address(self.kernel, source),
            element_bytes=source.element_bytes,
            # A map cannot be empty; that of an empty operand is never used.
            extents=[size(sizes.maximum(extent, 1), I32) for extent in extents],
            stride_bytes=[size(sizes.maximum(stride, 16)) for stride in strides],
            box_length=self._box_length,
            box=box[: len(extents) - 1],
        )

    @property
    def _box_length(self) -> int:
        return self.tile.pitch_bytes // self.tile.element_bytes

    @property
    def _box_runs(self) -> int:
        return (
            self.source.runs[1].high if self.is_stacked else self.tile.runs // self.multicast.count
        )

    @property
    def _loaded_runs(self) -> sizes.Size:
        """Of each matrix in the box."""
        if self._skips_rows:
            return sizes.minimum(sizes.maximum(self.source.runs[1], 1), self._box_runs)
        return sizes.size(self._box_runs)

    @property
    def _skips_rows(self) -> bool:
        return self.edge_map is not None and self.source.is_k_major

    @property
    def _edge_runs(self) -> sizes.Size:
        return self.source.runs[1] % self._box_runs

    @property
    def _has_edge(self) -> sizes.Size:
        """An operand of one tile needs no second map."""
        is_long = sizes.less(self._box_runs, self.source.runs[1])
        return is_long * sizes.less(0, self._edge_runs) * int(self._skips_rows)

    @property
    def _matrices(self) -> int:
        return self.tile.runs // self._box_runs if self.is_stacked else 1


class ThreadLoader(ABC):
    """Neighbours among `threads` threads take neighbouring pieces of a contiguous run.

    It loads tiles that lie whole numbers of tiles further down and along K than the one at
    `corner`. The operand ends for it after `depth` of K from there, if that is given.
    """

    carried: Sequence[Variable] = ()

    def __init__(
        self,
        kernel: Kernel,
        source: Source,
        tile: SharedTile,
        piece_bytes: int,
        thread: Value,
        threads: int,
        corner: Corner,
        depth: Value | None = None,
    ) -> None:
        self.kernel, self.source, self.tile, self.piece_bytes = kernel, source, tile, piece_bytes
        self._piece = piece = piece_bytes // tile.element_bytes
        length, runs = self._by_runs(tile.rows, tile.depth)
        most = threads if tile.is_k_major == source.is_k_major else _TRANSPOSING_THREADS
        along = math.gcd(length // piece, most, threads)
        across = math.gcd(runs, threads // along)
        self._passes = [
            self._by_runs(start, run)
            for run in range(0, runs, across)
            for start in range(0, length, along * piece)
        ]
        # Where a tile has too few pieces, the other threads stand by.
        self._takes_part = thread < along * across if along * across < threads else constant(1, I1)
        self._own = self._by_runs(thread % along * piece, thread // along)
        self._share = Share(kernel, source, tile, corner, depth, self._own, self._passes)

    @abstractmethod
    def fetch(self, down: Operand = 0, along_k: Operand = 0) -> None:
        """Starts what can be done for a tile before its stage is free."""

    @abstractmethod
    def fill(self, stage: Value, down: Operand = 0, along_k: Operand = 0) -> None:
        """Starts filling `stage` with the tile that was last fetched."""

    def _carry(self, fetched: Sequence[Value]) -> None:
        self.carried = self.carried or [Variable(value) for value in fetched]
        assign(self.carried, fetched)

    def _places(self, down: Operand, along_k: Operand) -> Iterator[tuple[Value, Value, Value]]:
        """Each piece's row and K in the operand, and whether it lies within the operand's K."""
        share = self._share
        first_row = share.corner.row + share.own[0] + as_value(down) * self.tile.rows
        first_k = share.own[1] + as_value(along_k) * self.tile.depth
        for row, k in self._passes:
            yield first_row + row, share.corner.k + first_k + k, first_k + k < share.left[1]

    def _by_runs(self, row: T, k: T) -> tuple[T, T]:
        """From (row, K) to (along a run of the source, across its runs), and back."""
        return (k, row) if self.source.is_k_major else (row, k)

    def _offsets(self) -> list[Value]:
        """Of the pieces in a stage."""
        return [self.tile.offset(self._own, *place) for place in self._passes]


class _CopyingLoader(ThreadLoader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        share, window = self._share, self.source.matrix.window
        self._addressing = Windows(share, window) if window else Strides(share, self._piece)


class AsyncLoader(_CopyingLoader):
    """By `cp.async`, in pieces of 4 to 16 bytes, so that many tiles can be in flight."""

    def fetch(self, down: Operand = 0, along_k: Operand = 0) -> None:
        pass

    def fill(self, stage: Value, down: Operand = 0, along_k: Operand = 0) -> None:
        with when(self._takes_part):
            pieces = self._addressing.pieces(down, along_k)
            for piece, offset in zip(pieces, self._offsets(), strict=True):
                valid: Operand = self.piece_bytes
                if piece.elements is not None:
                    valid = minimum(piece.elements, self._piece) * self.tile.element_bytes
                valid = select(piece.exists, valid, 0)
                copy_async(stage + offset, piece.address, self.piece_bytes, valid)


class RegisterLoader(_CopyingLoader):
    """Through registers, which fetch the next tile while this one is multiplied.

    A piece that overhangs its run is loaded whole, and then masked.
    """

    def fetch(self, down: Operand = 0, along_k: Operand = 0) -> None:
        fetched = [self._fetch(piece) for piece in self._addressing.pieces(down, along_k)]
        self._carry(fetched)

    def fill(self, stage: Value, down: Operand = 0, along_k: Operand = 0) -> None:
        with when(self._takes_part):
            pieces, offsets = self._addressing.pieces(down, along_k), self._offsets()
            for held, piece, offset in zip(self.carried, pieces, offsets, strict=True):
                store_to(stage + offset, SHARED, self._masked(held.value, piece))
            for piece, offset in zip(pieces, offsets, strict=True):
                self._load_end_of_buffer(piece, stage + offset)

    def _fetch(self, piece: Piece) -> Value:
        word = dtype(f"i{8 * min(self.piece_bytes, 4)}")
        words = self.piece_bytes // 4 if self.piece_bytes > 4 else None
        alignment = min(self.source.alignment_bytes, self.piece_bytes)
        wanted = self._takes_part & piece.exists
        if piece.elements is not None:
            wanted &= ~self._overhangs_buffer(piece)
        fetched = Variable(constant(0, word).broadcast(words))
        with when(wanted, carry=[fetched]):
            fetched.value = load_from(piece.address, GLOBAL, word, words, alignment)
        return fetched.value

    def _masked(self, words: Value, piece: Piece) -> Value:
        """Rows beyond the last need no mask, since their accumulators are never stored."""
        if piece.elements is None or not self.source.is_k_major:
            return words
        bits = minimum(piece.elements, self._piece) * (8 * self.tile.element_bytes)
        kept = (
            minimum(maximum(bits - 32 * word, 0), 32) for word in range(words.vector_width or 1)
        )
        return words & from_elements([((constant(1, I64) << n) - 1).to(I32) for n in kept])

    def _overhangs_buffer(self, piece: Piece) -> Value:
        buffer = self.source.matrix.buffer
        end = self.kernel.memory(buffer).address(self.kernel.size(buffer.elements))
        return piece.address > end - self.piece_bytes

    def _load_end_of_buffer(self, piece: Piece, into: Value) -> None:
        """The buffer's last few elements, which no whole piece can reach, come one by one."""
        if piece.elements is None:
            return
        element = self.tile.element_bytes
        with when(piece.exists & self._overhangs_buffer(piece)):
            for byte in loop(0, piece.elements * element, element, rolled=True):
                value = load_from(piece.address + byte, GLOBAL, dtype(f"i{8 * element}"))
                store_to(into + byte, SHARED, value)


class ComputingLoader(ThreadLoader):
    """Fetches the inputs of the operand's formula into registers, and works it out as it fills."""

    def fetch(self, down: Operand = 0, along_k: Operand = 0) -> None:
        runs = (run for run, _ in self._runs(down, along_k))
        fetched = [as_stored(run.read(read)) for run in runs for read in run.expression.reads]
        self._carry(fetched)

    def fill(self, stage: Value, down: Operand = 0, along_k: Operand = 0) -> None:
        matrix, held = self.source.matrix, iter(self.carried)
        assert matrix.formula is not None
        with when(self._takes_part):
            for (run, exists), offset in zip(
                self._runs(down, along_k), self._offsets(), strict=True
            ):
                run.loaded = {r: next(held).value.bitcast(r.dtype) for r in run.expression.reads}
                value = round_to(
                    run.value(matrix.formula.step), matrix.buffer.dtype, self.kernel.target
                )
                bits = as_stored(value.broadcast(run.vector_width))
                store_to(stage + offset, SHARED, select(exists, bits, 0))

    def _runs(self, down: Operand, along_k: Operand) -> Iterator[tuple[SharingRun, Value]]:
        """Each piece, or the last one in place of those beyond it, and whether it lies within K."""
        kernel, share, formula = self.kernel, self._share, self.source.matrix.formula
        assert formula is not None
        rows, depth = (kernel.size(extent, I32) for extent in self.source.shape[-2:])
        for row, k, exists in self._places(down, along_k):
            point = (
                *share.corner.batch,
                *coordinates(kernel, minimum(row, rows - 1), formula.rows),
                *coordinates(kernel, minimum(k, depth - self._piece), formula.depth),
            )
            width = self._piece if self._piece > 1 else None
            run = SharingRun(kernel, formula.expression, [at.to(I64) for at in point], -1, width)
            yield run, exists


class UnpackingLoader(ThreadLoader):
    """A `ComputingLoader` for a packed formula. Its pieces are long, as their inputs are short."""

    def fetch(self, down: Operand = 0, along_k: Operand = 0) -> None:
        self._carry([value for box, _ in self._pieces(down, along_k) for value in box.load()])

    def fill(self, stage: Value, down: Operand = 0, along_k: Operand = 0) -> None:
        self._unpack(values_of(self.carried), stage, down, along_k)

    def fill_after_fetching(self, stage: Value, along_k: Value, has_next: Value) -> None:
        """The next tile's loads are in flight while this one is unpacked."""
        fetched = values_of(self.carried)
        with when(has_next, carry=self.carried):
            self.fetch(along_k=along_k + 1)
        self._unpack(fetched, stage, 0, along_k)

    def _unpack(self, fetched: list[Value], stage: Value, down: Operand, along_k: Operand) -> None:
        held, width = iter(fetched), VECTOR_BYTES // I32.bytes
        with when(self._takes_part):
            for (box, exists), (row, k) in zip(
                self._pieces(down, along_k), self._passes, strict=True
            ):
                box.hold(held)
                words = self._boxes.words(box)
                if not self.source.shape[-1].is_multiple_of(self.tile.depth):
                    words = [select(exists, word, 0) for word in words]
                for first in range(0, len(words), width):
                    more_rows, more_k = self._by_runs(2 * first, 0)
                    offset = self.tile.offset(self._own, row + more_rows, k + more_k)
                    store_to(stage + offset, SHARED, from_elements(words[first : first + width]))

    def _pieces(self, down: Operand, along_k: Operand) -> Iterator[tuple[UnpackingBox, Value]]:
        rows, depth = self._by_runs(self._piece, 1)
        for row, k, exists in self._places(down, along_k):
            yield self._boxes.at(self._share.corner.batch, row // rows, k // depth), exists

    @cached_property
    def _boxes(self) -> FormulaBoxes:
        formula, (rows, depth) = self.source.matrix.formula, self._by_runs(self._piece, 1)
        assert formula is not None
        box = run_extents(formula.rows, rows), run_extents(formula.depth, depth)
        return FormulaBoxes(self.kernel, formula, self.source.shape[:-2], *box)
