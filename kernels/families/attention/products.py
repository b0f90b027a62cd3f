"""Reads a product, a softmax of it, and a product with that, as expressions over one space.

Its axes are the loops of the second product, then the depth of the first.
"""

import math

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal, Operand
from ridgeline.ir.contractions import factor_steps
from ridgeline.ir.dispatch import Dispatch, LoopNest, Op, Opaque, Softmax, Tensor, as_loop
from ridgeline.ir.dtypes import F32, I1
from ridgeline.ir.indexing import Domain
from ridgeline.ir.sizes import size
from ridgeline.kernels.expression.fusion import Fuser, Indices, axes, loops_for
from ridgeline.kernels.expression.simplification import Simplifier
from ridgeline.kernels.expression.steps import FLOAT_CASTS, Placeholder
from ridgeline.kernels.families.epilogues import with_start
from ridgeline.kernels.families.factors import Factor, common_type

# The numbers of the placeholders.
_PRODUCT, _SOFTMAX, _IS_EMPTY = range(3)


def find_products(dispatch: Dispatch) -> tuple[LoopNest, LoopNest] | None:
    """Between them is a softmax, and at most a reduction of flags."""
    if any(isinstance(op, Opaque) for op in dispatch.ops):
        return None
    match [op for op in dispatch.ops if isinstance(op, Softmax) or _reduces_numbers(op)]:
        case [LoopNest() as first, Softmax(), LoopNest() as second]:
            if factor_steps(first) and factor_steps(second):
                return first, second
    return None


def _reduces_numbers(op: Op) -> bool:
    return isinstance(op, LoopNest) and bool(op.reduction_loops) and op.results[0].dtype != I1


