"""How a model is asked for, and the named suite. Nothing here imports PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ridgeline.formats.model_results import BACKEND, COMPILED, EAGER, OURS


@dataclass(frozen=True)
class Model:
    """`source` is a Python file, a timm name, or a transformers model type, hub name or folder.

    `length` counts tokens; with `decode` it is the size of the cache for a step of one token.
    `config` overrides fields of the library's configuration.
    """

    source: str
    batch: int = 1
    length: int = 128
    dtype: str = "float16"
    dynamic: bool = False
    decode: bool = False
    pretrained: bool = False
    config: Mapping[str, Any] = field(default_factory=dict)


_LLAMA_1B = {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
_LLAMA_8B = _LLAMA_1B | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "tie_word_embeddings": False,
}

# The default configurations of `bert`, `gpt2` and `t5` are BERT-base, GPT-2 and T5-small.
SUITE = {
    "bert-base": Model("bert", 32, 256),
    "llama-1b-prefill": Model("llama", 1, 2048, "bfloat16", config=_LLAMA_1B),
    "llama-1b-decode": Model("llama", 1, 2048, "bfloat16", decode=True, config=_LLAMA_1B),
    "gpt2-dynamic": Model("gpt2", 8, 512, dynamic=True),
    "t5-small": Model("t5", 16, 256, "bfloat16"),
    "vit-b16": Model("timm/vit_base_patch16_224", 32),
    "resnet-50": Model("timm/resnet50", 64),
    "mobilenet-v3": Model("timm/mobilenetv3_large_100", 64),
    "convnext-t": Model("timm/convnext_tiny", 64),
    "dlrm": Model(str(Path(__file__).with_name("dlrm.py"))),
}
NAMED = SUITE | {
    "llama-8b-decode": Model("llama", 1, 2048, "bfloat16", decode=True, config=_LLAMA_8B),
}


@dataclass(frozen=True)
class Settings:
    device: str
    target: str
    flags: tuple[str, ...] = ()
    runners: tuple[str, ...] = (EAGER, COMPILED, OURS, BACKEND)
    budget_s: float = 0.3
