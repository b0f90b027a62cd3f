"""Times a function of a compiled module, whole and per dispatch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ridgeline.bench.module_inputs import InputMaker
from ridgeline.errors import RidgelineError
from ridgeline.formats.report import CostReport, Measurement
from ridgeline.ir.sizes import Symbol, input_symbol_name
from ridgeline.ir.valuation import Valuation, input_sizes
from ridgeline.measure.stopwatch import time_dispatches
from ridgeline.measure.timing import measure_latency
from ridgeline.report import sizing
from ridgeline.runtime import load
from ridgeline.runtime.vmfb import Source, Vmfb

_LATENCY_BUDGET_S = 1.0
_ZEROS_NOTE = (
    "Integer inputs are all 0, so gathers stay in range but hit the cache. "
    "--index-limit=N draws them from 0 to N-1."
)


def measure_module(
    source: Source,
    *,
    function: str | None = None,
    device: str | None = None,
    inputs: Sequence[str] = (),
    dynamic_size: int | None = None,
    index_limit: int | None = None,
    parameters: Sequence[str] = (),
) -> tuple[CostReport, Measurement]:
    """A module from stock IREE gets a cost report without dispatches."""
    vmfb = Vmfb.read(source)
    name = function or vmfb.default_function
    module = load(vmfb, device=device, parameters=parameters)
    call = module[name]
    report = vmfb.report or CostReport(target=module.device.name, dispatches=())
    symbols = {symbol.name: symbol for symbol in sizing.symbols_of(report, name)}
    assumed = Valuation(dynamic_size or report.dynamic_size)

    def extent(position: int, axis: int) -> int:
        symbol = input_symbol_name(position, axis)
        return assumed(symbols.get(symbol, Symbol(symbol)))

    if not inputs and dynamic_size is None and _has_shapes_for(report, name):
        inputs = report.shapes
    made = InputMaker(extent, index_limit).make(call.signature, inputs)
    # This refuses sizes that break the program's assumptions, which compiled code does not check.
    report = sizing.for_inputs(report, name, input_sizes(each.value for each in made))
    arguments = [
        module.to_device(each.value) if isinstance(each.value, np.ndarray) else each.value
        for each in made
    ]
    samples = measure_latency(lambda: call(*arguments), module.device, _LATENCY_BUDGET_S)
    measurement = Measurement(
        function=name,
        device=module.device.name,
        inputs=tuple(each.spelling for each in made),
        latency=samples.latency,
        method="",
        kernels=None,
        notes=(_ZEROS_NOTE,) if any(each.is_zeroed for each in made) else (),
    )
    try:
        profile = time_dispatches(module, name, arguments)
        measurement = replace(measurement, method=profile.method, kernels=profile.kernels)
    except RidgelineError as error:
        measurement = replace(measurement, method=f"none, because {error}")
    return report, measurement


def _has_shapes_for(report: CostReport, function: str) -> bool:
    """Whether the module's `--ridge-shape` values were meant for this one of its functions."""
    own = (signature for signature in report.functions if signature.name == function)
    return any(sizing.given_symbols(signature, report.shapes) is not None for signature in own)
