"""Reads a factor that data chooses, as in `w[expert]`, as a batch of matrices and an index."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal, SizeValue
from ridgeline.ir.dispatch import Shape, loop_symbol
from ridgeline.ir.dtypes import INDEX
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import Size, magnitude, product, size, total
from ridgeline.kernels.expression.simplification import Simplifier
from ridgeline.kernels.expression.steps import Expression, Gather, Layout, Position, Read, Step
from ridgeline.kernels.families.factors import Factor

# With so many rows for each choice, these fill tiles without the help of other choices' rows.
_ENOUGH_ROWS = 32
# With so many matrices for each choice, few are chosen twice.
_SPARSE_CHOICES = 4


@dataclass(frozen=True)
class ChosenProduct:
    """The factors have one more loop than the nest, the last of `extents`, which `index` gives.

    Only `chosen` varies along it. Where the index is out of range, the sum is 0. A program that
    tests for that itself comes from `_grouped_mm`, and so `seems_sorted`. The epilogue takes both
    iterations of a loop in `pair` together.
    """

    extents: Shape
    other: Factor
    chosen: Factor
    index: Factor
    seems_sorted: bool
    pair: tuple[int, ...] = ()

    def paired_along(self, loop: int) -> "ChosenProduct":
        if self.other.varies(loop) or self.index.varies(loop) or not self.chosen.varies(loop):
            raise Declined("its epilogue pairs products that differ in more than their columns")
        return replace(self, pair=(loop,))

    def grouped_rows(self, parallel: Sequence[int]) -> list[int]:
        """The loops of the rows, if it pays for those with the same choice to share a tile."""
        rows = [loop for loop in parallel if not self.chosen.varies(loop)]
        choosing = [loop for loop in parallel if self.index.varies(loop)]
        choices = product(self.extents[loop] for loop in choosing)
        each = product(self.extents[loop] for loop in rows if loop not in choosing)
        pays = each.high < _ENOUGH_ROWS and choices.high * _SPARSE_CHOICES > self.extents[-1].low
        is_possible = bool(choosing) and set(choosing) <= set(rows)
        return self.other.in_memory_order(rows) if pays and is_possible else []


def find_choice(
    factors: Sequence[Factor], extents: Shape, reduced: Collection[int]
) -> ChosenProduct | None:
    if not any(each.expression.gathers for each in factors):
        return None
    steps = Simplifier(Domain(extents))
    guard, roots = _unguarded(steps, [steps.copy(f.expression, f.step) for f in factors])
    whole = Expression(tuple(steps.steps), ())
    loops = whole.moving_axes

    lookups = [
        (side, lookup)
        for side, root in enumerate(roots)
        for at in whole.needed_for(root)
        if (lookup := _Lookup.of(steps, whole.steps[at]))
        and lookup.is_of_matrices(loops[lookup.index], reduced)
    ]
    if not lookups:
        return None
    side, largest = max(lookups, key=lambda each: magnitude(each[1].read.buffer.elements))
    if largest.count == 0 or not loops[guard] <= loops[largest.index]:
        return None
    index = steps.select(guard, largest.index, steps.add(Literal(INDEX, -1)))
    extents = (*extents, largest.count)
    as_it_is = Expression(tuple(steps.steps), ()).with_layouts(with_choice_loop)

    def by_the_loop(old: Step, new: Step) -> Step:
        lookup = _Lookup.of(steps, old)
        is_same = lookup and (lookup.index, lookup.count) == (largest.index, largest.count)
        return lookup.read if lookup and is_same else new

    chosen = replace(whole, steps=tuple(map(by_the_loop, whole.steps, as_it_is.steps)))
    return ChosenProduct(
        extents,
        other=Factor(as_it_is, roots[1 - side]).pruned(extents),
        chosen=Factor(chosen, roots[side]).pruned(extents),
        index=Factor(as_it_is, index).pruned(extents),
        seems_sorted=guard != steps.true,
    )


def with_choice_loop(layout: Layout) -> Layout:
    return Layout(layout.offset, (*layout.strides, size(0)))


@dataclass(frozen=True)
class _Lookup:
    """A gather with one `index` from data. It is `read`, with a last loop of `count` for that."""

    index: int
    count: Size
    read: Read

    @staticmethod
    def of(steps: Simplifier, step: Step) -> "_Lookup | None":
        if not isinstance(step, Gather):
            return None
        view, rank = step.view, len(steps.domain.shape)
        formulas = list(map(steps.index_within, step.operands, view.shape))
        unknown = [axis for axis, formula in enumerate(formulas) if formula is None]
        index = step.operands[unknown[0]] if len(unknown) == 1 else None
        # A linear index that leaves its axis is no choice, and must keep its check.
        if index is None or isinstance(steps.steps[index], Position | SizeValue | Literal):
            return None
        indices = (size(loop_symbol(rank)) if formula is None else formula for formula in formulas)
        element = view.offset + total(i * s for i, s in zip(indices, view.strides, strict=True))
        read = Read(step.dtype, view.buffer, Layout.of(element, rank + 1))
        return _Lookup(index, view.shape[unknown[0]], read)

    def is_of_matrices(self, choosing: set[int], reduced: Collection[int]) -> bool:
        """Whether each sum has one choice, which other sums share."""
        walked = self.read.layout.moving_axes - {len(self.read.layout.strides) - 1}
        is_matrix = not walked.isdisjoint(reduced) and bool(walked.difference(reduced, choosing))
        return is_matrix and choosing.isdisjoint(reduced)


def _unguarded(steps: Simplifier, roots: list[int]) -> tuple[int, list[int]]:
    """The condition without which both factors are 0, and their values with it."""
    guarded = [
        step.operands
        for step in (steps.steps[root] for root in roots)
        if isinstance(step, Apply) and step.name == "arith.select"
        if steps.number(step.operands[2]) == 0
    ]
    if len(guarded) == 2 and guarded[0][0] == guarded[1][0]:
        return guarded[0][0], [operands[1] for operands in guarded]
    return steps.true, roots
