"""Compiles one of AOTAutograd's graphs, and leaves to eager PyTorch what does not compile."""

import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ridgeline.errors import CompileError, EagerFallbackWarning, UnsupportedOp
from ridgeline.runtime import Module
from ridgeline.torch.decompositions import op_name
from ridgeline.torch.pieces import Piece
from ridgeline.torch.sizes import Sizes
from ridgeline.torch.stages import Stage, hoist_updates, split
from ridgeline.torch.support import ON_THE_HOST, is_size, place_of, tensors_of, why_eager

Loader = Callable[[bytes, torch.device], Module]

_METADATA_CHECK = torch.ops.aten._assert_tensor_metadata.default


def compile_graph(original: GraphModule, load: Loader) -> GraphModule:
    # Dynamo's guards have checked as much, and each would make its tensor a result.
    for node in original.graph.find_nodes(op="call_function", target=_METADATA_CHECK):
        original.graph.erase_node(node)
    hoist_updates(original.graph)
    stages = _Planner(original.graph, load).plan()
    graph, outer = Graph(), dict[Node, Any]()
    sizes = Sizes(graph)

    def find(node: Node) -> Any:
        return outer[node] if node in outer else sizes[node.meta["val"]]

    for node in original.graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            outer[node] = graph.node_copy(node)
            sizes.learn(outer[node])
    for stage, piece, module in stages:
        for node in stage.eager:
            outer[node] = graph.node_copy(node, find)
        if module is not None:
            outer |= piece.call(module, graph, sizes, find)
        for node in piece.views:
            outer[node] = graph.node_copy(node, find)
    graph.node_copy(original.graph.output_node(), find)
    return GraphModule(original, graph)


class _Planner:
    """Only the compiler can tell that some uses of an op fail, so it learns from each failure."""

    def __init__(self, graph: Graph, load: Loader) -> None:
        self._device = place_of(graph)
        self._load = load
        self._modules: dict[bytes, Module | CompileError] = {}
        self._cuts: set[Node] = set()
        sizes = Sizes(Graph())
        for node in graph.find_nodes(op="placeholder"):
            sizes.learn(node)
        self._nodes = [
            node
            for node in graph.nodes
            if node.op == "call_function" and not (is_size(node) and sizes.knows(node.meta["val"]))
        ]
        self._reasons = {node: why_eager(node, self._device, sizes) for node in self._nodes}

    def plan(self) -> list[tuple[Stage, Piece, Module | None]]:
        planned = []
        for stage in split(self._nodes, lambda node: bool(self._reasons[node]), self._cuts):
            try:
                planned.append((stage, *self._compile(stage.compiled)))
            except CompileError as error:
                self._isolate([x for x in stage.compiled if not _is_part(x)], error)
                return self.plan()
        for node, reason in self._reasons.items():
            if reason not in (None, ON_THE_HOST) and not _is_part(node):
                _warn(op_name(node.target), reason)
        return planned

    def _compile(self, nodes: Sequence[Node]) -> tuple[Piece, Module | None]:
        piece = Piece(nodes, self._device)
        if not piece.has_work:
            return piece, None
        if (program := piece.program()) not in self._modules:
            try:
                self._modules[program] = self._load(program, self._device)
            except CompileError as error:
                self._modules[program] = error
        if isinstance(module := self._modules[program], CompileError):
            raise module
        return piece, module

    def _isolate(self, ops: list[Node], error: CompileError) -> None:
        """Finds one of `ops` that fails alone, or else a place to cut them."""
        if len(ops) == 1:
            reason = error.reason if isinstance(error, UnsupportedOp) else str(error)
            for node in self._nodes:
                if _use(node) == _use(ops[0]):
                    self._reasons |= dict.fromkeys(_with_parts([node]), reason)
            return
        middle = len(ops) // 2
        suspects = [ops[:middle], ops[middle:]]
        if isinstance(error, UnsupportedOp):
            named = [node for node in ops if op_name(node.target) == error.name]
            suspects[:0] = [[node] for node in named[error.ordinal : error.ordinal + 1]]
        for some in suspects:
            try:
                self._compile(_with_parts(some))
            except CompileError as narrower:
                self._isolate(some, narrower)
                return
        self._cuts.add(ops[middle])


def _is_part(node: Node) -> bool:
    """Whether it only picks one of an op's results."""
    return node.target is operator.getitem


def _with_parts(ops: Sequence[Node]) -> list[Node]:
    return [node for op in ops for node in (op, *filter(_is_part, op.users))]


def _use(node: Node) -> str:
    """The same for the op in each layer of a model."""

    def described(operand: Node) -> object:
        return [(x.dtype, x.shape) for x in tensors_of(operand)] or operand.meta.get("val")

    return repr((node.target, torch.fx.map_arg((node.args, node.kwargs), described)))


_warned: set[str] = set()


def _warn(name: str, reason: str) -> None:
    if name not in _warned:
        warnings.warn(f"{name} runs in eager PyTorch: {reason}", EagerFallbackWarning, stacklevel=1)
        _warned.add(name)
