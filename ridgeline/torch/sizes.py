"""Works out symbolic sizes afresh in a graph, from the tensors and numbers that it is given."""

import operator
from functools import reduce
from typing import Any

import sympy
import torch
from torch import SymInt, Tensor
from torch.fx import Graph, Node
from torch.utils._sympy.functions import FloorDiv, Mod, PythonMod

from ridgeline.torch.decompositions import aten

_OPERATORS = {sympy.Add: operator.add, sympy.Mul: operator.mul, FloorDiv: operator.floordiv}


class Sizes:
    """It adds nodes at the graph's insertion point, and only of kinds that IREE imports."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._axes: dict[sympy.Expr, tuple[Node, int]] = {}
        self._nodes: dict[sympy.Expr, Node] = {}

    def learn(self, node: Node) -> None:
        value = node.meta.get("val")
        if isinstance(value, SymInt):
            self._nodes.setdefault(value.node.expr, node)
        for axis, extent in enumerate(value.shape if isinstance(value, Tensor) else ()):
            if isinstance(extent, SymInt):
                self._axes.setdefault(extent.node.expr, (node, axis))

    def knows(self, size: int | SymInt) -> bool:
        return isinstance(size, int) or self._knows(size.node.expr)

    def __getitem__(self, size: int | SymInt) -> int | Node:
        return size if isinstance(size, int) else self._work_out(size.node.expr)

    def _knows(self, expr: sympy.Expr) -> bool:
        if expr.is_Integer or expr in self._nodes or expr in self._axes:
            return True
        is_power = isinstance(expr, sympy.Pow) and expr.exp.is_Integer and expr.exp > 0
        is_plain = is_power or isinstance(expr, (*_OPERATORS, Mod, PythonMod))
        return is_plain and all(map(self._knows, expr.args))

    def _work_out(self, expr: sympy.Expr) -> int | Node:
        if expr.is_Integer:
            return int(expr)
        if expr not in self._nodes:
            self._nodes[expr] = self._new_node(expr)
        return self._nodes[expr]

    def _new_node(self, expr: sympy.Expr) -> Node:
        if expr in self._axes:
            return self._apply(aten.sym_size.int, *self._axes[expr])
        parts = list(map(self._work_out, expr.args))
        if isinstance(expr, Mod | PythonMod):
            whole = self._apply(operator.mul, self._apply(operator.floordiv, *parts), parts[1])
            return self._apply(operator.sub, parts[0], whole)
        if isinstance(expr, sympy.Pow):
            parts = parts[:1] * int(expr.exp)
        function = next(
            (f for kind, f in _OPERATORS.items() if isinstance(expr, kind)), operator.mul
        )
        return reduce(lambda left, right: self._apply(function, left, right), parts)

    def _apply(self, function: Any, *arguments: Any) -> Node:
        return apply(self._graph, function, *arguments)


def apply(graph: Graph, function: Any, *arguments: Any) -> Node:
    """A new node that knows its value."""
    node = graph.call_function(function, arguments)
    node.meta["val"] = function(*torch.fx.map_arg(arguments, lambda each: each.meta["val"]))
    return node
