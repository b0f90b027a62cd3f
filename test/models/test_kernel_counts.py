"""The layers of a model share their kernels."""

from dataclasses import replace

import pytest

from ridgeline.driver.api import compile_to_flow
from support.pytorch import export

pytest.importorskip("transformers")

from ridgeline.bench.models.suite import SUITE
from ridgeline.bench.models.workloads import build

SMALL = {
    "vocab_size": 512,
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
}


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["llama-1b-prefill", "llama-1b-decode"])
def test_32_layers_of_llama_have_no_more_kernels_than_two(name):
    def kernels(layers):
        config = {**SUITE[name].config, **SMALL, "num_hidden_layers": layers}
        workload = build(replace(SUITE[name], length=256, config=config), "cpu")
        _, report = compile_to_flow(export(workload.module, workload.inputs), target="h100")
        return {name for site in report.dispatches for name in site.launches}

    assert 0 < len(kernels(32)) <= len(kernels(2))
