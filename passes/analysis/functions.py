"""Reads a dispatch function into a `Dispatch`, given the formulas that one site passes to it."""

from collections.abc import Mapping, Sequence
from functools import cache

from iree.compiler import ir

from ridgeline.dialects.lazy import linalg
from ridgeline.ir.attention import ATTENTION
from ridgeline.ir.bodies import Body, Operand
from ridgeline.ir.dispatch import (
    SORT,
    Access,
    ConstantTensor,
    Dispatch,
    Empty,
    Load,
    LoopNest,
    Op,
    Opaque,
    Shape,
    Softmax,
    Store,
    Tensor,
    View,
    collapsed_shape,
    generated,
    live_ops,
    loop_symbol,
)
from ridgeline.ir.dtypes import INDEX
from ridgeline.ir.sizes import Size, size, total
from ridgeline.passes.analysis.arithmetic import map_formulas
from ridgeline.passes.analysis.coverage import (
    LOAD,
    SLICE_PARTS,
    STORE,
    may_have_effects,
    meaningful_attributes,
    why_misread,
)
from ridgeline.passes.analysis.device_values import (
    DeviceValues,
    collapsed_view,
    expanded_view,
    is_binding,
    kept_axes,
    sliced_view,
)
from ridgeline.passes.analysis.handles import (
    attribute_of,
    children,
    definer,
    descendants,
    is_tensor,
    operand_groups,
    scalar_type,
)
from ridgeline.passes.analysis.scalar_bodies import constant_bytes, splat_literal
from ridgeline.passes.analysis.slices import leading_slices

_DESTINATION_STYLE = ("linalg.", "iree_linalg_ext.", "tensor.insert")


def read_function(function: ir.Operation, formulas: Mapping[int, Size]) -> Dispatch:
    """`formulas` has the host's formula for each integer argument, by position."""
    return _FunctionReader(function, formulas).read()


