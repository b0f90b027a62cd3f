"""The values inside one dispatch function: its buffers, their views, its tensors and sizes."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Literal, cast

from iree.compiler import ir

from ridgeline.ir import bodies
from ridgeline.ir.bodies import Body, ScalarArgument, SizeValue, Step
from ridgeline.ir.dispatch import Buffer, Shape, Tensor, View, collapsed_shape, row_major_strides
from ridgeline.ir.dtypes import I1, INDEX, DType
from ridgeline.ir.sizes import Size, Symbol, size, total
from ridgeline.passes.analysis.arithmetic import result_formula
from ridgeline.passes.analysis.handles import definer, dtype_of, mixed_sizes, scalar_type
from ridgeline.passes.analysis.scalar_bodies import BodyReader

_BINDING = "!iree_tensor_ext.dispatch.tensor<"

Groups = Sequence[Sequence[int]]

_ZERO, _ONE = size(0), size(1)


class DeviceValues:
    """`formulas` has the host's formula for each integer argument, by position.

    `probed_tensors` are those from which a size or an offset is read.
    """

    def __init__(self, arguments: Sequence[ir.Value], formulas: Mapping[int, Size]) -> None:
        self.tensors: dict[ir.Value, Tensor] = {}
        self.buffers: dict[int, Buffer] = {}
        self.unsupported_reason: str | None = None
        self.host_symbols: set[Symbol] = set()
        self.probed_tensors: set[int] = set()
        self._tensor_count = 0
        self._device_symbols: set[Symbol] = set()
        self._sizes = {arguments[position]: formula for position, formula in formulas.items()}
        self._bindings: dict[ir.Value, int] = {}
        self.scalars: dict[ir.Value, ScalarArgument] = {}
        for position, argument in enumerate(arguments):
            if is_binding(argument):
                self._bindings[argument] = position
            elif (scalar := scalar_type(argument)) != INDEX:
                self.scalars[argument] = ScalarArgument(scalar, position)

    def mark_unsupported(self, reason: str) -> None:
        self.unsupported_reason = self.unsupported_reason or reason

    def size(self, value: ir.Value) -> Size:
        """The formula of a value that is used as a size, an offset or a stride."""
        formula = self._formula(value)
        if not formula.symbols.isdisjoint(self._device_symbols):
            self.mark_unsupported("a size or an offset is computed on the device")
        self.host_symbols |= formula.symbols - self._device_symbols
        return formula

    def unknown_size(self) -> Size:
        self.mark_unsupported("a size is known only on the device")
        return self._device_symbol(low=0)

    def sizes(self, static: Sequence[int], dynamic: Sequence[ir.Value]) -> Shape:
        return mixed_sizes(static, dynamic, self.size)

    def new_tensor(self, element: DType, shape: Shape) -> Tensor:
        self._tensor_count += 1
        return Tensor(self._tensor_count - 1, element, shape)

    def define(self, value: ir.Value, shape: Shape) -> Tensor:
        self.tensors[value] = self.new_tensor(self._element_type(value.type), shape)
        return self.tensors[value]

    def buffer(self, binding: ir.Value, dims: Sequence[ir.Value] | None = None) -> Buffer | None:
        """The buffer behind `binding`, whose dynamic dimensions are `dims` if those are known."""
        while (op := definer(binding)) is not None and op.name == "flow.dispatch.tie_shape":
            binding, *dims = op.operands
        position = self._bindings.get(binding)
        if position is None:
            return None
        if position not in self.buffers:
            access, tensor_text = _split_binding(str(binding.type))
            bound = ir.Type.parse(tensor_text, binding.context)
            if not isinstance(bound, ir.RankedTensorType):
                bound = ir.RankedTensorType.get([], bound, loc=binding.location)
            shape = self.guessed_shape(bound) if dims is None else self.sizes(bound.shape, dims)
            self.buffers[position] = Buffer(position, self._element_type(bound), shape, access)
        return self.buffers[position]

    def guessed_shape(self, tensor_type: ir.Type) -> Shape:
        """The shape of a type whose dynamic dimensions nothing defines."""
        return tuple(self.unknown_size() if dim < 0 else size(dim) for dim in tensor_type.shape)

    def body(self, block: ir.Block, operands: Sequence[ir.Value] | None = None) -> Body:
        return BodyReader(self.tensors, self._known).read_block(block, operands)

    def number(self, value: ir.Value) -> Body:
        return BodyReader(self.tensors, self._known).read_value(value)

    def _known(self, value: ir.Value) -> Step | None:
        if not isinstance(value.type, ir.IndexType):
            return self.scalars.get(value)
        formula = self._formula(value)
        if formula.static is not None:
            return bodies.Literal(INDEX, formula.static)
        is_host = formula.symbols.isdisjoint(self._device_symbols)
        return SizeValue(INDEX, self.size(value)) if is_host else None

    def _formula(self, value: ir.Value) -> Size:
        if value not in self._sizes:
            formula = self._derive(value)
            self._sizes[value] = self._device_symbol(-(2**63)) if formula is None else formula
        return self._sizes[value]

    def _derive(self, value: ir.Value) -> Size | None:
        op = definer(value)
        if op is None:
            return None
        if op.name == "util.assume.int":
            return self._formula(op.operands[ir.OpResult(value).result_number])
        if op.name == "tensor.extract" and (tensor := self.tensors.get(op.operands[0])):
            self.probed_tensors.add(tensor.id)
        if op.name == "tensor.dim" and (tensor := self.tensors.get(op.operands[0])):
            axis = self._formula(op.operands[1]).static
            return (
                tensor.shape[axis] if axis is not None and 0 <= axis < len(tensor.shape) else None
            )
        return result_formula(op, self._formula)

    def _device_symbol(self, low: int) -> Size:
        symbol = Symbol(f"device{len(self._device_symbols)}", low)
        self._device_symbols.add(symbol)
        return size(symbol)

    def _element_type(self, tensor_type: ir.Type) -> DType:
        element = dtype_of(tensor_type.element_type)
        if tensor_type.encoding is not None:
            self.mark_unsupported("it has an encoded tensor")
        if element.bits % 8 and element.name not in (I1.name, "i4"):
            self.mark_unsupported(f"its {element} elements are not whole bytes")
        return element


def is_binding(value: ir.Value) -> bool:
    # The bindings give builtin types a class of their own, which spares printing them.
    return type(value.type) is ir.Type and str(value.type).startswith(_BINDING)


@cache
def _split_binding(text: str) -> tuple[Literal["readonly", "writeonly", "readwrite"], str]:
    """A binding's access and its tensor type, for which the bindings have no accessors."""
    access, _, tensor_text = text.removeprefix(_BINDING).removesuffix(">").partition(":")
    return cast(Literal["readonly", "writeonly", "readwrite"], access), tensor_text


