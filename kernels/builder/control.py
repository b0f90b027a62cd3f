"""Run-time loops and conditions, written as Python's `for` and `with`.

    total = Variable(constant(0.0, F32))
    for i in loop(0, count, carry=[total]):
        with when(i % 2 == 0, carry=[total]):
            total.value += memory.load(i)

The Python body runs once, to emit its IR; a loop over `range` unrolls instead. A `Variable` that
a body assigns must be in `carry`, which turns it into a result of the `scf` op.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import scf

from ridgeline.kernels.builder.values import Operand, Value, unify


@dataclass(eq=False)
class Variable:
    """A register whose value changes across iterations or branches."""

    value: Value


def counter(start: Value) -> Variable:
    """For an integer that a loop steps, and that many ops depend on.

    IREE's range analysis would follow it through those ops a step at a time, until it gives up.
    So its start is hidden from IREE, though not from LLVM.
    """
    hidden = ir.Operation.create("util.optimization_barrier", [start.ir.type], [start.ir])
    return Variable(Value(hidden.result, start.dtype))


def values_of(variables: Sequence[Variable]) -> list[Value]:
    return [variable.value for variable in variables]


def assign(variables: Sequence[Variable], values: Sequence[Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value


def loop(
    start: Operand,
    stop: Operand,
    step: Operand = 1,
    *,
    carry: Sequence[Variable] = (),
    rolled: bool = False,
) -> Iterator[Value]:
    """Counts from `start` up to, and not including, `stop`.

    The compilers keep a `rolled` loop as it is, so a rare path costs few registers and little code.
    """
    first, last, stride = unify(start, stop, step)
    op = scf.ForOp(first.ir, last.ir, stride.ir, _values(carry))
    if rolled:
        annotation = (
            "#llvm.loop_annotation<vectorize = <disable = true>, unroll = <disable = true>>"
        )
        op.attributes["loop_annotation"] = ir.Attribute.parse(annotation)
    with ir.InsertionPoint(op.body):
        _rebind(carry, op.inner_iter_args)
        yield Value(op.induction_variable, first.dtype)
        scf.YieldOp(_values(carry))
    _rebind(carry, op.results)


def loop_while(condition: Callable[[], Value], *, carry: Sequence[Variable] = ()) -> Iterator[None]:
    """Repeats its body for as long as `condition()` holds."""
    types = [value.type for value in _values(carry)]
    op = scf.WhileOp(types, _values(carry))
    before, after = op.before.blocks.append(*types), op.after.blocks.append(*types)
    with ir.InsertionPoint(before):
        _rebind(carry, before.arguments)
        scf.ConditionOp(condition().ir, _values(carry))
    with ir.InsertionPoint(after):
        _rebind(carry, after.arguments)
        yield
        scf.YieldOp(_values(carry))
    _rebind(carry, op.results)


@dataclass(frozen=True)
class Branch:
    """A finished `when`, to which an `otherwise` may be added right away."""

    _op: scf.IfOp
    _carry: Sequence[Variable]
    _before: Sequence[ir.Value]

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        self._op.else_block.operations[0].erase()
        with self._arm(self._op.else_block):
            yield

    @contextmanager
    def _arm(self, block: ir.Block) -> Iterator[None]:
        with ir.InsertionPoint(block):
            _rebind(self._carry, self._before)
            yield
            scf.YieldOp(_values(self._carry))
        _rebind(self._carry, self._op.results)


@contextmanager
def when(condition: Value, *, carry: Sequence[Variable] = ()) -> Iterator[Branch]:
    """Runs its body in the threads where `condition` holds."""
    before = _values(carry)
    op = scf.IfOp(condition.ir, [value.type for value in before], has_else=True)
    with ir.InsertionPoint(op.else_block):
        scf.YieldOp(before)
    branch = Branch(op, carry, before)
    with branch._arm(op.then_block):
        yield branch


def _values(variables: Sequence[Variable]) -> list[ir.Value]:
    return [variable.value.ir for variable in variables]


def _rebind(variables: Sequence[Variable], values: Sequence[ir.Value]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = Value(value, variable.value.dtype, variable.value.vector_width)
