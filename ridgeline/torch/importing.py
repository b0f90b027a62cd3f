"""A functional FX graph of aten ops as an MLIR program."""

import io
from collections.abc import Mapping
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import torch
from iree.compiler import ir
from iree.compiler.dialects import func, util
from iree.compiler.extras.fx_importer import FxImporter, GraphNodeImporter
from torch.fx import Graph, Node

from ridgeline.driver.modules import context
from ridgeline.errors import UnsupportedOp
from ridgeline.passes.frontend.tensors import Tensor, TensorType, from_value
from ridgeline.torch.decompositions import op_name

FUNCTION = "main"
# As iree-turbine has it, so `iree-run-module --parameters=model=...` serves both.
_SCOPE = "model"


def import_graph(
    graph: Graph, updates: Mapping[Node, Node], held: Mapping[Node, Any] = {}
) -> bytes:
    """Bytecode. It ruins `graph`, and a placeholder in `updates` ends with that node's value.

    Placeholders are arguments, but for those that are `held`: a tensor's name among the external
    parameters, or a constant.
    """
    with context():
        importer = FxImporter(context=ir.Context.current)
        _Function(importer, graph, updates, held).build()
        bytecode = io.BytesIO()
        importer.module_op.write_bytecode(bytecode)
        return bytecode.getvalue()


class _Function(GraphNodeImporter):
    def __init__(
        self,
        importer: FxImporter,
        graph: Graph,
        updates: Mapping[Node, Node],
        held: Mapping[Node, Any],
    ) -> None:
        self._graph, self._updates, self._held = graph, updates, held
        self._arguments = [x for x in graph.find_nodes(op="placeholder") if x not in held]
        types = [importer._cc.node_val_to_type(x, mutable=x in updates) for x in self._arguments]
        with ir.InsertionPoint(importer.module.body):
            self._function = func.FuncOp(FUNCTION, (types, []))
        self._function.attributes["torch.assume_strict_symbolic_shapes"] = ir.UnitAttr.get()
        super().__init__(importer, importer._c, importer._cc, self._function.add_entry_block())

    def build(self) -> None:
        if owner := self._graph.owning_module:
            self.fx_importer._import_all_child_modules(owner, FUNCTION, False)
        with ir.InsertionPoint(self._b):
            self._bind_arguments()
            self._bind_held()
            for node in self._graph.nodes:
                if node.op == "call_function":
                    self._import(node)
            for target, source in self._updates.items():
                self._store(self._import_argument(ir.Location.current, source), target)
            (results,) = self._graph.output_node().args
            values = [self._import_argument(ir.Location.current, each) for each in results]
            func.ReturnOp(values)
        signature = ir.FunctionType.get(self._function.type.inputs, [x.type for x in values])
        self._function.function_type = ir.TypeAttr.get(signature)

    def _bind_arguments(self) -> None:
        """Known bounds spare us the kernels for sizes that cannot occur."""
        self._cc.set_symbolic_guards(SimpleNamespace(range_constraints=_bounds(self._arguments)))
        here = ir.Location.current
        self._import_shape_symbols_with_guards(here, self._cc.get_symbolic_guards())
        for node, value in zip(self._arguments, self._b.arguments, strict=True):
            if node in self._updates:
                contents = self._cc.node_val_to_type(node)
                value = ir.Operation.create("torch.copy.to_vtensor", [contents], [value]).result
            self.bind_node_value(node, value)
            # A size that is not affine is only read from the tensor.
            with suppress(NotImplementedError):
                self._create_bind_symbolic_shape_ops(here, node)

    def _bind_held(self) -> None:
        for node, held in self._held.items():
            if not node.users and node not in self._updates:
                continue
            is_tensor = isinstance(node.meta.get("val"), torch.Tensor)
            if is_tensor and (isinstance(held, str) or node in self._updates):
                self.bind_node_value(node, self._load(node, held))
            else:
                self.import_constant(ir.Location.current, node, held)

    def _load(self, node: Node, held: str | torch.Tensor) -> ir.Value:
        declared = TensorType.parse(self._cc.node_val_to_type(node))
        assert declared
        stored = ir.Type.parse(declared.builtin)
        if isinstance(held, str):
            spelled = f'#flow.parameter.named<"{_SCOPE}"::{ir.StringAttr.get(held)}> : {stored}'
        else:
            data = held.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
            spelled = f'dense<"0x{data.tobytes().hex()}"> : {stored}'
        util.GlobalOp(
            node.name,
            ir.TypeAttr.get(stored),
            sym_visibility="private",
            is_mutable=node in self._updates,
            initial_value=ir.Attribute.parse(spelled),
            ip=ir.InsertionPoint(self._function),
        )
        return Tensor.from_builtin(util.global_load(stored, node.name), declared).value

    def _store(self, value: ir.Value, target: Node) -> None:
        if target in self._held:
            util.global_store(from_value(value).to_builtin(), target.name)
        else:
            argument = self._b.arguments[self._arguments.index(target)]
            ir.Operation.create("torch.overwrite.tensor.contents", [], [value, argument])

    def _import(self, node: Node) -> None:
        # A program has one device, and IREE refuses some ops that name any but the CPU.
        if "device" in node.kwargs:
            node.update_kwarg("device", None)
        try:
            self.import_nodes([node])
        except Exception as error:  # The importer refuses with any kind.
            name, reason = op_name(node.target), str(error).partition("\n")[0]
            ordinal = sum(x.target is node.target and x < node for x in self._graph.nodes)
            raise UnsupportedOp(f"cannot compile {name}: {reason}", name, ordinal, reason) from None


def _bounds(arguments: list[Node]) -> dict[Any, Any]:
    tensors = (x for node in arguments if isinstance(x := node.meta["val"], torch.Tensor))
    sizes = (size.node for x in tensors for size in x.shape if isinstance(size, torch.SymInt))
    return {
        symbol: size.shape_env.var_to_range[symbol]
        for size in sizes
        for symbol in sorted(size.expr.free_symbols, key=str)
    }