def kept_axes(sizes: Sequence[int], reduced: Sequence[int]) -> list[int]:
    """The axes of a slice that remain once its type drops some of size 1."""
    kept: list[int] = []
    for axis, extent in enumerate(sizes):
        may_drop = extent == 1 and len(sizes) - axis > len(reduced) - len(kept)
        if not may_drop or (len(kept) < len(reduced) and reduced[len(kept)] == 1):
            kept.append(axis)
    return kept


def sliced_view(
    view: View, offsets: Shape, sizes: Shape, steps: Shape, axes: Sequence[int]
) -> View:
    if len(axes) == len(sizes) and offsets.count(_ZERO) == steps.count(_ONE) == len(sizes):
        return View(view.buffer, view.offset, sizes, view.strides)
    offset = total(start * stride for start, stride in zip(offsets, view.strides, strict=True))
    strides = tuple(view.strides[axis] * steps[axis] for axis in axes)
    return View(view.buffer, view.offset + offset, tuple(sizes[axis] for axis in axes), strides)


def expanded_view(view: View, groups: Groups, shape: Shape) -> View:
    """`view` with each axis split into a group of the axes of `shape`."""
    strides = [
        stride * inner
        for group, stride in zip(groups, view.strides, strict=True)
        for inner in row_major_strides(tuple(shape[axis] for axis in group))
    ]
    return View(view.buffer, view.offset, shape, tuple(strides) or (_ONE,) * len(shape))


def collapsed_view(view: View, groups: Groups) -> View | None:
    """`view` with each group of axes merged, if each is evenly spaced in memory."""
    strides: list[Size] = []
    for group in groups:
        axes = [axis for axis in group if view.shape[axis] != 1] or [group[-1]]
        innermost = view.strides[axes[-1]]
        even = row_major_strides(tuple(view.shape[axis] for axis in axes))
        if [view.strides[axis] for axis in axes] != [innermost * step for step in even]:
            return None
        strides.append(innermost)
    return View(view.buffer, view.offset, collapsed_shape(view.shape, groups), tuple(strides))
