"""Fused attention counts the scores in its band, and the keys that it reads."""

from dataclasses import replace

from ridgeline.kernels.families.attention.matching import recognize
from ridgeline.measure.operators.attention import Attention
from ridgeline.passes.costing.attention import attention_formulas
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
