"""Where a thread's pieces of a tile lie in global memory: by strides, or by windows."""

from collections.abc import Sequence
from typing import NamedTuple

from ridgeline.errors import Declined
from ridgeline.ir.dtypes import I32, I64
from ridgeline.ir.sizes import size, total
from ridgeline.ir.windows import WindowAxis
from ridgeline.kernels.builder import (
    Kernel,
    Operand,
    Value,
    add_all,
    as_value,
    constant,
    maximum,
    minimum,
    select,
)
from ridgeline.kernels.builder.kernel import coordinates, index_type
from ridgeline.kernels.tile.matrices import Matrix, Source, Window
from ridgeline.kernels.tile.shared import SharedTile

# A row, and an element of K.
Place = tuple[int, int]


class Corner(NamedTuple):
    """Where a tile starts in its source. If it `is_ragged`, that may be at any row."""

    batch: Sequence[Value]
    row: Value
    k: Value
    is_ragged: bool = False


class Piece(NamedTuple):
    """It `exists` if its first element does. A run that may end in it has `elements` from there."""

    address: Value
    exists: Value
    elements: Value | None = None


def start_address(kernel: Kernel, source: Source) -> Value:
    def start(matrix: Matrix) -> Value:
        return kernel.memory(matrix.buffer).address(kernel.size(matrix.layout.offset))

    if source.packed is None or source.is_packed == 1:
        return start(source.packed or source.matrix)
    is_packed = kernel.size(source.is_packed, I32) != 0
    return select(is_packed, start(source.packed), start(source.matrix))


class Share:
    """A thread's pieces lie at `places` from its `own` row and K in the tile at `corner`.

    The operand ends after `depth` of K from that corner, if that is given.
    """

    def __init__(
        self,
        kernel: Kernel,
        source: Source,
        tile: SharedTile,
        corner: Corner,
        depth: Value | None,
        own: tuple[Value, Value],
        places: Sequence[Place],
    ) -> None:
        self.kernel, self.source, self.tile = kernel, source, tile
        self.corner, self.own, self.places = corner, own, places
        rows, k = (kernel.size(extent, I32) for extent in source.shape[-2:])
        self.left = (
            rows - corner.row,
            k - corner.k if depth is None else minimum(k - corner.k, depth),
        )

    def matrix(self) -> Value:
        """The address of the corner's matrix in the batch."""
        kernel, source = self.kernel, self.source
        batch = [
            self.corner.batch[axis].to(I64) * kernel.size(source.stride_bytes(axis))
            for axis in source.batch_axes
        ]
        return add_all([start_address(kernel, source), *batch])


class Strides:
    def __init__(self, share: Share, piece: int) -> None:
        self._share, source, size = share, share.source, share.kernel.size
        matrix = share.matrix()
        strides = size(share.tile.element_bytes), size(source.run_stride_bytes)
        self._strides = row_stride, k_stride = strides[::-1] if source.is_k_major else strides
        row, k = share.corner.row + share.own[0], share.corner.k + share.own[1]
        self._origin = matrix + (row * row_stride + k * k_stride)
        self._has_whole_pieces = source.runs[0].is_multiple_of(piece)

    def pieces(self, down: Operand, along_k: Operand) -> list[Piece]:
        share, origin = self._share, self._origin
        own_left, is_inside = [], []
        for axis, (moves, side) in enumerate(
            ((down, share.tile.rows), (along_k, share.tile.depth))
        ):
            origin += as_value(moves).to(I64) * (self._strides[axis] * side)
            left = share.left[axis] - moves * side
            own_left.append(left - share.own[axis])
            # Where tiles are whole, one comparison serves all the pieces.
            is_whole = share.source.shape[axis - 2].is_multiple_of(side)
            is_inside.append(
                left > 0 if is_whole and (axis or not share.corner.is_ragged) else None
            )

        def piece(*place: int) -> Piece:
            has_row, has_k = (
                left > start if known is None else known
                for known, left, start in zip(is_inside, own_left, place, strict=True)
            )
            (row, k), (row_stride, k_stride) = place, self._strides
            elements = own_left[1] - k if share.source.is_k_major else own_left[0] - row
            address = origin + (row_stride * row + k_stride * k)
            return Piece(address, has_row & has_k, None if self._has_whole_pieces else elements)

        return [piece(*place) for place in share.places]


