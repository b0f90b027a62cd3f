"""Models from transformers, with their default attention and a plain 2-D mask."""

import inspect
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from ridgeline.bench.models.suite import Model
from ridgeline.bench.models.workloads import Workload, batch_dimension, perturb_vectors
from ridgeline.errors import RidgelineError

_SAMPLES_PER_TOKEN = 320  # Speech encoders make a frame of 20 ms at 16 kHz.


def from_transformers(model: Model) -> Workload:
    network = _network(model)
    if model.decode:
        return _decode_step(network, model)
    inputs = _inputs(network, model)
    dynamic_shapes = None
    if model.dynamic:
        batch = batch_dimension(model)
        longest = getattr(network.config, "max_position_embeddings", None) or 4096
        length = torch.export.Dim.DYNAMIC(max=longest)
        axes = [
            {0: batch} if x.is_floating_point() else {0: batch, 1: length} for x in inputs.values()
        ]
        dynamic_shapes = (tuple(axes),)
    return Workload(Forward(network, tuple(inputs)), tuple(inputs.values()), dynamic_shapes)


class Forward(nn.Module):
    """Takes the inputs called `names` by position, and gives the first output, such as logits."""

    def __init__(self, network: nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.network, self.names = network, names
        self.options = {"use_cache": False} if _takes(network, "use_cache") else {}

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.network(**dict(zip(self.names, inputs, strict=True)), **self.options)[0]


class DecodeStep(nn.Module):
    """One token at `position`, against a static cache that is held as buffers and updated."""

    def __init__(self, network: nn.Module, batch: int, length: int) -> None:
        super().__init__()
        self.network = network
        self.cache = transformers.StaticCache(config=network.config, max_cache_len=length)
        # transformers is renaming this argument.
        self.cache_argument = "cache" if _takes(network, "cache") else "past_key_values"
        # The cache allocates on first use.
        self._run(torch.zeros(batch, 1, dtype=torch.long), None)
        for index, layer in enumerate(self.cache.layers):
            self.register_buffer(f"keys{index}", layer.keys.normal_())
            self.register_buffer(f"values{index}", layer.values.normal_())

    def forward(self, token: Tensor, mask: Tensor, position: Tensor) -> Tensor:
        for index, layer in enumerate(self.cache.layers):
            layer.keys = getattr(self, f"keys{index}")
            layer.values = getattr(self, f"values{index}")
            layer.cumulative_length, layer.device = position.clone(), position.device
        return self._run(token, mask)

    def _run(self, token: Tensor, mask: Tensor | None) -> Tensor:
        cache = {self.cache_argument: self.cache}
        return self.network(input_ids=token, attention_mask=mask, use_cache=True, **cache).logits


def _network(model: Model) -> Any:
    if model.source in transformers.CONFIG_MAPPING and not model.pretrained:
        config = transformers.AutoConfig.for_model(model.source, **model.config)
    else:
        try:
            config = transformers.AutoConfig.from_pretrained(model.source, **model.config)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise RidgelineError(f"cannot find the model {model.source!r}: {cause}") from None
    dtype, maker = getattr(torch, model.dtype), _auto_class(config)
    if model.pretrained:
        return maker.from_pretrained(model.source, config=config, dtype=dtype).eval()
    network = maker.from_config(config, dtype=dtype).eval()
    perturb_vectors(network)
    return network


def _auto_class(config: Any) -> Any:
    """A model that generates text comes with its head. An encoder could too, but is not used so."""
    kind = type(config)
    if kind in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return transformers.AutoModelForSeq2SeqLM
    is_encoder = kind in transformers.MODEL_FOR_MASKED_LM_MAPPING or config.is_encoder_decoder
    if kind in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not is_encoder:
        return transformers.AutoModelForCausalLM
    return transformers.AutoModel


def _inputs(network: Any, model: Model) -> dict[str, Tensor]:
    config, batch = network.config, model.batch

    def tokens() -> Tensor:
        return torch.randint(config.get_text_config().vocab_size, (batch, model.length))

    def signal(*shape: int) -> Tensor:
        return torch.randn(batch, *shape).to(network.dtype)

    match name := network.main_input_name:
        case "input_ids":
            inputs = {name: tokens(), "attention_mask": _padding_mask(batch, model.length)}
        case "pixel_values":
            side = getattr(config, "image_size", 224)
            inputs = {name: signal(config.num_channels, side, side)}
        case "input_features":
            inputs = {name: signal(config.num_mel_bins, 2 * config.max_source_positions)}
        case "input_values":
            inputs = {name: signal(model.length * _SAMPLES_PER_TOKEN)}
        case _:
            raise RidgelineError(f"{model.source} takes {name}; give its inputs in a Python file")
    if config.is_encoder_decoder and _takes(network, "decoder_input_ids"):
        inputs["decoder_input_ids"] = tokens()
    return inputs


def _padding_mask(batch: int, length: int) -> Tensor:
    """The first text is whole, and the others lose up to half of their length."""
    lengths = torch.randint(length // 2 + 1, length + 1, (batch, 1))
    lengths[0] = length
    return (torch.arange(length) < lengths).long()


def _decode_step(network: Any, model: Model) -> Workload:
    if not network.can_generate() or network.config.is_encoder_decoder or model.dynamic:
        raise RidgelineError("a decode step needs a decoder-only model and static sizes")
    token = torch.randint(network.config.vocab_size, (model.batch, 1))
    mask = torch.ones(model.batch, model.length, dtype=torch.long)
    step = DecodeStep(network, model.batch, model.length)
    position = torch.full_like(step.cache.layers[0].cumulative_length, model.length - 1)
    return Workload(step, (token, mask, position))


def _takes(network: nn.Module, argument: str) -> bool:
    return argument in inspect.signature(network.forward).parameters
