"""An expression: a scalar computation at each point of an iteration space, as a list of steps.

Unlike a loop nest's body, it says where its inputs are in memory, so a chain of elementwise ops
with their broadcasts, transposes and slices becomes one expression. `OPS` and `TYPES` are what
its steps may use.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal, ScalarArgument, SizeValue, needed_for
from ridgeline.ir.dispatch import Buffer, Shape, View, loop_symbol, row_major_strides
from ridgeline.ir.dtypes import BF16, F16, F32, F64, FP8, I1, I8, I16, I32, I64, INDEX, DType
from ridgeline.ir.indexing import linear, linear_parts
from ridgeline.ir.sizes import Size, SizeLike, size

TYPES = frozenset({I1, I8, I16, I32, I64, INDEX, F16, BF16, F32, F64, *FP8})

_ARITH = """
    addf subf mulf divf remf negf maximumf minimumf maxnumf minnumf cmpf
    addi subi muli divsi divui remsi remui ceildivsi ceildivui floordivsi maxsi maxui minsi minui
    andi ori xori shli shrsi shrui cmpi select
    extf truncf extsi extui trunci sitofp uitofp fptosi fptoui bitcast index_cast index_castui
"""
_MATH = """
    absf absi ceil floor round roundeven trunc copysign fma sqrt rsqrt cbrt powf fpowi
    exp exp2 expm1 log log2 log10 log1p erf erfc sin cos tan asin acos atan atan2
    sinh cosh tanh asinh acosh atanh ctlz cttz ctpop isnan isinf isfinite
"""
OPS = frozenset(
    [f"arith.{name}" for name in _ARITH.split()] + [f"math.{name}" for name in _MATH.split()]
)

# Ops of our own, each for a chain of those, with the instructions that they take.
ONE_PLUS_ERF, ONE_PLUS_TANH, LOGISTIC = "one_plus_erf", "one_plus_tanh", "logistic"
SCALED_EXP = "scaled_exp"
IDIOM_INSTRUCTIONS = {ONE_PLUS_ERF: 12, ONE_PLUS_TANH: 6, LOGISTIC: 6, SCALED_EXP: 2}

FLOAT_CASTS = ("arith.extf", "arith.truncf")
_FUNCTIONS = ("math.", "arith.div", "arith.rem")
_FUNCTION_INSTRUCTIONS = 14
_POWERS = ("math.powf", "math.fpowi")
# Each product rounds, so a higher power is more accurate from the library.
MOST_FACTORS = 8

# Their results jump, so that the least error in an operand can change them by any amount.
DISCRETE_OPS = frozenset(
    [f"arith.{name}" for name in ("cmpf", "fptosi", "fptoui", "bitcast", "remf")]
    + [f"math.{name}" for name in ("ceil", "floor", "round", "roundeven", "trunc")]
    + [f"math.{name}" for name in ("isnan", "isinf", "isfinite")]
)


@dataclass(frozen=True)
class Layout:
    """The linear function `offset + sum(strides[i] * point[i])` of a point."""

    offset: Size
    strides: Shape

    @staticmethod
    def of(formula: Size, rank: int) -> "Layout":
        """From a formula of the loop symbols that stand for the axes."""
        if (parts := linear_parts(formula, rank)) is None:
            raise Declined("an indexing map is not linear in its loops")
        return Layout(*parts)

    @staticmethod
    def dense(shape: Shape) -> "Layout":
        return Layout(size(0), row_major_strides(shape))

    @property
    def moving_axes(self) -> set[int]:
        return {axis for axis, stride in enumerate(self.strides) if stride != 0}

    @property
    def formula(self) -> Size:
        return linear(self.offset, self.strides)

    def regroup(self, groups: Sequence[Sequence[int]]) -> "Layout":
        """The same function where each group of axes, outermost first, has become one axis."""
        strides = (self.strides[group[-1]] if group else size(0) for group in groups)
        return Layout(self.offset, tuple(strides))

    def joins(self, outer: int, inner: int, shape: Shape) -> bool:
        """Whether a step along `outer` continues where `inner` ends, so they can be one axis."""
        return self.strides[outer] == self.strides[inner] * shape[inner]

    def reach(self, shape: Shape) -> int:
        """A bound on the function's magnitude, and on that of its partial sums, over `shape`."""
        terms = (stride * extent for stride, extent in zip(self.strides, shape, strict=True))
        return sum(max(map(abs, term.bounds)) for term in (self.offset, *terms))

    def contiguous_axes(self, box: Sequence[int]) -> dict[int, int]:
        """Those along which the elements of a box lie side by side, with their strides."""
        found: dict[int, int] = {}
        length = 1
        while axes := [at for at, s in enumerate(self.strides) if s == length and box[at] > 1]:
            found[axes[0]] = length
            length *= box[axes[0]]
        return found

    def split(self, axis: int, inner: SizeLike) -> "Layout":
        """The same function where `axis` has become two, of which the second has `inner` points."""
        strides = (*self.strides[:axis], self.strides[axis] * inner, *self.strides[axis:])
        return Layout(self.offset, strides)

    def alignment(self, axis: int, limit: int) -> int:
        """The largest power of two up to `limit` that divides the start of every run on `axis`."""
        others = (stride for other, stride in enumerate(self.strides) if other != axis)
        common = limit
        for part in (self.offset, *others):
            common |= part.divisor
        return common & -common