class Windows:
    """A piece's address is its row's plus its tap's, so a step of K costs a row very little."""

    def __init__(self, share: Share, window: Window) -> None:
        self._share, self._window, self._matrix = share, window, share.matrix()
        self._margins = _Margins(share.kernel, window.axes)
        # A row may start in the padding, before or after the buffer.
        spans = zip(window.axes, window.pitches, strict=True)
        reach = total((axis.last - axis.start + 1) * pitch for axis, pitch in spans)
        self._index = index_type(reach + share.source.matrix.buffer.elements)
        self._rows = {row: self._row(row) for row in dict.fromkeys(row for row, _ in share.places)}
        if self._index == I64 and index_type(window.spread(share.tile.rows)) == I32:
            self._narrow_offsets()

    def pieces(self, down: Operand, along_k: Operand) -> list[Piece]:
        assert isinstance(down, int) and not down
        share, pieces = self._share, []
        own_k = share.own[1] + as_value(along_k) * share.tile.depth
        taps = {k: self._tap(own_k + k) for k in dict.fromkeys(k for _, k in share.places)}
        for row, k in share.places:
            (offset, margins), (address, moves, guards) = self._rows[row], taps[k]
            exists = (margins + moves) & self._margins.guards == guards
            pieces.append(Piece(address + offset.to(I64) * share.tile.element_bytes, exists))
        return pieces

    def _narrow_offsets(self) -> None:
        """Counts them from the first row's. In 64 bits, those of a tall tile would spill."""
        first, _ = self._rows[0]
        self._matrix += first * self._share.tile.element_bytes
        self._rows = {row: ((at - first).to(I32), rest) for row, (at, rest) in self._rows.items()}

    def _row(self, row: int) -> tuple[Value, Value]:
        """Its offset and margins. The last stands in for those beyond it, which are not stored."""
        share, axes = self._share, self._window.axes
        number = share.corner.row + minimum(share.own[0] + row, share.left[0] - 1)
        outputs = coordinates(share.kernel, number, [axis.outputs for axis in axes])
        starts = [
            output.to(self._index) * axis.stride + share.kernel.size(axis.start, self._index)
            for output, axis in zip(outputs, axes, strict=True)
        ]
        return self._offset(starts), self._margins.of_row(starts)

    def _tap(self, k: Value) -> tuple[Value, Value, Value]:
        """Its address in a row at 0, what it adds to the margins, and the guards it must leave."""
        share, axes = self._share, self._window.axes
        shape = [*(size(axis.taps) for axis in axes), size(self._window.channels)]
        *taps, channel = coordinates(share.kernel, share.corner.k + k, shape)
        moves = [tap * axis.dilation for tap, axis in zip(taps, axes, strict=True)]
        offset = (self._offset(moves) + channel).to(I64)
        guards = select(k < share.left[1], self._margins.guards, -1)
        return self._matrix + offset * share.tile.element_bytes, self._margins.of_tap(moves), guards

    def _offset(self, positions: Sequence[Value]) -> Value:
        pitches = (self._share.kernel.size(pitch, self._index) for pitch in self._window.pitches)
        return add_all([n * pitch for n, pitch in zip(positions, pitches, strict=True)])


class _Margins:
    """A position's distance from each edge that has padding beyond it, all in one word.

    Each is a field with a guard bit on top, which a negative distance clears. So one addition and
    one comparison tell whether a tap lies inside on all axes.
    """

    def __init__(self, kernel: Kernel, axes: Sequence[WindowAxis]) -> None:
        self._kernel, self._axes = kernel, axes
        self._fields: list[tuple[int, int, int]] = []
        bits = guards = 0
        for number, axis in enumerate(axes):
            for direction, least in ((1, axis.start), (-1, axis.extent - 1 - axis.last)):
                if least.low < 0:
                    self._fields.append((number, direction, bits))
                    bits += axis.reach.bit_length() + 1
                    guards |= 1 << bits - 1
        if bits > 63:
            raise Declined("its windows are too wide")
        self.guards = constant(guards, I32 if bits < 32 else I64)

    def of_row(self, starts: Sequence[Value]) -> Value:
        word = self.guards
        for number, direction, shift in self._fields:
            axis, start = self._axes[number], starts[number]
            # Further distances make no difference to any tap.
            if direction > 0:
                margin = maximum(minimum(start, 0), -axis.reach - 1)
            else:
                margin = self._kernel.size(axis.extent - 1, start.dtype) - start
                margin = maximum(minimum(margin, axis.reach), -1)
            word += margin.to(word.dtype) << shift
        return word

    def of_tap(self, moves: Sequence[Value]) -> Value:
        word = constant(0, self.guards.dtype)
        for number, direction, shift in self._fields:
            word += moves[number].to(word.dtype) * (direction << shift)
        return word
