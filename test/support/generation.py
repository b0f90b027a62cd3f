"""examples/generate.py as a module, and a tiny model for it."""

from pathlib import Path
from runpy import run_path
from types import SimpleNamespace

import pytest

from support.architectures import GROUPED
from support.pytorch import torch

transformers = pytest.importorskip("transformers")
pytest.importorskip("iree.turbine")

example = SimpleNamespace(**run_path(str(Path(__file__).parents[2] / "examples/generate.py")))


def tiny_llama(dtype=torch.float32):
    """Its weights are large enough for the likeliest token to depend on those before."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model("llama", **GROUPED, initializer_range=0.2)
    return transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).requires_grad_(False)