class _FunctionReader:
    def __init__(self, function: ir.Operation, formulas: Mapping[int, Size]) -> None:
        self._function = function
        self._arguments = list(function.regions[0].blocks[0].arguments)
        self._values = DeviceValues(self._arguments, formulas)
        self._ops: list[Op] = []
        # The tensors whose elements are still in memory, and where.
        self._views: dict[ir.Value, View] = {}
        # The ops that are passed on with all their parts, and not interpreted.
        self._opaque_ops: set[ir.Operation] = set()
        # The slices that are read as their sort's own results.
        self._sorted_slices: set[ir.Operation] = set()

    def read(self) -> Dispatch:
        values = self._values
        if len(self._function.regions[0].blocks) > 1:
            values.mark_unsupported("it has control flow")
        for op in filter(may_have_effects, descendants(self._function)):
            values.mark_unsupported(f"it uses {op.name}, which may have side effects")
        for op in children(self._function):
            _READERS.get(op.name, _FunctionReader._other)(self, op)
            if op not in self._opaque_ops and (reason := why_misread(op)):
                values.mark_unsupported(reason)
        buffers = [values.buffer(argument) for argument in self._arguments]
        return Dispatch(
            buffers=tuple(buffer for buffer in buffers if buffer is not None),
            scalars=tuple(values.scalars.values()),
            symbols=tuple(sorted(values.host_symbols, key=str)),
            ops=live_ops(self._ops, values.probed_tensors),
            unsupported_reason=values.unsupported_reason,
        )

    def _tensor(self, value: ir.Value) -> Tensor:
        if value not in self._values.tensors:
            tensor = self._values.define(value, self._values.guessed_shape(value.type))
            self._ops.append(Opaque("unknown", (), (tensor,)))
        return self._values.tensors[value]

    def _slice(
        self, op: ir.Operation, view: View, dynamic: Sequence[list[ir.Value]], sliced: ir.Value
    ) -> View:
        """The part of `view` that `op` selects, in the rank of the tensor `sliced`."""
        static = [list(op.attributes[part]) for part in SLICE_PARTS]
        offsets, sizes, steps = map(self._values.sizes, static, dynamic)
        axes = kept_axes(static[1], sliced.type.shape)
        return sliced_view(view, offsets, sizes, steps, axes)

    def _load_view(self, result: ir.Value, view: View) -> None:
        self._views[result] = view
        self._ops.append(Load(self._values.define(result, view.shape), view))

    def _load(self, op: ir.Operation) -> None:
        (source,), dims, *dynamic = operand_groups(op)
        if buffer := self._values.buffer(source, dims):
            if any(isinstance(done, Store) and done.view.buffer == buffer for done in self._ops):
                self._values.mark_unsupported("it reads a buffer after storing to it")
            self._load_view(op.result, self._slice(op, buffer.whole(), dynamic, op.result))
        else:
            self._other(op)

    def _store(self, op: ir.Operation) -> None:
        (value,), (target,), dims, *dynamic = operand_groups(op)
        buffer = self._values.buffer(target, dims)
        if buffer is None:
            return self._other(op)
        value, view = self._before_reshapes(value, self._slice(op, buffer.whole(), dynamic, value))
        self._ops.append(Store(self._tensor(value), view))
        self._views = {v: view for v, view in self._views.items() if view.buffer.id != buffer.id}
        return None

    def _before_reshapes(self, value: ir.Value, view: View) -> tuple[ir.Value, View]:
        """The same store, with the reshapes that lead to it moved into its view."""
        while (
            value not in self._views and (op := definer(value)) is not None and not why_misread(op)
        ):
            if op.name == "tensor.collapse_shape":
                view = expanded_view(view, _groups(op), self._tensor(op.operands[0]).shape)
            elif op.name == "tensor.expand_shape" and (flat := collapsed_view(view, _groups(op))):
                view = flat
            else:
                break
            value = op.operands[0]
        return value, view

    def _extract_slice(self, op: ir.Operation) -> None:
        (source,), *dynamic = operand_groups(op)
        if op in self._sorted_slices:
            self._without_unit_axes(op.result, self._tensor(source), op)
        elif source in self._views:
            self._load_view(op.result, self._slice(op, self._views[source], dynamic, op.result))
        else:
            static = list(op.attributes["static_sizes"])
            sizes = self._values.sizes(static, dynamic[1])
            self._opaque(op, [tuple(sizes[i] for i in kept_axes(static, op.result.type.shape))])

    def _without_unit_axes(self, result: ir.Value, whole: Tensor, op: ir.Operation) -> None:
        """`result` is `whole`, but for the axes that the slice `op` drops."""
        axes = kept_axes(list(op.attributes["static_sizes"]), result.type.shape)
        copy = self._values.define(result, tuple(whole.shape[axis] for axis in axes))
        loops = dict(zip(axes, _loops(len(axes)), strict=True))
        access = Access(whole, tuple(loops.get(axis, size(0)) for axis in range(len(whole.shape))))
        spare = self._values.new_tensor(copy.dtype, copy.shape)
        self._ops += generated(copy, spare.id, Body((Operand(copy.dtype, 0),), (0,)), access)

    def _expand_shape(self, op: ir.Operation) -> None:
        source, *dims = op.operands
        shape = self._values.sizes(list(op.attributes["static_output_shape"]), dims)
        if source in self._views:
            self._load_view(op.result, expanded_view(self._views[source], _groups(op), shape))
        else:
            self._opaque(op, [shape])

    def _collapse_shape(self, op: ir.Operation) -> None:
        (source,), groups = op.operands, _groups(op)
        if source in self._views and (view := collapsed_view(self._views[source], groups)):
            self._load_view(op.result, view)
        else:
            self._opaque(op, [collapsed_shape(self._tensor(source).shape, groups)])

    def _cast(self, op: ir.Operation) -> None:
        (source,) = op.operands
        if not (is_tensor(source) and is_tensor(op.result)):
            return self._other(op)
        self._values.tensors[op.result] = self._tensor(source)
        if source in self._views:
            self._views[op.result] = self._views[source]
        return None

    def _pad(self, op: ir.Operation) -> None:
        (source,), before, after = operand_groups(op)
        low = self._values.sizes(list(op.attributes["static_low"]), before)
        high = self._values.sizes(list(op.attributes["static_high"]), after)
        self._opaque(
            op, [tuple(map(total, zip(low, self._tensor(source).shape, high, strict=True)))]
        )

    def _concat(self, op: ir.Operation) -> None:
        axis = op.attributes["dim"].value
        shapes = [self._tensor(operand).shape for operand in op.operands]
        length = total(shape[axis] for shape in shapes)
        self._opaque(op, [(*shapes[0][:axis], length, *shapes[0][axis + 1 :])])

    def _empty(self, op: ir.Operation) -> None:
        shape = self._values.sizes(op.result.type.shape, list(op.operands))
        self._ops.append(Empty(self._values.define(op.result, shape)))

    def _constant(self, op: ir.Operation) -> None:
        if not is_tensor(op.result):
            return
        attribute = attribute_of(op, "value")
        tensor = self._values.define(op.result, self._values.guessed_shape(op.result.type))
        if attribute is None:
            self._ops.append(Opaque(op.name, (), (tensor,)))
        elif (literal := splat_literal(attribute, tensor.dtype)) is not None:
            self._fill(tensor, Body((literal,), (0,)))
        elif (data := constant_bytes(attribute, tensor.dtype)) is not None:
            self._ops.append(ConstantTensor(tensor, data))
        else:
            self._ops.append(Opaque(op.name, (), (tensor,)))

    def _fill(self, result: Tensor, body: Body) -> None:
        empty = self._values.new_tensor(result.dtype, result.shape)
        init = Access(empty, _loops(len(result.shape)))
        fill = LoopNest("linalg.fill", result.shape, frozenset(), (), (init,), (result,), body)
        self._ops += [Empty(empty), fill]

    def _without_axes(self, number: ir.Value) -> Tensor:
        """Attention's scale, as a tensor."""
        tensor = self._values.new_tensor(scalar_type(number), ())
        self._fill(tensor, self._values.number(number))
        return tensor

    def _softmax(self, op: ir.Operation) -> None:
        value, _overwritten = op.operands
        source = self._tensor(value)
        result = self._values.define(op.result, source.shape)
        self._ops.append(Softmax(result, source, op.attributes["dimension"].value))

    def _sort(self, op: ir.Operation) -> None:
        shape = self._tensor(op.operands[0]).shape
        if slices := leading_slices(op):
            static, dynamic = list(slices[0].attributes["static_sizes"]), slices[0].operands
            shape = self._values.sizes(static, list(dynamic)[1:])
            self._sorted_slices.update(slices)
        self._opaque(op, [shape] * len(op.results))

    def _other(self, op: ir.Operation) -> None:
        if op.name.startswith("flow.dispatch.workgroup."):
            self._values.mark_unsupported("it divides its work among workgroups itself")
        elif op.name.startswith("linalg.") and op.results and self._loop_nest(op):
            return
        elif op.regions or any(map(is_tensor, op.results)):
            self._opaque(op, self._result_shapes(op))
        elif op.name != "flow.dispatch.tie_shape" and any(map(is_binding, op.operands)):
            self._values.mark_unsupported(f"it uses a buffer through {op.name}")

    def _loop_nest(self, op: ir.Operation) -> bool:
        affine_maps = linalg.get_indexing_maps(op)
        operands = list(op.operands)
        taken = list(filter(is_tensor, operands))
        if affine_maps is None or (maps := _maps_of(taken, op, affine_maps)) is None:
            return False
        tensors = list(map(self._tensor, taken))
        accesses = tuple(map(Access, tensors, maps))
        inputs, inits = accesses[: -len(op.results)], accesses[-len(op.results) :]
        extents = _extents(accesses, affine_maps[0].value.n_dims)
        if extents is None:
            return False
        body = self._values.body(op.regions[0].blocks[0], operands)
        results = tuple(map(self._values.define, op.results, (i.tensor.shape for i in inits)))
        reductions = _reduction_loops(op, inits, len(extents))
        self._ops.append(LoopNest(op.name, extents, reductions, inputs, inits, results, body))
        return True

    def _result_shapes(self, op: ir.Operation) -> list[Shape]:
        results = list(filter(is_tensor, op.results))
        operands = list(filter(is_tensor, op.operands))
        if op.name.startswith(_DESTINATION_STYLE) and len(operands) >= len(results):
            inits = operands[len(operands) - len(results) :]
            if [init.type for init in inits] == [result.type for result in results]:
                return [self._tensor(init).shape for init in inits]
        shapes = []
        for result in results:
            guess = self._values.guessed_shape(result.type)
            # A guess has already ruled kernels out, so a like operand only betters the estimate.
            alike = (self._tensor(v).shape for v in operands if v.type.shape == result.type.shape)
            shapes.append(next(alike, guess))
        return shapes

    def _opaque(self, op: ir.Operation, shapes: Sequence[Shape]) -> None:
        nested = descendants(op)
        captured = [v for inner in nested for v in inner.operands if v in self._values.tensors]
        taken = [value for value in op.operands if is_tensor(value) or op.name == ATTENTION]
        operands = [self._tensor(v) if is_tensor(v) else self._without_axes(v) for v in taken]
        operands += [self._tensor(value) for value in dict.fromkeys(captured)]
        for view in self._nested_views(nested, LOAD, binding=0):
            operands.append(self._values.new_tensor(view.dtype, view.shape))
            self._ops.append(Load(operands[-1], view))
        stores = [
            Store(self._values.new_tensor(view.dtype, view.shape), view)
            for view in self._nested_views(nested, STORE, binding=1)
        ]
        has_body = len(op.regions) == 1 and len(op.regions[0].blocks) == 1
        has_body = has_body and not op.name.startswith("scf.")
        body = self._values.body(op.regions[0].blocks[0]) if has_body else None
        maps = None
        if "indexing_maps" in op.attributes:
            maps = _maps_of(taken, op, op.attributes["indexing_maps"])
        results = list(map(self._values.define, filter(is_tensor, op.results), shapes))
        results += [store.value for store in stores]
        attributes = _plain_attributes(op)
        numbers = [value for value in op.operands if value not in taken]
        sizes = tuple(self._values.size(n) for n in numbers if scalar_type(n) == INDEX)
        held = {*attributes, *(["indexing_maps"] if maps else [])}
        unread = (
            *(f"the attribute {name}" for name in meaningful_attributes(op) if name not in held),
            *(f"an operand of type {n.type}" for n in numbers if scalar_type(n) != INDEX),
            *(f"a result of type {r.type}" for r in op.results if not is_tensor(r)),
            *(["a region"] if len(op.regions) and not has_body else []),
        )
        parts = tuple(attributes.items()), maps or (), body, sizes, unread
        self._ops += [Opaque(op.name, (*operands,), (*results,), *parts), *stores]
        self._opaque_ops.add(op)

    def _nested_views(self, nested: list[ir.Operation], name: str, binding: int) -> list[View]:
        """The whole of each buffer that the ops called `name` touch from inside a region."""
        found = []
        for op in nested:
            if op.name == name:
                self._values.mark_unsupported("it has control flow")
                groups = operand_groups(op)
                if buffer := self._values.buffer(groups[binding][0], groups[binding + 1]):
                    found.append(buffer.whole())
        return list(dict.fromkeys(found))


