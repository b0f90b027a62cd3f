"""Reductions and scans over the lanes of a wave and over a workgroup.

A state is the values that are reduced together, such as a maximum and its position.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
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
    assign,
    loop_while,
    minimum,
    select,
    values_of,
    when,
)
from ridgeline.kernels.hardware.nvidia.ptx import lanes_that_agree
from ridgeline.kernels.hardware.nvidia.synchronization import cluster_barrier, gather_in_cluster

T = TypeVar("T")
State: TypeAlias = Sequence[Value]
Merge: TypeAlias = Callable[[State, State], State]


def either(condition: Value | None, if_true: State, if_false: State) -> list[Value]:
    """A `condition` of None always holds."""
    if condition is None:
        return list(if_true)
    return [select(condition, *pair) for pair in zip(if_true, if_false, strict=True)]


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
        ours = values_of(reduced)
        theirs = [kernel.shuffle(value, "xor", distance.value) for value in ours]
        assign(reduced, merge(ours, theirs))
        distance.value *= 2
    return values_of(reduced)


def reduce_wave(kernel: Kernel, combine: Callable[[Value, Value], Value], value: Value) -> Value:
    wave = kernel.target.wave_size
    return reduce_lanes(kernel, lambda a, b: [combine(*a, *b)], [value], 1, wave)[0]


def uniform(kernel: Kernel, value: Value) -> Value:
    """`value`, in which a wave's lanes agree. The shuffle tells the compilers so."""
    return kernel.shuffle(value, "idx", 0)


def scan_lanes(kernel: Kernel, merge: Merge, state: State, nearest: int = 1) -> State:
    """Merges this lane with those below it by a multiple of `nearest`, the lowest first."""
    wave = kernel.target.wave_size
    for distance in (nearest << bit for bit in range((wave // nearest).bit_length() - 1)):
        below = [kernel.shuffle(value, "up", distance) for value in state]
        state = either(kernel.thread() % wave >= distance, merge(below, state), state)
    return state


def scan_tile(
    kernel: Kernel,
    merge: Merge,
    threads: int,
    states: Sequence[State],
    before: Callable[[State], State],
    columns: int = 1,
) -> tuple[list[State], State]:
    """What comes before each of a thread's `states`, and what comes after the tile.

    The order is by wave, then by place in `states`, then by lane. Threads whose numbers differ
    modulo `columns` have scans of their own. `before` gives the state before the tile, and is told
    the tile's own. Where `merge` is no exact operation, the roundings are the same on every run.
    """
    wave, thread = kernel.target.wave_size, kernel.thread()
    through = [scan_lanes(kernel, merge, state, min(columns, wave)) for state in states]
    totals = through
    if columns < wave:
        last = thread % columns + (wave - columns)
        totals = [[kernel.shuffle(value, "idx", last) for value in state] for state in through]
    group = max(columns, wave)
    of_groups = _exchange(kernel, reduce(merge, totals), threads // group, group, columns)
    own = reduce(merge, of_groups)
    prefix = start = before(own)
    for number, state in enumerate(of_groups[:-1]):
        prefix = either(thread // group > number, merge(prefix, state), prefix)

    prefixes: list[State] = []
    for scanned, total in zip(through, totals, strict=True):
        if columns < wave:
            below = [kernel.shuffle(value, "up", columns) for value in scanned]
            prefixes.append(either(thread % wave >= columns, merge(prefix, below), prefix))
        else:
            prefixes.append(prefix)
        prefix = merge(prefix, total)
    return prefixes, merge(start, own)


def scan_cluster(
    kernel: Kernel, merge: Merge, cluster: int, before: State, own: State
) -> tuple[State, State]:
    """What comes before this workgroup's `own` state, and what comes after its cluster."""
    if cluster == 1:
        return before, merge(before, own)
    cluster_barrier()  # All have started, and have read what an earlier step gathered.
    arrays, prefix, after = gather_in_cluster(kernel, own, cluster), before, before
    for rank in range(cluster):
        prefix = either(kernel.workgroup() % cluster == rank, after, prefix)
        after = merge(after, [array.load(rank) for array in arrays])
    return prefix, after


def _exchange(kernel: Kernel, state: State, groups: int, group: int, columns: int) -> list[State]:
    """The state of this thread's column in each group of threads."""
    if groups == 1:
        return [state]
    thread, widths = kernel.thread(), [value.vector_width or 1 for value in state]
    arrays = [allocate_shared(x.dtype, groups * columns * (x.vector_width or 1)) for x in state]
    with when(thread % group < columns):
        for array, value, width in zip(arrays, state, widths, strict=True):
            array.store((thread // group * columns + thread % columns) * width, value)
    kernel.barrier()
    found: list[State] = [
        [
            array.load((thread % columns + number * columns) * width, value.vector_width)
            for array, value, width in zip(arrays, state, widths, strict=True)
        ]
        for number in range(groups)
    ]
    kernel.barrier()
    return found


def matching_lanes(kernel: Kernel, value: Value, bits: int) -> Value:
    """A bit for each lane of the wave whose `value` has the same lowest `bits`."""
    if kernel.target.backend == "cuda":
        return reduce_tree(operator.and_, [lanes_that_agree(value, bit) for bit in range(bits)])
    flags = [(value & 1 << bit) != 0 for bit in range(bits)]
    ballots = map(kernel.ballot, flags)
    alike = [select(flag, ballot, ~ballot) for flag, ballot in zip(flags, ballots, strict=True)]
    return reduce_tree(operator.and_, alike)


def gather_waves(kernel: Kernel, threads: int, state: State) -> list[Memory]:
    """For each value, an array of what every wave's first lane holds. It is a barrier."""
    wave, thread = kernel.target.wave_size, kernel.thread()
    arrays = [allocate_shared(value.dtype, threads // wave) for value in state]
    with when(thread % wave == 0):
        for array, value in zip(arrays, state, strict=True):
            array.store(thread // wave, value)
    kernel.barrier()
    return arrays


def _across_waves(kernel: Kernel, threads: int, value: Value) -> tuple[Value, Value]:
    """The sums of one value a wave, over the earlier waves and over all of them."""
    wave, (array,) = kernel.target.wave_size, gather_waves(kernel, threads, [value])
    values = array.load(0, threads // wave).elements()
    kernel.barrier()
    earlier = [select(kernel.thread() // wave > rank, each, 0) for rank, each in enumerate(values)]
    return add_all(earlier), add_all(values)


def workgroup_scan(kernel: Kernel, threads: int, value: Value) -> tuple[Value, Value]:
    """The sums over the earlier threads and over all of them."""
    (through,) = scan_lanes(kernel, lambda a, b: [a[0] + b[0]], [value])
    in_wave = kernel.shuffle(through, "idx", kernel.target.wave_size - 1)
    before_wave, total = _across_waves(kernel, threads, in_wave)
    return before_wave + through - value, total


def workgroup_total(kernel: Kernel, threads: int, value: Value) -> Value:
    """Also a barrier."""
    return _across_waves(kernel, threads, reduce_wave(kernel, operator.add, value))[1]


def first_thread_where(kernel: Kernel, threads: int, condition: Value) -> Value:
    """Or `threads`, if it holds in none. It is a barrier."""
    in_wave = reduce_wave(kernel, minimum, select(condition, kernel.thread(), threads))
    (array,) = gather_waves(kernel, threads, [in_wave])
    first = reduce_tree(minimum, array.load(0, threads // kernel.target.wave_size).elements())
    kernel.barrier()
    return first
