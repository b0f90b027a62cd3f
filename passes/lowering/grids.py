"""Corrects the grids of the dispatches that stay IREE's."""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import and_

from iree.compiler import ir

from ridgeline.ir.dtypes import INDEX
from ridgeline.kernels.builder import Value, constant, select
from ridgeline.passes.analysis.calls import Export, entry_points
from ridgeline.passes.analysis.handles import children

_COUNT_BY_ORDINALS = "iree_tensor_ext.dispatch.workgroup_count_from_slice"
# Sizes often differ by a little or by a power of two, and must not meet once they are offset.
_OFFSET = 1_000_003


def skip_empty_grids(export: Export) -> None:
    """IREE skips the grid (0, 0, 0), but launches (0, 1, 1), which is fatal to a CUDA device."""
    blocks = export.op.regions[0].blocks
    if len(blocks) != 1 or not len(blocks[0].arguments):
        return
    done = children(export.op)[-1]
    with ir.InsertionPoint(done), done.location:
        counts = [Value(count, INDEX) for count in done.operands]
        has_work = reduce(and_, (count != 0 for count in counts))
        for axis, count in enumerate(counts):
            done.operands[axis] = select(has_work, count, constant(0, INDEX)).ir


def keep_workloads_distinct(
    sites: Iterable[ir.Operation], exports: Mapping[tuple[str, ...], Export]
) -> None:
    """Keeps IREE from giving its own dispatches too few workgroups.

    Where two values of a workload are the same, `iree-stream-fold-uniform-operands` drops one and
    misnumbers the rest, so that the grid is counted from the wrong size. Which values it finds to
    be the same depends on passes that run after ours. So each gets an offset of its own, which the
    export takes off again. The two cancel when IREE inlines the count.

    `sites` must be all that still call any of `exports`.
    """
    at_risk = {name for name, export in exports.items() if _counts_by_ordinals(export)}
    called = set[tuple[str, ...]]()
    for site in sites:
        if names := at_risk.intersection(entry_points(site)):
            _add_offsets(site)
            called |= names
    for name in called:
        _remove_offsets(exports[name])


def _counts_by_ordinals(export: Export) -> bool:
    return any(op.name == _COUNT_BY_ORDINALS for op in children(export.op))


def _add_offsets(dispatch: ir.Operation) -> None:
    with ir.InsertionPoint(dispatch), dispatch.location:
        for position in range(1, len(dispatch.opview.workload)):
            size = Value(dispatch.operands[position], INDEX)
            dispatch.operands[position] = (size + position * _OFFSET).ir


def _remove_offsets(export: Export) -> None:
    entry = export.op.regions[0].blocks[0]
    with ir.InsertionPoint.at_block_begin(entry), export.op.location:
        for position in range(1, len(entry.arguments)):
            given = entry.arguments[position]
            size = (Value(given, INDEX) - position * _OFFSET).ir
            given.replace_all_uses_except(size, size.owner.operation)
