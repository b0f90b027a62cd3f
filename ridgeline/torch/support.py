"""Which nodes of a graph are left to eager PyTorch, as far as that is known without compiling."""

import operator

import torch
from torch import SymInt, Tensor
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from ridgeline.torch.decompositions import aten, is_kept
from ridgeline.torch.layouts import axis_order, is_empty
from ridgeline.torch.sizes import Sizes

UPDATE = aten.copy_.default
# The reason for what no compiler would take from PyTorch, and so deserves no warning.
ON_THE_HOST = "it is work for the host"

_TYPES = {
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32),
    *(torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz),
}
_STACK = aten.stack.default
_ATTENTION = (
    aten.scaled_dot_product_attention.default,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
)


def why_eager(node: Node, device: torch.device, sizes: Sizes) -> str | None:
    op = node.target
    if op is operator.getitem:
        return why_eager(node.args[0], device, sizes)
    results, operands = tensors_of(node), [x for n in node.all_input_nodes for x in tensors_of(n)]
    tensors = [*results, *operands]
    if not results or all(x.dtype == torch.float64 and not x.ndim for x in operands or results):
        return ON_THE_HOST  # That is how Dynamo passes a Python float.
    if op is aten._to_copy.default and results[0].device != operands[0].device:
        return ON_THE_HOST
    if op in _ATTENTION:
        if node.kwargs.get("dropout_p") or any(isinstance(x, float) and x for x in node.args):
            return "it has dropout"
        if any(user.target is operator.getitem and user.args[1] for user in node.users):
            return "it needs gradients"
    elif torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()):
        return "it draws from PyTorch's random numbers"
    elif not isinstance(op, OpOverload) or not (is_kept(op) or op is UPDATE):
        return "Ridgeline has no lowering for it"
    for x in tensors:
        if x.dtype not in _TYPES or x.layout != torch.strided:
            return f"it uses {x.dtype if x.layout == torch.strided else x.layout}"
        if is_empty(x):
            return ON_THE_HOST if all(map(is_empty, results)) else "it has an empty operand"
    takes_axis = any(argument.name == "dim" for argument in op._schema.arguments)
    if takes_axis and operands and not operands[0].ndim and not is_view(node) and op is not _STACK:
        return "it works along an axis of a tensor that has none"
    if free_unbacked_symbols([each.meta.get("val") for each in (node, *node.all_input_nodes)]):
        return "it depends on a size that is read from a tensor"
    if not all(sizes.knows(extent) for x in results for extent in x.shape):
        return "its result's size is not a sum, product or quotient of the inputs' sizes"
    has_gaps = not is_view(node) and not all(map(_is_dense, results))
    if op is aten.as_strided.default or (has_gaps and (op is UPDATE or _shows_its_strides(node))):
        return "it depends on its tensor's strides"
    if op is UPDATE and len({(x.dtype, str(x.shape)) for x in tensors}) > 1:
        return "it converts what it copies"
    if any(x.device != device for x in results):
        return ON_THE_HOST if results[0].device.type == "cpu" else "it is on another device"
    if any(x.device != device and (x.ndim or x.device.type != "cpu") for x in operands):
        return "it reads from another device"
    return None


def tensors_of(node: Node) -> list[Tensor]:
    return [x for x in tree_leaves(node.meta.get("val")) if isinstance(x, Tensor)]


def place_of(graph: Graph) -> torch.device:
    """The first GPU that it uses, or else the CPU."""
    places = (x.device for node in graph.nodes for x in tensors_of(node))
    return next((each for each in places if each.type == "cuda"), torch.device("cpu"))


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    op = node.target
    return op is aten._unsafe_view.default or (isinstance(op, OpOverload) and op.is_view)


def _shows_its_strides(node: Node) -> bool:
    """An assignment to a slice is a copy with the slice's strides, which is only scattered back."""
    return any(
        user.op == "output"
        or user.target is aten.as_strided.default
        or (is_view(user) and _shows_its_strides(user))
        for user in node.users
    )


def _is_dense(tensor: Tensor) -> bool:
    return axis_order(tensor) is not None


def is_size(node: Node) -> bool:
    return type(node.meta.get("val")) in (int, SymInt)
