"""Every place where a program launches a dispatch, and when that place runs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace

from iree.compiler import ir

from ridgeline.dialects import external
from ridgeline.dialects.locations import file_position
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.sizes import Size, Symbol
from ridgeline.passes.analysis.aliasing import Writers, overlapped
from ridgeline.passes.analysis.arithmetic import has_formula
from ridgeline.passes.analysis.calls import (
    Call,
    entry_points,
    find_exports,
    opaque_dispatch,
    read_call,
    ridge_dispatch,
)
from ridgeline.passes.analysis.coverage import why_misread
from ridgeline.passes.analysis.functions import read_function
from ridgeline.passes.analysis.handles import (
    children,
    descendants,
    is_public,
    is_tensor,
    scalar_type,
    symbol_name,
)
from ridgeline.passes.analysis.host_sizes import HostSizes

_HOST_FUNCTIONS = ("util.func", "func.func", "util.initializer")

_LOOPS = ("scf.for", "scf.while", "scf.forall", "scf.parallel", "affine.for")
_BRANCHES = ("scf.if", "scf.index_switch", "affine.if")
_CALLS = ("util.call", "func.call")

_READ = ContextVar[dict[Hashable, Dispatch]]("read")


@dataclass(frozen=True, eq=False)
class Site:
    """A `flow.dispatch` or a `ridge` op's call. Its handles last until the IR around it changes.

    `operands` and `results` are keyed by position among the dispatch function's arguments, which is
    a `Buffer.id` or a `ScalarArgument.position`. `symbols` has a signed `index` or integer that
    dominates `op` for each of `dispatch.symbols`. `location` is `file:line:column`, or empty.
    `host` reads the other integers of its function, and `writers` finds what overwrites a tensor.
    """

    id: int
    op: ir.Operation
    function: str
    name: str
    dispatch: Dispatch
    operands: dict[int, ir.Value]
    results: dict[int, ir.Value]
    symbols: dict[Symbol, ir.Value]
    location: str
    in_initializer: bool
    in_loop: bool
    in_branch: bool
    host: HostSizes
    writers: Writers


def read_sites(module: ir.Operation) -> list[Site]:
    """Every dispatch site in program order. Sites with equal dispatch IR share one `Dispatch`."""
    functions = host_functions(module)
    placements = Placements(functions)
    dispatches, writers = _Dispatches(module), Writers()
    sites: list[Site] = []
    for function, ops in functions.items():
        launches = list(filter(_is_site, ops))
        if not launches:
            continue
        host = HostSizes(function, ops)
        for op in launches:
            call = read_call(op)
            name, dispatch, symbols = dispatches.read(op, call, host)
            placement = placements.of(op)
            site = Site(
                id=len(sites),
                op=op,
                function=symbol_name(function) or "initializer",
                name=name,
                dispatch=dispatch,
                operands=call.operands,
                results=call.results,
                symbols=symbols,
                location=file_position(op.location),
                in_initializer=placement.in_initializer,
                in_loop=placement.in_loop,
                in_branch=placement.in_branch,
                host=host,
                writers=writers,
            )
            sites.append(site)
    return sites


@contextmanager
def sharing_dispatches() -> Iterator[None]:
    """For passes that leave the executables' code as it is, which is then read only once."""
    token = _READ.set({})
    try:
        yield
    finally:
        _READ.reset(token)


def site_ops(module: ir.Operation) -> list[ir.Operation]:
    """The op of each site that `read_sites` would give, without the cost of reading it."""
    return [op for ops in host_functions(module).values() for op in ops if _is_site(op)]


def host_functions(module: ir.Operation) -> dict[ir.Operation, list[ir.Operation]]:
    """The functions and initializers of the host, each with all its ops in program order."""
    return {op: descendants(op) for op in children(module) if op.name in _HOST_FUNCTIONS}


def _is_site(op: ir.Operation) -> bool:
    return op.name == "flow.dispatch" or external.callee(op) is not None


