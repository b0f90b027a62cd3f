"""Emits an expression's steps as kernel IR."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Self, TypeAlias

from ridgeline.ir.bodies import Apply, Literal, ScalarArgument, SizeValue
from ridgeline.ir.dispatch import Buffer, as_loop
from ridgeline.ir.dtypes import I64, INDEX, DType
from ridgeline.ir.sizes import maximum
from ridgeline.kernels.builder import (
    Kernel,
    Value,
    Variable,
    add_all,
    compare,
    constant,
    from_elements,
    iota,
    select,
    values_of,
    when,
)
from ridgeline.kernels.builder.memory import as_stored
from ridgeline.kernels.expression.numerics import carried_type, round_to, stored_zero, translate
from ridgeline.kernels.expression.steps import (
    Expression,
    Gather,
    Layout,
    Placeholder,
    Position,
    Read,
    Step,
    Write,
)

Load: TypeAlias = Callable[[Value], Value]


@dataclass
class Evaluator(ABC):
    """Evaluates steps on demand, each once, for the points that one thread holds.

    A value has an element for each point, or is a scalar where all the points agree. A subclass
    says which points those are.
    """

    kernel: Kernel
    expression: Expression
    placeholders: Sequence[Value] = field(default=(), kw_only=True)
    _values: dict[int, Value] = field(default_factory=dict, init=False)

    @abstractmethod
    def position(self, layout: Layout) -> Value:
        """The value of `layout` at the points."""

    def read(self, step: Read) -> Value:
        return self._load_each(step, self.position(step.layout))

    def gather(self, step: Gather) -> Value:
        indices = [self.value(index).to(I64) for index in step.operands]
        return self._checked(step, indices, 1, lambda at: self._load_each(step, at))

    def value(self, step: int) -> Value:
        """A step's value, which for a 16-bit float may be carried in f32."""
        pending = [step]
        while pending:
            current = self.expression.steps[pending[-1]]
            operands = current.operands if isinstance(current, Apply) else ()
            if missing := [operand for operand in operands if operand not in self._values]:
                pending += reversed(missing)
            elif (ready := pending.pop()) not in self._values:
                self._values[ready] = self._emit(current)
        return self._values[step]

    def given(self, values: Mapping[int, Value]) -> Self:
        """It takes these for the values of their steps."""
        self._values.update(values)
        return self

    def stored(self, write: Write) -> Value:
        """What `write` puts in memory."""
        return round_to(self.value(write.step), write.buffer.dtype, self.kernel.target)

    def prefetch(self) -> None:
        """Issues every read now, so that the loads are in flight together."""
        for position, step in enumerate(self.expression.steps):
            if isinstance(step, Read):
                self.value(position)

    def _emit(self, step: Step) -> Value:
        match step:
            case Read():
                return self.read(step)
            case Gather():
                return self.gather(step)
            case Position():
                return self.position(step.layout).to(INDEX)
            case Placeholder():
                return self.placeholders[step.number]
            case Literal():
                return constant(step.number, carried_type(step.dtype))
            case SizeValue():
                return self.kernel.size(step.size, step.dtype)
            case ScalarArgument():
                return self.kernel.scalars[step.position]
            case Apply():
                operands = [self._values[operand] for operand in step.operands]
                declared = [self.expression.steps[operand].dtype for operand in step.operands]
                return translate(step, operands, declared, self.kernel.target)

    def _checked(self, step: Gather, indices: Sequence[Value], length: int, load: Load) -> Value:
        """`load` reads `length` elements on from where `indices` are, or 0 if any is outside."""
        size, view = self.kernel.size, step.view
        terms = (index * size(stride) for index, stride in zip(indices, view.strides, strict=True))
        start = add_all([size(view.offset), *terms])
        if step.in_range or not indices:
            return load(start)
        reaches = (length - 1 if self.value(at).vector_width else 0 for at in step.operands)
        limits = (maximum(extent - n, 0) for extent, n in zip(view.shape, reaches, strict=True))
        pairs = zip(indices, limits, strict=True)
        is_inside = reduce(and_, (compare("ult", index, size(limit)) for index, limit in pairs))
        return self._load_if(is_inside, step, start, length, load)

    def _load_if(
        self, is_inside: Value, step: Gather, start: Value, length: int, load: Load
    ) -> Value:
        zero = stored_zero(step.dtype).broadcast(length if length > 1 else None)
        # A branch would part this load from others, so it reads the buffer's start if it can.
        if step.view.buffer.elements.low >= length:
            loaded = as_stored(load(select(is_inside, start, 0)))
            return select(is_inside, loaded, zero).bitcast(step.dtype)
        parts = []
        for at, is_wanted in zip(start.elements(), is_inside.elements(), strict=True):
            parts.append(part := Variable(zero))
            with when(is_wanted, carry=[part]):
                part.value = as_stored(load(at))
        whole = from_elements(values_of(parts)) if start.vector_width else parts[0].value
        return whole.bitcast(step.dtype)

    def _load_each(self, step: Read | Gather, indices: Value) -> Value:
        memory = self.kernel.memory(step.buffer if isinstance(step, Read) else step.view.buffer)
        loaded = [memory.load(index) for index in indices.elements()]
        return loaded[0] if indices.vector_width is None else from_elements(loaded)


