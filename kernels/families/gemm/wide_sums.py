"""Gemms that widen their factors to 64 bits along a dynamic K, as a reduction for each result.

No gemm kernel sums so, and on NVIDIA IREE fails to compile them.
"""

from ridgeline.ir.contractions import factor_steps, reuse
from ridgeline.ir.dispatch import Dispatch
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.reduction.family import ReductionFamily
from ridgeline.kernels.families.reduction.matching import as_rows
from ridgeline.kernels.families.reduction.problem import ReductionProblem
from ridgeline.kernels.families.sliding import only_reduction


class WideSums(ReductionFamily):
    def match(self, dispatch: Dispatch, request: Request) -> ReductionProblem | None:
        nest = only_reduction(dispatch)
        if nest is None or factor_steps(nest) is None or reuse(nest, nest.inputs) != "matrix":
            return None
        narrowest = min(access.tensor.dtype.bits for access in nest.inputs)
        is_dynamic = any(nest.extents[loop].static is None for loop in nest.reduction_loops)
        is_widened = narrowest < nest.results[0].dtype.bits == 64
        return as_rows(dispatch) if is_dynamic and is_widened else None
