"""A trace as GPU commands, whose addresses are patched for each call."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from itertools import compress, count
from operator import ne
from typing import Any

from ridgeline.runtime.gpus.gpu import Command, Copy, Fill, Gpu, Graph, Kernel, Launch
from ridgeline.runtime.replay.tracing import Allocation, Span, Step

_SCRATCH_ALIGNMENT = 256
# A graph takes about as long to patch and launch as one kernel takes to launch.
_FEWEST_GRAPH_COMMANDS = 2
# Patching one launch takes the host longer than the GPU takes to copy so much.
_STAGED_BYTES_PER_READER = 2**19
_FEWEST_READERS_TO_STAGE = 4
_POISON = 0xCD


class Plan:
    """The addresses of its `slots` are given anew for each launch, and then that of its scratch.

    Scratch holds all that is neither a slot nor a weight. `poisoned` slots, and the scratch if any
    are given, are first filled with the bytes that a poisoned device hands out.
    """

    def __init__(
        self,
        gpu: Gpu,
        steps: Sequence[Step],
        slots: Sequence[Allocation],
        kernel_of: Callable[[int], Kernel],
        poisoned: Iterable[Allocation] | None = None,
    ) -> None:
        # Empty tensors have no address, and a kernel may still load from its first element.
        places = {each: (slot, 0) for slot, each in enumerate(slots) if each.size_bytes}
        offsets, self.scratch_bytes = _pack(steps, places)
        places |= {each: (len(slots), offset) for each, offset in offsets.items()}

        self._gpu = gpu
        self._commands: list[Command] = []
        self._uses: list[list[tuple[Any, int, int]]] = [[] for _ in range(len(slots) + 1)]
        self._users: list[set[int]] = [set() for _ in self._uses]
        if poisoned is not None:
            areas = [(places[each][0], each.size_bytes) for each in poisoned if each.size_bytes]
            for slot, size_bytes in [*areas, (len(slots), self.scratch_bytes)]:
                if size_bytes:
                    self._add(Fill([0], _POISON, 1, size_bytes), [(slot, 0)])
        for step in steps:
            spans: Any = step.spans
            fixed = [(base.address or 0) + offset for base, offset, _ in spans]
            moving = [
                (place[0], place[1] + offset) if (place := places.get(base)) else None
                for base, offset, _ in spans
            ]
            self._add(_command(step, fixed, kernel_of), moving)
        self.is_graph = len(self._commands) >= _FEWEST_GRAPH_COMMANDS
        self._addresses: list[int | None] = [None] * len(self._uses)
        self._graph: Graph | None = None
        self._stale: set[int] = set()
        self._was_launched = False

    def launch(self, addresses: list[Any], stream: int, is_captured: bool) -> None:
        """A graph takes a while to build, so sizes have to come a second time to get one."""
        for slot in compress(count(), map(ne, addresses, self._addresses)):
            for words, position, offset in self._uses[slot]:
                words[position] = addresses[slot] + offset
            self._stale |= self._users[slot]
        self._addresses = addresses
        if is_captured or not (self.is_graph and self._was_launched):
            self._was_launched = True
            for command in self._commands:
                self._gpu.enqueue(command, stream)
            return
        if self._graph is None:
            self._graph = self._gpu.graph(self._commands)
        else:
            for position in self._stale:
                self._graph.update(position)
        self._stale.clear()
        self._graph.launch(stream)

    def _add(self, command: Command, places: Sequence[tuple[int, int] | None]) -> None:
        command = self._gpu.prepare(command)
        for position, place in enumerate(places):
            if place is not None:
                slot, offset = place
                self._uses[slot].append((command.words, position, offset))
                self._users[slot].add(len(self._commands))
        self._commands.append(command)


def stage_arguments(steps: Sequence[Step], arguments: Sequence[Allocation]) -> Sequence[Step]:
    """Copies small arguments with many readers into the scratch, so that only the copy is patched.

    It does not where any argument is written, since two of them may share their memory.
    """
    if any(argument.is_written for argument in arguments):
        return steps
    readers = Counter(base for step in steps for base in {span.base for span in step.spans})
    staged: dict[Any, Allocation] = {
        each: Allocation(each.size_bytes)
        for each in arguments
        if readers[each] >= _FEWEST_READERS_TO_STAGE
        and 0 < each.size_bytes <= readers[each] * _STAGED_BYTES_PER_READER
    }

    def redirected(span: Span) -> Span:
        return span._replace(base=staged.get(span.base, span.base))

    copies = [Step("copy", (Span.of(copy), Span.of(given))) for given, copy in staged.items()]
    return [*copies, *(step._replace(spans=tuple(map(redirected, step.spans))) for step in steps)]


def _command(step: Step, addresses: list[int], kernel_of: Callable[[int], Kernel]) -> Command:
    if step.kind == "launch":
        entry, x, y, z, *constants = step.numbers
        return Launch(kernel_of(entry), (x, y, z), addresses + constants)
    size_bytes = step.spans[0].size_bytes
    if step.kind == "copy":
        return Copy(addresses, size_bytes)
    pattern, width = step.numbers
    return Fill(addresses, pattern, width, size_bytes // width)


def _pack(
    steps: Sequence[Step], placed: Container[Allocation]
) -> tuple[dict[Allocation, int], int]:
    """Offsets in the scratch, and its size. Memory is reused after the last step that needs it."""
    lives: dict[Any, list[int]] = {}
    for number, step in enumerate(steps):
        for base, _, _ in step.spans:
            if isinstance(base, Allocation) and base.address is None and base not in placed:
                lives.setdefault(base, [number, number])[1] = number
    offsets, total = {}, 0
    live: list[tuple[int, int, int]] = []
    for allocation, (first, last) in lives.items():
        live = sorted(each for each in live if each[2] >= first)
        size_bytes = (allocation.size_bytes // _SCRATCH_ALIGNMENT + 1) * _SCRATCH_ALIGNMENT
        offset = 0
        for start, stop, _ in live:
            if offset + size_bytes > start:
                offset = max(offset, stop)
        live.append((offset, offset + size_bytes, last))
        offsets[allocation], total = offset, max(total, offset + size_bytes)
    return offsets, total
