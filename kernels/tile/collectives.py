"""Reductions and scans over the lanes of a wave and over a workgroup.

A state is the values that are reduced together, such as a maximum and its position.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

from ridgeline.kernels.builder import (
    Kernel,
    Memory,
    Operand,
    Value,
    Variable,
    add_all,
    allocate_shared,
    as_value,
    loop_while,
    select,
    when,
)

T = TypeVar("T")
State: TypeAlias = Sequence[Value]
Merge: TypeAlias = Callable[[State, State], State]


def reduce_tree(combine: Callable[[T, T], T], terms: Sequence[T]) -> T:
    """Pairs keep both the rounding error and the chain of dependent instructions short."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return combine(reduce_tree(combine, terms[:half]), reduce_tree(combine, terms[half:]))


def reduce_lanes(
    kernel: Kernel, merge: Merge, state: State, nearest: Operand, limit: Operand
) -> list[Value]:
    """Merges the lanes whose numbers differ only in the bits from `nearest` up to `limit`."""
    reduced, distance = [Variable(value) for value in state], Variable(as_value(nearest))
    # LLVM unrolls this where the limits are known.
    for _ in loop_while(lambda: distance.value < limit, carry=[distance, *reduced]):
        ours = [variable.value for variable in reduced]
        theirs = [kernel.shuffle(value, "xor", distance.value) for value in ours]
        for variable, value in zip(reduced, merge(ours, theirs), strict=True):
            variable.value = value
        distance.value *= 2
    return [variable.value for variable in reduced]


def wave_scan(kernel: Kernel, value: Value) -> Value:
    """The sum over this lane and those below it."""
    wave = kernel.target.wave_size
    for distance in (1 << bit for bit in range(wave.bit_length() - 1)):
        below = kernel.shuffle(value, "up", distance)
        value += select(kernel.thread() % wave >= distance, below, 0)
    return value


def gather_waves(kernel: Kernel, threads: int, state: State) -> list[Memory]:
    """For each value, an array of what every wave's first lane holds. It is a barrier."""
    wave, thread = kernel.target.wave_size, kernel.thread()
    arrays = [allocate_shared(value.dtype, threads // wave) for value in state]
    with when(thread % wave == 0):
        for array, value in zip(arrays, state, strict=True):
            array.store(thread // wave, value)
    kernel.barrier()
    return arrays


def across_waves(kernel: Kernel, threads: int, value: Value) -> tuple[Value, Value]:
    """The sums of one value a wave, over the earlier waves and over all of them."""
    wave, (array,) = kernel.target.wave_size, gather_waves(kernel, threads, [value])
    values = array.load(0, threads // wave).elements()
    kernel.barrier()
    earlier = [select(kernel.thread() // wave > rank, each, 0) for rank, each in enumerate(values)]
    return add_all(earlier), add_all(values)


def workgroup_scan(kernel: Kernel, threads: int, value: Value) -> tuple[Value, Value]:
    """The sums over the earlier threads and over all of them."""
    through = wave_scan(kernel, value)
    in_wave = kernel.shuffle(through, "idx", kernel.target.wave_size - 1)
    before_wave, total = across_waves(kernel, threads, in_wave)
    return before_wave + through - value, total


def workgroup_total(kernel: Kernel, threads: int, value: Value) -> Value:
    """Also a barrier."""
    wave = kernel.target.wave_size
    (in_wave,) = reduce_lanes(kernel, lambda a, b: [a[0] + b[0]], [value], 1, wave)
    return across_waves(kernel, threads, in_wave)[1]
