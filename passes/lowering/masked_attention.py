"""Corrects attention under a mask, where it stays IREE's."""

import math

from iree.compiler import ir
from iree.compiler.dialects import linalg, tensor
from iree.compiler.passmanager import PassManager

from ridgeline.ir.dtypes import BF16, F32, INDEX
from ridgeline.kernels.builder import Value, constant, select
from ridgeline.passes.analysis.calls import Export
from ridgeline.passes.analysis.handles import DYNAMIC, children, dtype_of, scalar_type
from ridgeline.targets.gpus import Target

_TO_ONLINE = "func.func(iree-linalg-ext-convert-attention-to-online-attention)"
_MASK = 4
_LOWEST_BIAS = -(2.0**127)


def fix_attention(export: Export, target: Target) -> None:
    """Gives attention the meaning that PyTorch and ONNX give it under a mask.

    This takes IREE's own first step, which spells out the division by each row's sum.
    """
    ops = (op for op in children(export.function) if op.name == "iree_linalg_ext.attention")
    if not any(len(op.operands) > _MASK + 1 for op in ops):
        return
    PassManager.parse(_TO_ONLINE).run(export.function)
    for op in children(export.function):
        if op.name == "iree_linalg_ext.online_attention":
            _zero_rows_without_keys(op)
            # IREE's GPU pipelines cannot be relied on to fuse a producer into attention.
            if target.backend not in ("cuda", "hip"):
                _keep_finite_masks_finite(op)


def _zero_rows_without_keys(attention: ir.Operation) -> None:
    """Their sum is 0, so IREE gives NaN."""
    *_, sums = attention.results
    (normalization,) = (use.owner.operation for use in sums.uses)
    (division,) = (op for op in children(normalization) if op.name == "arith.divf")
    with ir.InsertionPoint(division), division.location:
        total = Value(division.operands[1], scalar_type(division.result))
        division.operands[1] = select(total == 0.0, constant(1.0, total.dtype), total).ir


def _keep_finite_masks_finite(attention: ir.Operation) -> None:
    """IREE scales the mask by log2(e), which makes -inf of the lowest f32 or bf16."""
    mask = attention.operands[_MASK]
    element = dtype_of(mask.type.element_type)
    if element not in (F32, BF16):
        return
    with ir.InsertionPoint(attention), attention.location:
        sizes = [
            tensor.DimOp(mask, constant(axis, INDEX).ir).result if extent == DYNAMIC else extent
            for axis, extent in enumerate(mask.type.shape)
        ]
        empty = tensor.EmptyOp(sizes, mask.type.element_type).result
        raised = linalg.MapOp([mask.type], [mask], empty)
        block = raised.regions[0].blocks.append(*[mask.type.element_type] * 2)
        with ir.InsertionPoint(block):
            bias, floor = Value(block.arguments[0], element), constant(_LOWEST_BIAS, element)
            linalg.YieldOp([select((bias < floor) & (bias > -math.inf), floor, bias).ir])
    attention.operands[_MASK] = raised.results[0]