class _Dispatches:
    """Reads each export once for each distinct list of argument formulas."""

    def __init__(self, module: ir.Operation) -> None:
        self._exports = find_exports(module)
        self._read = _READ.get({})

    def read(
        self, op: ir.Operation, call: Call, host: HostSizes
    ) -> tuple[str, Dispatch, dict[Symbol, ir.Value]]:
        values: dict[Symbol, ir.Value] = {}

        def size_of(value: ir.Value) -> Size:
            known = host.read(value)
            values.update(known.values)
            return known.formula

        if declaration := external.callee(op):
            dispatch = ridge_dispatch(call, size_of, declaration)
            return symbol_name(declaration), dispatch, {s: values[s] for s in dispatch.symbols}
        entry_point, *alternatives = entry_points(op)
        export = self._exports.get(entry_point)
        if export is None or alternatives or not _fits(call, export.function):
            dispatch = opaque_dispatch(call, size_of, "external", "it is the program's own kernel")
        else:
            formulas = {
                position: size_of(value)
                for position, value in call.operands.items()
                if not is_tensor(value) and has_formula(scalar_type(value))
            }
            key = export.function, *formulas.items()
            if key not in self._read:
                self._read[key] = read_function(export.function, formulas)
            dispatch = self._read[key]
            if shared := overlapped(call.operands, call.results):
                dispatch = replace(dispatch, overlapped=shared)
            if reason := why_misread(op):
                dispatch = replace(dispatch, unsupported_reason=reason)
        return entry_point[-1], dispatch, {symbol: values[symbol] for symbol in dispatch.symbols}


def _fits(call: Call, function: ir.Operation) -> bool:
    """Whether the function takes one argument for each position; no verifier checks that."""
    positions = call.operands.keys() | call.results.keys()
    return len(function.regions[0].blocks[0].arguments) == len(positions)


@dataclass(frozen=True)
class Placement:
    """When host code runs: at start-up, repeatedly, or only sometimes."""

    in_initializer: bool = False
    in_loop: bool = False
    in_branch: bool = False

    def within(self, outer: "Placement") -> "Placement":
        return Placement(
            self.in_initializer or outer.in_initializer,
            self.in_loop or outer.in_loop,
            self.in_branch or outer.in_branch,
        )


class Placements:
    """`functions` maps each host function and initializer to all the ops inside it."""

    def __init__(self, functions: Mapping[ir.Operation, Iterable[ir.Operation]]) -> None:
        self._functions = functions
        self._blocks: dict[ir.Block, Placement] = {}
        self._entered: dict[ir.Operation, Placement] = {}
        self._calls: dict[str, list[ir.Operation]] = defaultdict(list)
        for ops in functions.values():
            for op in ops:
                if op.name in _CALLS:
                    self._calls[op.attributes["callee"].value].append(op)

    def of(self, op: ir.Operation) -> Placement:
        block = op.block
        if block not in self._blocks:
            owner = op.parent
            if owner in self._functions:
                outer = self._of_function(owner)
            else:
                own = Placement(in_loop=owner.name in _LOOPS, in_branch=owner.name in _BRANCHES)
                outer = own.within(self.of(owner))
            self._blocks[block] = _among_blocks(block).within(outer)
        return self._blocks[block]

    def _of_function(self, function: ir.Operation) -> Placement:
        """A private function runs when its callers do."""
        if function.name == "util.initializer":
            return Placement(in_initializer=True)
        calls = self._calls.get(symbol_name(function))
        if is_public(function) or not calls:
            return Placement()
        if function not in self._entered:
            # Meeting the function again on the way to its callers means that it is recursive.
            self._entered[function] = Placement(in_loop=True)
            callers = [self.of(call) for call in calls]
            self._entered[function] = Placement(
                in_initializer=all(caller.in_initializer for caller in callers),
                in_loop=len(callers) > 1 or callers[0].in_loop,
                in_branch=all(caller.in_branch for caller in callers),
            )
        return self._entered[function]


def _among_blocks(block: ir.Block) -> Placement:
    """A block is in a loop if it can reach itself, else in a branch if an exit avoids it."""
    entry = block.region.blocks[0]
    if block == entry:
        return Placement()
    if block in _reachable(block.successors, avoiding=None):
        return Placement(in_loop=True)
    avoidable = any(not len(other.successors) for other in _reachable([entry], avoiding=block))
    return Placement(in_branch=avoidable)


def _reachable(starts: Iterable[ir.Block], avoiding: ir.Block | None) -> set[ir.Block]:
    found, pending = set(), list(starts)
    while pending:
        block = pending.pop()
        if block not in found and (avoiding is None or block != avoiding):
            found.add(block)
            pending += block.successors
    return found
