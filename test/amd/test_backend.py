"""The programs of the `torch.compile` back end as GPU code, in the memory that IREE gives them."""

from types import SimpleNamespace

import pytest

import ridgeline
from support.backend import assert_as_eager, compiled
from support.generation import tiny_llama, torch

from ridgeline.torch import backend  # isort: skip


@pytest.fixture
def replayed(stand_in, monkeypatch):
    """Each call's tensors go to the emulator and back, since this PyTorch has no GPU."""
    functions = []

    def load(_options, program, _device):
        module = ridgeline.load(ridgeline.compile(program, target="gfx942"))
        functions.append(module.main)

        def call(arguments, *_):
            tensors = [module.to_device(x.detach().numpy()) for x in arguments]
            module.main(*tensors)
            for ours, theirs in zip(tensors, arguments, strict=True):
                theirs.detach().numpy()[...] = ours.numpy()

        return {"main": SimpleNamespace(call=call)}

    monkeypatch.setattr(backend, "_load", load)
    torch._dynamo.reset()
    with stand_in.configured(chip="gfx942"):
        yield functions


def test_like_scatters_into_zeros_each_get_their_own(replayed):
    def caches(rows, at, weights):
        first = torch.zeros(9, 4).index_copy(0, at, rows)
        return first, torch.zeros(9, 4).index_copy(0, at, weights @ first)

    assert_as_eager(caches, torch.randn(2, 4), torch.tensor([1, 5]), torch.randn(2, 9))


@pytest.mark.sweep
def test_generate_with_a_static_cache_gives_eagers_tokens(replayed):
    model, prompts = tiny_llama().eval(), torch.randint(3, 211, (2, 7))
    mask = torch.ones_like(prompts)
    mask[1, :3] = 0
    options = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(prompts, attention_mask=mask, **options)
    model.forward = compiled(model.forward)
    assert model.generate(prompts, attention_mask=mask, **options).tolist() == expected.tolist()
    assert [function.replayed for function in replayed] == [True, True]
