"""How many launches a layer of a decode step takes."""

from dataclasses import replace

import pytest

from ridgeline.driver.api import compile_to_flow
from support.pytorch import export

pytest.importorskip("transformers")

from ridgeline.bench.models.suite import SUITE
from ridgeline.bench.models.workloads import build


@pytest.mark.sweep
@pytest.mark.parametrize("batch", [1, 8])
def test_a_layer_of_llama_takes_at_most_seven(batch):
    def launches(layers):
        model = SUITE["llama-1b-decode"]
        config = {**model.config, "num_hidden_layers": layers, "vocab_size": 512}
        workload = build(replace(model, batch=batch, config=config), "cpu")
        _, report = compile_to_flow(export(workload.module, workload.inputs), target="h100")
        # All layers share one scan of the mask.
        names = (name for site in report.dispatches for name in site.launches)
        return sum(not name.endswith("_scan") for name in names)

    assert 0 < launches(3) - launches(2) <= 7
