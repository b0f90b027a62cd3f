"""Rebuilds ops so that their tensors lie in the layouts chosen for them."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

from iree.compiler import ir
from iree.compiler.dialects import linalg, tensor

from ridgeline.ir.dtypes import INDEX
from ridgeline.kernels.builder.values import constant
from ridgeline.passes.analysis.handles import (
    DYNAMIC,
    constant_integer,
    definer,
    descendants,
    is_tensor,
)
from ridgeline.passes.layout import axes
from ridgeline.passes.layout.axes import Order
from ridgeline.passes.nests import Indexed, extent, kept_apart, nest

T = TypeVar("T")


def rewrite(ops: Sequence[ir.Operation], orders: Mapping[ir.Value, Order]) -> None:
    """`ops` are in program order. Those that need their declared layouts get transposes."""
    rewriter, replaced = _Rewriter(orders), []
    for op in ops:
        with ir.InsertionPoint(op), op.location:
            if any(x in orders for x in (*op.operands, *op.results)) and axes.tied_tensors(op):
                rewriter.rebuild(op)
                replaced.append(op)
            else:
                rewriter.redirect(op)
    for op in reversed(replaced):
        op.erase()


class _Rewriter:
    """Methods take the program's tensors. An `Indexed` holds one in the order of its `loops`."""

    def __init__(self, orders: Mapping[ir.Value, Order]) -> None:
        self._orders = orders
        self._rebuilt: dict[ir.Value, Indexed] = {}
        self._copies: dict[tuple[ir.Value, Order, ir.Block], ir.Value] = {}

    def rebuild(self, op: ir.Operation) -> None:
        if op.name in axes.AXISWISE:
            results = [self._axiswise(op)]
        elif op.name in (axes.EXPAND, axes.COLLAPSE):
            results = [self._reshape(op)]
        else:
            results = self._loop_nest(op)
        self._rebuilt.update(zip(op.results, results, strict=True))

    def redirect(self, op: ir.Operation) -> None:
        """Makes an op that stays use the rebuilt tensors."""
        operands = list(op.operands)
        held = self._rebuilt.get(operands[0]) if operands else None
        if held and op.name == "tensor.extract":
            _set_operands(op, [held.value, *_permuted(operands[1:], held.loops)])
        elif (
            held
            and op.name == "tensor.dim"
            and (axis := constant_integer(operands[1])) in held.loops
        ):
            _set_operands(op, [held.value, constant(held.loops.index(axis), INDEX).ir])
        else:
            for at, value in enumerate(operands):
                if value in self._rebuilt:
                    op.operands[at] = self._arranged(value, _declared(value))

    def _loop_nest(self, op: ir.Operation) -> list[Indexed]:
        operands, count = list(op.operands), len(op.results)
        inputs = [self._as_chosen(x) if is_tensor(x) else Indexed(x, ()) for x in operands[:-count]]
        if axes.is_convolution(op):
            # IREE would fold the filters' transpose back into it, and so not hoist that.
            inputs[1] = Indexed(kept_apart(inputs[1].value), inputs[1].loops)
        orders = map(self._order, op.results)
        inits = [
            Indexed(self._arranged(x, order), order)
            for x, order in zip(operands[-count:], orders, strict=True)
        ]
        maps = axes.indexing_maps(op)
        indices = [
            _permuted(list(each.results), x.loops)
            for each, x in zip(maps, (*inputs, *inits), strict=True)
        ]

        # IREE fuses nests whose loops run in the same order, so they all follow their results.
        # Other reductions than a convolution's may depend on their order.
        parallel = axes.parallel_loops(op)
        leading = [*indices[-1], *(indices[1] if axes.is_convolution(op) else ())]
        loops = [loop for index in leading for loop in sorted(axes.loops_in(index))]
        loops = list(dict.fromkeys([*loops, *range(maps[0].n_dims)]))
        renamed = [ir.AffineDimExpr.get(loops.index(loop)) for loop in range(len(loops))]
        renaming = ir.AffineMap.get(len(loops), 0, renamed)

        new = linalg.GenericOp(
            [x.value.type for x in inits],
            [x.value for x in inputs],
            [x.value for x in inits],
            [ir.AffineMap.get(len(loops), 0, [i.compose(renaming) for i in of]) for of in indices],
            ["parallel" if loop in parallel else "reduction" for loop in loops],
        )
        op.regions[0].blocks[0].append_to(new.regions[0])
        for nested in descendants(new.operation):
            if nested.name == "linalg.index":
                nested.attributes["dim"] = _i64(loops.index(nested.attributes["dim"].value))
        return [Indexed(value, x.loops) for value, x in zip(new.results, inits, strict=True)]

    def _axiswise(self, op: ir.Operation) -> Indexed:
        order = self._order(op.result)
        tensors = [self._arranged(x, order) for x in op.operands if is_tensor(x)]
        new = _clone(op, tensors, order, axes.AXISWISE[op.name])
        if op.name == "tensor.concat":
            new.attributes["dim"] = _i64(order.index(op.attributes["dim"].value))
        return Indexed(new.result, order)

    def _reshape(self, op: ir.Operation) -> Indexed:
        """The parts of a split axis stay together, so the side with fewer axes decides."""
        source, expands = op.operands[0], op.name == axes.EXPAND
        whole = self._order(source if expands else op.result)
        groups = _permuted(axes.reassociation(op), whole)
        parts = tuple(axis for group in groups for axis in group)
        before, after = (whole, parts) if expands else (parts, whole)
        lists = ("static_output_shape",) if expands else ()
        new = _clone(op, [self._arranged(source, before)], after, lists)
        bounds = pairwise(accumulate(map(len, groups), initial=0))
        new.attributes["reassociation"] = ir.ArrayAttr.get(
            [ir.ArrayAttr.get(list(map(_i64, range(*each)))) for each in bounds]
        )
        return Indexed(new.result, after)

    def _order(self, value: ir.Value) -> Order:
        return self._orders.get(value, _declared(value))

    def _held(self, value: ir.Value) -> Indexed:
        return self._rebuilt.get(value) or Indexed(value, _declared(value))

    def _as_chosen(self, value: ir.Value) -> Indexed:
        """In its layout, but for where the axes of one element stand."""
        held, order, shape = self._held(value), self._order(value), value.type.shape
        if [a for a in held.loops if shape[a] != 1] == [a for a in order if shape[a] != 1]:
            return held
        return Indexed(self._arranged(value, order), order)

    def _arranged(self, value: ir.Value, order: Order) -> ir.Value:
        held = self._held(value)
        if held.loops == order:
            return held.value
        if (key := (value, order, ir.InsertionPoint.current.block)) not in self._copies:
            is_blank = axes.is_blank(value)
            self._copies[key] = _blank(value, order) if is_blank else _transposed(held, order)
        return self._copies[key]


