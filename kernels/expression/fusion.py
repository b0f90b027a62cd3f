"""Builds an `Expression` by following a dispatch's tensors back to memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeAlias

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir import bodies
from ridgeline.ir.dispatch import (
    Access,
    Buffer,
    ConstantTensor,
    Dispatch,
    Empty,
    Load,
    LoopNest,
    Opaque,
    Shape,
    Store,
    Tensor,
    View,
    loop_symbol,
)
from ridgeline.ir.dtypes import F32, INDEX
from ridgeline.ir.sizes import Size, size, total
from ridgeline.kernels.expression.idioms import shortened
from ridgeline.kernels.expression.steps import (
    DISCRETE_OPS,
    Expression,
    Gather,
    Layout,
    Placeholder,
    Position,
    Read,
    Step,
    Write,
    check_supported,
)

Indices: TypeAlias = tuple[Size, ...]

_ROUNDING_OPS = ("arith.truncf", "arith.sitofp", "arith.uitofp", "arith.bitcast")
_EXACT_OPS = ("arith.extf", "arith.negf", "math.absf")


def axes(*numbers: int) -> Indices:
    """The indices that walk these axes of the iteration space."""
    return tuple(size(loop_symbol(number)) for number in numbers)


def indices_in(access: Access, loops: Sequence[Size]) -> Indices:
    """The element that `access` takes when its nest's loops stand at `loops`."""
    at = {loop_symbol(loop): index for loop, index in enumerate(loops)}
    return tuple(index.substitute(at) for index in access.indices)


def check_permutation(nest: LoopNest, access: Access) -> None:
    """Declines a result of which the nest may leave some elements as they were."""
    seen = [loop for loop in access.loops if loop is not None]
    is_plain = all(
        loop is not None or extent == 1
        for loop, extent in zip(access.loops, access.tensor.shape, strict=True)
    )
    if not is_plain or len(set(seen)) != len(seen):
        raise Declined(f"{nest.name} indexes a result by more than a permutation of its loops")


def loops_for(nest: LoopNest, access: Access, indices: Indices) -> list[Size]:
    """Where the nest's loops stand when `access` takes the element at `indices`.

    A loop that the access does not depend on stands at 0.
    """
    check_permutation(nest, access)
    loops = [size(0)] * len(nest.extents)
    for loop, index in zip(access.loops, indices, strict=True):
        if loop is not None:
            loops[loop] = index
    return loops


def equal_sizes(dispatch: Dispatch) -> Callable[[Shape], Shape]:
    """Spells alike the sizes that a loop nest requires to be equal, such as those of two inputs."""
    aliases: dict[Size, Size] = {}

    def spelling(extent: Size) -> Size:
        return spelling(aliases[extent]) if extent in aliases else extent

    for nest in (op for op in dispatch.ops if isinstance(op, LoopNest)):
        for access in (*nest.inputs, *nest.inits):
            for loop, extent in zip(access.loops, access.tensor.shape, strict=True):
                if loop is not None and spelling(extent) != spelling(nest.extents[loop]):
                    aliases[spelling(extent)] = spelling(nest.extents[loop])
    return lambda shape: tuple(map(spelling, shape))


