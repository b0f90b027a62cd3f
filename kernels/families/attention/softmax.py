"""From a block's products to its weights: the scores, and their softmax block by block."""

import math
import operator
from dataclasses import dataclass

from ridgeline.ir.dtypes import F32, I1, I32
from ridgeline.kernels.builder import (
    Kernel,
    Operand,
    Value,
    Variable,
    apply,
    constant,
    fma,
    select,
    when,
)
from ridgeline.kernels.builder.values import unify
from ridgeline.kernels.expression.functions import LOG2_E, divide, exp2_flushed
from ridgeline.kernels.expression.numerics import widen
from ridgeline.kernels.families.attention.problem import AttentionProblem
from ridgeline.kernels.families.attention.tiles import Block, Tile
from ridgeline.kernels.tile.collectives import reduce_tree
from ridgeline.kernels.tile.registers import RegisterTile, Side

# A row's peak starts here and not at -inf, so that no difference of peaks is NaN.
LOWEST = -float.fromhex("0x1.fffffep127")
# Up to this peak, one `fma` gives a weight's exponent to well within 16-bit precision.
_MODERATE = 2.0**10
# Far below the largest f16.
_HEAVIEST = 2.0**8


@dataclass(frozen=True)
class ScaledTile:
    """`values` times `scale`. That product is left to the softmax, where it costs nothing."""

    values: RegisterTile
    scale: Value


def score(tile: Tile, block: Block, products: RegisterTile) -> ScaledTile:
    """Most blocks are spared the mask and the band's edges."""
    tiling, scores = tile.tiling, tile.tiling.problem.scores
    matrices = tiling.over_rows(scores.expression, tiling.problem.keys)
    points = tile.of(matrices, tiling.schedule.tile_n, block.key)
    values, scale = products.map(widen), Variable(constant(scores.scale, F32))
    exists = block.key < tile.kernel.size(tiling.keys, I32)
    with when(block.is_masked, carry=[*values.variables, scale]) as masked:
        values.assign(points.evaluate(scores.masked, products).map(widen))
        scale.value = constant(1, F32)
    with masked.otherwise(), when(exists, carry=values.variables):
        values.assign(points.evaluate(scores.plain, products).map(widen))
    with when(~tile.queries.all_see(block.key, tiling.schedule.tile_n), carry=values.variables):
        values.assign(_within_band(tile, block, values))
    return ScaledTile(values, scale.value)


def _within_band(tile: Tile, block: Block, values: RegisterTile) -> RegisterTile:
    rows, columns, queries = values.rows, values.columns, tile.queries

    def masked(vector: Value, query: Value) -> Value:
        own_key = block.key + columns.first
        is_seen = columns.offsets < queries.end(query) - own_key
        if tile.tiling.problem.scores.band.low is not None:
            is_seen &= columns.offsets >= queries.begin(query) - own_key
        return select(is_seen, vector, -math.inf)

    return values.map(masked, queries.first + (rows.first + rows.offsets) // tile.tiling.pack)


class OnlineSoftmax:
    """For each row, a `peak` near its highest score, and this lane's `total` of `exp(s - peak)`."""

    def __init__(self, kernel: Kernel, rows: Side) -> None:
        self.kernel = kernel
        self.peak, self.total = (
            Variable(constant(n, F32).broadcast(len(rows))) for n in (LOWEST, 0)
        )

    @property
    def variables(self) -> list[Variable]:
        return [self.peak, self.total]

    def update(self, scores: ScaledTile) -> tuple[RegisterTile, Value]:
        """The block's weights, and for each row the factor by which the earlier ones shrink."""
        kernel, values = self.kernel, scores.values
        peak = self._next_peak(scores)
        shrink = relative_weight(kernel, self.peak.value, peak)

        scale, shift = Variable(scores.scale.broadcast(peak.vector_width)), Variable(peak)
        is_extreme = abs(peak) > _MODERATE
        with when(_any(is_extreme), carry=[*values.variables, scale, shift]):
            # An `fma` with 0 rounds as the peak's product did, so the peak's own weight is 1.
            own = select(is_extreme, scale.value, 1), select(is_extreme, peak, 0)
            values.assign(values.map(lambda row, by, less: fma(row, by, 0) - less, *own))
            scale.value, shift.value = select(is_extreme, 1, scale.value), peak - own[1]

        exponents = values.map(fma, scale.value * LOG2_E, shift.value * -LOG2_E)
        weights = exponents.map(lambda row: exp2_flushed(row, kernel.target))
        self.peak.value = peak
        self.total.value = fma(self.total.value, shrink, weights.reduce_in_lane(operator.add))
        return weights, shrink

    def _next_peak(self, scores: ScaledTile) -> Value:
        """It stays unless a key outweighs all of its lane's so far, which spares most rescaling.

        Such a key must have the weight 1, since the rounding of any other would show in the result.
        """
        peak, own = self.peak.value, scores.values.reduce_in_lane(larger) * scores.scale
        allowed = apply("arith.minnumf", F32, *unify(larger(self.total.value, 1), _HEAVIEST))
        moves = relative_weight(self.kernel, own, peak) > allowed
        return scores.values.across_lanes(self.kernel, larger, select(moves, own, peak))


def rescale(accumulators: RegisterTile, shrink: Value) -> RegisterTile:
    """After the first blocks a peak seldom moves."""
    with when(_any(shrink != 1), carry=accumulators.variables):
        accumulators.assign(accumulators * shrink)
    return accumulators


def larger(left: Value, right: Operand) -> Value:
    """It passes over a NaN, which shows in its own weight."""
    return apply("arith.maxnumf", F32, *unify(left, right))


def relative_weight(kernel: Kernel, score: Value, peak: Value) -> Value:
    return exp2_flushed((score - peak) * LOG2_E, kernel.target)


def normalizer(kernel: Kernel, problem: AttentionProblem, total: Value) -> Value:
    """What turns a row's weighted sum into its result."""
    is_nan = constant(problem.empty_row_is_nan, I1) & (kernel.size(problem.keys) > 0)
    if_empty = select(is_nan, constant(math.nan, F32), 0)
    return select(total == 0, if_empty, divide(constant(1, F32), total, kernel.target))


def _any(conditions: Value) -> Value:
    return reduce_tree(operator.or_, conditions.elements())
