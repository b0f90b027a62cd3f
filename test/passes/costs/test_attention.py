"""Fused attention counts the scores in its band, and the keys that it reads."""

from dataclasses import replace

import pytest

from ridgeline.driver.api import compile_to_flow, read_at_flow
from ridgeline.kernels.families.attention.matching import recognize
from ridgeline.measure.operators.attention import Attention
from ridgeline.passes.costing.attention import attention_formulas
from ridgeline.passes.pipeline import run_pipeline
from support.attention_problems import attention_groups

BASE = Attention(batch=2, heads=4, kv_heads=2, head_size=16, value_size=8, dynamic="lengths")
OPERATORS = [replace(BASE, mask="causal"), replace(BASE, mask="window", span=5, form="eager")]


def test_counts_at_any_lengths():
    program = "\n".join(each.program(f"f{number}") for number, each in enumerate(OPERATORS))
    with attention_groups(program) as (_, groups):
        found = [attention_formulas(recognize(g.dispatch), g.dispatch) for g in groups]
    for operator, formulas in zip(OPERATORS, found, strict=True):
        for queries, keys in [(1, 1), (7, 7), (3, 40), (40, 3), (20, 23)]:
            sized = replace(operator, queries=queries, keys=keys)
            lengths = {"input0.dim2": queries, "input1.dim2": keys, "input2.dim2": keys}
            counts = (formulas.contraction_flops, formulas.bytes)
            sizes = {symbol: lengths[symbol.name] for c in counts for symbol in c.symbols}
            assert [count.substitute(sizes) for count in counts] == [sized.flops, sized.bytes]


def test_attention_that_was_spelled_out_is_reported_as_attention():
    operator = replace(OPERATORS[1], queries=20, keys=23, dynamic="none")
    sites = compile_to_flow(operator.program("f"), target="a100", flags=())[1].dispatches
    (kernel,) = (site for site in sites if site.merged_into is None)
    assert kernel.kind == "attention"
    assert kernel.name.endswith("_attention_8x20x23x16_bf16")
    assert all("_attention_8x20x23x16_bf16" in launch for launch in kernel.launches)
    assert sum(site.contraction_flops for site in sites) == operator.flops
    assert sum(site.bytes - site.saved_bytes for site in sites) == operator.bytes


@pytest.mark.sweep
def test_it_is_left_unfused_if_its_kernel_fails_under_that_name():
    program = replace(OPERATORS[1], queries=20, keys=23, dynamic="none").program("f")

    def kernels(denied):
        with read_at_flow(program, target="a100", flags=()) as (module, options):
            sites = run_pipeline(module, replace(options, denied=frozenset(denied))).dispatches
        return {site.name: site.kernel for site in sites if site.merged_into is None}

    fused = kernels(denied=())
    assert list(kernels(denied=fused).values()).count("matrix_core_gemm") == 2
