"""Makes a dispatch of each costly function of vector arguments, on an imported program.

IREE works out a batch norm's deviation at load if the module holds its weights. If they are
arguments, it has the convolution's epilogue repeat the root and the division for every pixel.
"""

from iree.compiler import ir
from iree.compiler.dialects import flow

from ridgeline.passes.analysis.handles import children, definer, descendants, is_tensor
from ridgeline.passes.layout.axes import COLLAPSE, EXPAND
from ridgeline.passes.options import Options

NAME = "ridge-isolate-vectors"

# They share their launches, and one or two would not repay theirs.
_FEWEST = 3
_STEPS = ("linalg.generic", COLLAPSE, EXPAND)


def run(module: ir.Operation, options: Options) -> None:
    for function in children(module):
        _isolate(function)


def _isolate(function: ir.Operation) -> None:
    # For each function of vector arguments, the ops that make it.
    made_by: dict[ir.Value, list[ir.Operation]] = {}
    for op in descendants(function):
        if len(op.results) != 1 or not _is_vector(op.result):
            continue
        sources = [x for x in op.operands if is_tensor(x) and not _is_empty(x)]
        if op.name == "hal.tensor.import":
            made_by[op.result] = []
        elif op.name in _STEPS and len(sources) == 1 and sources[0] in made_by:
            made_by[op.result] = [*made_by[sources[0]], op]
    ends = [
        ops
        for vector, ops in made_by.items()
        if any(map(_is_costly, ops)) and not any(_user(use) in made_by for use in vector.uses)
    ]
    for ops in ends if len(ends) >= _FEWEST else ():
        while ops[-1].name != "linalg.generic":
            ops.pop()
        _as_dispatch(ops)


def _is_vector(value: ir.Value) -> bool:
    is_static = isinstance(value.type, ir.RankedTensorType) and value.type.has_static_shape
    return is_static and sum(extent != 1 for extent in value.type.shape) == 1


def _is_empty(value: ir.Value) -> bool:
    return (op := definer(value)) is not None and op.name == "tensor.empty"


def _is_costly(op: ir.Operation) -> bool:
    return any(each.name.startswith(("math.", "arith.divf")) for each in descendants(op))


def _user(use: ir.OpOperand) -> ir.Value | None:
    return next(iter(use.owner.operation.results), None)


def _as_dispatch(ops: list[ir.Operation]) -> None:
    """The originals stay for any other users that they have."""
    vector = ops[-1].result
    with ir.InsertionPoint.after(ops[-1]), ops[-1].location:
        region = flow.DispatchRegionOp([vector.type], [], [])
        vector.replace_all_uses_with(region.results[0])
        copies: dict[ir.Value, ir.Value] = {}
        with ir.InsertionPoint(region.body.blocks.append()):
            for op in ops:
                copy = op.clone().operation
                for at, operand in enumerate(op.operands):
                    copy.operands[at] = copies.get(operand, operand)
                copies[op.result] = copy.result
            flow.ReturnOp([copies[vector]])
