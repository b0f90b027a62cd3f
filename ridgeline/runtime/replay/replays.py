"""From the types of a call's arguments to all that a replay of it needs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.formats.report import Signature, ValueType
from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dtypes import DType, dtype
from ridgeline.runtime.arguments import Sizes, check_tensor, is_tensor, read_scalar, scalar_word
from ridgeline.runtime.replay.memory import Memory
from ridgeline.runtime.replay.plans import Plan, stage_arguments
from ridgeline.runtime.replay.residents import Residents
from ridgeline.runtime.replay.tracing import Allocation, NotReplayable, Span, Trace, View
from ridgeline.runtime.signatures import STORAGE
from ridgeline.runtime.tensors import hal_type

# A float is its `hex()`, since as numbers 0.0 and -0.0 are equal.
Scalars: TypeAlias = tuple[int | str, ...]
Result: TypeAlias = tuple[int, Callable[[Any], Any] | None]


class Replay(NamedTuple):
    """The plan's slots are the tensors given, and then the tensors that `makers` allocate.

    Each of `results` is a slot and a function of its tensor, or None if it is that tensor.
    There is no such list where the results are just what `makers` give.
    """

    plan: Plan
    makers: Sequence[Callable[[], Any]]
    results: Sequence[Result] | None


def prepare_replay(
    residents: Residents,
    signature: Signature,
    check_sizes: Callable[[tuple[Sizes, ...]], None],
    memory: Memory,
    types: Sequence[Any],
    scalars: Scalars,
) -> Replay | str:
    """Or else why IREE has to make such a call. It then reports whatever is wrong with it.

    `types` has what `memory.read_type` takes, for each tensor.
    """
    unread = {True: iter(types), False: iter(scalars)}
    key = [next(unread[is_tensor(expected)]) for expected in signature.inputs]
    parameters = residents.program.functions[signature.name].parameter_types
    try:
        read = [
            _read_argument(memory, *each)
            for each in zip(key, signature.inputs, parameters, strict=False)
        ]
        check_sizes(tuple(argument.sizes for argument in read))
        inputs = [argument.value for argument in read]
        trace = Trace(residents.program, residents.values, residents.upload, signature.name, inputs)
        if any(a.is_read_only and a.allocation and a.allocation.is_written for a in read):
            return "it writes to an argument that is read-only"
        tensors = [argument.allocation for argument in read if argument.allocation]
        layout = _ResultLayout(memory, tensors, trace.results)
        results = list(map(layout.result, trace.results, signature.results))
    except (NotReplayable, RidgelineError) as refusal:
        return str(refusal)
    poisoned = layout.made if residents.device.is_poisoned else None
    steps = stage_arguments(trace.steps, tensors)
    plan = Plan(residents.gpu, steps, layout.slots, residents.kernel, poisoned)
    are_made = results == [(len(types) + at, None) for at in range(len(layout.made))]
    return Replay(plan, layout.makers, None if are_made else results)


class _Argument(NamedTuple):
    value: View | Span | int
    sizes: Sizes
    allocation: Allocation | None = None
    is_read_only: bool = False


def _read_argument(memory: Memory, part: Any, expected: ValueType, parameter: str) -> _Argument:
    if not is_tensor(expected):
        word = scalar_word(float.fromhex(part) if isinstance(part, str) else part, expected)
        element = dtype(parameter)
        if isinstance(word, int):
            return _Argument(word % (1 << element.bits), (word,))
        with np.errstate(over="ignore"):
            return _Argument(int(np.asarray(word, to_numpy(element)).view(f"u{element.bytes}")), ())
    shape, element, is_read_only = memory.read_type(part)
    element = check_tensor(expected, shape, hal_type(element)) or element
    span = Span.of(allocation := Allocation(math.prod(shape) * element.bytes))
    if expected == STORAGE:
        return _Argument(span, (), allocation, is_read_only)
    return _Argument(View(span, shape, element.name), shape, allocation, is_read_only)


class _ResultLayout:
    """IREE puts several results in one allocation. One that has its own is allocated as it is."""

    def __init__(
        self, memory: Memory, arguments: Sequence[Allocation], results: Sequence[Any]
    ) -> None:
        self.made: list[Allocation] = []
        self.makers: list[Callable[[], Any]] = []
        self._memory, self._arguments = memory, arguments
        self._views = [result for result in results if isinstance(result, View)]

    @property
    def slots(self) -> list[Allocation]:
        return [*self._arguments, *self.made]

    def result(self, value: Any, declared: ValueType) -> Result:
        if isinstance(value, int) and not dtype(declared.dtype).is_float:
            number = read_scalar(value, declared)
            return -1, lambda _: number
        if not isinstance(value, View):
            raise NotReplayable("one of its results is not a tensor or an integer")
        (base, offset, size_bytes), shape, element = value.span, value.shape, dtype(value.element)
        assert isinstance(base, Allocation)
        to_numpy(element)  # Refuses a type whose elements are packed.
        if base.address is not None:
            raise NotReplayable("one of its results is a weight")
        if not size_bytes:
            return self._make(Allocation(0), shape, element), None
        if base not in (slots := self.slots):
            is_alone = sum(view.span.base is base for view in self._views) == 1
            if is_alone and (offset, math.prod(shape) * element.bytes) == (0, base.size_bytes):
                return self._make(base, shape, element), None
            # Its size suits every element type.
            whole = -(-base.size_bytes // 16) * 16 // element.bytes
            return self._make(base, (whole,), element), self._memory.cutter(offset, shape, element)
        return slots.index(base), self._memory.cutter(offset, shape, element)

    def _make(self, allocation: Allocation, shape: tuple[int, ...], element: DType) -> int:
        self.made.append(allocation)
        self.makers.append(self._memory.maker(shape, element))
        return len(self._arguments) + len(self.made) - 1
