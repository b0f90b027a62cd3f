"""The cost of fused attention, which does only the work inside its band."""

from ridgeline.formats.report import Formulas
from ridgeline.ir.bodies import Apply
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import Size, maximum, minimum, product, size
from ridgeline.kernels.expression.steps import Expression
from ridgeline.kernels.families.attention.problem import AttentionProblem
from ridgeline.passes.costing.dataflow import is_arithmetic
from ridgeline.passes.costing.summaries import spell_extents
from ridgeline.passes.costing.traffic import count_bytes
from ridgeline.passes.costing.work import SOFTMAX_FLOPS


def attention_formulas(problem: AttentionProblem, dispatch: Dispatch) -> Formulas:
    heads = problem.batches * problem.group
    scores, results = heads * _points_in_band(problem), heads * problem.queries * problem.width
    products = 2 * scores * (problem.depth + problem.width)
    per_score = _flops(problem.scores.expression) + SOFTMAX_FLOPS
    flops = products + scores * per_score + results * _flops(problem.epilogue)
    return Formulas(flops, products, count_bytes(dispatch) - _unread_bytes(problem), results)


def attention_summary(problem: AttentionProblem) -> str:
    """Its extents are the heads, the queries, the keys and the head size."""
    heads = problem.batches * problem.group
    extents = spell_extents((heads, problem.queries, problem.keys, size(problem.depth)))
    return f"attention_{extents}_{problem.dtype}"


def _flops(expression: Expression) -> int:
    steps = expression.steps
    return sum(is_arithmetic(step, steps) for step in steps if isinstance(step, Apply))


def _points_in_band(problem: AttentionProblem) -> Size:
    queries, keys, band = problem.queries, problem.keys, problem.scores.band

    def triangle(side: Size) -> Size:
        return maximum(side, 0) * (maximum(side, 0) + 1)

    def up_to(high: Size) -> Size:
        """The points with `key - query <= high`."""
        outer = triangle(high + queries) - triangle(high)
        return (outer - triangle(high + queries - keys) + triangle(high - keys)) // 2

    points = queries * keys if band.high is None else up_to(band.high)
    return points if band.low is None else maximum(points - up_to(band.low - 1), 0)


def _unread_bytes(problem: AttentionProblem) -> Size:
    """Of the keys and values that no query sees."""
    band, keys = problem.scores.band, problem.keys
    first = size(0) if band.low is None else maximum(band.low, 0)
    stop = keys if band.high is None else minimum(problem.queries + band.high, keys)
    unseen = keys - maximum(stop - first, 0)
    operands = {problem.k: problem.depth, problem.v: problem.width}
    elements = size(0)
    for matrix, head_size in operands.items():
        pairs = zip(problem.batch, matrix.batch_strides, strict=True)
        elements += product(n for n, stride in pairs if stride != 0) * unseen * head_size
    return elements * problem.dtype.bytes
