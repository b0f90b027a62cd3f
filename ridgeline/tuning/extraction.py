"""Lifts a group of dispatch sites into a function of its own, and chooses what to feed it.

Run-time sizes become arguments, under the program's assumptions about them, so the kernels that the
function gets are those that the program would get.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import arith, func

from ridgeline.dialects import external
from ridgeline.dialects.nesting import enclosing_function
from ridgeline.errors import Declined
from ridgeline.formats.pack import Argument
from ridgeline.ir.arrays import spell_shape
from ridgeline.ir.bodies import Extract as ExtractStep
from ridgeline.ir.dispatch import Buffer, Dispatch, LoopNest
from ridgeline.ir.dtypes import I64, INDEX
from ridgeline.ir.sizes import Size, Symbol
from ridgeline.kernels.builder import Value
from ridgeline.kernels.builder.values import emit_size
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.reorder.problem import ReorderProblem, read_problem
from ridgeline.passes.analysis.arithmetic import has_formula
from ridgeline.passes.analysis.calls import entry_points
from ridgeline.passes.analysis.handles import definer, descendants, is_tensor, scalar_type
from ridgeline.passes.analysis.host_sizes import HostSizes
from ridgeline.passes.fusion.groups import Group

# Starts each symbol's name, so that many copies can share a module.
_PLACEHOLDER = "ridge_extracted_function"


@dataclass(frozen=True)
class Extract:
    """The function takes an `index` for each of `symbols`, and then the group's `buffers`."""

    text: str
    symbols: tuple[Symbol, ...]
    buffers: tuple[int, ...]

    def program(self, function: str) -> str:
        return self.text.replace(_PLACEHOLDER, function)


def extract(module: ir.Operation, group: Group) -> Extract:
    ops = group.ops
    ops[:0] = _fills(ops, group)
    inner = {result for op in ops for result in op.results}
    outer = list(dict.fromkeys(value for op in ops for value in op.operands if value not in inner))
    tensors = list(filter(is_tensor, outer))
    formulas = _formulas(group, [value for value in outer if not is_tensor(value)])
    symbols = sorted({s for formula in formulas.values() for s in formula.symbols}, key=str)

    with module.context, ir.Location.unknown():
        home = ir.Module.create()
        with ir.InsertionPoint(home.body):
            callees = [_copy_callee(module, op, number) for number, op in enumerate(ops)]
            inputs = [*(ir.IndexType.get() for _ in symbols), *(value.type for value in tensors)]
            outputs = list(group.results.values())
            function = func.FuncOp(_PLACEHOLDER, (inputs, [value.type for value in outputs]))
        with ir.InsertionPoint(entry := function.add_entry_block()):
            arguments = iter(entry.arguments)
            sizes = {symbol: _promised(next(arguments), symbol) for symbol in symbols}
            values = dict(zip(tensors, arguments, strict=True))
            for value in outer:
                if value in formulas:
                    values[value] = emit_size(formulas[value], sizes, I64).to(scalar_type(value)).ir
                elif not is_tensor(value):
                    one = 1.0 if scalar_type(value).is_float else 1
                    values[value] = arith.ConstantOp(value.type, one).result
            for op, callee in zip(ops, callees, strict=True):
                kept = {a.name: a.attr for a in _attributes(op) if "." not in a.name}
                operands = [values[operand] for operand in op.operands]
                types = [result.type for result in op.results]
                copy = ir.Operation.create(op.name, types, operands, attributes=kept | callee)
                values.update(zip(op.results, copy.results, strict=True))
            func.ReturnOp([values[value] for value in outputs])
        text = "".join(f"{op.get_asm(use_local_scope=True)}\n" for op in home.body.operations)

    ids = {group.operands.get(buffer.id): buffer.id for buffer in group.dispatch.buffers}
    return Extract(text, tuple(symbols), tuple(ids[value] for value in tensors))


def _fills(ops: Sequence[ir.Operation], group: Group) -> list[ir.Operation]:
    """The ops that make the tensors which its padding fills, since those are no operands of it."""
    known = {*group.operands.values(), *(result for op in ops for result in op.results)}
    found: list[ir.Operation] = []
    for value in (v for op in ops for v in op.operands if is_tensor(v) and v not in known):
        op = definer(value)
        while op is not None:
            found.insert(0, op)
            op = definer(op.operands[0]) if op.operands else None
    return list(dict.fromkeys(found))