@dataclass
class Run(Evaluator):
    """`vector_width` consecutive points along `axis` from `point` on, or with None a scalar.

    All of them are in range, and `point[axis]` is a multiple of `vector_width`. Positions are
    computed in the type of the coordinates, which `index_type` chooses.
    """

    point: Sequence[Value]
    axis: int = -1
    vector_width: int | None = None

    def position(self, layout: Layout) -> Value:
        start = locate(self.kernel, layout, self.point)
        if self.vector_width is None or layout.strides[self.axis] == 0:
            return start
        stride = self.kernel.size(layout.strides[self.axis], start.dtype)
        return start + iota(self.vector_width, start.dtype) * stride

    def read(self, step: Read) -> Value:
        if not self._is_contiguous(step.layout):
            return super().read(step)
        start = locate(self.kernel, step.layout, self.point)
        return self._load_run(step.buffer, start, self._alignment(step.layout))

    def gather(self, step: Gather) -> Value:
        """A lookup whose points lie side by side in the table is one vector load."""
        indices = list(zip(step.operands, step.view.strides, strict=True))
        moving = [(index, stride) for index, stride in indices if self.value(index).vector_width]
        if (
            self.vector_width == 1
            or len(moving) != 1
            or moving[0][1] != 1
            or not (common := self._counts(moving[0][0]))
        ):
            return super().gather(step)
        fixed = (stride for index, stride in indices if not self.value(index).vector_width)
        alignment = math.gcd(common, *(part.divisor for part in (step.view.offset, *fixed)))
        width, firsts = self.vector_width or 1, [self.value(i)[0].to(I64) for i in step.operands]

        def load(start: Value) -> Value:
            return self._load_run(step.view.buffer, start, alignment)

        along = step.operands.index(moving[0][0])
        extent, index = step.view.shape[along], self.expression.steps[moving[0][0]]
        is_axis = isinstance(index, Position) and as_loop(index.layout.formula) is not None
        is_row = is_axis and along in step.spanned
        if step.in_range or is_row or (common == width and extent.is_multiple_of(width)):
            return self._checked(step, firsts, width, load)
        # A shifted run may lie partly outside.
        run = Variable(stored_zero(step.dtype).broadcast(width))
        limit = maximum(extent - width + 1, 0)
        with when(compare("ult", firsts[along], self.kernel.size(limit)), carry=[run]) as is_whole:
            run.value = as_stored(self._checked(step, firsts, width, load))
        with is_whole.otherwise():
            run.value = as_stored(super().gather(step))
        return run.value.bitcast(step.dtype)

    def store(self, write: Write) -> None:
        self.put(write, self.stored(write))

    def put(self, write: Write, value: Value) -> None:
        """Stores `value`, computed elsewhere, where `write` says for these points."""
        memory, value = self.kernel.memory(write.buffer), value.broadcast(self.vector_width)
        if self._is_contiguous(write.layout):
            start = locate(self.kernel, write.layout, self.point)
            memory.store(start, value, self._alignment(write.layout))
        else:
            indices = self.position(write.layout)
            for i, element in enumerate(value.elements()):
                memory.store(indices[i], element)

    def store_all(self) -> None:
        # An in-place update must not be seen by a later read of the same element.
        for write in self.expression.writes:
            self.value(write.step)
        for write in self.expression.writes:
            self.store(write)

    def _load_run(self, buffer: Buffer, start: Value, alignment: int) -> Value:
        return self.kernel.memory(buffer).load(start, self.vector_width, alignment)

    def _counts(self, index: int) -> int | None:
        """If this step counts up by one along the run, a power of two that divides its start."""
        match self.expression.steps[index]:
            case Position(layout=layout) if self._is_contiguous(layout):
                return self._alignment(layout)
            case Apply(name="arith.addi" | "arith.subi" as name, operands=(moving, fixed)):
                if name == "arith.addi" and self.value(fixed).vector_width:
                    moving, fixed = fixed, moving
                if self.value(fixed).vector_width or not (common := self._counts(moving)):
                    return None
                shift = self.expression.steps[fixed]
                return math.gcd(common, int(shift.number)) if isinstance(shift, Literal) else 1
        return None

    def _is_contiguous(self, layout: Layout) -> bool:
        return self.vector_width is not None and layout.strides[self.axis] == 1

    def _alignment(self, layout: Layout) -> int:
        return layout.alignment(self.axis % len(self.point), math.gcd(self.vector_width or 1, 64))


@dataclass
class SharingRun(Run):
    """It takes a read from `loaded` if that has it, and otherwise adds it there."""

    loaded: dict[Read, Value] = field(default_factory=dict)

    def read(self, step: Read) -> Value:
        if step not in self.loaded:
            self.loaded[step] = super().read(step)
        return self.loaded[step]


def locate(kernel: Kernel, layout: Layout, point: Sequence[Value]) -> Value:
    """The value of `layout` at one point, in the widest type of its coordinates."""
    dtype: DType = max((c.dtype for c in point), key=lambda t: t.bits, default=I64)
    pairs = zip(point, layout.strides, strict=True)
    terms = [c * kernel.size(stride, dtype) for c, stride in pairs if stride != 0]
    return add_all([*terms, kernel.size(layout.offset, dtype)], dtype)
