"""A plan in IR: each launch's arguments, its `stream.executable` and the dispatch that calls it.

IREE lowers such an executable as it stands.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cache

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import builtin, flow, func, stream

from ridgeline.errors import Declined
from ridgeline.ir.bodies import ScalarArgument
from ridgeline.ir.dispatch import Buffer, Dispatch
from ridgeline.ir.dtypes import I32, I64, INDEX, dtype
from ridgeline.ir.sizes import Size, Symbol, maximum, minimum, size, total
from ridgeline.kernels.builder import Kernel, Value, constant, select
from ridgeline.kernels.builder.kernel import STREAM_GRID
from ridgeline.kernels.builder.values import emit_size, mlir_type, pooling
from ridgeline.kernels.families.family import Launch
from ridgeline.kernels.hardware.nvidia import synchronization as sync
from ridgeline.passes.fusion.groups import Group
from ridgeline.passes.lowering.stubs import ARGUMENTS_OP
from ridgeline.targets.gpus import Target

# The CUDA and HIP drivers enforce these at load time; the compiler does not check them.
MAX_BINDINGS = 16
MAX_CONSTANT_WORDS = 64

AFFINITY = "stream.affinity"


@dataclass(frozen=True)
class Interface:
    """A kernel's arguments, in this order.

    `updated` buffers already hold something, so they are results tied to operands. `fresh` ones are
    new results, which IREE passes last. `when` is the launch's.
    """

    symbols: tuple[Symbol, ...]
    scalars: tuple[ScalarArgument, ...]
    host_sizes: tuple[Size, ...]
    read: tuple[Buffer, ...]
    updated: tuple[Buffer, ...]
    fresh: tuple[Buffer, ...]
    when: Size

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return (*self.read, *self.updated, *self.fresh)


def interfaces(dispatch: Dispatch, plan: Sequence[Launch]) -> list[Interface]:
    """One for each launch. Raises `Declined` for a plan past the drivers' limits.

    The launches of all variants are chained through tied results, and those that do not apply get
    an empty grid. A host `scf.if` would split the command buffer instead.
    """
    live = {buffer for buffer in dispatch.buffers if buffer.access != "writeonly"}
    found = []
    for launch in plan:
        writes = tuple(dict.fromkeys(launch.writes))
        interface = Interface(
            dispatch.symbols,
            dispatch.scalars,
            tuple(size for size in dict.fromkeys(launch.host_sizes) if size.static is None),
            read=tuple(buffer for buffer in dict.fromkeys(launch.reads) if buffer not in writes),
            updated=tuple(buffer for buffer in writes if buffer in live),
            fresh=tuple(buffer for buffer in writes if buffer not in live),
            when=launch.when,
        )
        _check_limits(interface)
        live.update(writes)
        found.append(interface)
    if not live.issuperset(dispatch.buffers):
        raise Declined("it has a result that it never stores")
    return found


def _check_limits(interface: Interface) -> None:
    bindings = len(interface.buffers)
    if bindings > MAX_BINDINGS:
        raise Declined(f"it needs {bindings} buffers, and the drivers allow {MAX_BINDINGS}")
    # IREE may pass each binding's 64-bit offset as constants too.
    words = 2 * (len(interface.symbols) + bindings) + len(interface.host_sizes)
    words += sum(2 if scalar.dtype.bits > 32 else 1 for scalar in interface.scalars)
    if words > MAX_CONSTANT_WORDS:
        raise Declined(f"it needs {words} constants, and the drivers allow {MAX_CONSTANT_WORDS}")


def build_executable(
    name: str, launch: Launch, interface: Interface, target: Target, *, as_stub: bool = False
) -> None:
    """Emits the executable that `entry_point(name)` refers to."""
    executable = stream.ExecutableOp(executable_name(name), sym_visibility="private")
    with ir.InsertionPoint(executable.body.blocks.append()):
        _build_export(name, launch, interface)
        with ir.InsertionPoint(builtin.ModuleOp().body):
            if as_stub:
                _build_stub(name, interface)
            else:
                build_function(name, launch, interface, target, STREAM_GRID)
        stream.ExecutableEndOp()
    executable.verify()


def entry_point(name: str) -> ir.Attribute:
    return ir.SymbolRefAttr.get([executable_name(name), name])


def executable_name(name: str) -> str:
    return f"ridge_{name}"


def _build_export(name: str, launch: Launch, interface: Interface) -> None:
    export = stream.ExecutableExportOp(name, name, sym_visibility="public")
    block = export.regions[0].blocks.append(*(mlir_type(INDEX) for _ in interface.symbols))
    symbols = {s: Value(a, INDEX) for s, a in zip(interface.symbols, block.arguments, strict=True)}
    with ir.InsertionPoint(block):
        counts = (*launch.grid, size(1), size(1))[:3]
        grid = [emit_size(count, symbols, I64) for count in counts]
        # IREE skips the grid (0, 0, 0), but CUDA rejects one with only some zeros.
        needed = [emit_size(c, symbols, I64) > 0 for c in (launch.when, *counts) if c.low <= 0]
        for condition in needed:
            grid = [select(condition, count, constant(0, I64)) for count in grid]
        stream.ReturnOp([count.to(INDEX).ir for count in grid])


def _declare(name: str, interface: Interface) -> func.FuncOp:
    types = [
        *(mlir_type(INDEX) for _ in interface.symbols),
        *(mlir_type(scalar.dtype) for scalar in interface.scalars),
        *(mlir_type(I32) for _ in interface.host_sizes),
        *(ir.Type.parse("!stream.binding") for _ in interface.buffers),
    ]
    return func.FuncOp(name, (types, []))


def _build_stub(name: str, interface: Interface) -> None:
    entry = _declare(name, interface).add_entry_block()
    values, bindings = list(entry.arguments), len(interface.buffers)
    with ir.InsertionPoint(entry):
        array = ir.Type.parse("memref<?xi8, strided<[1], offset: ?>>")
        zero = constant(0, INDEX).ir
        values[-bindings:] = [
            stream.binding_subspan(array, binding, zero, [zero]) for binding in values[-bindings:]
        ]
        ir.Operation.create(ARGUMENTS_OP, [value.type for value in values], values)
        func.ReturnOp([])


def build_function(
    name: str, launch: Launch, interface: Interface, target: Target, grid_ops: str
) -> ir.Operation:
    function = _declare(name, interface)
    function.attributes["translation_info"] = ir.Attribute.parse(
        "#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline "
        f"workgroup_size = [{launch.threads}, 1, 1] subgroup_size = {target.wave_size}>"
    )
    if launch.occupancy is not None and target.backend == "cuda":
        function.attributes["nvvm.minctasm"] = ir.IntegerAttr.get(mlir_type(I32), launch.occupancy)
    if launch.cluster > 1:
        function.attributes["nvvm.cluster_dim"] = ir.DenseI32ArrayAttr.get([launch.cluster, 1, 1])

    entry = function.add_entry_block()
    arguments = iter(entry.arguments)
    symbols = {symbol: Value(next(arguments), INDEX) for symbol in interface.symbols}
    scalars = {s.position: Value(next(arguments), s.dtype) for s in interface.scalars}
    known = {(size, I32): Value(next(arguments), I32) for size in interface.host_sizes}
    bindings = dict(zip(interface.buffers, arguments, strict=True))
    with ir.InsertionPoint(entry):
        done = func.ReturnOp([])
    with ir.InsertionPoint(done), pooling(entry):
        if target.can_start_early and not launch.waits_itself:
            sync.wait_for_earlier_kernels()
            sync.let_next_kernel_start()
        launch.body(Kernel(target, bindings, symbols, scalars, entry, grid_ops, known))
    return function.operation


def replace_sites(
    group: Group, names: Sequence[str], interfaces: Sequence[Interface], tied: Set[int]
) -> None:
    """The buffers whose ids are in `tied` pass as tied operands, even if only read or only written.

    Every handle on the group's ops and results is invalid afterwards.
    """
    leader, delayed = group.leader.op, group.delayed
    with ir.InsertionPoint(leader), leader.location:
        host = _Host(group, interfaces, tied)
        for name, interface in zip(names, interfaces, strict=True):
            host.dispatch(name, interface)
        for buffer in group.dispatch.buffers:
            if buffer.id in group.results:
                group.results[buffer.id].replace_all_uses_with(host.contents(buffer))
    for op in delayed:
        op.move_before(leader)
    for op in (leader, *reversed(group.absorbed)):
        op.erase()


@dataclass(frozen=True)
class _Shaped:
    type: ir.Type
    dynamic_sizes: list[ir.Value]


class _Host:
    """Tracks the tensor that each buffer holds as the launches follow one another."""

    def __init__(self, group: Group, interfaces: Sequence[Interface], tied: Set[int]) -> None:
        self._group = group
        self._tied = tied
        self._interfaces = interfaces
        self._written: dict[Buffer, ir.Value] = {}
        self._shaped = cache(self._emit_shape)
        self._symbols = {
            symbol: Value(value, dtype(str(value.type))).to(INDEX)
            for symbol, value in group.symbols.items()
        }

    def dispatch(self, name: str, interface: Interface) -> None:
        sizes = [self._symbols[symbol].ir for symbol in interface.symbols]
        numbers = [*sizes, *(self._group.operands[s.position] for s in interface.scalars)]
        numbers += [emit_size(s, self._symbols, I64).to(I32).ir for s in interface.host_sizes]
        passed = (*interface.read, *interface.updated)
        # IREE merges like launches that read nothing, even if others go on to update their results.
        updated = {buffer for each in self._interfaces for buffer in each.updated}
        is_mergeable = not passed and not updated.isdisjoint(interface.fresh)
        if is_mergeable or any(buffer.id in self._tied for buffer in interface.fresh):
            # All of them, to keep their order.
            self._written |= {buffer: self._allocate(buffer) for buffer in interface.fresh}
            passed += interface.fresh
        held = (buffer for buffer in interface.read if buffer.id in self._tied)
        written = (*held, *interface.updated, *interface.fresh)
        results = [self._shaped(buffer) for buffer in written]
        ties = [len(numbers) + passed.index(b) if b in passed else -1 for b in written]
        op = flow.DispatchOp(
            [result.type for result in results],
            sizes,
            ir.ArrayAttr.get([entry_point(name)]),
            [*numbers, *map(self.contents, passed)],
            [size for buffer in passed for size in self._shaped(buffer).dynamic_sizes],
            [size for result in results for size in result.dynamic_sizes],
            tied_operands=ir.ArrayAttr.get([ir.IntegerAttr.get(mlir_type(INDEX), t) for t in ties]),
        )
        if AFFINITY in (original := self._group.leader.op.attributes):
            op.attributes[AFFINITY] = original[AFFINITY]
        self._written.update(zip(written, op.results, strict=True))

    def contents(self, buffer: Buffer) -> ir.Value:
        if buffer in self._written:
            return self._written[buffer]
        if buffer.contents is None:
            return self._group.operands[buffer.id]
        raw = ir.DenseElementsAttr.get(np.frombuffer(buffer.contents, np.int8))
        return flow.TensorConstantOp(raw).result

    def _allocate(self, buffer: Buffer) -> ir.Value:
        shaped = self._shaped(buffer)
        return flow.TensorAllocaOp(shaped.type, shaped.dynamic_sizes).result

    def _emit_shape(self, buffer: Buffer) -> _Shaped:
        shape = buffer.shape
        if buffer.contents is not None:
            return _Shaped(ir.Type.parse(f"tensor<{len(buffer.contents)}xi8>"), [])
        if buffer.id >= 0:
            value = self._group.results.get(buffer.id) or self._group.operands[buffer.id]
            tensor = ir.RankedTensorType(value.type)
        else:
            dynamic = ir.ShapedType.get_dynamic_size()
            extents = [dynamic if extent.static is None else extent.static for extent in shape]
            tensor = ir.RankedTensorType.get(extents, mlir_type(buffer.dtype))
            # The scratch of a variant for small sizes would be vast at the large ones.
            users = total(each.when for each in self._interfaces if buffer in each.buffers)
            shape = tuple(maximum(extent * minimum(users, 1), 1) for extent in shape)
        sizes = [
            emit_size(extent, self._symbols, I64).to(INDEX).ir
            for axis, extent in enumerate(shape)
            if tensor.is_dynamic_dim(axis)
        ]
        return _Shaped(tensor, sizes)
