"""The table of rules, and what a rule sees of its op."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from iree.compiler import ir

from ridgeline.passes.frontend.tensors import Tensor, TensorType, from_value

# None leaves the op as it is. So do `Declined`, and None in place of a result that is used.
Replacement: TypeAlias = Tensor | Sequence[Tensor | None] | None
Rule: TypeAlias = Callable[["Op"], Replacement]
Function = TypeVar("Function", bound=Callable[..., Replacement])

RULES: dict[str, Rule] = {}


@dataclass(frozen=True)
class Op:
    """`name` is as PyTorch or ONNX has it, such as `aten.diff` or `onnx.MatMulInteger`."""

    name: str
    arguments: list[Any]
    results: list[TensorType | None]
    attributes: dict[str, Any]

    @staticmethod
    def read(op: ir.Operation) -> "Op":
        prefix = "torch.onnx."
        attributes = {
            name.removeprefix(prefix): getattr(op.attributes[name], "value", op.attributes[name])
            for name in op.attributes
            if name.startswith(prefix)
        }
        arguments = [from_value(operand) for operand in op.operands]
        return Op(source_name(op), arguments, [TensorType.of(r) for r in op.results], attributes)


def source_name(op: ir.Operation) -> str:
    """The dialect holds the ops that it does not know in a `torch.operator`."""
    name = op.attributes["name"].value if op.name == "torch.operator" else op.name
    return str(name).removeprefix("torch.")


def op_rule(*names: str) -> Callable[[Function], Function]:
    """Enters a function of the whole op.

    An op may have several rules. Each is tried where those before it leave the op as it is.
    """

    def enter(new: Function) -> Function:
        for name in names:
            RULES[name] = partial(_either, RULES[name], new) if name in RULES else new
        return new

    return enter


def _either(earlier: Rule, later: Rule, op: Op) -> Replacement:
    return earlier(op) or later(op)


def rule(*names: str) -> Callable[[Function], Function]:
    """Enters a function of an op's arguments, and of its ONNX attributes by keyword.

    An op with an argument or an attribute that the function does not take is left as it is.
    """

    def enter(function: Function) -> Function:
        signature = inspect.signature(function)

        @op_rule(*names)
        def apply(op: Op) -> Replacement:
            try:
                signature.bind(*op.arguments, **op.attributes)
            except TypeError:
                return None
            return function(*op.arguments, **op.attributes)

        return function

    return enter
