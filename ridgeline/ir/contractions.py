"""Tells contractions from other loop nests, and their kinds apart, for costs, names and kernels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ridgeline.ir.bodies import Apply, Operand, before_casts, casts_before
from ridgeline.ir.dispatch import Access, LoopNest, index_loops

_ADDS = ("arith.addf", "arith.addi", "complex.add")
_MULTIPLIES = ("arith.mulf", "arith.muli", "complex.mul")


@dataclass(frozen=True)
class SumOfProducts:
    """A body that yields `accumulator + x * y`, where the `factors` are those two steps.

    It `is_plain` if the numbers are real, the product is at most widened, and nothing else is cast
    or uses the accumulator. Only then may the sum be reordered and carried in 32 bits.
    """

    factors: tuple[int, ...]
    is_plain: bool


def sum_of_products(nest: LoopNest) -> SumOfProducts | None:
    body = nest.body
    if len(body.results) != 1:
        return None
    add = before_casts(body, body.results[0])
    if not isinstance(add, Apply) or add.name not in _ADDS:
        return None
    accumulator = Operand(nest.inits[0].tensor.dtype, len(nest.inputs))
    terms = [at for at in add.operands if before_casts(body, at) != accumulator]
    multiply = before_casts(body, terms[0]) if len(terms) == 1 else None
    if not isinstance(multiply, Apply) or multiply.name not in _MULTIPLIES:
        return None
    users = [
        s for s in body.steps for at in getattr(s, "operands", ()) if body.steps[at] == accumulator
    ]
    is_plain = (
        users == [add] == [body.steps[body.results[0]]]
        and add.name.startswith("arith.")
        and [cast.name for cast in casts_before(body, terms[0])] in ([], ["arith.extf"])
    )
    return SumOfProducts(multiply.operands, is_plain)


def factor_steps(nest: LoopNest) -> tuple[int, ...] | None:
    """Of a sum that the kernels can take as a product of matrices."""
    found = sum_of_products(nest)
    return found.factors if found and found.is_plain else None


def reuse(
    nest: LoopNest, accesses: Sequence[Access]
) -> Literal["window", "matrix", "vector", "none"]:
    """How the results of a reduction share the elements of these inputs.

    In a `matrix` product, no input spans all the sides. In a `vector` product, only some do.
    """
    moving = {loop for loop, extent in enumerate(nest.extents) if extent != 1}
    walks = [[index_loops(index) & moving for index in access.indices] for access in accesses]
    if any(len(dimension) > 1 for walk in walks for dimension in walk):
        return "window"
    loops = (frozenset[int]().union(*walk) for walk in walks)
    sides = [each - nest.reduction_loops for each in loops if each & nest.reduction_loops]
    if sides and frozenset[int]().union(*sides) not in sides:
        return "matrix"
    return "vector" if len(set(sides)) > 1 else "none"
