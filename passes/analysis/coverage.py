"""What the dispatch IR holds of an op, so that nothing else is passed over.

An attribute that is not listed here keeps kernels away from its dispatch. So does an op that may do
more than compute its results.
"""

from iree.compiler import ir

from ridgeline.ir.dispatch import ASSOCIATIVE

LOAD, STORE = "iree_tensor_ext.dispatch.tensor.load", "iree_tensor_ext.dispatch.tensor.store"

# They permit optimizations or steer IREE's own code, so a kernel that ignores them is still right.
_HINTS = frozenset(
    {"fastmath", "overflowFlags", "isExact", "nonNeg"}
    | {"compilation_info", "lowering_config", "root_op"}
)
# It only says which operand is which.
_SEGMENTS = "operandSegmentSizes"
SLICE_PARTS = ("static_offsets", "static_sizes", "static_strides")

# A structured op's attributes all show in its indexing maps, iterator types and body.
STRUCTURED = (
    *("indexing_maps", "iterator_types", "strides", "dilations", "permutation", "dimensions"),
    *("cast", "fun", "kind", "doc", "library_call"),
)
_ATTRIBUTES = {
    "affine.apply": ("map",),
    "affine.max": ("map",),
    "affine.min": ("map",),
    "arith.cmpf": ("predicate",),
    "arith.cmpi": ("predicate",),
    "arith.constant": ("value",),
    "flow.dispatch": ("entry_points", "tied_operands"),
    LOAD: SLICE_PARTS,
    STORE: SLICE_PARTS,
    "iree_tensor_ext.dispatch.workload.ordinal": ("ordinal",),
    "linalg.index": ("dim",),
    "linalg.softmax": ("dimension",),
    "tensor.collapse_shape": ("reassociation",),
    "tensor.expand_shape": ("reassociation", "static_output_shape"),
    "tensor.extract_slice": SLICE_PARTS,
    "util.assume.int": ("assumptions",),
}

_VALUE_DIALECTS = (
    *("affine.", "arith.", "complex.", "index.", "linalg.", "math.", "scf.", "tensor.", "ub."),
    *("flow.", "iree_encoding.", "iree_linalg_ext.", "iree_tensor_ext."),
)
_VALUE_OPS = ("util.assume.int", "util.align")


def meaningful_attributes(op: ir.Operation) -> list[str]:
    """The names of those that may decide its results. One of another dialect may not."""
    return [
        name
        for name in op.attributes
        if name == ASSOCIATIVE or (name not in _HINTS and name != _SEGMENTS and "." not in name)
    ]


def unread_attributes(op: ir.Operation) -> list[str]:
    """Those that the dispatch IR leaves out where it interprets `op`."""
    if not (names := meaningful_attributes(op)):
        return names
    known = _ATTRIBUTES.get(op.name, STRUCTURED if op.name.startswith("linalg.") else ())
    return [name for name in names if name not in known]


def why_misread(op: ir.Operation) -> str | None:
    """Why the usual dispatch IR for such an op may be wrong for this one."""
    unread = unread_attributes(op)
    return f"the attribute {unread[0]} of its {op.name} is not understood" if unread else None


def may_have_effects(op: ir.Operation) -> bool:
    """Whether more than its results could be missed without it. A store is read as such."""
    if len(op.results):
        return not (op.name.startswith(_VALUE_DIALECTS) or op.name in _VALUE_OPS)
    if len(op.regions):
        return not op.name.startswith("scf.")
    block = op.block.operations
    return bool(op.name != STORE and op != block[len(block) - 1].operation)
