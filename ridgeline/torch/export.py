"""A PyTorch module as an MLIR program and its weights."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from iree.compiler.extras.fx_importer import rewrite_as_strided
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from ridgeline.errors import CompileError
from ridgeline.torch import decompositions
from ridgeline.torch.importing import import_graph


def trace(module: nn.Module, inputs: Any, dynamic_shapes: Any) -> ExportedProgram:
    """`inputs` is one tensor, a sequence of arguments, or a mapping of keyword arguments."""
    if isinstance(inputs, Mapping):
        arguments, keywords = (), dict(inputs)
    else:
        arguments, keywords = (inputs,) if isinstance(inputs, Tensor) else tuple(inputs), {}
    with torch.no_grad():
        try:
            return torch.export.export(
                module, arguments, keywords, dynamic_shapes=dynamic_shapes, strict=False
            )
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise CompileError(f"PyTorch cannot export {type(module).__name__}: {cause}") from error


def import_program(program: ExportedProgram) -> tuple[bytes, dict[str, Tensor]]:
    """Bytecode, and the external parameters that it reads."""
    program = _expanded(program)
    graph, signature = program.graph, program.graph_signature
    held: dict[Node, Any] = {}
    placeholders: dict[str, Node] = {}
    for spec, node in zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True):
        placeholders[spec.target or node.name] = node
        if spec.kind != InputKind.USER_INPUT:
            is_saved = spec.target in program.state_dict
            held[node] = spec.target if is_saved else program.constants[spec.target]
        elif hasattr(spec.arg, "value"):
            held[node] = spec.arg.value

    results, updates = [], {}
    for spec, result in zip(signature.output_specs, graph.output_node().args[0], strict=True):
        if spec.kind != OutputKind.USER_OUTPUT:
            updates[placeholders[spec.target]] = result
        elif result is not None:
            results.append(result)
    rewrite_as_strided(graph)
    # A module on the CPU would update the model's own buffers.
    weights = {
        name: program.state_dict[name].detach().to(copy=node in updates)
        for name, node in placeholders.items()
        if name in program.state_dict and node in held and (node.users or node in updates)
    }
    graph.output_node().args = (results,)
    return import_graph(graph, updates, held), weights


def _expanded(program: ExportedProgram) -> ExportedProgram:
    """A functional copy."""
    usual = torch.export.default_decompositions().materialize()
    table = {op: expand for op, expand in usual.items() if not decompositions.is_kept(op)}
    with torch.no_grad(), warnings.catch_warnings():
        # PyTorch warns itself of its own deprecations.
        warnings.simplefilter("ignore", FutureWarning)
        return program.run_decompositions(table | decompositions.table())
