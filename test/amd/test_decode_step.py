"""Fused norms and siblings, in the memory that IREE gives them."""

from dataclasses import replace

import numpy as np
import pytest

import ridgeline
from support.architectures import ARCHITECTURES
from support.pytorch import export

pytest.importorskip("transformers")

from ridgeline.bench.models.workloads import build


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["llama", "qwen3", "gpt2", "gpt_neox"])
def test_a_step_of_one_token_gives_eagers_logits(stand_in, name):
    workload = build(replace(ARCHITECTURES[f"{name}-decode"], batch=1), "cpu")
    compiled = ridgeline.compile(export(workload.module, workload.inputs), target="gfx942")
    with stand_in.configured(chip="gfx942"):
        module = ridgeline.load(compiled, parameters=workload.module.state_dict())
        logits = module.main(*(tensor.numpy() for tensor in workload.inputs))
    expected = workload.module(*workload.inputs).detach().numpy()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4 * expected.std())