@dataclass(frozen=True)
class Read:
    """The element of `buffer` at `layout`. A stride of 0 broadcasts."""

    dtype: DType
    buffer: Buffer
    layout: Layout


@dataclass(frozen=True)
class Position:
    """The value of `layout` itself: what `linalg.index` becomes."""

    dtype: DType
    layout: Layout


@dataclass(frozen=True)
class Gather:
    """The element of `view` at computed indices, or 0 if one is out of range.

    Indices that are known to be `in_range` are not checked. Along the `spanned` axes of the view,
    the index is that of a loop which is no longer than the axis.
    """

    dtype: DType
    view: View
    operands: tuple[int, ...]
    in_range: bool = False
    spanned: tuple[int, ...] = ()


@dataclass(frozen=True)
class Placeholder:
    """A value that the kernel supplies, such as an accumulator."""

    dtype: DType
    number: int


Step: TypeAlias = (
    Read | Position | Gather | Placeholder | Literal | SizeValue | ScalarArgument | Apply
)


@dataclass(frozen=True)
class Write:
    """Puts the value of a step into `buffer` at `layout`."""

    step: int
    buffer: Buffer
    layout: Layout


@dataclass(frozen=True)
class Expression:
    """Steps refer to earlier steps by position. `writes` are the results that go to memory."""

    steps: tuple[Step, ...]
    writes: tuple[Write, ...]

    @property
    def reads(self) -> list[Read]:
        return [step for step in self.steps if isinstance(step, Read)]

    @property
    def layouts(self) -> list[Layout]:
        parts = (*self.steps, *self.writes)
        return [part.layout for part in parts if isinstance(part, Read | Position | Write)]

    @property
    def written_buffers(self) -> tuple[Buffer, ...]:
        return tuple(dict.fromkeys(write.buffer for write in self.writes))

    @property
    def gathers(self) -> list[Gather]:
        return [step for step in self.steps if isinstance(step, Gather)]

    @property
    def read_buffers(self) -> tuple[Buffer, ...]:
        """Those that are only read."""
        gathered = (step.view.buffer for step in self.gathers)
        buffers = dict.fromkeys((*(read.buffer for read in self.reads), *gathered))
        return tuple(buffer for buffer in buffers if buffer not in self.written_buffers)

    def needed_for(self, *steps: int) -> list[int]:
        return needed_for(self.steps, steps)

    @property
    def moving_axes(self) -> list[set[int]]:
        """For each step, those along which it may change."""
        moving: list[set[int]] = []
        for step in self.steps:
            own = step.layout.moving_axes if isinstance(step, Read | Position) else set()
            moving.append(own.union(*(moving[at] for at in getattr(step, "operands", ()))))
        return moving

    def varies(self, axis: int) -> bool:
        return any(layout.strides[axis] != 0 for layout in self.layouts)

    def regroup(self, groups: Sequence[Sequence[int]]) -> "Expression":
        return self.with_layouts(lambda layout: layout.regroup(groups))

    def with_layouts(self, change: Callable[[Layout], Layout]) -> "Expression":
        """The same computation over another iteration space."""
        steps = tuple(
            replace(step, layout=change(step.layout)) if isinstance(step, Read | Position) else step
            for step in self.steps
        )
        return Expression(steps, tuple(replace(w, layout=change(w.layout)) for w in self.writes))


