"""Adds the host program to a module at IREE's `hal` phase, so that the runtime can replay calls.

A function is translated only if every op in it is listed here. None of them reads a tensor's
contents or a mutable global, so its launches follow from its inputs' sizes and its scalars alone.
A tensor that is updated in place, such as a KV cache, keeps its address, and so can be replayed.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, util

from ridgeline.dialects import reflection
from ridgeline.dialects.lazy import hal
from ridgeline.errors import Declined
from ridgeline.formats.host_program import (
    HOST_PROGRAM,
    PROGRAM_KEY,
    RESIDENTS_FUNCTION,
    Block,
    Entry,
    HostFunction,
    HostProgram,
    Instruction,
    Registers,
)
from ridgeline.formats.report import REPORT_FUNCTION
from ridgeline.ir.arrays import to_numpy
from ridgeline.passes.analysis.binaries import FORMATS, read_entries
from ridgeline.passes.analysis.handles import (
    children,
    definer,
    dtype_of,
    is_public,
    operand_groups,
    symbol_name,
)
from ridgeline.passes.options import Options

NAME = "ridge-embed-host-program"

# These take their operands, and then the bits of the first.
_ARITHMETIC = {
    **{f"arith.{op}i": op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")},
    **{
        f"arith.{op}{sign}i": f"{op}_{sign}"
        for op in ("div", "ceildiv", "rem", "min", "max", "shr")
        for sign in "su"
    },
    "arith.floordivsi": "floordiv_s",
    "util.align": "align",
}
_PREDICATES = ("eq", "ne", *(f"{op}_{sign}" for sign in "su" for op in ("lt", "le", "gt", "ge")))
_CASTS = {
    **dict.fromkeys(("arith.extsi", "arith.index_cast"), "cast_s"),
    **dict.fromkeys(
        ("arith.extui", "arith.trunci", "arith.index_castui", "arith.bitcast"), "cast_u"
    ),
}

_COPY = "source_buffer source_offset target_buffer target_offset length"
_FILL = "target_buffer target_offset length pattern"
_BINDINGS = "binding_buffers binding_offsets binding_lengths"
# Our op for each of IREE's, and the operands that it takes. `-` stands for the queue itself.
_COMMANDS = {
    "hal.allocator.allocate": ("allocate", "result_size"),
    "hal.buffer.assert": ("check_size", "buffer minimum_length"),
    "hal.buffer.length": ("size_of", "buffer"),
    "hal.buffer.subspan": ("subspan", "source_buffer source_offset length"),
    "hal.buffer_view.assert": ("check_view", "buffer_view element_type shape"),
    "hal.buffer_view.buffer": ("span_of", "buffer_view"),
    "hal.buffer_view.create": (
        "view",
        "source_buffer source_offset source_length element_type shape",
    ),
    "hal.buffer_view.element_type": ("element_of", "buffer_view"),
    "hal.buffer_view.rank": ("rank_of", "buffer_view"),
    "hal.command_buffer.copy_buffer": ("copy", f"command_buffer {_COPY}"),
    "hal.command_buffer.create": ("commands", ""),
    "hal.command_buffer.dispatch": (
        "launch",
        f"command_buffer entry_point workgroup_x workgroup_y workgroup_z constants {_BINDINGS}",
    ),
    "hal.command_buffer.fill_buffer": ("fill", f"command_buffer {_FILL}"),
    "hal.device.queue.alloca": ("allocate", "result_size"),
    "hal.device.queue.copy": ("copy", f"- {_COPY}"),
    "hal.device.queue.execute": ("execute", "command_buffer"),
    "hal.device.queue.execute.indirect": ("execute", f"command_buffer {_BINDINGS}"),
    "hal.device.queue.fill": ("fill", f"- {_FILL}"),
    "util.status.check_ok": ("check_status", "status"),
}

# A replay runs its commands in program order on one stream, and plans its own memory. So it has no
# use for these, and their results are zero.
_BOOKKEEPING = {
    *("hal.buffer_usage", "hal.memory_type", "hal.encoding_type", "hal.device.allocator"),
    *("hal.fence.create", "hal.fence.join", "hal.fence.signal", "hal.fence.await", "util.null"),
    *("hal.device.queue.barrier", "hal.device.queue.dealloca", "hal.device.queue.flush"),
    *("hal.command_buffer.execution_barrier", "hal.command_buffer.finalize"),
    *("hal.buffer.allocation.preserve", "hal.buffer.allocation.discard", "hal.devices.get"),
}
_FENCE = "!hal.fence"
_READS_BACK = "its host code reads or writes the contents of a tensor"
_KEEPS_STATE = "it keeps state from one call to the next"
_REFUSALS = {
    "hal.buffer.load": _READS_BACK,
    "hal.buffer.store": _READS_BACK,
    "util.global.store": _KEEPS_STATE,
}


def run(module: ir.Operation, options: Options) -> None:
    embed(module)


def embed(module: ir.Operation) -> None:
    """Only in a module that has been through our passes, and has no kernels but a GPU's."""
    ops = children(module)
    names = set(map(symbol_name, ops))
    binaries = (each for op in ops if op.name == "hal.executable" for each in children(op))
    formats = {op.attributes["format"].value for op in binaries if "format" in op.attributes}
    if RESIDENTS_FUNCTION in names or REPORT_FUNCTION not in names or formats - set(FORMATS):
        return
    with module.context, ir.Location.unknown():
        translator = _ModuleTranslator(module)
        _add_residents_function(module, translator.residents, translator.program())


