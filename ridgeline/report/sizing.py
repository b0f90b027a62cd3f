"""A cost report at the real sizes of a function's inputs, which `--ridge-shape` may give."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ridgeline.formats.report import (
    CostReport,
    DispatchCost,
    Signature,
    Transfer,
    ValueType,
)
from ridgeline.ir.arrays import parse_shape
from ridgeline.ir.dtypes import dtype
from ridgeline.ir.sizes import Symbol, input_symbol_name, with_sources
from ridgeline.ir.valuation import Valuation
from ridgeline.targets.roofline import Ceilings, Estimate, estimate_time, floor_time

_INTEGER = re.compile(r"(?:\w+=)?(-?[0-9]{1,19})")
_RANKED = re.compile(r"[0-9]+x")


def caller_inputs(signature: Signature) -> list[ValueType]:
    return [value for value in signature.inputs if value.dtype != "!hal.fence"]


def given_symbols(signature: Signature, spellings: Sequence[str]) -> dict[str, int] | None:
    """The input symbols' values, or None if `spellings` do not describe the function's inputs."""
    inputs = caller_inputs(signature)
    if len(inputs) != len(spellings) or not all(map(_describes, spellings, inputs)):
        return None
    values: dict[str, int] = {}
    for position, (expected, spelling) in enumerate(zip(inputs, spellings, strict=True)):
        if expected.shape is not None:
            shape, _ = parse_shape(spelling.partition("=")[0])
            values |= {input_symbol_name(position, axis): n for axis, n in enumerate(shape)}
        elif number := _INTEGER.fullmatch(spelling):
            values[input_symbol_name(position, None)] = int(number[1])
    return values


def _describes(spelling: str, expected: ValueType) -> bool:
    if expected.shape is None:
        return dtype(expected.dtype).kind == "other" or not _RANKED.match(spelling)
    if spelling.removeprefix("-").replace(".", "", 1).isdecimal():
        return False
    shape, element = parse_shape(spelling.partition("=")[0])
    return (
        _signless(element.name) == _signless(expected.dtype)
        and len(shape) == len(expected.shape)
        and all(want in (None, got) for want, got in zip(expected.shape, shape, strict=True))
    )


def _signless(name: str) -> str:
    return re.sub(r"^[su]i", "i", name)


def symbols_of(report: CostReport, function: str) -> set[Symbol]:
    """All that the function's costs depend on, including the symbols behind derived ones."""
    sites = (site for site in report.dispatches if site.belongs_to(function))
    return {s for site in sites if site.formulas for s in with_sources(site.formulas.symbols)}


def for_inputs(report: CostReport, function: str, given: Mapping[str, int]) -> CostReport:
    """`given` holds the values of symbols such as `input0.dim1`."""
    valuation = Valuation(report.dynamic_size, given)
    valuation.check(symbols_of(report, function), "the input")
    resized = (
        _resized(site, report.ceilings, valuation) if site.belongs_to(function) else site
        for site in report.dispatches
    )
    transfers = report.transfers and tuple(
        resized_transfer(each, report.ceilings, valuation) if each.belongs_to(function) else each
        for each in report.transfers
    )
    return replace(report, dispatches=tuple(resized), transfers=transfers)


def resized_transfer(
    transfer: Transfer, ceilings: Ceilings | None, valuation: Valuation
) -> Transfer:
    if transfer.formula is None or ceilings is None:
        return transfer
    length = max(0, transfer.formula.evaluate(valuation))
    floor = estimate_time(ceilings, flops={}, bytes=length * (2 if transfer.kind == "copy" else 1))
    sizes = valuation.certainty(transfer.formula.symbols)
    return replace(transfer, bytes=length, sizes=sizes, time_us=floor.time_us)


def _resized(site: DispatchCost, ceilings: Ceilings | None, valuation: Valuation) -> DispatchCost:
    formulas = site.formulas
    if formulas is None or ceilings is None:
        return site
    resized = replace(
        site,
        flops=max(0, formulas.flops.evaluate(valuation)),
        contraction_flops=max(0, formulas.contraction_flops.evaluate(valuation)),
        bytes=max(0, formulas.bytes.evaluate(valuation)),
        saved_bytes=max(0, formulas.saved_bytes.evaluate(valuation)),
        sizes=valuation.certainty(formulas.symbols),
    )
    if site.merged_into is not None:
        return resized
    floor = _floor(resized, ceilings, formulas.parallelism.evaluate(valuation))
    if site.time_is_lower_bound:
        return replace(resized, time_us=floor.time_us, bound=floor.bound)
    # The kernel's own model is not in the report, so a prediction keeps its distance from the
    # floor of a full grid.
    before = _floor(site, ceilings, ceilings.compute_units).time_us
    after = _floor(resized, ceilings, ceilings.compute_units).time_us
    return replace(resized, time_us=site.time_us * after / before, bound=floor.bound)


def _floor(site: DispatchCost, ceilings: Ceilings, parallelism: int) -> Estimate:
    return floor_time(
        ceilings,
        flops=site.flops,
        contraction_flops=site.contraction_flops,
        bytes=site.bytes,
        unit=site.unit,
        parallelism=parallelism,
    )
