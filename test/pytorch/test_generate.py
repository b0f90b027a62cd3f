"""transformers' own `generate`, with the back end on the model's `forward`."""

import pytest
import torch

from support.backend import compiled
from support.generation import tiny_llama


@pytest.mark.sweep
@pytest.mark.parametrize("cache", ["static", "dynamic"])
def test_it_gives_eagers_greedy_tokens(device, modules, cache):
    model = tiny_llama().to(device).eval()
    prompts = torch.randint(3, 211, (2, 7), device=device)
    mask = torch.ones_like(prompts)
    mask[1, :3] = 0
    options = {"max_new_tokens": 12, "min_new_tokens": 12, "do_sample": False}
    options |= {"cache_implementation": cache, "attention_mask": mask, "disable_compile": True}
    expected = model.generate(prompts, **options)
    assert len(set(expected[:, 7:].flatten().tolist())) > 12

    model.forward = compiled(model.forward)
    assert model.generate(prompts, **options).tolist() == expected.tolist()
    assert 2 <= len(modules) <= 3
