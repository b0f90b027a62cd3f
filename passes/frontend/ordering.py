"""PyTorch's scans and sorts, where IREE lacks them or gives them another meaning."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

from ridgeline.ir.dispatch import ASSOCIATIVE, SCAN
from ridgeline.passes.frontend.table import rule
from ridgeline.passes.frontend.tensors import (
    BOOL,
    I64,
    SCALAR_TYPES,
    Extent,
    Tensor,
    arange,
    elementwise,
    emit,
    structured,
    where,
)

_UNSIGNED = (BOOL, "ui8")


def _without_units(x: Tensor, dim: int) -> tuple[Tensor, int, Callable[[Tensor], Tensor]]:
    """`x` without its other axes of extent 1, where `dim` then is, and how to put them back.

    IREE drops those axes from the work around the op, which could otherwise not be fused with it.
    """
    if x.rank == 0:
        return x.unsqueeze(0), 0, lambda result: result.squeeze(0)
    axis = dim % x.rank
    units = [each for each, extent in enumerate(x.shape) if extent == 1 and each != axis]
    squeezed = reduce(Tensor.squeeze, reversed(units), x)
    return (
        squeezed,
        axis - sum(unit < axis for unit in units),
        partial(reduce, Tensor.unsqueeze, units),
    )


def _signed(x: Tensor) -> Tensor:
    """IREE compares every integer as signed."""
    return x.to("si16") if x.dtype in _UNSIGNED else x


# Sorts. IREE's own is stable.


@rule("aten.sort")
def sort(
    x: Tensor, dim: int, descending: bool, count: Extent | None = None
) -> tuple[Tensor, Tensor]:
    """The values and their positions, or only the first `count` of them."""
    keys, axis, restore = _without_units(_signed(x), dim)
    types = keys.type, replace(keys.type, dtype=I64)
    results = emit("aten.sort", [keys, axis, descending], [each.mlir for each in types])
    values, positions = map(Tensor, results, types)
    if count is not None:
        values, positions = values.slice(axis, 0, count), positions.slice(axis, 0, count)
    return restore(values).to(x.dtype), restore(positions)


@rule("aten.sort.stable")
def stable_sort(x: Tensor, _: bool | None, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    return sort(x, dim, descending)


@rule("aten.argsort")
def argsort(x: Tensor, dim: int, descending: bool) -> Tensor:
    return sort(x, dim, descending)[1]


@rule("aten.argsort.stable")
def stable_argsort(x: Tensor, _: bool, dim: int, descending: bool) -> Tensor:
    return argsort(x, dim, descending)


@rule("aten.topk")
def topk(x: Tensor, count: Extent, dim: int, largest: bool, _: bool) -> tuple[Tensor, Tensor]:
    """IREE has only the sorted form, which is one of the orders that the other allows."""
    return sort(x, dim, largest, count)


# Scans


@rule("aten.cumsum")
def cumsum(x: Tensor, dim: int, dtype: int | None) -> Tensor | None:
    return _accumulated("add", x, dim, dtype)


@rule("aten.cumprod")
def cumprod(x: Tensor, dim: int, dtype: int | None) -> Tensor | None:
    return _accumulated("mul", x, dim, dtype)


def _accumulated(op: str, x: Tensor, dim: int, dtype: int | None) -> Tensor | None:
    """PyTorch converts first, takes integers to 64 bits, and carries 16-bit floats in f32."""
    if dtype not in (None, *SCALAR_TYPES):
        return None
    result = (x.dtype if x.is_float else I64) if dtype is None else SCALAR_TYPES[dtype]
    terms = x.to(result).widened()
    body = f"%c = arith.{op}{'f' if terms.is_float else 'i'} %a, %b : {terms.type.element}"
    return _scan(terms, dim, body).to(result)


@rule("aten.logcumsumexp", "aten._logcumsumexp")
def logcumsumexp(x: Tensor, dim: int) -> Tensor:
    """IREE's own form overflows. Equal infinities would differ by NaN."""
    terms = x.widened()
    body = """%high = arith.maximumf %a, %b : {0}
        %low = arith.minimumf %a, %b : {0}
        %zero = arith.constant 0.0 : {0}
        %equal = arith.cmpf oeq, %a, %b : {0}
        %difference = arith.subf %low, %high : {0}
        %gap = arith.select %equal, %zero, %difference : {0}
        %ratio = math.exp %gap : {0}
        %growth = math.log1p %ratio : {0}
        %c = arith.addf %high, %growth : {0}"""
    return _scan(terms, dim, body.format(terms.dtype)).to(x.dtype)


def _running_extremum(relation: str, x: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The later of equal values wins, and so does every NaN."""
    terms, axis, restore = _without_units(_signed(x), dim)
    element, positions = terms.type.element, arange(terms.size(axis))
    if terms.is_float:
        wins = f"""%beats = arith.cmpf o{relation}, %b, %a : {element}
            %is_nan = arith.cmpf uno, %b, %b : {element}
            %wins = arith.ori %beats, %is_nan : i1"""
    else:
        wins = f"%wins = arith.cmpi s{relation}, %b, %a : {element}"
    values = _scan(terms, axis, f"{wins} %c = arith.select %wins, %b, %a : {element}")

    has_won = terms.compare("eq", values)
    if terms.is_float:
        is_nan = elementwise(terms, BOOL, f"%y = arith.cmpf uno, %x, %x : {element}")
        has_won = has_won.apply("logical_or", is_nan)
    positions = reduce(Tensor.unsqueeze, [-1] * (terms.rank - 1 - axis), positions)
    latest = _scan(where(has_won, positions, 0), axis, "%c = arith.maxsi %a, %b : i64")
    return restore(values).to(x.dtype), restore(latest)


for _name, _relation in (("cummax", "ge"), ("cummin", "le")):
    rule(f"aten.{_name}")(partial(_running_extremum, _relation))


def _scan(x: Tensor, dim: int, body: str) -> Tensor:
    """`body` is associative, and makes `%c` of the result so far `%a` and the next term `%b`."""
    x, axis, restore = _without_units(x, dim)
    builtin, element = x.type.builtin, x.type.element
    rest = replace(x.type, shape=x.reduced_shape([axis])).builtin
    sizes = {each: f"%n{each}" for each, extent in enumerate(x.shape) if extent is None}
    scan = f"""%whole = tensor.empty({", ".join(sizes.values())}) : {builtin}
        %last = tensor.empty({", ".join(n for a, n in sizes.items() if a != axis)}) : {rest}
        %scan:2 = {SCAN} {{{ASSOCIATIVE}}} dimension({axis}) inclusive(true)
        ins(%in0 : {builtin}) outs(%whole, %last : {builtin}, {rest}) {{
          ^bb0(%a: {element}, %b: {element}):
            {body} iree_linalg_ext.yield %c : {element}
        }} -> {builtin}, {rest}"""
    extents = [(x, each) for each in range(x.rank)]
    first = f"tensor.cast %scan#0 : {builtin} to {builtin}"
    return restore(structured([x], x.type, extents, first, scan))
