"""Which ops can work in any layout, and how the axes of their tensors correspond."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from iree.compiler import ir
from iree.compiler.dialects import linalg

from ridgeline.passes.analysis.coverage import STRUCTURED
from ridgeline.passes.analysis.handles import definer, is_tensor

# A tensor's axes as they lie in memory, outermost first.
Order: TypeAlias = tuple[int, ...]

_SLICE = ("static_offsets", "static_sizes", "static_strides")
# All tensors of these ops have the same axes. The attributes have an entry for each.
AXISWISE = {
    "flow.tensor.tie_shape": (),
    "tensor.cast": (),
    "tensor.concat": (),
    "tensor.extract_slice": _SLICE,
    "tensor.insert_slice": _SLICE,
    "tensor.pad": ("static_low", "static_high"),
}
EXPAND, COLLAPSE = "tensor.expand_shape", "tensor.collapse_shape"

_UNDERSTOOD = {*STRUCTURED, "operandSegmentSizes", "linalg.memoized_indexing_maps"}
# IREE knows these by name. Our gemms take a transposed operand as its strides.
_KEPT_AS_NAMED = ("matmul", "mmt4d", "fill")


class Tied(NamedTuple):
    """A tensor of an op. Axes of the op's tensors correspond where they have the same key."""

    value: ir.Value
    keys: Sequence[int | None]


def tied_tensors(op: ir.Operation) -> list[Tied]:
    """Operands and then results. There are none if the op needs the layouts that it declares."""
    tensors = list(filter(is_tensor, (*op.operands, *op.results)))
    if not tensors or any(x.type.encoding for x in tensors) or not _is_host_code(op):
        return []
    if op.name in AXISWISE:
        is_free = len({x.type.rank for x in tensors}) == 1 and _pads_with_one_value(op)
        return [Tied(x, range(x.type.rank)) for x in tensors] if is_free else []
    if op.name in (EXPAND, COLLAPSE):
        whole = range(len(groups := reassociation(op)))
        parts = [at for at in whole for _ in groups[at]]
        keys = (whole, parts) if op.name == EXPAND else (parts, whole)
        return list(map(Tied, tensors, keys)) if groups else []
    return nest_tensors(op) if _is_loop_nest(op) else []


def reassociation(op: ir.Operation) -> list[list[int]]:
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


def indexing_maps(op: ir.Operation) -> list[ir.AffineMap]:
    return [each.value for each in linalg.get_indexing_maps(op)]


def parallel_loops(op: ir.Operation) -> set[int]:
    if op.name == "linalg.generic":
        kinds = enumerate(op.attributes["iterator_types"])
        return {loop for loop, kind in kinds if "parallel" in str(kind)}
    return {loop for index in indexing_maps(op)[-1].results for loop in loops_in(index)}


def loops_in(index: ir.AffineExpr) -> set[int]:
    if isinstance(index, ir.AffineBinaryExpr):
        return loops_in(index.lhs) | loops_in(index.rhs)
    return {index.position} if isinstance(index, ir.AffineDimExpr) else set()


def slides(op: ir.Operation) -> bool:
    """Whether it is a convolution or a pool."""
    return _is_loop_nest(op) and linalg.isa_convolution_op(op)


def is_convolution(op: ir.Operation) -> bool:
    if not slides(op):
        return False
    loops = linalg.infer_convolution_dimensions(op)
    return bool(len(loops.output_channel) or len(loops.depth))


def is_blank(value: ir.Value) -> bool:
    """An empty or filled tensor has no layout, and unrelated ops share it."""
    op = definer(value)
    return op is not None and op.name in ("tensor.empty", "linalg.fill")


def nest_tensors(op: ir.Operation) -> list[Tied]:
    parallel = parallel_loops(op)

    def key(index: ir.AffineExpr) -> int | None:
        """A window's axis goes with the output's position, and not with the tap."""
        loops = loops_in(index)
        return min(loops & parallel or loops, default=None)

    keys = [list(map(key, each.results)) for each in indexing_maps(op)]
    tensors = map(Tied, (*op.operands, *op.results), (*keys, *keys[-len(op.results) :]))
    return [each for each in tensors if is_tensor(each.value)]


def _is_loop_nest(op: ir.Operation) -> bool:
    return (
        op.name.startswith("linalg.")
        and not any(word in op.name for word in _KEPT_AS_NAMED)
        and len(op.results) > 0
        and linalg.get_indexing_maps(op) is not None
        and len(op.regions[0].blocks[0].arguments) == len(op.operands)
        and _UNDERSTOOD.issuperset(op.attributes)
    )


def _pads_with_one_value(op: ir.Operation) -> bool:
    """A pad's region may also compute its value from the position."""
    return all(
        len(block.operations) == 1 and not any(any(index.uses) for index in block.arguments)
        for region in op.regions
        for block in region
    )


def _is_host_code(op: ir.Operation) -> bool:
    """Dispatches that the program forms itself stay as they are written."""
    parent = op.parent
    if parent.name.startswith("scf."):
        return _is_host_code(parent)
    return parent.name == "util.func" and "preprocessing_pipeline" not in parent.attributes