def _transposed(held: Indexed, order: Order) -> ir.Value:
    return nest([held], order, held.dtype, lambda element: element).value


def _blank(like: ir.Value, order: Order) -> ir.Value:
    empty = tensor.EmptyOp([extent(like, axis) for axis in order], like.type.element_type).result
    op = definer(like)
    assert op is not None
    return linalg.fill(op.operands[0], outs=[empty]) if op.name == "linalg.fill" else empty


def _clone(
    op: ir.Operation, tensors: Sequence[ir.Value], order: Order, lists: Sequence[str]
) -> ir.Operation:
    """The op on `tensors`, with its result and the attributes in `lists` permuted by `order`.

    The other operands are the dynamic entries of those lists or, without any, of its shape.
    """
    new, declared = op.clone().operation, op.result.type
    shape = _permuted(declared.shape, order)
    new.result.set_type(ir.RankedTensorType.get(shape, declared.element_type))
    dynamic, operands = iter(list(op.operands)[len(tensors) :]), list(tensors)
    for entries in [list(op.attributes[name]) for name in lists] or [declared.shape]:
        values = [next(dynamic, None) if entry == DYNAMIC else None for entry in entries]
        operands += [value for value in _permuted(values, order) if value is not None]
    _set_operands(new, operands)
    for name in lists:
        new.attributes[name] = ir.DenseI64ArrayAttr.get(_permuted(list(op.attributes[name]), order))
    return new


def _set_operands(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    for at, value in enumerate(values):
        op.operands[at] = value


def _permuted(items: Sequence[T], order: Sequence[int]) -> list[T]:
    return [items[axis] for axis in order]


def _declared(value: ir.Value) -> Order:
    return tuple(range(value.type.rank))


def _i64(number: int) -> ir.Attribute:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), number)
