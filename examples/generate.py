"""Streams a published chat model's answers, from its checkpoint, and prints tokens a second.

Needs: pip install 'ridgeline[models]'
"""

import argparse
import inspect
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from iree.turbine import aot
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer, StaticCache, TextStreamer

import ridgeline
from ridgeline.runtime import Module


def last_logits(model: nn.Module, tokens: Tensor, cache: StaticCache) -> Tensor:
    # transformers is renaming this argument.
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    return model(tokens, use_cache=True, logits_to_keep=1, **{name: cache}).logits[0, -1]


def step(model: nn.Module, tokens: Tensor, position: Tensor, tensors: list[Tensor]) -> Tensor:
    """The keys and values of `tokens` go into the cache's `tensors`, from `position` on."""
    cache = StaticCache(model.config, max_cache_len=tensors[0].shape[2])
    for layer, keys, values in zip(cache.layers, tensors[::2], tensors[1::2], strict=True):
        layer.lazy_initialization(keys, values)
        layer.keys, layer.values, layer.cumulative_length = keys, values, position.clone()
    return last_logits(model, tokens, cache)


def empty_cache(model: nn.Module, length: int) -> list[Tensor]:
    cache = StaticCache(model.config, max_cache_len=length)
    if any(cache.is_sliding):
        raise SystemExit("this example keeps no cache for a model with sliding windows")
    last_logits(model, torch.zeros(1, 1, dtype=torch.long), cache)  # It allocates on first use.
    return [torch.zeros_like(x) for layer in cache.layers for x in (layer.keys, layer.values)]


def export(model: nn.Module, cache: list[Tensor]) -> str:
    """`prefill` takes a whole prompt and `decode` one token. They share the module's weights."""
    aot.externalize_module_parameters(model)
    programs, length = aot.FxProgramsBuilder(model), torch.export.Dim("n", max=cache[0].shape[2])
    for name, count, axes in (("prefill", 2, {1: length}), ("decode", 1, None)):
        inputs = torch.zeros(1, count, dtype=torch.long), torch.tensor(0), cache
        shapes = axes, None, [None] * len(cache)
        programs.export_program(step, name=name, args=inputs, dynamic_shapes=shapes, strict=False)
    return str(aot.export(programs, import_symbolic_shape_expressions=True).mlir_module)


def generate(module: Module, cache: list[Tensor], prompt: Tensor, ends: list[int]) -> Iterator[int]:
    """The likeliest tokens, up to one of the `ends` or the end of the cache."""
    device = cache[0].device
    logits = module.prefill(prompt.to(device), torch.tensor(0, device=device), *cache)
    for position in range(prompt.shape[1], cache[0].shape[2]):
        token = logits.argmax().view(1, 1)
        if (number := token.item()) in ends:
            return
        yield number
        logits = module.decode(token, torch.tensor(position, device=device), *cache)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="+", metavar="PROMPT")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or folder")
    parser.add_argument("--length", type=int, default=512, help="tokens in a prompt and its answer")
    options = parser.parse_args()
    if not Path(folder := options.model).is_dir():
        folder = snapshot_download(folder, allow_patterns=["*.json", "*.jinja", "*.safetensors"])
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="auto")
    ends = torch.tensor(model.generation_config.eos_token_id).view(-1).tolist()

    target, cache = ridgeline.local_target(), empty_cache(model, options.length)
    compiled = ridgeline.compile(export(model, cache), target=target)
    module = ridgeline.load(compiled, parameters=folder)
    cache = [tensor.to("cpu" if target == "cpu" else "cuda") for tensor in cache]
    for text in options.prompts:
        chat = [{"role": "user", "content": text}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        streamer, count, start = TextStreamer(tokenizer), 0, time.perf_counter()
        for token in generate(module, cache, torch.tensor([prompt]), ends):
            streamer.put(torch.tensor([token]))
            count += 1
        streamer.end()
        print(f"[{count / (time.perf_counter() - start):.1f} tokens a second on {target}]")


if __name__ == "__main__":
    main()
