"""A module's functions, globals and dispatches, as they stand at IREE's `flow` phase."""

import functools
from itertools import permutations
from typing import NamedTuple

import numpy as np
from iree.compiler import ir

from .accesses import binding_address
from .decoding import Decoder, effect
from .faults import Fault, Unsupported
from .kernel import Kernel, finish
from .memory import Memory
from .tensors import Tensor, held, is_tensor
from .threads import Frame
from .values import attribute, constant_array, dtype_of, scalar, segments, shape_of


class Launch(NamedTuple):
    name: str
    grid: tuple


class Results(list):
    """A function's results. `launches` lists the kernels that ran for them, in order."""

    def __init__(self, arrays, launches):
        super().__init__(arrays)
        self.launches = launches


@functools.cache
def _context():
    context = ir.Context()
    context.allow_unregistered_dialects = True
    return context


class Program:
    """A module, as text or parsed, that is decoded once and can be run many times."""

    def __init__(self, module):
        if isinstance(module, str | bytes):
            module = ir.Module.parse(module, _context())
        self._module = module
        ops = [op.operation for op in module.operation.regions[0].blocks[0].operations]
        self._symbols = {
            op.attributes["sym_name"].value: op for op in ops if "sym_name" in op.attributes
        }
        self._initializers = [op for op in ops if op.name == "util.initializer"]
        self._functions, self._kernels = {}, {}
        self.globals, self.launches = {}, []

    def run(self, function, *inputs):
        """Calls a function on arrays and numbers. Signless integers come back signed."""
        op = self.symbol(function)
        types = [argument.type for argument in op.regions[0].blocks[0].arguments]
        if len(inputs) != len(types):
            raise Fault(f"{function} takes {len(types)} inputs, not {len(inputs)}")
        arguments = [
            Tensor(np.asarray(value)) if is_tensor(type_) else scalar(value, dtype_of(type_))
            for value, type_ in zip(inputs, types, strict=True)
        ]
        with np.errstate(all="ignore"), op.context:
            while self._initializers:
                self.call(self._initializers.pop(0), [])
            self.launches = []
            results = self.call(op, arguments)
        arrays = [
            value.contents(f"result {index}").copy() if isinstance(value, Tensor) else value[0]
            for index, value in enumerate(results)
        ]
        return Results(arrays, self.launches)

    def symbol(self, name):
        if name not in self._symbols:
            raise Fault(f"the module has no @{name}")
        return self._symbols[name]

    def call(self, function, arguments):
        if function not in self._functions:
            self._functions[function] = _Function(function)
        return self._functions[function].call(self, arguments)

    def kernel(self, executable_name, name):
        executable = self.symbol(executable_name)
        if executable.name != "stream.executable":
            raise Unsupported(f"{name} is left to IREE: only generated kernels are interpreted")
        if (executable_name, name) not in self._kernels:
            self._kernels[executable_name, name] = Kernel(executable, name)
        return self._kernels[executable_name, name]

    def load_global(self, name):
        if name not in self.globals:
            op = self.symbol(name)
            type_, initial = op.attributes["type"].value, attribute(op, "initial_value")
            if initial is None:
                array = np.zeros(shape_of(type_), dtype_of(type_))
            else:
                array = constant_array(initial, op)
            self.globals[name] = held(array, type_)
        return self.globals[name]


class _Function:
    def __init__(self, op):
        decoder = Decoder()
        self._labels = list(op.regions[0].blocks)
        if not self._labels:
            raise Unsupported(f"{op.attributes['sym_name']} has no body")
        self._blocks = [decoder.block(block) for block in self._labels]
        self._initial_values = decoder.initial_values()

    def call(self, program, values):
        frame, block = Frame(self._initial_values.copy()), self._blocks[0]
        frame.program = program
        while True:
            values, branch = finish(block.run(frame, values)), block.terminator
            if not len(branch.successors):
                return values
            taken = 0
            if branch.name == "cf.cond_br":
                (condition,), *choices = segments(branch)(values)
                taken = 0 if condition[0] else 1
                values = choices[taken]
            elif branch.name != "cf.br":
                raise Unsupported(f"the op {branch.name} is not modelled")
            block = self._blocks[self._labels.index(branch.successors[taken])]


