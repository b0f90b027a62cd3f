"""Loads a .vmfb onto a device."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

from ridgeline.errors import RidgelineError
from ridgeline.formats.report import CostReport
from ridgeline.runtime.arguments import as_device_tensor
from ridgeline.runtime.contexts import Context
from ridgeline.runtime.devices import (
    Device,
    driver_of,
    iree_runtime,
    open_device,
    parse_device_name,
    vm_instance,
)
from ridgeline.runtime.drivers import DRIVERS, LOCAL
from ridgeline.runtime.failures import IREE_ERRORS, cause_of, is_out_of_memory
from ridgeline.runtime.functions import Function
from ridgeline.runtime.gpus.gpu import Gpu
from ridgeline.runtime.parameters import NO_SCOPE, Parameters, index_parameters
from ridgeline.runtime.replay.residents import Residents
from ridgeline.runtime.signatures import ANY_TENSOR
from ridgeline.runtime.tensors import DeviceTensor
from ridgeline.runtime.vmfb import Source, Vmfb


class Module:
    """A loaded module. Call `module.main(x)`, `module["main"](x)` or `module(x)`."""

    def __init__(
        self,
        vmfb: Vmfb,
        device: Device,
        indices: dict[str, Any],
        programs: Sequence[Any] = (),
        *,
        blocking: bool = True,
        replay: bool = True,
    ) -> None:
        """`indices` holds the parameters by scope.

        `programs` are VM modules to load in place of the file's own; calls go to the last.
        """
        self.vmfb = vmfb
        self._device = device
        self.parameter_indices = indices
        self._functions: dict[str, Function] = {}
        programs = programs or [vmfb.program]
        initialize = partial(_initialize, vmfb, device, indices, programs)
        self._context = Context(vmfb, device, programs[-1], initialize)
        self._blocking = blocking
        self._residents = (
            _residents(vmfb, device, self._context) if replay else "replay=False was passed"
        )

    @property
    def device(self) -> Device:
        return self._device

    @property
    def function_names(self) -> tuple[str, ...]:
        return self.vmfb.function_names

    @property
    def report(self) -> CostReport | None:
        """The costs that `ridge-compile` embedded; None for a module from `iree-compile`."""
        return self.vmfb.report

    def to_device(self, value: Any) -> DeviceTensor:
        """Puts an array on the device, so that many calls can read it without a copy."""
        return as_device_tensor(self._device, value, ANY_TENSOR)

    def __getitem__(self, name: str) -> Function:
        if name not in self._functions:
            self._functions[name] = Function(
                self.vmfb, name, self._device, self._context, self._residents, self._blocking
            )
        return self._functions[name]

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        # Next time, Python finds it without a failed look-up first.
        function = self.__dict__[name] = self[name]
        return function

    def __call__(self, *arguments: Any) -> Any:
        return self[self.vmfb.default_function].call(arguments, self._blocking)

    def __repr__(self) -> str:
        return f"<Module on {self._device}: {', '.join(self.function_names)}>"


def _residents(vmfb: Vmfb, device: Device, context: Context) -> Residents | str:
    if not isinstance(device.native, Gpu):
        return "it runs on the CPU"
    program = vmfb.host_program
    return (
        program if isinstance(program, str) else Residents(program, context, device, device.native)
    )


def _initialize(
    vmfb: Vmfb, device: Device, indices: dict[str, Any], programs: Sequence[Any]
) -> Any:
    """Not a method: a module that its context referred to would not be freed when it is dropped."""
    runtime, instance = iree_runtime(), vm_instance()
    providers = [index.create_provider(scope=scope) for scope, index in indices.items()]
    modules = [
        runtime.create_io_parameters_module(instance, *providers),
        runtime.create_hal_module(instance, device.hal),
        *programs,
    ]
    try:
        with device.native:
            device.wait_for_other_libraries()
            return runtime.VmContext(instance, modules)
    except IREE_ERRORS as error:
        wanted = re.search(r"handles scopes like '(.*?)'", str(error))
        if not wanted or NO_SCOPE not in indices or wanted[1] in indices:
            raise _explain(vmfb, device, error, wanted[1] if wanted else None) from None
    # Parameters given without a scope serve whichever one the module asks for.
    indices[wanted[1]] = indices[NO_SCOPE]
    return _initialize(vmfb, device, indices, programs)


def _explain(
    vmfb: Vmfb, device: Device, error: Exception, missing_scope: str | None
) -> RidgelineError:
    label, text = vmfb.label, str(error)
    if missing_scope is not None:
        spelling = f"{missing_scope}=FILE" if missing_scope else "FILE"
        return RidgelineError(f"{label} needs external parameters; pass them as {spelling}")
    if missing := re.search(r"no parameter found in index with key '(.*?)'", text):
        return RidgelineError(f"{label} needs the parameter {missing[1]!r}, which is missing")
    if short := re.search(r"parameter `(.*?)` range out of bounds .*size=(\d+)", text):
        return RidgelineError(
            f"the parameter {short[1]!r} has {short[2]} bytes, too few for {label}"
        )
    device.restart_if_failed()
    if is_out_of_memory(error):
        return device.out_of_memory(f"to load {label}")
    if re.search(r"NO_BINARY|NoBinary|INVALID_PTX|PTX_VERSION|InvalidImage", text):
        built_for = ", ".join(vmfb.architectures)
        return RidgelineError(
            f"{label} was built for {built_for}, and {device} ({device.name}) cannot load it: "
            f"{cause_of(error)}"
        )
    return RidgelineError(f"cannot load {label} on {device}: {cause_of(error)}")


def load(
    module: Source,
    *,
    device: str | Device | None = None,
    parameters: Parameters = (),
    blocking: bool = True,
    replay: bool = True,
) -> Module:
    """Loads a .vmfb, given as a path, bytes or the result of `compile`.

    `device` defaults to the first of the kind that the module was built for. `parameters` is a
    file (`PATH` or `SCOPE=PATH`), a list of them, a mapping from names to arrays, or a mapping
    from scopes to files or to such mappings. The result of `compile` may bring its own.

    Without `blocking`, a call on PyTorch tensors is only queued on the current stream.
    Without `replay`, every call goes through IREE.
    """
    vmfb = Vmfb.read(module)
    chosen = device_for(vmfb, device)
    indices = index_parameters(
        parameters or getattr(module, "weights", ()), vmfb.manifest.parameters
    )
    return Module(vmfb, chosen, indices, blocking=blocking, replay=replay)


def device_for(vmfb: Vmfb, requested: str | Device | None = None) -> Device:
    built_for = f"{vmfb.label} was built for {' and '.join(vmfb.drivers)}"
    if requested is not None:
        hal_name, _ = parse_device_name(str(requested))
        if vmfb.drivers and driver_of(hal_name).name not in vmfb.drivers:
            raise RidgelineError(f"{built_for} and cannot run on {requested}")
        return requested if isinstance(requested, Device) else open_device(str(requested))
    problem = f"{built_for}; only {', '.join(DRIVERS)} modules can be loaded"
    for name in vmfb.drivers or (LOCAL.name,):
        if name in DRIVERS:
            try:
                return open_device(name)
            except RidgelineError as error:
                problem = f"{built_for}; {error}"
    raise RidgelineError(problem)
