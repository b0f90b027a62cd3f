"""Evaluates an expression point by point, over a small box of points that one thread holds.

Within the box, a point's place is known at compile time. So are the shift that unpacks it and the
word that holds it, and what its neighbours share with it, such as a scale, is worked out once.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeAlias

from ridgeline.ir.bodies import Apply, Literal
from ridgeline.ir.dispatch import Shape
from ridgeline.ir.dtypes import I1, I32, INDEX, dtype
from ridgeline.ir.sizes import total
from ridgeline.kernels.builder import Kernel, Value, constant
from ridgeline.kernels.builder.memory import as_stored
from ridgeline.kernels.expression import bit_fields
from ridgeline.kernels.expression.bit_fields import Bits, FieldSum
from ridgeline.kernels.expression.evaluation import Run, locate
from ridgeline.kernels.expression.steps import Expression, Layout, Position, Read

# From the box's corner.
Point: TypeAlias = tuple[int, ...]


class Node(NamedTuple):
    """A step at a point, which is 0 along each axis that the step does not depend on."""

    step: int
    point: Point


class _LoadedWord(NamedTuple):
    start: Node
    number: int


class Box:
    """`extents` points of `shape` along each axis, from a `corner` that is a multiple of them.

    It must first `hold` what `load` gave, here or in an earlier box at the same corner.
    """

    def __init__(
        self,
        kernel: Kernel,
        expression: Expression,
        shape: Shape,
        extents: Sequence[int],
        corner: Sequence[Value],
    ) -> None:
        self.kernel, self.expression, self.extents = kernel, expression, extents
        self._held: dict[Node, Value] = {}
        self._corner = corner
        self._moving = [axis for axis, n in enumerate(extents) if shape[axis] != n]
        self._values: dict[Node, Value] = {}
        self._bits: dict[Node, Bits] = {}
        self._axes = expression.moving_axes
        self._runs = {
            at: step.layout.contiguous_axes(extents)
            for at, step in enumerate(expression.steps)
            if isinstance(step, Read)
        }
        starts = (self._start(self.node(at, p))[0] for at in self._runs for p in self.points())
        self._starts = list(dict.fromkeys(starts))

    def points(self) -> Iterator[Point]:
        return product(*map(range, self.extents))

    def node(self, step: int, point: Point) -> Node:
        return Node(step, tuple(at * (axis in self._axes[step]) for axis, at in enumerate(point)))

    def operands(self, node: Node) -> list[Node]:
        steps = getattr(self.expression.steps[node.step], "operands", ())
        return [self.chosen(self.node(step, node.point)) for step in steps]

    def chosen(self, node: Node) -> Node:
        """What `node` comes to, past each `select` whose condition is known."""
        step = self.expression.steps[node.step]
        if isinstance(step, Apply) and step.name == "arith.select":
            condition, if_true, if_false = self.operands(node)
            if isinstance(truth := self.bits(condition)[0], bool):
                return if_true if truth else if_false
        return node

    def load(self) -> list[Value]:
        """Each contiguous run of each read, as words where it fills them."""
        return [self._load(start) for start in self._starts]

    def hold(self, loaded: Iterator[Value]) -> None:
        """Takes as many as are its own."""
        self._held = {start: next(loaded) for start in self._starts}

    def value(self, node: Node) -> Value:
        """As a scalar, which for a 16-bit float may be carried in f32."""
        if node not in self._values:
            self._values[node] = self.emit(node)
        return self._values[node]

    def emit(self, node: Node) -> Value:
        step = self.expression.steps[node.step]
        if (
            not step.dtype.is_float
            and (number := bit_fields.number_of(self.bits(node))) is not None
        ):
            return constant(number, step.dtype)
        if isinstance(step, Read):
            return self._element(node, step)
        if isinstance(step, Position):
            return self._position(step.layout, node.point).to(INDEX)
        operands = zip(getattr(step, "operands", ()), self.operands(node), strict=True)
        known = {at: self.value(operand) for at, operand in operands}
        return Run(self.kernel, self.expression, self._corner).given(known).value(node.step)

    def bits(self, node: Node) -> Bits:
        """Of an integer, or of a float in memory. Their words are for `word` to emit."""
        if node not in self._bits:
            width = self.expression.steps[node.step].dtype.bits
            self._bits[node] = self._trace(node) or bit_fields.bits_of_word(node, 0, width)
        return self._bits[node]

    def word(self, word: Hashable) -> Value:
        if isinstance(word, _LoadedWord):
            return self._held[word.start][word.number]
        assert isinstance(word, Node)
        value = self.value(word)
        value = value.bitcast(dtype(f"i{value.dtype.bits}")) if value.dtype.is_float else value
        return value.to_unsigned(I32)

    def field_sum(self, node: Node, *, signed: bool) -> FieldSum | None:
        """An integer that is read as `signed` or not, if nothing on the way to it can wrap."""
        step, operands = self.expression.steps[node.step], self.operands(node)
        found = None
        match step.name if isinstance(step, Apply) else None:
            case "arith.addi" | "arith.subi" as name:
                left, right = (self.field_sum(each, signed=signed) for each in operands)
                found = left and right and left + (right if name == "arith.addi" else -right)
            case "arith.extsi" | "arith.extui" | "arith.trunci" as name:
                is_signed = signed if name == "arith.trunci" else name == "arith.extsi"
                found = self.field_sum(operands[0], signed=is_signed)
        if found and found.fits(step.dtype.bits, signed=signed):
            return found
        found = FieldSum.of(self.bits(node), signed=signed)
        return found if found and all(f.low + f.width <= I32.bits for f in found.added) else None

    def _trace(self, node: Node) -> Bits | None:
        step = self.expression.steps[node.step]
        width = step.dtype.bits
        match step:
            case Literal() if not step.dtype.is_float:
                return bit_fields.bits_of_number(int(step.number), width)
            case Position() if (number := self._known(step.layout, node.point)) is not None:
                return bit_fields.bits_of_number(number, width)
            case Read(buffer=buffer):
                if buffer.contents and (at := self._known(step.layout, node.point)) is not None:
                    element = buffer.contents[at * step.dtype.bytes :][: step.dtype.bytes]
                    return bit_fields.bits_of_number(int.from_bytes(element, "little"), width)
                if self._fills_words(node.step):
                    start, place = self._start(node)
                    number, low = divmod(place * width, I32.bits)
                    return bit_fields.bits_of_word(_LoadedWord(start, number), low, width)
            case Apply() if not any(
                self.expression.steps[at].dtype.is_float for at in step.operands
            ):
                return bit_fields.fold(step, [self.bits(each) for each in self.operands(node)])
        return None

    def _known(self, layout: Layout, point: Point) -> int | None:
        if any(layout.strides[axis] != 0 for axis in self._moving):
            return None
        return _moved(layout, point).offset.static

    def _position(self, layout: Layout, point: Point) -> Value:
        return locate(self.kernel, _moved(layout, point), self._corner)

    def _start(self, node: Node) -> tuple[Node, int]:
        """The first element of a read's run, and this one's place in the run."""
        run = self._runs[node.step]
        first = tuple(0 if axis in run else at for axis, at in enumerate(node.point))
        return Node(node.step, first), sum(node.point[axis] * run[axis] for axis in run)

    def _length(self, read: int) -> int:
        return math.prod(self.extents[axis] for axis in self._runs[read])

    def _fills_words(self, read: int) -> bool:
        element = self.expression.steps[read].dtype
        is_narrow = element != I1 and element.bits <= I32.bits
        return is_narrow and self._length(read) * element.bits % I32.bits == 0

    def _load(self, start: Node) -> Value:
        read, length = self.expression.steps[start.step], self._length(start.step)
        assert isinstance(read, Read)
        layout = _moved(read.layout, start.point)
        steps = (layout.strides[axis] * self.extents[axis] for axis in self._moving)
        alignment = math.gcd(length, *(part.divisor for part in (layout.offset, *steps)))
        index, width = self._position(read.layout, start.point), length if length > 1 else None
        loaded = as_stored(self.kernel.memory(read.buffer).load(index, width, alignment))
        return loaded.bitcast(I32) if self._fills_words(start.step) else loaded

    def _element(self, node: Node, read: Read) -> Value:
        start, place = self._start(node)
        held = self._held[start]
        if not self._fills_words(node.step):
            return held[place].bitcast(read.dtype)
        number, low = divmod(place * read.dtype.bits, I32.bits)
        return (held[number] >> low).to(dtype(f"i{read.dtype.bits}")).bitcast(read.dtype)


def _moved(layout: Layout, point: Point) -> Layout:
    distance = total(stride * at for stride, at in zip(layout.strides, point, strict=True))
    return Layout(layout.offset + distance, layout.strides)
