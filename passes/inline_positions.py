"""Makes one dispatch of a sort, the positions that it carries along and the slices of its results.

It runs after the import. IREE spells an argsort as a sort of keys and positions, and a top-k as
the leading slices of that. Apart, a kernel would load positions that it could count, and sort a
whole row to keep a few elements.
"""

from iree.compiler import ir
from iree.compiler.dialects import flow
from iree.compiler.passmanager import PassManager

from ridgeline.ir.dispatch import SORT
from ridgeline.passes.analysis.handles import children, definer, descendants
from ridgeline.passes.analysis.slices import leading_slices
from ridgeline.passes.nests import dynamic_extents
from ridgeline.passes.options import Options

NAME = "ridge-inline-positions"

# It keeps IREE from replacing the positions by an equal `arange` outside the dispatch.
_INLINED = "ridge.inlined"


def run(module: ir.Operation, options: Options) -> None:
    if any(not op.results[0].type.has_static_shape for op in _sorts(module)):
        _simplify_sizes(module)
    for op in _sorts(module):
        with op.location:
            _enclose(op)


def _sorts(module: ir.Operation) -> list[ir.Operation]:
    sorts = (op for op in descendants(module) if op.name == SORT and len(op.results))
    return [op for op in sorts if not op.parent.name.startswith("flow.")]


def _simplify_sizes(module: ir.Operation) -> None:
    """The slices of a dynamic size start at `min(size, 0)`, and each works out its sizes anew."""
    for op in (op for op in descendants(module) if op.name == "arith.minsi"):
        cast, bound = map(definer, op.operands)
        if cast and bound and (cast.name, bound.name) == ("arith.index_cast", "arith.constant"):
            source, value = definer(cast.operands[0]), bound.attributes["value"]
            is_size = source and source.name == "tensor.dim" and str(op.result.type) == "i64"
            if is_size and value.value == 0:
                op.result.replace_all_uses_with(bound.result)
    pipeline = "builtin.module(resolve-shaped-type-result-dims, canonicalize, cse)"
    PassManager.parse(pipeline, module.context).run(module)


def _enclose(sort: ir.Operation) -> None:
    inputs = list(sort.operands)[: len(sort.results)]
    counted = {at: nest for at, value in enumerate(inputs) if (nest := _counting_nest(value))}
    slices = leading_slices(sort)
    used = [each.result for each in slices] or [r for r in sort.results if any(r.uses)]
    if not used or not (counted or slices):
        return
    with ir.InsertionPoint(slices[0] if slices else sort):
        # A slice's only other operands are its dynamic sizes.
        sizes = list(slices[0].operands)[1:] if slices else dynamic_extents(inputs[0])
        region = flow.DispatchRegionOp([value.type for value in used], sizes * len(used), [])
    for value, result in zip(used, region.results, strict=True):
        value.replace_all_uses_with(result)
    with ir.InsertionPoint(region.body.blocks.append()):
        for at, nest in counted.items():
            own = nest.clone()
            own.attributes[_INLINED] = ir.UnitAttr.get()
            sort.operands[at] = own.result
        end = flow.ReturnOp(used)
    for op in (sort, *slices):
        op.move_before(end)


def _counting_nest(value: ir.Value) -> ir.Operation | None:
    """The loop nest that makes it of nothing but a loop's index."""
    nest = definer(value)
    if nest is None or nest.name != "linalg.generic" or len(nest.operands) != 1:
        return None
    names = {op.name for op in children(nest)}
    return nest if names - {"arith.index_cast"} == {"linalg.index", "linalg.yield"} else None
