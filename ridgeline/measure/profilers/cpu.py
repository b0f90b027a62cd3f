"""Times dispatches on the CPU with IREE's own profiler, which only its tools can turn on."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ridgeline.ir.arrays import spell_shape
from ridgeline.measure.timing import Profile, measure_latency
from ridgeline.runtime.arguments import as_device_tensor, is_tensor, scalar_word
from ridgeline.runtime.modules import Module
from ridgeline.runtime.vmfb import run_tool

_BUDGET_US = 500_000
_FEWEST_CALLS, _MOST_CALLS = 3, 50


def time_on_cpu(module: Module, function: str, inputs: Sequence[Any]) -> Profile:
    latency = measure_latency(lambda: module[function](*inputs), module.device)
    calls = min(max(int(_BUDGET_US / latency.median_us), _FEWEST_CALLS), _MOST_CALLS)
    with TemporaryDirectory(prefix="ridge-") as name:
        folder = Path(name)
        (folder / "module.vmfb").write_bytes(module.vmfb.data)
        run_tool(
            "iree-benchmark-module",
            f"--module={folder / 'module.vmfb'}",
            f"--device={module.device}",
            f"--function={function}",
            *_input_flags(module, function, inputs, folder),
            *_parameter_flags(module, folder),
            f"--benchmark_min_time={calls}x",
            "--device_profiling_mode=host-execution,executable-metadata",
            f"--device_profiling_output={folder / 'profile'}",
        )
        flags = "--dispatch_events", "--format=jsonl"
        lines = run_tool("iree-profile", "dispatch", *flags, str(folder / "profile")).splitlines()
    events = [e for e in map(json.loads, lines) if e["type"] == "host_dispatch_event"]
    events.sort(key=lambda event: event["start_host_time_ns"])
    launches = [(event["key"], event["duration_ns"] / 1000) for event in events]
    # The same inputs give every call the same launches.
    cuts = [len(launches) * call // calls for call in range(calls + 1)]
    return Profile.of([launches[cuts[i] : cuts[i + 1]] for i in range(calls)], "IREE's profiler")


def _input_flags(
    module: Module, function: str, inputs: Sequence[Any], folder: Path
) -> Iterator[str]:
    types = module[function].signature.inputs
    for position, (value, expected) in enumerate(zip(inputs, types, strict=True)):
        if is_tensor(expected):
            tensor = as_device_tensor(module.device, value, expected)
            path = folder / f"{position}.bin"
            path.write_bytes(tensor.numpy().tobytes())
            yield f"--input={spell_shape(tensor.shape, tensor.dtype)}=@{path}"
        else:
            yield f"--input={scalar_word(value, expected)}"


def _parameter_flags(module: Module, folder: Path) -> Iterator[str]:
    for position, (scope, index) in enumerate(module.parameter_indices.items()):
        path = folder / f"{position}.irpa"
        index.create_archive_file(str(path))
        yield f"--parameters={scope}={path}" if scope else f"--parameters={path}"
