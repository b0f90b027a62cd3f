"""Runs a dispatch that is too much for any one kernel as a sequence of the other families' kernels.

IREE fuses some work that no thread can do in one go, such as a row sum and then a softmax of the
columns. Its own code for that is slow, and sums 16-bit floats in 16 bits. Attention that cannot be
fused is run so too.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from ridgeline.errors import Declined, Overwrites
from ridgeline.ir.dispatch import Dispatch, Load, Op, Softmax
from ridgeline.kernels.families.attention.matching import is_attention
from ridgeline.kernels.families.family import Family, Request
from ridgeline.kernels.families.parts import InParts, Part, cut, storing
from ridgeline.kernels.families.scratch import SEQUENCE_SCRATCH
from ridgeline.kernels.families.sliding import PADDING_FORM


class KernelSequence(InParts):
    name = "sequence"
    forms = (PADDING_FORM,)
    is_last_resort = True

    def __init__(self, families: Sequence[Family[Any, Any]]) -> None:
        self._families = families

    def match(self, dispatch: Dispatch, request: Request) -> list[Part] | None:
        """Cuts off one reduction after another, until the rest is taken whole or store by store."""
        parts, scratch_numbers = [], count(SEQUENCE_SCRATCH)
        request = replace(request, must_be_ours=is_attention(dispatch))
        while dispatch.reduces:
            head, dispatch = cut(dispatch, _with_followers(dispatch), scratch_numbers)
            if (part := self._fastest(head, request)) is None:
                return None
            parts.append(part)
            if last := self._fastest(dispatch, request):
                return [*parts, last]
            apart = [self._fastest(each, request) for each in _by_result(dispatch)]
            if apart and all(apart):
                return [*parts, *filter(None, apart)]
        return None

    def _fastest(self, dispatch: Dispatch, request: Request) -> Part | None:
        parts = []
        for family in self._families:
            try:
                if (problem := family.checked_match(dispatch, request)) is not None:
                    parts.append(Part.of(family, problem, request))
            except Overwrites:
                raise  # The whole dispatch is then offered again, with a snapshot.
            except Declined:
                continue
        return min(parts, key=lambda part: part.time_us, default=None)


def _with_followers(dispatch: Dispatch) -> Op:
    """The first reduction, or what attention makes of its softmax, which saves a pass."""
    reduction = dispatch.first_reduction
    assert reduction is not None
    if isinstance(reduction, Softmax):
        factors = {a.tensor for nest in dispatch.nests if nest.reduction_loops for a in nest.inputs}
        for nest in (nest for nest in dispatch.nests if nest.results[0] in factors):
            if [access.tensor for access in nest.inputs] == [reduction.result, reduction.input]:
                return nest
    return reduction


def _by_result(dispatch: Dispatch) -> list[Dispatch]:
    """A dispatch for each store, where there are several."""
    stores = dispatch.stores
    if len(stores) < 2:
        return []
    loaded = {op.view.buffer for op in dispatch.ops if isinstance(op, Load)}
    if any(store.view.buffer in loaded for store in stores):
        raise Overwrites("one of its results overwrites what another is computed from")
    return [storing(dispatch, store) for store in stores]
