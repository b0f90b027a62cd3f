"""Attention as plain data: its three operands, what becomes of a score, and the epilogue."""

from dataclasses import dataclass

from ridgeline.ir.dispatch import Shape
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import Size, product
from ridgeline.kernels.expression.steps import Expression
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.kernels.tile.matrices import Matrix

# The scratch buffers before this one are the preparation's.
FIRST_FREE_SCRATCH = 3

HEAD_SIZES = range(8, 257, 8)


@dataclass(frozen=True)
class Band:
    """A query sees only keys with `low <= key - query <= high`. None is no bound."""

    low: Size | None = None
    high: Size | None = None


@dataclass(frozen=True)
class Mask:
    """What a mask does to a score, whatever the product there: three `i1` steps of `expression`.

    Where it `hides` a key, the score is -inf. Where it `is_neutral`, the score is the plain one.
    Where it `is_faint`, it adds so much less than any finite product that a key beside which it is
    neutral leaves this one no weight. The expression has no `Placeholder`, and is the same for all
    heads of a group.
    """

    expression: Expression
    hides: int
    is_faint: int
    is_neutral: int


@dataclass(frozen=True)
class Scores:
    """What the softmax gets at the points within `band`.

    The axes of `expression`, and of the mask's, are the batch's, the group, the query and the key.
    Its `Placeholder` is the product in f32. The score is the step `masked`, which equals
    `scale * plain` where the mask is neutral or there is none. `scale` is positive.
    """

    expression: Expression
    plain: int
    scale: float
    masked: int
    mask: Mask | None
    band: Band


@dataclass(frozen=True)
class AttentionProblem:
    """`epilogue(softmax over keys of scores(q[query, :] . k[key, :]), times v[:, key])`.

    The `group` of query heads shares one `k` and `v`. With `batch` in front, the axes are:

    | `q` | group, query, depth |
    | `k` | key, depth |
    | `v` | width, key |
    | `epilogue` | group, query, width |

    The epilogue's `Placeholder` is the result in f32. That is zero, or else NaN, for a query whose
    scores are all -inf. `preparation` fills operands that are not matrices in memory.
    """

    q: Matrix
    k: Matrix
    v: Matrix
    batch: Shape
    group: int
    queries: Size
    keys: Size
    depth: int
    width: int
    scores: Scores
    empty_row_is_nan: bool
    epilogue: Expression
    preparation: tuple[ElementwiseProblem, ...] = ()

    @property
    def dtype(self) -> DType:
        return self.q.buffer.dtype

    @property
    def batches(self) -> Size:
        return product(self.batch)
