"""Chooses what to run: an operator's shapes, or the check suite's random ones."""

import itertools
from collections.abc import Mapping, Sequence
from random import Random

from ridgeline.errors import RidgelineError
from ridgeline.measure.operators.operator import Case, Operator, Parameters
from ridgeline.targets.gpus import Target


def named_shapes(operator: type[Operator], name: str | None) -> Sequence[Parameters]:
    """The shape set of this name, or the default one."""
    sets = operator.shape_sets()
    if name is not None and name not in sets:
        raise RidgelineError(f"{operator.name} has no shapes {name!r}; it has {', '.join(sets)}")
    return sets[name or next(iter(sets))]


def spelled_shape(operator: type[Operator], text: str) -> Parameters:
    """Reads `128x4096x1024`."""
    extents = text.lower().split("x")
    if len(extents) != len(operator.sizes):
        form = "x".join(size.upper() for size in operator.sizes)
        raise RidgelineError(f"a shape of {operator.name} is {form}, not {text!r}")
    return dict(zip(operator.sizes, extents, strict=True))


def problems(
    operator: type[Operator],
    shapes: Sequence[Parameters],
    overrides: Mapping[str, Sequence[str]],
) -> list[Operator]:
    """Every shape under every combination of the `overrides`, each problem once."""
    found = (
        operator.of({**shape, **dict(zip(overrides, values, strict=True))})
        for values in itertools.product(*overrides.values())
        for shape in shapes
    )
    return list(dict.fromkeys(found))


def check_suite(
    operators: Sequence[type[Operator]], target: Target, *, count: int, seed: int
) -> list[Case]:
    """`count` cases of each operator. A larger count keeps the cases of a smaller one."""
    sweeps = (operator.sweep(Random(f"{operator.name} {seed}"), target) for operator in operators)
    return [case for sweep in sweeps for case in itertools.islice(sweep, count)]
