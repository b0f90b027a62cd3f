"""Fuses the dispatch that pads a tensor into the convolution or the pool that reads it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from iree.compiler import ir

from ridgeline.ir.bodies import Literal
from ridgeline.ir.padding import move_padding
from ridgeline.passes.analysis import Site
from ridgeline.passes.analysis.aliasing import RESHAPE
from ridgeline.passes.analysis.handles import definer, scalar_type
from ridgeline.passes.fusion.groups import Group


def gather_padding(sites: Sequence[Site], is_wanted: Callable[[Group], bool]) -> Iterator[Group]:
    readers = {site.op: site for site in sites if site.dispatch.reduces}
    for site in sites:
        if not site.dispatch.is_parallel or len(site.dispatch.stores) != 1:
            continue
        padder, at = Group.of(site), site.dispatch.stores[0].view.buffer.id
        value = _splat_value(site.operands[at]) if at in site.operands else None
        if value and (reader := readers.get(padder.only_user())):
            group = _joined(padder, at, value, Group.of(reader))
            if group and is_wanted(group):
                del readers[reader.op]
                yield group


def _joined(padder: Group, at: int, value: Literal, reader: Group) -> Group | None:
    padded = padder.results[at]
    read = [own for own, operand in reader.operands.items() if _unshaped(operand) == padded]
    if len(read) != 1 or read[0] in reader.results:
        return None
    if (moved := move_padding(padder.dispatch, reader.dispatch, read[0], value)) is None:
        return None
    operands = {own: operand for own, operand in padder.operands.items() if own != at}
    bare = replace(padder, dispatch=moved[0], operands=operands)
    return bare.followed_by(replace(reader, dispatch=moved[1]))


def _unshaped(value: ir.Value) -> ir.Value:
    op = definer(value)
    return op.operands[0] if op is not None and op.name == RESHAPE else value


def _splat_value(tensor: ir.Value) -> Literal | None:
    splat = definer(_unshaped(tensor))
    if splat is None or splat.name != "flow.tensor.splat":
        return None
    constant = definer(splat.operands[0])
    if constant is None or constant.name != "arith.constant":
        return None
    return Literal.of(scalar_type(constant.result), constant.attributes["value"].value)
