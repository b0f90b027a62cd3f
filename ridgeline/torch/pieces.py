"""A run of a graph's nodes as a program, and the nodes that call it in their place.

The program writes its results into tensors that PyTorch allocates. So they have the strides that
eager gives them, and share no memory with an argument, a constant or one another.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import SymInt, Tensor
from torch.fx import Graph, Node

from ridgeline.runtime import Function, Module
from ridgeline.runtime.arguments import TorchReader, read_torch
from ridgeline.torch.decompositions import aten
from ridgeline.torch.importing import FUNCTION, import_graph
from ridgeline.torch.layouts import axis_order, inverse
from ridgeline.torch.sizes import Sizes, apply
from ridgeline.torch.support import UPDATE, is_size, is_view

# The key in a placeholder's `meta`.
GUARDED = "ridgeline_guarded"


class Piece:
    """The program's arguments are its `operands`, its `results` and then its `numbers`.

    `views` are the nodes that PyTorch runs too, so that what is a view in eager stays one.
    """

    def __init__(self, nodes: Sequence[Node], device: torch.device) -> None:
        self._device = device
        self._members = members = dict.fromkeys(nodes)
        self._updates = {node.args[0]: node for node in nodes if node.target is UPDATE}
        self.views: list[Node] = []
        self.results: list[Node] = []
        inside = set(members)
        for node in reversed(nodes):
            if node.target is UPDATE or all(x in inside or is_size(x) for x in node.users):
                continue
            (self.views if is_view(node) else self.results).insert(0, node)
            inside -= {node} if is_view(node) else set()
        needed = {*self.results, *self._updates.values()}
        for node in reversed(nodes):
            needed.update(node.all_input_nodes if node in needed else ())
        self._nodes = [node for node in nodes if node in needed]
        given = dict.fromkeys(x for n in self._nodes for x in n.all_input_nodes if x not in members)
        self._constants = [x for x in given if x.op == "get_attr"]
        tensors = [x for x in given if x.op != "get_attr" and _is_tensor(x)]
        self.operands = sorted(tensors, key=lambda node: not _is_guarded(node))
        self._scalars = [x for x in given if not _is_tensor(x) and x.op != "get_attr"]
        self.numbers: list[Node] = []

    @property
    def has_work(self) -> bool:
        return bool(self._nodes)

    def program(self) -> bytes:
        graph = Graph()
        sizes, inner = Sizes(graph), dict[Node, Any]()
        arguments = {
            node: _placeholder(graph, node.name, node.meta["val"].permute(_order(node)))
            for node in (*self.operands, *self.results)
        }
        held = {}
        for node in self._constants:
            constant = operator.attrgetter(node.target)(node.graph.owning_module)
            inner[node] = _placeholder(graph, node.name, node.meta.get("val"))
            held[inner[node]] = constant
        # Read from a tensor, a size is known to IREE as that tensor's.
        for argument in arguments.values():
            sizes.learn(argument)
        self.numbers = [x for x in self._scalars if not (is_size(x) and sizes.knows(x.meta["val"]))]
        inner |= {node: _placeholder(graph, node.name, node.meta["val"]) for node in self.numbers}
        inner |= {x: sizes[x.meta["val"]] for x in self._scalars if x not in inner}
        for node in self.operands:
            inner[node] = _permuted(graph, arguments[node], inverse(_order(node)))
        for node in self._nodes:
            is_update = node.target is UPDATE
            inner[node] = inner[node.args[1]] if is_update else graph.node_copy(node, inner.get)
            inner[node].meta.pop("tensor_meta", None)
        stores = {**self._updates, **{node: node for node in self.results}}
        updates = {
            arguments[target]: _permuted(graph, inner[source], _order(target))
            for target, source in stores.items()
        }
        graph.output(())
        return import_graph(graph, updates, held)

    def call(
        self, module: Module, graph: Graph, sizes: Sizes, outer: Callable[[Node], Any]
    ) -> dict[Node, Node]:
        """Adds its call to `graph`, in which `outer` finds a node. Gives the nodes made."""

        def row_major(node: Node, tensor: Node) -> Node:
            if node.meta["val"].device != self._device:
                return graph.call_function(_scalar_on, (tensor, self._device))
            if (order := axis_order(node.meta["val"])) is None:
                return graph.call_method("contiguous", (tensor,))
            return (
                tensor if order == sorted(order) else graph.call_method("permute", (tensor, order))
            )

        made = {node: _allocate(graph, sizes, node.meta["val"]) for node in self.results}
        arguments = [row_major(node, outer(node)) for node in self.operands]
        arguments += [row_major(node, tensor) for node, tensor in made.items()]
        written = [at for at, node in enumerate(self.operands) if node in self._updates]
        reader = TorchReader(settled=sum(map(_is_guarded, self.operands)))
        launch = _launcher(module[FUNCTION], reader, written)
        graph.call_function(launch, (tuple(arguments), tuple(map(outer, self.numbers))))
        return made | {update: outer(target) for target, update in self._updates.items()}


def _launcher(function: Function, reader: TorchReader, written: list[int]) -> Callable[..., None]:
    def launch(tensors: tuple[Tensor, ...], numbers: tuple[int, ...]) -> None:
        if reading := reader.read(tensors):
            function.call(tensors + numbers, False, reading)
            return
        # The runtime copies what is off its alignment, and would update only the copy.
        copies = {at: tensors[at].clone() for at in written if not read_torch([tensors[at]])}
        function.call((*(copies.get(at, x) for at, x in enumerate(tensors)), *numbers), False)
        for at, copy in copies.items():
            tensors[at].copy_(copy)

    return launch


def _scalar_on(scalar: Tensor, device: torch.device) -> Tensor:
    """A copy would wait for the stream."""
    return torch.full((), scalar.item(), dtype=scalar.dtype, device=device)


def _allocate(graph: Graph, sizes: Sizes, like: Tensor) -> Node:
    shape = [sizes[extent] for extent in like.shape]
    options = {"dtype": like.dtype, "device": like.device}
    if axis_order(like) is None:
        return graph.call_function(torch.empty, (shape,), options)
    if all(isinstance(stride, int) for stride in like.stride()):
        return graph.call_function(torch.empty_strided, (shape, like.stride()), options)
    return graph.call_function(torch.empty_permuted, (shape, axis_order(like)), options)


def _is_guarded(node: Node) -> bool:
    """Whether Dynamo has checked its type, sizes and strides before the call."""
    return bool(node.meta.get(GUARDED)) and all(type(n) is int for n in node.meta["val"].shape)


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), Tensor)


def _order(node: Node) -> list[int]:
    return axis_order(node.meta["val"]) or list(range(node.meta["val"].ndim))


def _placeholder(graph: Graph, name: str, value: Tensor | SymInt) -> Node:
    node = graph.placeholder(name)
    node.meta["val"] = value
    return node


def _permuted(graph: Graph, node: Node, order: list[int]) -> Node:
    return node if order == sorted(order) else apply(graph, aten.permute.default, node, order)
