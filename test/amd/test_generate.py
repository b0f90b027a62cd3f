"""Prefill and decode update one cache, which stays on the device."""

import numpy as np
import pytest

import ridgeline
from support.generation import example, tiny_llama, torch


@pytest.mark.sweep
def test_each_step_gives_the_models_logits(stand_in):
    model, tokens = tiny_llama(torch.float16), torch.randint(211, (1, 9))
    empty = example.empty_cache(model, 32)
    compiled = ridgeline.compile(example.export(model, empty), target="gfx942")
    with stand_in.configured(chip="gfx942"):
        module = ridgeline.load(compiled, parameters=model.state_dict())
        cache = [module.to_device(tensor.numpy()) for tensor in empty]

        def step(function, start, stop):
            return function(module.to_device(tokens[:, start:stop].numpy()), start, *cache).numpy()

        logits = [step(module.prefill, 0, 5), *(step(module.decode, n, n + 1) for n in range(5, 9))]
    assert module.decode.replayed
    eager, exact = (model.to(t)(tokens).logits[0, 4:].numpy() for t in (torch.half, torch.double))
    assert np.abs(logits - exact).max() <= 2 * np.abs(eager - exact).max()