class Fuser:
    """Collects the steps that give elements of tensors, over a space of `rank` axes.

    Indices are formulas of the axes (see `axes`). All-parallel loop nests are looked through. Any
    other op's result is put to `resolve`, which answers with a step or raises `Declined`.
    """

    def __init__(
        self,
        dispatch: Dispatch,
        rank: int,
        resolve: Callable[[Tensor, Indices], int] | None = None,
    ) -> None:
        self._dispatch = dispatch
        self._rank = rank
        self._resolve = resolve
        self._steps: list[Step] = []
        self._positions: dict[Step, int] = {}
        self._elements: dict[tuple[int, Indices], int] = {}
        self._writes: list[Write] = []

    def add(self, step: Step) -> int:
        """The position of `step`, which is shared with any equal step."""
        if isinstance(step, bodies.Apply) and step.name in DISCRETE_OPS:
            step = replace(step, operands=tuple(map(self.rounded, step.operands)))
        if (position := self._positions.get(step)) is None:
            check_supported(step)
            position = self._positions[step] = len(self._steps)
            self._steps.append(step)
        return position

    def rounded(self, position: int) -> int:
        """The step's value in its declared type, where it would be carried in a wider one."""
        match step := self.step(position):
            case bodies.Apply(name=name, operands=(operand,)) if name in _EXACT_OPS:
                return self.add(replace(step, operands=(self.rounded(operand),)))
            case bodies.Apply(name=name) if name in _ROUNDING_OPS:
                return position
            case bodies.Apply() | Placeholder() if (
                step.dtype.is_float and step.dtype.bits < F32.bits
            ):
                return self.add(bodies.Apply(step.dtype, "arith.truncf", (position,)))
        return position

    def step(self, position: int) -> Step:
        return self._steps[position]

    def element(self, tensor: Tensor, indices: Indices) -> int:
        """The step that gives `tensor[indices]`."""
        pairs = zip(indices, tensor.shape, strict=True)
        indices = tuple(size(0) if extent == 1 else index for index, extent in pairs)
        key = tensor.id, indices
        if key not in self._elements:
            self._elements[key] = self._compute(tensor, indices)
        return self._elements[key]

    def inline(
        self,
        nest: LoopNest,
        loops: Sequence[Size],
        step: int,
        replacing: Mapping[int, int] | None = None,
    ) -> int:
        """A step of the nest's body, and all that it needs, when its loops stand at `loops`.

        `replacing` has steps of the expression that stand in for some of the body's.
        """
        body, placed = nest.body, dict(replacing or {})
        if not replacing:
            body = shortened(body, step)
            (step,) = body.results
        for position in body.needed_for(step):
            if position not in placed:
                placed[position] = self._inline_step(nest, loops, body, position, placed)
        return placed[step]

    def write(self, store: Store, indices: Indices) -> None:
        """Has the expression store the element of `store` at `indices`."""
        step = self.element(store.value, indices)
        self._writes.append(Write(step, store.view.buffer, self.locate(store.view, indices)))

    def locate(self, view: View, indices: Indices) -> Layout:
        steps = zip(indices, view.strides, view.shape, strict=True)
        element = view.offset + total(i * stride for i, stride, n in steps if n != 1)
        return Layout.of(element, self._rank)

    def finish(self) -> Expression:
        expression = Expression(tuple(self._steps), tuple(self._writes))
        _check_in_place(expression)
        return expression

    def _compute(self, tensor: Tensor, indices: Indices) -> int:
        op = self._dispatch.producer(tensor.id)
        if (view := _view_of(self._dispatch, tensor.id)) is not None:
            return self.add(Read(tensor.dtype, view.buffer, self.locate(view, indices)))
        if isinstance(op, Empty):
            return self.add(bodies.Literal.of(tensor.dtype, 0))
        if isinstance(op, LoopNest) and not op.reduction_loops:
            number = [result.id for result in op.results].index(tensor.id)
            loops = loops_for(op, op.inits[number], indices)
            return self.inline(op, loops, op.body.results[number])
        if self._resolve is None or isinstance(op, Opaque):
            raise Declined(f"{getattr(op, 'name', 'linalg.softmax')} is not elementwise")
        return self._resolve(tensor, indices)

    def _inline_step(
        self,
        nest: LoopNest,
        loops: Sequence[Size],
        body: bodies.Body,
        at: int,
        placed: dict[int, int],
    ) -> int:
        match step := body.steps[at]:
            case bodies.Operand(position=position):
                access = (*nest.inputs, *nest.inits)[position]
                return self.element(access.tensor, indices_in(access, loops))
            case bodies.LoopIndex(loop=loop):
                return self.add(Position(INDEX, Layout.of(loops[loop], self._rank)))
            case bodies.Extract(tensor_id=tensor_id, operands=operands):
                view = _view_of(self._dispatch, tensor_id) or self._rearranged(tensor_id)
                spanned = tuple(_spanned_axes(nest, [body.steps[o] for o in operands], view))
                indices = tuple(placed[o] for o in operands)
                return self.add(Gather(step.dtype, view, indices, spanned=spanned))
            case bodies.Apply(operands=operands):
                return self.add(replace(step, operands=tuple(placed[o] for o in operands)))
        return self.add(step)

    def _rearranged(self, tensor_id: int) -> View:
        """Where a tensor lies that only moves whole rows of another, as a swap of axes does."""
        tensor = self._dispatch.tensor(tensor_id)
        with suppress(Declined):
            expression, step = fuse_tensor(self._dispatch, tensor)
            read = expression.steps[step]
            if isinstance(read, Read) and read.layout.strides[-1:] == (size(1),):
                return View(read.buffer, read.layout.offset, tensor.shape, read.layout.strides)
        raise Declined("it gathers from a tensor that it also computes")


def fuse_tensor(dispatch: Dispatch, tensor: Tensor) -> tuple[Expression, int]:
    """An expression over the tensor's own axes, and its step that gives the element."""
    fuser = Fuser(dispatch, len(tensor.shape))
    step = fuser.element(tensor, axes(*range(len(tensor.shape))))
    return fuser.finish(), step


def _spanned_axes(nest: LoopNest, indices: Sequence[bodies.Step], view: View) -> Iterator[int]:
    for axis, (index, extent) in enumerate(zip(indices, view.shape, strict=True)):
        if isinstance(index, bodies.LoopIndex) and (extent - nest.extents[index.loop]).low >= 0:
            yield axis


def _view_of(dispatch: Dispatch, tensor_id: int) -> View | None:
    """Where a tensor lies in memory, if it does. An inlined constant becomes a buffer."""
    match dispatch.producer(tensor_id):
        case Load(view=view):
            return view
        case ConstantTensor(result=result, data=data):
            return Buffer(-1, result.dtype, result.shape, "readonly", contents=data).whole()
    return None


def _check_in_place(expression: Expression) -> None:
    """Threads run in no order, so a point may touch only its own element of a written buffer."""
    for write in expression.writes:
        gathers = (s for s in expression.steps if isinstance(s, Gather))
        others: tuple[Read | Write, ...] = (*expression.reads, *expression.writes)
        if any(gather.view.buffer == write.buffer for gather in gathers) or any(
            other.buffer == write.buffer and other.layout != write.layout for other in others
        ):
            raise Overwrites("it updates a tensor in place at other positions than it reads")
