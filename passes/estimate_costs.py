"""Gives every dispatch site a `ridge.cost` attribute. Nothing else in the flow IR changes."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from iree.compiler import ir

from ridgeline.dialects import cost
from ridgeline.formats.report import NOTHING, Formulas
from ridgeline.ir.attention import has_attention_op
from ridgeline.ir.sizes import Size
from ridgeline.ir.valuation import Valuation
from ridgeline.kernels.families.attention.problem import AttentionProblem
from ridgeline.passes.analysis import Site, read_sites
from ridgeline.passes.analysis.assumed_sizes import AssumedSizes
from ridgeline.passes.costing.attention import attention_formulas, attention_summary
from ridgeline.passes.costing.summaries import split_name, summarize
from ridgeline.passes.costing.work import analyze
from ridgeline.passes.fusion.groups import Group
from ridgeline.passes.options import Options
from ridgeline.targets.roofline import nearest_unit

NAME = "ridge-estimate-costs"


@contextmanager
def _collection_paused() -> Iterator[None]:
    """The dispatches stay alive to the end, so looking for garbage in them only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_collection_paused()
def run(module: ir.Operation, options: Options) -> None:
    assumed = AssumedSizes(module, options)
    estimates: dict[tuple[int, int], cost.Cost] = {}
    for site in read_sites(module):
        # Sites with equal dispatch IR share one object, and comparing by identity is far cheaper.
        valuation = assumed.of(site)
        key = id(site.dispatch), id(valuation)
        if key not in estimates:
            estimates[key] = _estimate(site, valuation, options)
        placed = replace(
            estimates[key],
            id=site.id,
            function=site.function,
            location=site.location,
            initializer=site.in_initializer,
            in_loop=site.in_loop,
            in_branch=site.in_branch,
        )
        cost.write(site.op, placed)


def run_if_missing(module: ir.Operation, options: Options, sites: Iterable[ir.Operation]) -> None:
    """Runs the pass, unless all of the module's `sites` have their costs."""
    if any(cost.ATTRIBUTE not in op.attributes for op in sites):
        run(module, options)


def restate_attention(group: Group, problem: AttentionProblem, valuation: Valuation) -> Size:
    """Puts all the FLOPs of fused attention at its principal site, and gives its bytes."""
    fused = attention_formulas(problem, group.dispatch)
    for site in group.sites:
        stated = cost.read(site.op)
        formulas = analyze(site.dispatch, valuation).formulas
        if site is group.principal:
            formulas = replace(fused, bytes=formulas.bytes)
            stated = replace(stated, kind="attention")
            if not has_attention_op(site.dispatch) and (parts := split_name(site.name)):
                summary = attention_summary(problem)
                stated = replace(stated, name=f"{parts[0]}_{summary}", summary=summary)
        else:
            formulas = replace(formulas, flops=NOTHING, contraction_flops=NOTHING)
        cost.write(site.op, replace(stated, **_counts(formulas, valuation)))
    return fused.bytes


def restate_softmax(group: Group, valuation: Valuation) -> None:
    """A softmax shows in the group's name, though it may be in another site or span several."""
    site, analysis = group.principal, analyze(group.dispatch, valuation)
    stated, parts = cost.read(site.op), split_name(site.name)
    if analysis.has_softmax and "softmax" not in stated.summary and parts:
        summary = summarize(group.dispatch, analysis, parts[1])
        name = f"{parts[0]}_{summary}"
        cost.write(site.op, replace(stated, kind=analysis.kind, name=name, summary=summary))


def restate_gaps(group: Group, valuation: Valuation) -> None:
    """Only with its padding does a transposed convolution show which products are not made."""
    site = group.principal
    own, fused = (analyze(each, valuation).formulas for each in (site.dispatch, group.dispatch))
    flops = own.flops - own.contraction_flops + fused.contraction_flops
    formulas = replace(own, flops=flops, contraction_flops=fused.contraction_flops)
    cost.write(site.op, replace(cost.read(site.op), **_counts(formulas, valuation)))


def _estimate(site: Site, valuation: Valuation, options: Options) -> cost.Cost:
    analysis = analyze(site.dispatch, valuation)
    _, stock_summary = split_name(site.name) or ("", "")
    return cost.Cost(
        id=site.id,
        name=site.name,
        function=site.function,
        kind=analysis.kind,
        summary=summarize(site.dispatch, analysis, stock_summary),
        unit=nearest_unit(options.target, analysis.unit),
        **_counts(analysis.formulas, valuation),
    )


def _counts(formulas: Formulas, valuation: Valuation) -> dict[str, Any]:
    """The fields of a `Cost` that follow from its formulas."""
    certainty = valuation.certainty(formulas.symbols)
    names = "flops", "contraction_flops", "bytes", "parallelism"
    return {
        # An assumed size can be too small for the program, as for a slice that drops a margin.
        **{name: max(getattr(formulas, name).evaluate(valuation), 0) for name in names},
        "sizes": "assumed" if certainty == "given" else certainty,  # Only a run has real inputs.
        "formulas": formulas if formulas.symbols else None,
    }