_READERS = {
    LOAD: _FunctionReader._load,
    STORE: _FunctionReader._store,
    SORT: _FunctionReader._sort,
    "arith.constant": _FunctionReader._constant,
    "linalg.softmax": _FunctionReader._softmax,
    "tensor.cast": _FunctionReader._cast,
    "tensor.collapse_shape": _FunctionReader._collapse_shape,
    "tensor.concat": _FunctionReader._concat,
    "tensor.empty": _FunctionReader._empty,
    "tensor.expand_shape": _FunctionReader._expand_shape,
    "tensor.extract_slice": _FunctionReader._extract_slice,
    "tensor.pad": _FunctionReader._pad,
}


@cache
def _loops(count: int) -> tuple[Size, ...]:
    return tuple(size(loop_symbol(loop)) for loop in range(count))


def _groups(reshape: ir.Operation) -> list[list[int]]:
    return [[axis.value for axis in group] for group in reshape.attributes["reassociation"]]


def _maps_of(
    operands: Sequence[ir.Value], op: ir.Operation, affine_maps: ir.ArrayAttr
) -> tuple[Shape, ...] | None:
    """The indexing maps of some of the op's operands."""
    maps = []
    for operand, attribute in zip(op.operands, affine_maps, strict=False):
        affine_map = attribute.value
        indices = (
            None if affine_map.n_symbols else map_formulas(affine_map, _loops(affine_map.n_dims))
        )
        if indices is None:
            return None
        if operand in operands:
            maps.append(indices)
    return tuple(maps)