class Products:
    """The operands and the scores, as expressions over `extents`.

    `depth` and `keys` are the axes that are summed. Of the `parallel` ones, the softmax has `rows`.
    The first product is `gain` times that of `q` and `k`.
    """

    def __init__(self, dispatch: Dispatch, first: LoopNest, second: LoopNest) -> None:
        self._dispatch, self._first = dispatch, first
        summed = sorted(first.reduction_loops)
        self.extents = (*second.extents, *(first.extents[loop] for loop in summed))
        self.depth = list(range(len(second.extents), len(self.extents)))
        self.keys = [loop for loop in second.reduction_loops if second.extents[loop] != 1]
        self.parallel = [
            loop
            for loop, extent in enumerate(second.extents)
            if extent != 1 and loop not in self.keys
        ]
        self._taken: dict[Tensor, Indices] = {}
        self._is_hidden: int | None = None
        self._fuser = Fuser(dispatch, len(self.extents), self._resolve)

        loops = axes(*range(len(second.extents)))
        steps = factor_steps(second) or ()
        factors = [self._factor(self._fuser.inline(second, loops, step)) for step in steps]
        weights, values = sorted(factors, key=lambda factor: not _placeholders(factor))
        if _placeholders(values) or _SOFTMAX not in _placeholders(weights):
            raise Declined("its second product is not one of the softmax and other values")
        self.scores = self._factor(self._score)
        if _placeholders(self.scores) != {_PRODUCT}:
            raise Declined("its softmax is not one of the first product")
        self.empty_row_is_nan = self._leaves_nan(weights)

        at = loops_for(first, first.inits[0], self._taken[first.results[0]])
        for loop, axis in zip(summed, axes(*self.depth), strict=True):
            at[loop] = axis
        steps = factor_steps(first) or ()
        pair = [self._factor(self._fuser.inline(first, at, step)) for step in steps]
        if any(map(_placeholders, pair)):
            raise Declined("a factor of its first product comes from a reduction")
        plain, gains = zip(*map(_unscaled, common_type(pair)), strict=True)
        self.gain: float = math.prod(gains)
        self.q, self.k = sorted(common_type(plain), key=self._varies_with_key)
        weights, self.v = common_type([weights, values])
        if self._varies_with_key(self.q):
            raise Declined("its softmax is not along the rows of either factor")
        if not self.q.dtype == self.k.dtype == self.v.dtype:
            raise Declined(f"it multiplies in both {self.q.dtype} and {self.v.dtype}")
        if any(nest.results[0].dtype.bits > F32.bits for nest in (first, second)):
            raise Declined("it sums in more than 32 bits")

    def _resolve(self, tensor: Tensor, indices: Indices) -> int:
        if self._taken.setdefault(tensor, indices) != indices:
            raise Declined("it reads its scores at more than one position")
        fuser, op = self._fuser, self._dispatch.producer(tensor.id)
        if op is self._first:
            return with_start(fuser, op, indices)
        if not isinstance(op, Softmax):
            assert isinstance(op, LoopNest)
            self._is_hidden = self._at_this_key(op, indices)
            return fuser.add(Placeholder(I1, _IS_EMPTY))
        others = (index for axis, index in enumerate(indices) if axis != op.axis)
        (key,) = axes(*self.keys[:1]) or (size(0),)
        is_along_keys = len(self.keys) <= 1 and indices[op.axis] == key
        if not is_along_keys or any(index.symbols & key.symbols for index in others):
            raise Declined("its second product does not sum along the softmax")
        self.rows = [loop for index in indices if (loop := as_loop(index)) in self.parallel]
        self._score = fuser.element(op.input, indices)
        return fuser.add(Placeholder(tensor.dtype, _SOFTMAX))

    def _at_this_key(self, nest: LoopNest, indices: Indices) -> int:
        """The flag that `nest` asks of all keys, as a safe softmax does."""
        fuser, steps = self._fuser, nest.body.steps
        total, start = steps[nest.body.results[0]], fuser.element(nest.inits[0].tensor, indices)
        so_far = Operand(I1, len(nest.inputs))
        is_all = isinstance(total, Apply) and total.name == "arith.andi"
        flags = [at for at in getattr(total, "operands", ()) if steps[at] != so_far]
        loops = [loop for loop in nest.reduction_loops if nest.extents[loop] != 1]
        if (
            not is_all
            or fuser.step(start) != Literal(I1, 1)
            or len(flags) != 1
            or [nest.extents[loop] for loop in loops] != [self.extents[n] for n in self.keys]
            or self._is_hidden is not None
        ):
            raise Declined("it reduces its scores in more ways than by a softmax")
        at = loops_for(nest, nest.inits[0], indices)
        for loop, key in zip(loops, axes(*self.keys), strict=True):
            at[loop] = key
        return fuser.inline(nest, at, flags[0])

    def _factor(self, step: int) -> Factor:
        return Factor(self._fuser.finish(), step).pruned(self.extents)

    def _varies_with_key(self, factor: Factor) -> bool:
        return any(map(factor.varies, self.keys))

    def _leaves_nan(self, weights: Factor) -> bool:
        """Whether the weights are the softmax as it is. They may also have 0 for a hidden row."""
        simplifier = Simplifier(Domain(self.extents))
        steps = simplifier.steps

        def uncast(position: int) -> int:
            step = steps[position]
            if isinstance(step, Apply) and step.name in FLOAT_CASTS and step.dtype.bits >= 16:
                return uncast(step.operands[0])
            return position

        def is_placeholder(position: int, number: int) -> bool:
            step = steps[uncast(position)]
            return isinstance(step, Placeholder) and step.number == number

        def finds_empty_rows(condition: int) -> bool:
            if is_placeholder(condition, _IS_EMPTY) and self._is_hidden is not None:
                condition = simplifier.copy(self._fuser.finish(), self._is_hidden)
            match steps[condition]:
                case Apply(predicate="oeq", operands=(left, right)):
                    return uncast(left) == score and simplifier.number(right) == -math.inf
                case Apply(predicate="une" | "uno") | Apply(name="math.isnan") as test:
                    return all(is_placeholder(operand, _SOFTMAX) for operand in test.operands)
            return False

        score = uncast(simplifier.copy(self.scores.expression, self.scores.step))
        weight = uncast(simplifier.copy(weights.expression, weights.step))
        match steps[weight]:
            case Apply(name="arith.select", operands=(condition, zero, kept)):
                is_safe = finds_empty_rows(condition) and simplifier.number(zero) == 0
                if is_safe and is_placeholder(kept, _SOFTMAX):
                    return False
            case Placeholder():
                return True
        raise Declined("it changes the probabilities before it multiplies by them")


def _placeholders(factor: Factor) -> set[int]:
    return {step.number for step in factor.expression.steps if isinstance(step, Placeholder)}


def _unscaled(factor: Factor) -> tuple[Factor, float]:
    """Exporters scale the queries and the keys, which the kernels do for nothing to the scores."""
    steps = factor.expression.steps
    match steps[factor.step]:
        case Apply(name="arith.mulf", operands=operands):
            for own, other in (operands, operands[::-1]):
                if isinstance(scale := steps[other], Literal) and 0 < scale.number < math.inf:
                    return Factor(factor.expression, own), scale.number
    return factor, 1.0
