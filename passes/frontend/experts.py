"""`_grouped_mm`, as a product in which each row chooses its matrix.

That is what `w[expert]` before a matmul amounts to, so the gemms know one form for both.
"""

from typing import Any

from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.frontend.table import Op, Replacement, rule, source_name
from ridgeline.passes.frontend.tensors import F32, F64, I64, Extent, Tensor, full, structured

_TRANSPOSES = ("aten.transpose.int", "aten.permute")


@rule("aten._grouped_mm", "transformers.grouped_mm_fallback")
def grouped_mm(
    rows: Tensor, weights: Tensor, ends: Tensor | None, bias: None = None, _out_dtype: Any = None
) -> Replacement:
    """Rows past the last group give zeros."""
    if (rows.rank, weights.rank) != (2, 3) or ends is None or bias is not None:
        return None
    if not rows.is_float or rows.dtype != weights.dtype:
        return None
    group = _groups(rows.size(0), ends.to(I64))
    stored, is_transposed = _before_transpose(weights)
    element, wide = rows.dtype, F64 if rows.dtype == F64 else F32
    zeros = full([rows.size(0), stored.size(1 if is_transposed else 2)], 0, wide)
    if weights.shape[0] == 0:
        return zeros
    result = zeros.type
    widen = "arith.bitcast" if wide == element else "arith.extf"
    return structured(
        [rows, group, stored, zeros],
        result,
        [(zeros, 0), (zeros, 1)],
        f"""linalg.generic {{
            indexing_maps = [
              affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (m)>,
              affine_map<(m, n, k) -> (m, n)>],
            iterator_types = ["parallel", "parallel", "reduction"]}}
            ins(%in0, %in1 : {rows.type.builtin}, {group.type.builtin})
            outs(%in3 : {result.builtin}) {{
        ^bb0(%x: {element}, %number: i64, %sum: {wide}):
          %group = arith.index_cast %number : i64 to index
          %exists = arith.cmpi ult, %group, %groups : index
          %g = arith.select %exists, %group, %first : index
          %n = linalg.index 1 : index
          %k = linalg.index 2 : index
          %w = tensor.extract %in2[%g, {"%n, %k" if is_transposed else "%k, %n"}]
            : {stored.type.builtin}
          %left = {widen} %x : {element} to {wide}
          %right = {widen} %w : {element} to {wide}
          %a = arith.select %exists, %left, %zero : {wide}
          %b = arith.select %exists, %right, %zero : {wide}
          %term = arith.mulf %a, %b : {wide}
          %next = arith.addf %sum, %term : {wide}
          linalg.yield %next : {wide}
        }} -> {result.builtin}""",
        before=f"""%zero = arith.constant 0.0 : {wide}
        %first = arith.constant 0 : index
        %groups = tensor.dim %in2, %first : {stored.type.builtin}""",
    )


def _groups(rows: Extent, ends: Tensor) -> Tensor:
    """A row's group is the number of groups that end before it. IREE would store an `arange`."""
    zeros = full([rows], 0, I64)
    return structured(
        [ends, zeros],
        zeros.type,
        [(zeros, 0)],
        f"""linalg.generic {{
            indexing_maps = [affine_map<(m, g) -> (g)>, affine_map<(m, g) -> (m)>],
            iterator_types = ["parallel", "reduction"]}}
            ins(%in0 : {ends.type.builtin}) outs(%in1 : {zeros.type.builtin}) {{
        ^bb0(%end: i64, %count: i64):
          %m = linalg.index 0 : index
          %row = arith.index_cast %m : index to i64
          %has_ended = arith.cmpi sle, %end, %row : i64
          %term = arith.extui %has_ended : i1 to i64
          %next = arith.addi %count, %term : i64
          linalg.yield %next : i64
        }} -> {zeros.type.builtin}""",
    )


def _before_transpose(weights: Tensor) -> tuple[Tensor, bool]:
    """IREE would keep a transposed copy of weights that are gathered from."""
    op = definer(weights.value)
    read = Op.read(op) if op is not None and source_name(op) in _TRANSPOSES else None
    match read and read.arguments:
        case [Tensor() as source, int(first), int(second)] if {first % 3, second % 3} == {1, 2}:
            return source, True
        case [Tensor() as source, [0 | -3, 2 | -1, 1 | -2]]:
            return source, True
    return weights, False
