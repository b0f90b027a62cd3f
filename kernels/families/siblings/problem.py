"""Cuts a dispatch into parts that need not wait for one another."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

from ridgeline.ir.dispatch import Dispatch, Load, Op, Store, is_reduction
from ridgeline.ir.merging import fills_parts
from ridgeline.kernels.families.parts import storing


def independent_parts(dispatch: Dispatch) -> list[Dispatch]:
    """A part for each result, or for all those that end in one reduction. Else none.

    Each part repeats the work that they have in common, such as a norm before several products.
    """
    stores = dispatch.stores
    written = {store.view.buffer for store in stores}
    if len(stores) < 2:
        return []
    # Parts of one tensor that only copy are the concatenation family's, which interleaves them.
    if len(written) < len(stores) and not (dispatch.reduces and fills_parts(dispatch)):
        return []
    ending_in: dict[Op, list[Store]] = defaultdict(list)
    for store in stores:
        ending_in[[store, *filter(is_reduction, storing(dispatch, store).ops)][-1]].append(store)
    parts = [storing(dispatch, *own) for own in ending_in.values()]
    return parts if len(parts) > 1 and not any(map(_disturbs, permutations(parts, 2))) else []


def _disturbs(pair: Sequence[Dispatch]) -> bool:
    """Whether the first writes what the second reads."""
    written = {store.view.buffer for store in pair[0].stores}
    return any(isinstance(op, Load) and op.view.buffer in written for op in pair[1].ops)