class _ModuleTranslator:
    """`residents` are the binaries, globals and constant buffers that the program uses."""

    def __init__(self, module: ir.Operation) -> None:
        self.residents: list[ir.Operation] = []
        self._ops = children(module)
        self._symbols = {symbol_name(op): op for op in self._ops}
        self._positions: dict[str, int] = {}
        self._entries: dict[tuple[str, str], Entry] = {}
        self._numbers: dict[tuple[str, str], int] = {}
        self._functions: dict[str, HostFunction] = {}
        self._refusals: dict[str, str] = {}
        self._started: set[str] = set()

    def program(self) -> HostProgram:
        devices = [op for op in self._ops if _is_global_of(op, "!hal.device")]
        for op in self._ops:
            if op.name != "util.func" or not is_public(op) or symbol_name(op).startswith("__"):
                continue
            try:
                if len(devices) > 1:
                    raise Declined("its module uses several devices")
                self.translate(symbol_name(op))
            except Declined as refusal:
                self._refusals[symbol_name(op)] = str(refusal)
        entries = tuple(self._entries[key] for key in self._numbers)
        return HostProgram(self._functions, self._refusals, entries)

    def translate(self, name: str) -> None:
        if name in self._functions:
            return
        blocks = list(self._symbols[name].regions[0].blocks)
        if name in self._started or not blocks:
            raise Declined(f"it calls {name}, which is {'recursive' if blocks else 'external'}")
        self._started.add(name)
        try:
            self._functions[name] = _FunctionTranslator(self, blocks).function()
        finally:
            self._started.remove(name)

    def entry(self, executable: str, kernel: str) -> int:
        if executable not in self._positions:
            binaries = [op for op in children(self._symbols[executable]) if "data" in op.attributes]
            if len(binaries) != 1 or binaries[0].attributes["format"].value not in FORMATS:
                raise Declined("its kernels were not built for just one CUDA or HIP target")
            data = bytes(memoryview(binaries[0].attributes["data"]))
            for entry in read_entries(data, self._resident(executable, binaries[0])):
                self._entries[executable, entry.name] = entry
        # PTX has no other characters in its names.
        spellings = kernel, "".join(c if c.isascii() and c.isalnum() else "_" for c in kernel)
        for spelling in spellings:
            if (executable, spelling) in self._entries:
                return self._numbers.setdefault((executable, spelling), len(self._numbers))
        raise Declined(f"its binary does not list the kernel {kernel}")

    def global_position(self, name: str) -> int:
        if "is_mutable" in self._symbols[name].attributes:
            raise Declined(_KEEPS_STATE)
        return self._resident(name, self._symbols[name])

    def constant_position(self, op: ir.Operation) -> int:
        return self._resident(f"constant {len(self.residents)}", op)

    def recorder(self, name: str) -> str:
        """The function with which an initializer records the command buffer of this name."""
        initializers = (op for op in self._ops if op.name == "util.initializer")
        for op in (op for initializer in initializers for op in children(initializer)):
            if op.name == "util.global.store" and op.attributes["global"].value == name:
                call = definer(op.operands[0])
                if call is not None and call.name == "util.call" and not len(call.operands):
                    return str(call.attributes["callee"].value)
        raise Declined(f"it is not clear which commands {name} holds")

    def _resident(self, name: str, op: ir.Operation) -> int:
        if name not in self._positions:
            self._positions[name] = len(self.residents)
            self.residents.append(op)
        return self._positions[name]


