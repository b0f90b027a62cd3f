"""Gives each attention its own copy of the dispatches that make its mask.

Models make a mask once for all their layers. A copy with one user can be fused into that user, so
that the mask is never in memory.
"""

from iree.compiler import ir

from ridgeline.errors import Declined
from ridgeline.ir.attention import has_attention_op
from ridgeline.ir.dispatch import Dispatch, Load
from ridgeline.kernels.families.attention import matching
from ridgeline.passes.analysis import Site, read_sites
from ridgeline.passes.analysis.aliasing import RESHAPE
from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.fusion.attention import find_cores
from ridgeline.passes.fusion.groups import Group
from ridgeline.passes.options import Options

NAME = "ridge-clone-masks"

# A mask's parts may share theirs, so that the copies could double with each level.
_DEEPEST = 6


def run(module: ir.Operation, options: Options) -> None:
    if not options.kernels or options.target.unsupported_reason:
        return
    sites = read_sites(module)
    cores = find_cores(sites, _will_be_one).fused
    taken = {site for core in cores for site in core.sites}
    cheap = {
        site.op: site for site in sites if site not in taken and matching.is_cheap(site.dispatch)
    }
    for core in cores:
        for mask in [core.operands[at] for at in sorted(matching.score_buffers(core.dispatch))]:
            for site in core.sites:
                _make_private(mask, site.op, cheap, _DEEPEST)


def _will_be_one(core: Group) -> bool:
    """Attention that is spelled out and that cannot be fused stays several kernels."""
    try:
        return has_attention_op(core.leader.dispatch) or bool(matching.recognize(core.dispatch))
    except Declined:
        return False


def _make_private(
    value: ir.Value, user: ir.Operation, cheap: dict[ir.Operation, Site], depth: int
) -> None:
    """A copy stands just after its original, and so reads the same memory."""
    positions = [at for at, operand in enumerate(user.operands) if operand == value]
    op = definer(value)
    if not positions or op is None or op.block != user.block or not depth:
        return
    source = definer(op.operands[0]) if op.name == RESHAPE else op
    if source not in cheap:
        return
    own = op
    if any(use.owner.operation != user for use in value.uses):
        own = op.clone(ip=ir.InsertionPoint.after(op)).operation
        for at in positions:
            user.operands[at] = own.result
    if op.name == RESHAPE:
        _make_private(own.operands[0], own, cheap, depth)
        return
    site = cheap[own] = cheap[op]
    first = len(own.opview.workload)
    for at in _walked(site.dispatch):
        _make_private(own.operands[first + at], own, cheap, depth - 1)


def _walked(dispatch: Dispatch) -> list[int]:
    """The buffers that its loops step through. Those that it gathers from must stay in memory."""
    tensors = {access.tensor for nest in dispatch.nests for access in nest.inputs}
    loads = (op for op in dispatch.ops if isinstance(op, Load) and op.result in tensors)
    return sorted({load.view.buffer.id for load in loads})
