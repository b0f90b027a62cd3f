"""Moves the small dispatches that read only an argument to the start of their function.

Where weights are arguments, such a *prelude* transposes a filter or normalises a vector on every
call. Each is marked, and the marked ones may share launches as siblings do.
"""

import math
from collections import defaultdict

from iree.compiler import ir

from ridgeline.passes.analysis import Site, read_sites
from ridgeline.passes.analysis.aliasing import RESHAPE, before_reshapes, destinations
from ridgeline.passes.analysis.handles import children, definer
from ridgeline.passes.fusion.subgraphs import PRELUDE
from ridgeline.passes.options import Options

NAME = "ridge-gather-preludes"

# A larger result repays a launch of its own, and is best made just before it is needed.
_MOST_ELEMENTS = 2**20
# Fewer are more likely to be activations, and to fuse with their users where they stand.
_FEWEST = 4


def run(module: ir.Operation, options: Options) -> None:
    if not options.kernels or options.target.unsupported_reason:
        return
    by_function = defaultdict(list)
    for site in filter(_is_prelude, read_sites(module)):
        by_function[site.op.parent].append(site.op)
    for function, preludes in by_function.items():
        if len(preludes) < _FEWEST:
            continue
        first = next(op for op in children(function) if op.name == "flow.dispatch")
        # Like ones end up as neighbours.
        for op in sorted(preludes, key=lambda op: (op.result.type.rank, _elements(op))):
            if _is_imported_before(op.operands[0], first):
                op.attributes[PRELUDE] = ir.UnitAttr.get(module.context)
                for each in (*_reshapes(op), op):
                    if first.is_before_in_block(each):
                        each.move_before(first)


def _is_prelude(site: Site) -> bool:
    op, dispatch = site.op, site.dispatch
    if op.name != "flow.dispatch" or len(op.operands) != 1 or len(op.results) != 1:
        return False
    is_updated = any(buffer.access == "readwrite" for buffer in dispatch.buffers)
    return (
        dispatch.is_parallel
        and not (is_updated or [*destinations(op.result)])
        and _is_imported_before(op.operands[0], op)
        and _elements(op) <= _MOST_ELEMENTS
    )


def _elements(op: ir.Operation) -> int:
    return math.prod(op.result.type.shape)


def _is_imported_before(tensor: ir.Value, place: ir.Operation) -> bool:
    source = definer(before_reshapes(tensor))
    if source is None or source.name != "hal.tensor.import" or source.block != place.block:
        return False
    return bool(source.result.type.has_static_shape and source.is_before_in_block(place))


def _reshapes(op: ir.Operation) -> list[ir.Operation]:
    """Between it and its argument, in order."""
    source = definer(op.operands[0])
    return [*_reshapes(source), source] if source is not None and source.name == RESHAPE else []
