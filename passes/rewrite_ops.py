"""Rewrites the torch and ONNX ops that IREE cannot import, or imports with another meaning.

It runs on a program's source. `frontend` has a rule for each such op.
"""

from contextlib import suppress

from iree.compiler import ir

from ridgeline.errors import Declined
from ridgeline.passes.analysis.handles import descendants
from ridgeline.passes.frontend import (  # noqa: F401  They fill the table.
    arguments,
    aten,
    convolution,
    experts,
    extrema,
    integers,
    jagged,
    numbers,
    onnx,
    onnx_attention,
    ordering,
    quantised,
    scatters,
)
from ridgeline.passes.frontend.table import RULES, Op, source_name
from ridgeline.passes.frontend.tensors import Tensor, TensorType
from ridgeline.passes.options import Options

NAME = "ridge-rewrite-ops"
# A program whose bytes hold one of these may have work here, even without an op that has a rule.
SIGNS = (*arguments.SIGNS, *integers.SIGNS, *numbers.SIGNS)


def run(module: ir.Operation, options: Options) -> None:
    with module.context:
        for op in [op for op in descendants(module) if source_name(op) in RULES]:
            if all(map(_is_typed, [*op.operands, *op.results])):
                with ir.InsertionPoint(op), op.location, suppress(Declined):
                    _rewrite(op)
        integers.mend(module)
        numbers.mend(module)
        arguments.mend(module)


def _is_typed(value: ir.Value) -> bool:
    """Rules need each tensor's rank and element type, and the items of each list."""
    spelled = str(value.type)
    if spelled.startswith("!torch.list"):
        owner = value.owner
        is_literal = not isinstance(owner, ir.Block) and owner.name == "torch.prim.ListConstruct"
        return is_literal and all(map(_is_typed, owner.operands))
    return "tensor" not in spelled or TensorType.of(value) is not None


def _rewrite(op: ir.Operation) -> None:
    read = Op.read(op)
    replacement = RULES[read.name](read)
    if replacement is None:
        return
    tensors = [replacement] if isinstance(replacement, Tensor) else replacement
    # An ONNX op may leave out its last results.
    results = zip(op.results, read.results, tensors[: len(op.results)], strict=True)
    used = [each for each in results if _is_used(each[0])]
    if any(tensor is None for *_, tensor in used):
        return
    values = [tensor.as_declared(declared) for _, declared, tensor in used if tensor and declared]
    for (result, *_), value in zip(used, values, strict=True):
        result.replace_all_uses_with(value)
    for result in op.results:
        for use in list(result.uses):
            use.owner.operation.erase()
    op.erase()


def _is_used(value: ir.Value) -> bool:
    return any(use.owner.operation.name != "torch.bind_symbolic_shape" for use in value.uses)