def _attributes(op: ir.Operation) -> list[ir.NamedAttribute]:
    return [op.attributes[index] for index in range(len(op.attributes))]


def _formulas(group: Group, numbers: list[ir.Value]) -> dict[ir.Value, Size]:
    function = enclosing_function(group.leader.op)
    host = HostSizes(function, descendants(function))
    return {value: host.read(value).formula for value in numbers if has_formula(scalar_type(value))}


def _copy_callee(module: ir.Operation, site: ir.Operation, number: int) -> dict[str, ir.Attribute]:
    """Copies the code that `site` runs, if any, and gives the attribute that refers to it."""
    name = f"{_PLACEHOLDER}_callee{number}"
    if callee := external.callee(site):
        reference = {"callee": ir.FlatSymbolRefAttr.get(name)}
    elif not entry_points(site):
        return {}
    else:
        ((executable, export),) = entry_points(site)
        callee = ir.SymbolTable(module)[executable].operation
        reference = {"entry_points": ir.ArrayAttr.get([ir.SymbolRefAttr.get([name, export])])}
    callee.clone().attributes["sym_name"] = ir.StringAttr.get(name)
    return reference


def _promised(argument: ir.Value, symbol: Symbol) -> Value:
    if symbol.low < 0:
        return Value(argument, INDEX)
    facts = f"umin = {symbol.low}, umax = {symbol.high}, udiv = {symbol.divisor}"
    promise = {"assumptions": ir.Attribute.parse(f"[[#util.int.assumption<{facts}>]]")}
    assume = ir.Operation.create("util.assume.int", [argument.type], [argument], promise)
    return Value(assume.result, INDEX)


_INTEGER_LIMIT = 100


def arguments_for(extract: Extract, dispatch: Dispatch, request: Request) -> tuple[Argument, ...]:
    """Raises `Declined` where the expected sizes leave nothing to measure."""
    buffers = {buffer.id: buffer for buffer in dispatch.buffers}
    if any(request.expected(buffer.elements) <= 0 for buffer in buffers.values()):
        raise Declined("a tensor is empty at the expected sizes")
    ends, limit = _offset_ends(dispatch, request), _integer_limit(dispatch, request)

    def tensor(buffer: Buffer) -> Argument:
        type_ = spell_shape([request.expected(extent) for extent in buffer.shape], buffer.dtype)
        if buffer in ends:
            return Argument("ramp", ends[buffer], type_)
        return Argument("random", limit, type_)

    numbers = (Argument("number", request.assumed(symbol)) for symbol in extract.symbols)
    return (*numbers, *(tensor(buffers[position]) for position in extract.buffers))


def _integer_limit(dispatch: Dispatch, request: Request) -> int:
    """Integers may be indices, so they stay below every extent of every tensor that is indexed."""
    steps = (step for op in dispatch.ops if isinstance(op, LoopNest) for step in op.body.steps)
    indexed = (dispatch.tensor(s.tensor_id) for s in steps if isinstance(s, ExtractStep))
    extents = (request.expected(extent) for tensor in indexed for extent in tensor.shape)
    return min(extents, default=_INTEGER_LIMIT)


def _offset_ends(dispatch: Dispatch, request: Request) -> dict[Buffer, int]:
    """The last entry of each of a reorder's offsets, for lists that are all equally long."""
    problem = read_problem(dispatch)
    if not isinstance(problem, ReorderProblem):
        return {}
    sides = {problem.source_offsets: problem.source, problem.result_offsets: problem.result}
    lists = {offsets: request.expected(offsets.elements) - 1 for offsets in sides if offsets}
    rows = (request.expected(sides[at].shape[0]) // max(count, 1) for at, count in lists.items())
    length = min(rows, default=1)
    if not length or not request.expected(problem.tables):
        raise Declined("the expected sizes do not make a batch of ads; give --ridge-shape")
    ends = {offsets: count * length for offsets, count in lists.items()}
    return {problem.batch_offsets: request.expected(problem.ads), **ends}
