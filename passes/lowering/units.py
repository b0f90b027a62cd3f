"""A kernel as a unit of compilation: its specification, and the source that IREE compiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from iree.compiler import ir

from ridgeline.errors import KernelError
from ridgeline.kernels.builder.kernel import HAL_GRID
from ridgeline.kernels.families.family import Launch
from ridgeline.passes.analysis.handles import children, descendants
from ridgeline.passes.lowering.launches import Interface, build_function, executable_name
from ridgeline.passes.lowering.stubs import ARGUMENTS_OP
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class Specification:
    """A kernel of the site that is called `site`.

    `digest` covers all that our generator is given. It is None for a family that is not ours.
    """

    name: str
    site: str
    launch: Launch
    interface: Interface
    target: Target
    digest: str | None

    @property
    def executable(self) -> str:
        return executable_name(self.name)

    def generate(self) -> ir.Module:
        """The kernel's function, after those that it calls. It takes its arguments as declared."""
        module = ir.Module.create()
        with self._blamed(), ir.InsertionPoint(module.body), ir.Location.name(self.name):
            build_function(self.name, self.launch, self.interface, self.target, HAL_GRID)
        return module

    def source(self, stub: str, generated: ir.Module) -> ir.Module:
        """The stub's `hal.executable`, into which the kernel has moved."""
        module = ir.Module.parse(stub)
        stand_in = next(op for op in descendants(module.operation) if op.name == "func.func")
        ops = children(generated.operation)
        for op in ops:
            op.move_before(stand_in)
        with self._blamed():
            _take_arguments(ops[-1], stand_in)
            module.operation.verify()
        return module

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise KernelError(self.site, error) from error


def _take_arguments(function: ir.Operation, stand_in: ir.Operation) -> None:
    """Has `function` get its arguments as the stub's does, which is erased."""
    entry = function.regions[0].blocks[0]
    first = entry.operations[0]
    *prologue, in_use, _ = children(stand_in)
    assert in_use.name == ARGUMENTS_OP
    for op in prologue:
        op.move_before(first)
    for argument, given in zip(entry.arguments, in_use.operands, strict=True):
        if isinstance(given.type, ir.MemRefType):
            for subspan in [use.owner.operation for use in argument.uses]:
                _bind_like(given.owner.operation, subspan)
        else:
            argument.replace_all_uses_with(given)
    for position in reversed(range(len(entry.arguments))):
        entry.erase_argument(position)
    function.attributes["function_type"] = stand_in.attributes["function_type"]
    stand_in.erase()


def _bind_like(model: ir.Operation, subspan: ir.Operation) -> None:
    """A kernel views each buffer from its start, so the binding and the offset are the model's."""
    _, start, length = subspan.operands
    assert start.owner.operation.attributes["value"].value == 0
    view = model.clone(ip=ir.InsertionPoint(subspan))
    view.operands[len(view.operands) - 1] = length
    view.result.set_type(subspan.result.type)
    subspan.result.replace_all_uses_with(view.result)
    subspan.erase()
