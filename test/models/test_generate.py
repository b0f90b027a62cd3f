"""Prefill and decode from one module, against the library's own generation."""

import subprocess
import sys

import pytest

import ridgeline
from support.generation import example, tiny_llama, torch, transformers

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ("What is a GPU?", "Name three colours.", "Write a line about mountains.")


def assert_greedy_tokens(model, prompts, length):
    """One cache serves all the prompts in turn."""
    cache, end = example.empty_cache(model, length), model.generation_config.eos_token_id
    compiled = ridgeline.compile(example.export(model, cache))
    module = ridgeline.load(compiled, parameters=model.state_dict())
    for prompt in prompts:
        expected = model.generate(prompt, max_length=length, do_sample=False)[0, prompt.shape[1] :]
        assert len(expected.unique()) > 3
        actual = list(example.generate(module, cache, prompt, [end]))
        assert actual == expected[expected != end].tolist()


@pytest.mark.sweep
def test_a_tiny_model_gives_eagers_tokens():
    model = tiny_llama()
    assert_greedy_tokens(model, [torch.randint(3, 211, (1, n)) for n in (11, 2)], length=24)


@pytest.mark.sweep
def test_no_function_keeps_a_copy_of_the_weights():
    model = tiny_llama(torch.bfloat16)
    program = example.export(model, example.empty_cache(model, 64))
    report = ridgeline.compile(program, target="h100").report
    assert [
        site.name for site in report.dispatches if site.initializer and "bf16" in site.name
    ] == []


@pytest.mark.sweep
def test_published_weights_give_eagers_tokens():
    """Downloads the model. In bf16 the two likeliest tokens often tie, so it runs in f32."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL)
    model = transformers.AutoModelForCausalLM.from_pretrained(CHAT_MODEL, dtype=torch.float32)
    chats = [[{"role": "user", "content": text}] for text in TEXTS]
    encoded = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    prompts = [torch.tensor([tokens]) for tokens in encoded]
    assert_greedy_tokens(model.requires_grad_(False), prompts, length=80)


@pytest.mark.sweep
def test_the_script_answers_from_the_checkpoint():
    """Downloads the model."""
    command = [sys.executable, example.__file__, TEXTS[0], "--length=50"]
    printed = subprocess.check_output(command, text=True)
    assert "Graphics Processing Unit" in printed
    assert "tokens a second" in printed