class _FunctionTranslator:
    def __init__(self, module: _ModuleTranslator, blocks: Sequence[ir.Block]) -> None:
        self._module = module
        self._blocks = blocks
        self._initial: list[int | str | None] = []
        self._registers: dict[ir.Value, int] = {}
        self._residents: list[tuple[int, int]] = []
        self._constant = cache(self._new_register)

    def function(self) -> HostFunction:
        blocks = tuple(
            Block(
                self._all(block.arguments),
                tuple(each for op in block for each in self._translate(op)),
            )
            for block in self._blocks
        )
        types = tuple(str(argument.type) for argument in self._blocks[0].arguments)
        return HostFunction(types, tuple(self._initial), tuple(self._residents), blocks)

    def _translate(self, op: Any) -> Iterator[Instruction]:
        name, constant = op.operation.name, self._constant

        def instruction(our_op: str, *operands: int | Registers) -> Instruction:
            return Instruction(our_op, self._all(op.results), operands)

        if name in _COMMANDS:
            our_op, names = _COMMANDS[name]
            operands = [self._operand(getattr(op, each, None)) for each in names.split()]
            pattern_bits = [constant(_bits(op.pattern))] if our_op == "fill" else []
            if our_op == "launch" and op.flags.value:
                raise Declined("a dispatch has flags")
            yield instruction(our_op, *operands, *pattern_bits)
        elif name in _ARITHMETIC or name == "arith.cmpi":
            our_op = _ARITHMETIC.get(name) or _PREDICATES[op.attributes["predicate"].value]
            yield instruction(our_op, *self._all(op.operands), constant(_bits(op.operands[0])))
        elif name in _CASTS:
            widths = (constant(_bits(value)) for value in (op.operands[0], op.result))
            yield instruction(_CASTS[name], *self._all(op.operands), *widths)
        elif name == "hal.allocator.import":
            # IREE uploads some small constants at each call. A replay does so once.
            self._set(op.did_import, 1)
            source = self._all([op.source, op.offset, op.length])
            yield Instruction("upload", self._all([op.results[1]]), source)
        elif name in _BOOKKEEPING:
            for result in op.results:
                self._set(result, 0)
        else:
            yield from (instruction(*parts) for parts in self._translate_other(name, op))

    def _translate_other(self, name: str, op: Any) -> Iterator[tuple[Any, ...]]:
        """Our op and its operands, unless the result is known beforehand."""
        attributes, constant = op.attributes, self._constant
        match name:
            case "arith.constant":
                self._set(op.result, _constant_bits(attributes["value"], _bits(op.result)))
            case "hal.element_type":
                self._set(op.result, str(attributes["type"]))
            case "hal.executable.lookup.function":
                executable, *_, kernel = attributes["entry_point"].value
                self._set(op.result, self._module.entry(executable, kernel))
            case "hal.buffer_view.dim":
                yield "dimension", self._operand(op.buffer_view), constant(op.index.value)
            case "arith.select":
                yield "select", *self._all(op.operands)
            case "util.optimization_barrier" | "util.assume.int":
                yield "same", *self._all(op.operands)
            case "cf.assert":
                yield "check", *self._all(op.operands)
            case "util.buffer.constant":
                position = self._module.constant_position(op.operation)
                self._residents.append((self._register(op.result), position))
            case "hal.ex.file.from_memory" | "hal.device.queue.read":
                # These follow an import that failed, or else they do read a file.
                yield "check", constant(0)
            case "util.global.load":
                yield from self._load(attributes["global"].value, op.result)
            case "util.global.store" if str(op.operands[0].type) == _FENCE:
                pass
            case "util.call":
                self._module.translate(callee := attributes["callee"].value)
                yield "call", constant(callee), self._all(op.operands)
            case "util.return":
                yield "return", self._all(op.operands)
            case "cf.br":
                yield "jump", *self._successors(op), self._all(op.operands)
            case "cf.cond_br":
                (condition,), *arguments = map(self._all, operand_groups(op.operation))
                yield "branch", condition, *self._successors(op), *arguments
            case _:
                raise Declined(_REFUSALS.get(name, f"its host code has a {name}"))

    def _load(self, name: str, result: ir.Value) -> Iterator[tuple[Any, ...]]:
        match str(result.type):
            case "!hal.device" | "!hal.executable" | "!hal.fence":
                pass
            case "!hal.command_buffer":
                self._module.translate(recorder := self._module.recorder(name))
                yield "call", self._constant(recorder), ()
            case "!hal.buffer" | "index" | "i1" | "i32" | "i64":
                position = self._module.global_position(name)
                self._residents.append((self._register(result), position))
            case other:
                self._module.global_position(name)
                raise Declined(f"it reads a global of type {other}")

    def _successors(self, op: Any) -> list[int]:
        return [self._constant(self._blocks.index(block)) for block in op.successors]

    def _operand(self, operand: Any) -> int | Registers:
        if operand is None:
            return self._constant(None)
        return self._register(operand) if isinstance(operand, ir.Value) else self._all(operand)

    def _all(self, values: Any) -> Registers:
        return tuple(map(self._register, values))

    def _set(self, value: ir.Value, known: int | str) -> None:
        self._initial[self._register(value)] = known

    def _register(self, value: ir.Value) -> int:
        if (register := self._registers.get(value)) is None:
            register = self._registers[value] = self._new_register(None)
        return register

    def _new_register(self, initial: int | str | None) -> int:
        self._initial.append(initial)
        return len(self._initial) - 1


