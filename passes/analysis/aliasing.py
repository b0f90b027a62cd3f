"""Which tensors may be the same memory, and where IREE may place them.

IREE has a dispatch write straight into the target of a `flow.tensor.update` or the storage of a
`hal.tensor.alias`, even if that dispatch or a later one still reads the old elements.
"""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cache

from iree.compiler import ir

from ridgeline.passes.analysis.calls import is_call, read_call
from ridgeline.passes.analysis.handles import children, definer, is_tensor, operand_groups

RESHAPE = "flow.tensor.reshape"
SAME_MEMORY = frozenset(
    f"flow.tensor.{name}"
    for name in ("barrier", "bitcast", "clone", "reshape", "slice", "tie_shape", "transfer")
)

_ALIAS, _IMPORT, _UPDATE = "hal.tensor.alias", "hal.tensor.import", "flow.tensor.update"
_FEW_UPDATES = 2


def overlapped(operands: Mapping[int, ir.Value], results: Mapping[int, ir.Value]) -> frozenset[int]:
    """The positions of the operands of a call that may be the memory which it updates.

    IREE copies a tensor before an update only for the sake of later ops. It binds the same memory
    twice where the updating dispatch itself reads the tensor, under any shape.
    """
    updated = {origin(value) for at, value in operands.items() if at in results}
    read = (at for at in operands if updated and at not in results)
    return frozenset(at for at in read if origin(operands[at]) in updated)


def origin(value: ir.Value) -> ir.Value:
    """The tensor of which `value` is only a view."""
    while (op := definer(value)) is not None and op.name in SAME_MEMORY:
        value = op.operands[0]
    return value


def is_from_outside(value: ir.Value) -> bool:
    """Whether it is an argument or a global, even after an update or two, as a KV cache has."""
    for _ in range(_FEW_UPDATES + 1):
        op = definer(value := origin(value))
        if op is None or op.name in (_IMPORT, "util.global.load"):
            return True
        if (earlier := _predecessor(value)) is None:
            break
        value = earlier
    return False


def before_reshapes(value: ir.Value) -> ir.Value:
    while (op := definer(value)) is not None and op.name == RESHAPE:
        value = op.operands[0]
    return value


@dataclass(frozen=True)
class Overwrite:
    """`alias` stores new contents in an argument.

    `other_readers` are the ops that use one of its `earlier` versions, apart from the updates in
    place that lead to the new contents.
    """

    alias: ir.Operation
    earlier: Set[ir.Value]
    other_readers: Set[ir.Operation]


def borrowed_arguments(function: ir.Operation) -> Iterator[tuple[ir.Value, Overwrite | None]]:
    """The tensors whose memory stays the caller's."""
    ops = children(function)
    aliases = {_storage(op): op for op in ops if op.name == _ALIAS}
    for op in ops:
        if op.name == _IMPORT and "consume" not in op.attributes:
            alias = aliases.get(op.operands[0])
            yield op.result, alias and _overwrite(op.result, alias)


def _overwrite(old: ir.Value, alias: ir.Operation) -> Overwrite:
    lineage = history(alias.operands[0])
    versions = {origin(v) for v in lineage if is_tensor(v)} if old in lineage else {old}
    earlier = versions - {origin(lineage[0])}
    updates = {definer(value) for value in lineage} if old in lineage else set()
    return Overwrite(alias, earlier, {op for v in earlier for op in readers(v)} - updates)


def destinations(result: ir.Value) -> Iterator[ir.Value]:
    """The tensors and the callers' buffers into which it goes."""
    for user in (use.owner.operation for use in result.uses):
        if user.name == _ALIAS:
            yield _storage(user)
        elif user.name == _UPDATE and result in operand_groups(user)[3]:
            yield user.operands[0]
            yield from destinations(user.result)
        elif user.name in SAME_MEMORY:
            yield from destinations(user.result)


def history(value: ir.Value) -> list[ir.Value]:
    """`value`, and the earlier tensors and the caller's buffer whose memory it may have taken."""
    found = [value]
    while (earlier := _predecessor(found[-1])) is not None:
        found.append(earlier)
    return found


def memory_of(value: ir.Value) -> set[ir.Value]:
    """The destinations that would overwrite it. IREE keeps a tensor's earlier versions apart."""
    return {origin(value), *(earlier for earlier in history(value) if not is_tensor(earlier))}


class Writers:
    """The ops that may write over each tensor, for as long as the IR does not change.

    A weight can have hundreds of readers, and each asks. So its uses are searched only once.
    """

    def __init__(self) -> None:
        self._updaters = cache(_updaters)
        self._placed = cache(_placed_over)

    def updaters(self, tensor: ir.Value) -> list[ir.Operation]:
        """Those that update it in place, under any view."""
        return self._updaters(origin(tensor))

    def overwrite_before(self, value: ir.Value, reader: ir.Operation) -> bool:
        """Whether IREE may place over `value` another result, which is computed before `reader`."""
        writers = (
            definer(origin(part))
            for memory in memory_of(value)
            for part, is_whole in self._placed(memory)
            if not (is_whole and before_reshapes(part) == before_reshapes(value))
        )
        return any(
            writer is not None
            and writer.block == reader.block
            and writer.is_before_in_block(reader)
            for writer in writers
        )


def _updaters(source: ir.Value) -> list[ir.Operation]:
    return [
        op
        for op in readers(source)
        if any(origin(op.operands[at]) == source for at in updated_operands(op))
    ]


def _placed_over(first: ir.Value) -> list[tuple[ir.Value, bool]]:
    """The tensors that go into this memory, and for each whether it replaces all of it."""
    memories, placed = [first], []
    for memory in memories:
        for user in (use.owner.operation for use in memory.uses):
            if user.name == _ALIAS and _storage(user) == memory:
                placed.append((user.operands[0], True))
            elif user.name == _UPDATE and user.operands[0] == memory:
                placed.append((operand_groups(user)[3][0], False))
                memories.append(user.result)
            elif user.name in SAME_MEMORY:
                memories += user.results
    return placed


def is_placed_before_a_read(result: ir.Value) -> bool:
    """Whether it goes into a tensor that an op between its dispatch and the update still reads."""
    writer = definer(result)
    assert writer is not None
    targets = {origin(target) for target in destinations(result) if is_tensor(target)}
    return any(
        reader.name != _UPDATE
        and reader.block == writer.block
        and writer.is_before_in_block(reader)
        for target in targets
        for reader in readers(target)
    )


def readers(tensor: ir.Value) -> Iterator[ir.Operation]:
    """The ops that use it, under any view."""
    for user in (use.owner.operation for use in tensor.uses):
        yield from readers(user.result) if user.name in SAME_MEMORY else [user]


def updated_operands(op: ir.Operation) -> list[int]:
    """The positions of the operands whose memory its results take."""
    if not is_call(op):
        return {_UPDATE: [0], "flow.tensor.store": [1]}.get(op.name, [])
    call = read_call(op)
    first = len(op.opview.workload) if op.name == "flow.dispatch" else 0
    return [first + at for at in call.operands if at in call.results]


def _predecessor(value: ir.Value) -> ir.Value | None:
    op = definer(value)
    if op is None:
        return None
    if op.name == "flow.dispatch":
        call = read_call(op)
        return next(call.operands.get(at) for at, result in call.results.items() if result == value)
    if op.name == _ALIAS:
        return _storage(op)
    return op.operands[0] if op.name in (*SAME_MEMORY, _UPDATE, _IMPORT) else None


def _storage(alias: ir.Operation) -> ir.Value:
    return operand_groups(alias)[2][0]
