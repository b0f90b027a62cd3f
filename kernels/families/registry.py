"""Every kernel family, in the order in which a dispatch is offered to them."""

from collections.abc import Sequence
from typing import Any

from ridgeline.kernels.families.attention.family import HOPPER_ATTENTION, MATRIX_CORE_ATTENTION
from ridgeline.kernels.families.bag.family import BAG
from ridgeline.kernels.families.elementwise.concatenation import CONCATENATION
from ridgeline.kernels.families.elementwise.family import ELEMENTWISE
from ridgeline.kernels.families.family import Family
from ridgeline.kernels.families.gemm.by_rows import GemmByRows
from ridgeline.kernels.families.gemm.hopper.family import HOPPER_GEMM
from ridgeline.kernels.families.gemm.phases import PhasedGemm
from ridgeline.kernels.families.gemm.portable.family import F32_GEMM, MATRIX_CORE_GEMM
from ridgeline.kernels.families.gemm.skinny.family import SKINNY_GEMM
from ridgeline.kernels.families.gemm.wide_sums import WideSums
from ridgeline.kernels.families.reduction.family import REDUCTION
from ridgeline.kernels.families.reorder.family import CUMSUM, REORDER
from ridgeline.kernels.families.scan.family import SCAN
from ridgeline.kernels.families.scatter.family import SCATTER
from ridgeline.kernels.families.sequence import KernelSequence
from ridgeline.kernels.families.siblings.family import Siblings
from ridgeline.kernels.families.siblings.scatters import ScatterSiblings
from ridgeline.kernels.families.siblings.skinny import SkinnySiblings
from ridgeline.kernels.families.sort.family import SORT
from ridgeline.kernels.families.window.family import WINDOW

_GEMMS = (HOPPER_GEMM, MATRIX_CORE_GEMM, F32_GEMM)
_SINGLE: tuple[Family[Any, Any], ...] = (
    GemmByRows(_GEMMS),
    *_GEMMS,
    SKINNY_GEMM,
    PhasedGemm(_GEMMS),
    WINDOW,
    HOPPER_ATTENTION,
    MATRIX_CORE_ATTENTION,
    ELEMENTWISE,
    CONCATENATION,
    REDUCTION,
    REORDER,
    CUMSUM,
    BAG,
    SCATTER,
    SCAN,
    SORT,
)
_SIBLINGS = (
    Siblings(HOPPER_GEMM, is_persistent=True),
    SkinnySiblings(),
    Siblings(ELEMENTWISE),
    Siblings(REDUCTION),
    ScatterSiblings(),
)
FAMILIES = (*_SINGLE, *_SIBLINGS, KernelSequence((*_SINGLE, WideSums())))


def find_family(name: str, extra: Sequence[Family[Any, Any]] = ()) -> Family[Any, Any] | None:
    return next((family for family in (*FAMILIES, *extra) if family.name == name), None)
