"""The flags of `ridge-bench` that say which cases to compile, and for which back ends."""

import argparse
import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from ridgeline.bench import cases
from ridgeline.bench.shape_files import read_shape_file
from ridgeline.errors import RidgelineError
from ridgeline.formats.pack import Pack
from ridgeline.measure.backends import BACKENDS, OURS, Backend, Compiled, find_backend
from ridgeline.measure.operators import OPERATORS, find_operator
from ridgeline.measure.operators.operator import Case, Operator
from ridgeline.runtime.devices import host_target
from ridgeline.targets.gpus import Target, target_named
from ridgeline.tools.flag_values import comma_list, natural
from ridgeline.tools.progress import progress_bar

Item = TypeVar("Item")

_FIELDS = [field for operator in OPERATORS for field in dataclasses.fields(operator)]
_PARAMETERS = list(dict.fromkeys(field.name for field in _FIELDS))
_TRITONBENCH_PRECISIONS = {"fp16": "f16", "fp32": "f32", "int8": "i8"}


def add_selection_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("selection").add_argument
    names = ", ".join(backend.name for backend in BACKENDS)
    add("--only", type=comma_list, metavar="BACKENDS", help=f"back ends to run, out of {names}")
    add("--skip", type=comma_list, default=[], metavar="BACKENDS", help="back ends to leave out")
    add("--input-id", type=natural, default=0, metavar="I", help="start at this case, from 0")
    add("--num-inputs", type=natural, metavar="N", help="take only this many cases")
    add("--seed", type=natural, help="fixes the check suite (default 0) and inputs (default fresh)")


def add_case_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("cases").add_argument
    names = ", ".join(operator.name for operator in OPERATORS)
    sets = "; ".join(f"{o.name}: {', '.join(o.shape_sets())}" for o in OPERATORS)
    add("operators", nargs="?", type=comma_list, metavar="OPERATOR", help=f"out of {names}")
    add("--suite", choices=["check"], help="random awkward cases, checked and not timed")
    add("--count", type=natural, default=40, help="the suite's cases per operator (default 40)")
    add("--shapes", type=comma_list, default=[], metavar="SETS", help=f"named shapes ({sets})")
    add("--shape", type=comma_list, action="extend", default=[], help="such as 128x4096x1024")
    add("--input", type=Path, metavar="CSV", help="a file of shapes")
    add("--target", help="such as h100, gfx942 or cpu (default: this machine's GPU, else its CPU)")
    add("--require", metavar="KERNEL", help="fail unless this kernel, or `any` of ours, is chosen")
    add(
        "--backend",
        action="append",
        default=[],
        metavar="NAME=FLAGS",
        help="a further back end: ridge-compile with these flags",
    )
    lists = "Each takes a comma list, and every combination is run."
    add = parser.add_argument_group("parameters of operators", lists).add_argument
    for name in _PARAMETERS:
        flag = f"--{name.replace('_', '-')}"
        add(flag, dest=f"parameter_{name}", type=comma_list, metavar="LIST", help=_meaning(name))


def _meaning(parameter: str) -> str:
    """The first operator's, and that of each later one that brings choices of its own."""
    meanings: dict[str, list[str]] = {}
    for field in (field.metadata for field in _FIELDS if field.name == parameter):
        new = [c for c in field["choices"] if not any(c in known for known in meanings.values())]
        if new or not meanings:
            meanings.setdefault(field["meaning"], []).extend(new)
    texts = (f"{text} ({', '.join(new)})" if new else text for text, new in meanings.items())
    return "; or ".join(texts)


def selected(items: Sequence[Item], arguments: argparse.Namespace) -> tuple[Item, ...]:
    chosen = items[arguments.input_id :][: arguments.num_inputs]
    if not chosen:
        raise RidgelineError(f"no case is selected; there are {len(items)}, counted from 0")
    return tuple(chosen)


def check_backends(names: Sequence[str], baseline: str | None) -> None:
    if not names:
        raise RidgelineError("no back end is left to run")
    if baseline and baseline not in names:
        raise RidgelineError(f"the baseline {baseline!r} is not among {', '.join(names)}")


def compile_pack(arguments: argparse.Namespace) -> Pack:
    # The other commands must work where this cannot be imported.
    from ridgeline.bench.packing import build_pack

    if not (arguments.operators or arguments.suite):
        names = ", ".join(operator.name for operator in OPERATORS)
        raise RidgelineError(f"name an operator ({names}), or give --suite check")
    operators = [*map(find_operator, arguments.operators or ())] or OPERATORS
    target = target_named(arguments.target) if arguments.target else host_target()
    chosen = selected(_cases(operators, target, arguments), arguments)
    if arguments.require:
        chosen = tuple(Case(case.problem, arguments.require) for case in chosen)
    backends = _backends(operators, arguments)
    return build_pack(chosen, backends, target, timed=not arguments.suite, progress=progress_bar)


def _cases(
    operators: Sequence[type[Operator]], target: Target, arguments: argparse.Namespace
) -> list[Case]:
    overrides = {
        name: [_TRITONBENCH_PRECISIONS.get(value, value) for value in values]
        for name in _PARAMETERS
        if (values := getattr(arguments, f"parameter_{name}"))
    }
    if arguments.suite:
        if overrides or arguments.shapes or arguments.shape or arguments.input:
            raise RidgelineError("the check suite draws its own shapes and parameters")
        return cases.check_suite(operators, target, count=arguments.count, seed=arguments.seed or 0)
    found = []
    for operator in operators:
        shapes = [
            *(shape for name in arguments.shapes for shape in cases.named_shapes(operator, name)),
            *(cases.spelled_shape(operator, text) for text in arguments.shape),
            *(read_shape_file(arguments.input, operator) if arguments.input else ()),
        ]
        found += cases.problems(operator, shapes or cases.named_shapes(operator, None), overrides)
    return [Case(problem) for problem in found]


def _backends(operators: Sequence[type[Operator]], arguments: argparse.Namespace) -> list[Backend]:
    extra = [_spelled_backend(text) for text in arguments.backend]
    usual = [OURS.name] if arguments.suite else [name for o in operators for name in o.backends]
    names = dict.fromkeys([*(arguments.only or usual), *(backend.name for backend in extra)])
    skipped = {find_backend(name, extra).name for name in arguments.skip}
    backends = [find_backend(name, extra) for name in names if name not in skipped]
    check_backends([backend.name for backend in backends], vars(arguments).get("baseline"))
    return backends


def _spelled_backend(text: str) -> Compiled:
    name, _, flags = text.partition("=")
    try:
        return Compiled(name, tuple(shlex.split(flags)))
    except ValueError as error:
        raise RidgelineError(f"cannot read the flags of the back end {name!r}: {error}") from None
