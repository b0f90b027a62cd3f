"""The integers of one host function, as formulas of its inputs' dimensions.

`util.assume.int` says something about its result only. Where it runs whenever its operand is
computed, the assumption holds for the operand too, so both read as one symbol.
"""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

from iree.compiler import ir

from ridgeline.ir.sizes import UNBOUNDED, Size, Symbol, input_symbol_name, size, total
from ridgeline.passes.analysis.arithmetic import (
    has_formula,
    result_formula,
    signed_range,
    usual_formula,
)
from ridgeline.passes.analysis.coverage import unread_attributes
from ridgeline.passes.analysis.handles import (
    block_of,
    definer,
    is_public,
    operand_groups,
    scalar_type,
)

_ADD, _ASSUME = "arith.addi", "util.assume.int"
_CASTS = ("arith.index_cast", "arith.index_castui")
_UNSIGNED_MAX = 2**64 - 1


@dataclass(frozen=True)
class HostSize:
    """`values` holds each symbol's value; all of them dominate the value that was read."""

    formula: Size
    values: dict[Symbol, ir.Value]


@dataclass(frozen=True)
class _Assumption:
    """Limits and a divisor of a value read as unsigned."""

    low: int
    high: int
    divisor: int

    def narrow(self, symbol: Symbol, signed_max: int) -> Symbol:
        if symbol.low < 0 and self.high > signed_max:
            return symbol
        divisor = math.lcm(symbol.divisor, self.divisor)
        low = -(-max(symbol.low, self.low) // divisor) * divisor
        high = min(symbol.high, self.high)
        if high < UNBOUNDED:
            high -= high % divisor
        return replace(symbol, low=low, high=high, divisor=divisor) if low <= high else symbol


class HostSizes:
    """Reads the integers of `function`, whose ops in program order are `ops`."""

    def __init__(self, function: ir.Operation, ops: Iterable[ir.Operation]) -> None:
        self._inputs = _inputs(function)
        self._assumptions: dict[Hashable, list[_Assumption]] = defaultdict(list)
        self._names: dict[Hashable, str] = {}
        self._read: dict[ir.Value, HostSize] = {}
        arithmetic = [op for op in ops if op.name.startswith(("arith.", "affine.", _ASSUME))]
        for op in arithmetic:
            if op.name == _ASSUME:
                self._note_assumptions(op)
        # IREE adds up each offset of a concatenation afresh, so a formula for every step would
        # take time cubic in the number of parts.
        self._steps = {op.result: op for op in arithmetic if self._is_step_of_a_sum(op)}
        # Reading in program order keeps the recursion shallow however long the chains are.
        for op in arithmetic:
            for result in op.results:
                if result not in self._steps and has_formula(scalar_type(result)):
                    self.read(result)

    def read(self, value: ir.Value) -> HostSize:
        if value not in self._read:
            self._read[value] = self._derive(value)
        return self._read[value]

    def _note_assumptions(self, assume: ir.Operation) -> None:
        for index, operand in enumerate(assume.operands):
            origin = _origin(operand)
            dimension = _dimension(origin)
            if assume.block == block_of(dimension[0] if dimension else origin):
                self._assumptions[dimension or origin].append(_assumption(assume, index))

    def _is_step_of_a_sum(self, op: ir.Operation) -> bool:
        """Whether it is an addition that cannot wrap, and whose only use is in another."""
        if op.name != _ADD or not isinstance(op.result.type, ir.IndexType):
            return False
        users = [use.owner.name for use in op.result.uses]
        return users == [_ADD] and not unread_attributes(op)

    def _sum(self, value: ir.Value) -> HostSize:
        addends, pending = [], [value]
        while pending:
            if step := self._steps.get(part := pending.pop()):
                pending += reversed(list(step.operands))
            else:
                addends.append(self.read(part))
        values = {symbol: each for addend in addends for symbol, each in addend.values.items()}
        formula = total(addend.formula for addend in addends)
        return HostSize(formula, {symbol: values[symbol] for symbol in formula.symbols})

    def _derive(self, value: ir.Value) -> HostSize:
        if value in self._steps:
            return self._sum(value)
        op = definer(value)
        if op is not None and op.name == _ASSUME:
            index = ir.OpResult(value).result_number
            return self._refine(value, self.read(op.operands[index]), [_assumption(op, index)])
        if op is not None and _is_lossless_cast(op):
            return self.read(op.operands[0])
        values: dict[Symbol, ir.Value] = {}

        def size_of(operand: ir.Value) -> Size:
            known = self.read(operand)
            values.update(known.values)
            return known.formula

        if op is None:
            return self._fresh(value)
        if (formula := result_formula(op, size_of)) is None:
            return self._fresh(value, usual_formula(op, size_of))
        known = HostSize(formula, {symbol: values[symbol] for symbol in formula.symbols})
        assumptions = self._assumptions.get(value, [])
        if op.name == "arith.select":
            assumptions = [*assumptions, *_either(size_of(op.operands[1]), size_of(op.operands[2]))]
        return self._refine(value, known, assumptions)

    def _fresh(self, value: ir.Value, usual: Size | None = None) -> HostSize:
        """Kernels are passed the value itself. Only estimates follow `usual`."""
        dimension = _dimension(value)
        source, axis = dimension or (value, None)
        key = dimension or value
        if source in self._inputs:
            name = input_symbol_name(self._inputs[source], axis)
        else:
            name = self._name(key)
        low, high = signed_range(scalar_type(value))
        low = 0 if dimension or _sizes_a_tensor(value) else low
        symbol = Symbol(name, low, high, formula=usual, is_exact=usual is None)
        return _standing_for(value, _narrowed(symbol, self._assumptions.get(key, []), value))

    def _refine(self, value: ir.Value, known: HostSize, assumptions: list[_Assumption]) -> HostSize:
        """`known`, or a new symbol for it where the assumptions say more than its formula does."""
        formula = known.formula
        if not assumptions or formula.static is not None:
            return known
        low, high = signed_range(scalar_type(value))
        plain = Symbol("", max(formula.low, low), min(formula.high, high), formula.divisor, formula)
        narrowed = _narrowed(plain, assumptions, value)
        if narrowed == _narrowed(plain, [_Assumption(0, _UNSIGNED_MAX, 1)], value):
            return known
        return _standing_for(value, replace(narrowed, name=self._name(value)))

    def _name(self, key: Hashable) -> str:
        return self._names.setdefault(key, f"value{len(self._names)}")


def _inputs(function: ir.Operation) -> dict[ir.Value, int]:
    """The arguments of a public function, numbered as its caller counts them."""
    if not is_public(function):
        return {}
    arguments = function.regions[0].blocks[0].arguments
    inputs = (argument for argument in arguments if str(argument.type) != "!hal.fence")
    return {argument: position for position, argument in enumerate(inputs)}


def _standing_for(value: ir.Value, symbol: Symbol) -> HostSize:
    return HostSize(size(symbol), {symbol: value})


def _narrowed(symbol: Symbol, assumptions: list[_Assumption], value: ir.Value) -> Symbol:
    _, signed_max = signed_range(scalar_type(value))
    # The tightest limit goes first, as it may prove the sign that the others need.
    for assumption in sorted(assumptions, key=lambda assumption: assumption.high):
        symbol = assumption.narrow(symbol, signed_max)
    return symbol


def _assumption(assume: ir.Operation, index: int) -> _Assumption:
    """The union of the alternatives that `assume` lists for one operand."""
    # The bindings have no accessors for this attribute.
    cases = [
        {key: int(number) for key, number in re.findall(r"(\w+) = (\d+)", str(case))}
        for case in assume.attributes["assumptions"][index]
    ] or [{}]
    return _Assumption(
        low=min(case.get("umin", 0) for case in cases),
        high=max(case.get("umax", _UNSIGNED_MAX) for case in cases),
        divisor=math.gcd(*(case.get("udiv", 1) for case in cases)) or 1,
    )


def _either(first: Size, second: Size) -> list[_Assumption]:
    low, high = min(first.low, second.low), min(max(first.high, second.high), UNBOUNDED)
    return (
        [_Assumption(low, high, math.gcd(first.divisor, second.divisor) or 1)] if low >= 0 else []
    )


def _is_lossless_cast(op: ir.Operation) -> bool:
    return op.name in _CASTS and scalar_type(op.operands[0]).bits == scalar_type(op.result).bits


def _renames(op: ir.Operation) -> bool:
    return op.name == _ASSUME or _is_lossless_cast(op)


def _origin(value: ir.Value) -> ir.Value:
    """The value that `value` only renames."""
    while (op := definer(value)) is not None and _renames(op):
        value = op.operands[ir.OpResult(value).result_number]
    return value


def _dimension(value: ir.Value) -> tuple[ir.Value, int] | None:
    """The tensor or buffer view whose dimension `value` is, and the axis."""
    op = definer(value)
    if op is not None and op.name == "hal.buffer_view.dim":
        return op.operands[0], op.attributes["index"].value
    if op is not None and op.name == "tensor.dim":
        axis = definer(op.operands[1])
        if axis is not None and axis.name == "arith.constant":
            return op.operands[0], axis.attributes["value"].value
    return None


def _sizes_a_tensor(value: ir.Value) -> bool:
    """Whether `value` always goes on to be a dimension of a dispatch's operand or result."""
    block = block_of(value)
    for use in value.uses:
        user = use.owner.operation
        if user.block != block:
            continue
        if user.name == "flow.dispatch":
            *_, argument_dims, result_dims = operand_groups(user)
            if value in argument_dims + result_dims:
                return True
        elif _renames(user) and _sizes_a_tensor(user.results[use.operand_number]):
            return True
    return False