def _extents(accesses: Sequence[Access], loop_count: int) -> Shape | None:
    """Each loop's range, from a dimension that it indexes; a static one if there is one."""
    extents: dict[int, Size] = {}
    for access in accesses:
        for loop, extent in zip(access.loops, access.tensor.shape, strict=True):
            if loop is not None and (loop not in extents or extent.static is not None):
                extents[loop] = extent
    return (
        tuple(extents[loop] for loop in range(loop_count)) if len(extents) == loop_count else None
    )


def _reduction_loops(op: ir.Operation, inits: Sequence[Access], count: int) -> frozenset[int]:
    if "iterator_types" in op.attributes:
        kinds = map(str, op.attributes["iterator_types"])
        return frozenset(loop for loop, kind in enumerate(kinds) if "reduction" in kind)
    return frozenset(range(count)).difference(*(init.loops for init in inits))


def _plain_attributes(op: ir.Operation) -> dict[str, int | str | tuple[int, ...]]:
    plain = {}
    for name in meaningful_attributes(op):
        attribute = attribute_of(op, name)
        if isinstance(attribute, ir.IntegerAttr | ir.BoolAttr | ir.StringAttr):
            plain[name] = attribute.value
        elif isinstance(attribute, ir.DenseI64ArrayAttr):
            plain[name] = tuple(attribute)
        elif isinstance(attribute, ir.UnitAttr):
            plain[name] = True
    return plain
