"""Mends what IREE makes of a PyTorch program's arguments and results.

It forgets to make an integer argument signless if the program updates it. It crashes where one
argument is copied into another. And it returns unsigned integers as signless ones.
"""

from iree.compiler import ir
from iree.compiler.dialects import flow

from ridgeline.passes.analysis.handles import children, descendants
from ridgeline.passes.frontend.calls import shape_of
from ridgeline.passes.frontend.tensors import Tensor, TensorType

# What the bytes of a program that may need this hold.
SIGNS = (b"overwrite.tensor.contents", b",ui8>")


def mend(module: ir.Operation) -> None:
    for op in descendants(module):
        if op.name == "torch.copy.to_vtensor":
            _read_as_signless(op)
        elif op.name == "torch.overwrite.tensor.contents" and (source := _tensor(op.operands[0])):
            with ir.InsertionPoint(op), op.location:
                op.operands[0] = Tensor.from_builtin(source.to_builtin(), source.type).value
    for function in children(module):
        if function.name == "func.func" and "sym_visibility" not in function.attributes:
            _return_as_unsigned(function)


def _read_as_signless(copy: ir.Operation) -> None:
    argument = _tensor(copy.result)
    if argument is None or argument.dtype == argument.type.element:
        return
    uses = [(use.owner.operation, use.operand_number) for use in copy.result.uses]
    with ir.InsertionPoint.after(copy), copy.location:
        signed = ir.Operation.create(
            "torch_c.to_builtin_tensor", [_with_sign(argument.type)], [argument.value]
        )
        signless = _bitcast(signed.result, ir.Type.parse(argument.type.builtin))
        contents = Tensor.from_builtin(signless, argument.type).value
    for user, position in uses:
        if user.name == "torch.bind_symbolic_shape":
            user.erase()  # IREE would tie the sizes to the signed tensor.
        else:
            user.operands[position] = contents


def _return_as_unsigned(function: ir.Operation) -> None:
    for block in list(function.regions[0].blocks)[:1]:
        end = block.operations[len(block.operations) - 1].operation
        if end.name != "func.return":
            return
        for at, result in enumerate(map(_tensor, end.operands)):
            if result and result.dtype == "ui8":
                with ir.InsertionPoint(end), end.location:
                    end.operands[at] = _bitcast(result.to_builtin(), _with_sign(result.type))
        signature = ir.FunctionType.get(function.opview.type.inputs, [x.type for x in end.operands])
        function.attributes["function_type"] = ir.TypeAttr.get(signature)


def _tensor(value: ir.Value) -> Tensor | None:
    return Tensor(value, declared) if (declared := TensorType.of(value)) else None


def _with_sign(declared: TensorType) -> ir.Type:
    return ir.Type.parse(declared.builtin.replace(f"{declared.element}>", f"{declared.dtype}>"))


def _bitcast(value: ir.Value, to: ir.Type) -> ir.Value:
    dims = [size.ir for at, size in enumerate(shape_of(value)) if value.type.is_dynamic_dim(at)]
    return flow.TensorBitCastOp(to, value, dims, dims).result