def _bits(value: ir.Value) -> int:
    if isinstance(value.type, ir.IndexType):
        return 64
    if not isinstance(value.type, ir.IntegerType | ir.FloatType):
        raise Declined(f"its host code computes with a {value.type}")
    return int(value.type.width)


def _constant_bits(attribute: ir.Attribute, bits: int) -> int:
    if isinstance(attribute, ir.FloatAttr):
        number = np.asarray(attribute.value, to_numpy(dtype_of(attribute.type)))
        return int(number.view(f"u{number.itemsize}"))
    return int(attribute.value) % (1 << bits)


def _is_global_of(op: ir.Operation, type_name: str) -> bool:
    return op.name == "util.global" and str(op.attributes["type"]) == type_name


def _add_residents_function(
    module: ir.Operation, residents: Sequence[ir.Operation], program: HostProgram
) -> None:
    template = ir.Module.parse(f"""
        util.func public @{RESIDENTS_FUNCTION}() -> !util.list<?> {{
          %count = arith.constant {len(residents)} : index
          %list = util.list.create %count : !util.list<?>
          util.list.resize %list, %count : !util.list<?>
          util.return %list : !util.list<?>
        }}""")
    end = ir.InsertionPoint(module.regions[0].blocks[0])
    function = template.body.operations[0].operation.clone(ip=end)
    reflection.write(function, {PROGRAM_KEY: HOST_PROGRAM.to_json(program)})
    *_, result = children(function)
    with ir.InsertionPoint(result):
        # Work on the globals may outlast the call that IREE queued it for.
        if fences := [_value_of(op) for op in children(module) if _is_global_of(op, _FENCE)]:
            forever = arith.constant(ir.IntegerType.get_signless(32), -1)
            status = hal.fence_await(
                forever,
                ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 0),
                fences,
                results=[forever.type],
            )
            util.status_check_ok(status)
        for position, op in enumerate(residents):
            index = arith.constant(ir.IndexType.get(), position)
            util.list_set(result.operands[0], index, _value_of(op))


def _value_of(resident: ir.Operation) -> ir.Value:
    attributes = resident.attributes
    if resident.name == "util.global":
        return util.global_load(attributes["type"].value, symbol_name(resident))
    if resident.name == "util.buffer.constant":
        return resident.clone().results[0]
    # With the attributes that IREE gives its own copy, the two are stored once.
    settings = {"alignment": 16, "mime_type": attributes["mime_type"]}
    return util.buffer_constant(
        attributes["data"], results=[ir.Type.parse("!util.buffer")], **settings
    )