def _unpacked(results):
    return results[0] if len(results) == 1 else results


@effect("util.call", "func.call")
def _call(op):
    name = op.attributes["callee"].value
    return lambda frame, *arguments: _unpacked(
        frame.program.call(frame.program.symbol(name), arguments)
    )


@effect("util.global.load")
def _load_global(op):
    name = op.attributes["global"].value
    return lambda frame: frame.program.load_global(name)


@effect("util.global.store")
def _store_global(op):
    name = op.attributes["global"].value
    return lambda frame, value: frame.program.globals.update({name: value})


@effect("util.null", "hal.devices.get", "hal.device.resolve", "hal.fence.create")
def _handle(op):
    """Work is done as soon as it is issued, so devices and fences need no state."""
    return lambda frame, *_: None


@effect("hal.fence.await", "hal.fence.signal")
def _await(op):
    return lambda frame, *_: scalar(0, np.int32)


@effect("cf.assert")
def _assert(op):
    message = op.attributes["msg"].value

    def check(threads, condition):
        if not threads.active(condition).all():
            raise Fault(f"failed assertion: {message}")

    return check


@effect("flow.dispatch")
def _dispatch(op):
    (entry_point,) = op.attributes["entry_points"]
    names, split = ir.SymbolRefAttr(entry_point).value, segments(op)
    ties = [tie.value for tie in attribute(op, "tied_operands", [])] or [-1] * len(op.results)
    operand_types = [operand.type for operand in split(list(op.operands))[1]]
    result_types = [result.type for result in op.results]
    signature = ["!stream.binding" if is_tensor(t) else str(t) for t in operand_types]
    signature += ["!stream.binding"] * ties.count(-1)

    def dispatch(frame, *values):
        kernel = frame.program.kernel(*names)
        if signature != kernel.parameter_types:
            raise Fault(f"{kernel.name} takes {kernel.parameter_types}, not {signature}")
        workload, operands, operand_sizes, result_sizes = map(list, split(values))
        operand_sizes, result_sizes = iter(operand_sizes), iter(result_sizes)
        for operand, type_ in zip(operands, operand_types, strict=True):
            if is_tensor(type_):
                operand.reinterpreted(shape_of(type_, operand_sizes), dtype_of(type_))

        bound_twice = _bound_twice(operands)
        results, writable = [], set()
        for type_, tie in zip(result_types, ties, strict=True):
            shape, dtype = shape_of(type_, result_sizes), dtype_of(type_)
            if tie < 0:
                tie = len(operands)
                operands.append(Tensor.empty(shape, dtype))
            else:
                operands[tie] = operands[tie].copy().reinterpreted(shape, dtype)
            results.append(operands[tie])
            writable.add(tie)

        grid = kernel.grid(workload)
        if any(grid):
            frame.program.launches.append(Launch(kernel.name, grid))
            kernel.launch(grid, *_bind(operands, writable - bound_twice))
        return _unpacked(results)

    return dispatch


def _bound_twice(operands):
    """IREE copies an updated tensor for the sake of later ops, never of the dispatch itself.

    So these are read-only even where they are tied, as an input may be to keep it aligned.
    """
    arrays = {at: value.array for at, value in enumerate(operands) if isinstance(value, Tensor)}
    pairs = permutations(arrays, 2)
    return {at for at, other in pairs if np.may_share_memory(arrays[at], arrays[other])}


def _bind(operands, writable):
    """The kernel's arguments, and the bindings among them."""
    arguments, bindings = list(operands), []
    for position, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            name, address = f"binding {len(bindings)}", binding_address(len(bindings))
            arguments[position] = Memory(name, address, *operand.flat(), position in writable)
            bindings.append(arguments[position])
    return arguments, bindings
