"""`torch.compile(model, backend="ridgeline")`. docs/torch-compile.md describes it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TensorifyScalarRestartAnalysis
from torch._dynamo.source import LocalSource
from torch._dynamo.symbolic_convert import TensorifyState
from torch._export.utils import _special_op_to_preserve_cia
from torch._functorch.aot_autograd import make_boxed_func
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.export.exported_program import _override_composite_implicit_decomp
from torch.fx import GraphModule
from torch.utils._sympy.symbol import SymT, symbol_is_type

import ridgeline.report
from ridgeline.driver.api import compile, compile_or_recall
from ridgeline.errors import RidgelineError
from ridgeline.runtime import Module, load
from ridgeline.runtime.devices import open_torch_device
from ridgeline.torch import decompositions
from ridgeline.torch.graphs import compile_graph
from ridgeline.torch.pieces import GUARDED

_OPTIONS = ("report", "tuning", "flags")
_reports = Counter[Path]()


def backend(
    graph: GraphModule,
    inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`mode` changes nothing: on a GPU every call is a graph's replay."""
    options = options or {}
    for name in options.keys() - _OPTIONS:
        raise RidgelineError(f"unknown option {name!r}; Ridgeline's are {', '.join(_OPTIONS)}")
    if isinstance(flags := options.get("flags"), str):
        raise RidgelineError(f"flags must be a list of strings, such as [{flags!r}]")
    _fix_attributes()

    def compiler(traced: GraphModule, _inputs: Sequence[Any], is_guarded: bool = True) -> Any:
        for node in traced.graph.find_nodes(op="placeholder"):
            node.meta[GUARDED] = is_guarded
        with unset_fake_temporarily():
            return make_boxed_func(compile_graph(traced, partial(_load, options)).forward)

    # A composite op has no derivative but that of its expansion.
    needs_gradients = torch.is_grad_enabled() and any(
        getattr(each, "requires_grad", False) for each in inputs
    )
    kept = () if needs_gradients else decompositions.kept_composites()
    with _override_composite_implicit_decomp(dict.fromkeys(kept, _special_op_to_preserve_cia)):
        return aot_autograd(
            fw_compiler=compiler,
            bw_compiler=lambda traced, inputs: compiler(traced, inputs, is_guarded=False),
            decompositions=decompositions.table(),
            keep_inference_input_mutations=True,
        )(graph, inputs)


def _fix_attributes() -> None:
    """`dynamic=True` would make each norm's epsilon a tensor to send to the GPU on every call."""
    if torch._dynamo.config.assume_static_by_default:
        return
    sources = TracingContext.get().fake_mode.shape_env.var_to_sources
    names = [
        symbol.name
        for symbol, (source, *_) in sources.items()
        if symbol_is_type(symbol, SymT.FLOAT) and not isinstance(source, LocalSource)
        if not TensorifyState.should_specialize(symbol.name)
    ]
    for name in names:
        TensorifyState.specialize(name)
    if names:
        raise TensorifyScalarRestartAnalysis


def _load(options: Mapping[str, Any], program: bytes, place: torch.device) -> Module:
    device = open_torch_device(place)
    target = device.native.target.name
    flags = [f"--ridge-tuning={options['tuning']}"] if "tuning" in options else []
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        flags.append("--ridge-allow-tf32")
    if "flags" in options:  # They may ask for output that the cache does not hold.
        vmfb = compile(program, target=target, flags=[*flags, *options["flags"]]).vmfb
    else:
        vmfb = compile_or_recall(program, target=target, flags=flags)
    module = load(vmfb, device=device)
    if "report" in options:
        assert module.report is not None
        ridgeline.report.write(module.report, _next_report(options["report"]))
    return module


def _next_report(name: str | Path) -> str | Path:
    """A model may have several programs: costs.html, costs.2.html, and so on."""
    if name == "-":
        return name
    _reports[path := Path(name)] += 1
    return path if _reports[path] == 1 else path.with_suffix(f".{_reports[path]}{path.suffix}")