def renumbered(step: Step, placed: Mapping[int, int] | Sequence[int]) -> Step:
    """For another expression, in which its operands have been `placed`."""
    if isinstance(step, Apply | Gather):
        return replace(step, operands=tuple(placed[operand] for operand in step.operands))
    return step


def join_axes(axes: Iterable[int], shape: Shape, layouts: Sequence[Layout]) -> list[list[int]]:
    """Splits `axes`, outermost first, into the runs that every layout can treat as one axis.

    Axes of extent 1 are left out.
    """
    groups: list[list[int]] = []
    for axis in (axis for axis in axes if shape[axis] != 1):
        if groups and all(layout.joins(groups[-1][-1], axis, shape) for layout in layouts):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    return groups


def count_instructions(expression: Expression, among: Iterable[Step] | None = None) -> int:
    """A rough count for one point's arithmetic, or for that `among` some of its steps."""
    return sum(
        _FUNCTION_INSTRUCTIONS if name.startswith(_FUNCTIONS) else IDIOM_INSTRUCTIONS.get(name, 1)
        for name in emitted_ops(expression, among)
    )


def emitted_ops(expression: Expression, among: Iterable[Step] | None = None) -> Iterator[str]:
    """Their names, with products in place of a small whole power."""
    steps = expression.steps if among is None else among
    for step in (step for step in steps if isinstance(step, Apply)):
        last = expression.steps[step.operands[-1]] if step.name in _POWERS else None
        if isinstance(last, Literal) and last.number in range(MOST_FACTORS + 1):
            yield from ["arith.mulf"] * (int(last.number) - 1)
        else:
            yield step.name


def zero_beyond(
    expression: Expression, step: int, axis: int, extent: Size
) -> tuple[Expression, int]:
    """A step that equals `step` up to `extent` along `axis`, and is zero from there on.

    Beyond the extent, reads repeat their last element.
    """
    steps: list[Step] = []

    def add(new: Step) -> int:
        steps.append(new)
        return len(steps) - 1

    def clamped(layout: Layout) -> int:
        stride = layout.strides[axis]
        rest = add(Position(INDEX, Layout.of(layout.formula - stride * along, len(layout.strides))))
        moved = add(Apply(INDEX, "arith.muli", (inside, add(SizeValue(INDEX, stride)))))
        return add(Apply(INDEX, "arith.addi", (rest, moved)))

    along = size(loop_symbol(axis))
    rank = max([axis + 1, *(len(at.strides) for at in expression.layouts)])
    index = add(Position(INDEX, Layout.of(along, rank)))
    inside = add(Apply(INDEX, "arith.minsi", (index, add(SizeValue(INDEX, extent - 1)))))
    placed: list[int] = []
    for old in expression.steps:
        match old:
            case Read(buffer=buffer):
                flat = View(buffer, size(0), (buffer.elements,), (size(1),))
                placed.append(add(Gather(old.dtype, flat, (clamped(old.layout),), in_range=True)))
            case Position():
                placed.append(clamped(old.layout))
            case _:
                placed.append(add(renumbered(old, placed)))
    dtype = expression.steps[step].dtype
    exists, zero = add(Apply(I1, "arith.cmpi", (index, inside), "eq")), add(Literal.of(dtype, 0))
    result = add(Apply(dtype, "arith.select", (exists, placed[step], zero)))
    return Expression(tuple(steps), ()), result


def check_supported(step: Step) -> None:
    if step.dtype not in TYPES:
        raise Declined(f"it computes with {step.dtype}, which kernels do not support")
    if isinstance(step, Apply) and step.name not in OPS and step.name not in IDIOM_INSTRUCTIONS:
        raise Declined(f"its body uses {step.name}, which kernels do not translate")
