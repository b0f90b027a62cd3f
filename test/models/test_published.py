"""Checkpoints as transformers saves them, and real weights on real text."""

import json

import pytest

import ridgeline
from ridgeline.formats.report import Parameter, ValueType
from ridgeline.runtime.checkpoints import Checkpoint
from support.architectures import GROUPED, T5
from support.pytorch import export, torch

transformers = pytest.importorskip("transformers")

from ridgeline.bench.models.transformers import Forward  # noqa: E402

NAMES = ("input_ids", "attention_mask")
TEXTS = [
    "The roofline bounds what a kernel can reach.",
    "Hello!",
    "A compiler that gives a wrong result is worse than a slow one, however fast it is.",
]


def tiny(auto_class, model_type, **config):
    torch.manual_seed(0)
    return auto_class.from_config(transformers.AutoConfig.for_model(model_type, **config)).eval()


@pytest.fixture(scope="module")
def tied():
    """A module under a wrapper's names, its inputs, and its compiled form."""
    network = tiny(transformers.AutoModelForCausalLM, "llama", **GROUPED, tie_word_embeddings=True)
    module, inputs = Forward(network, NAMES), (torch.randint(211, (2, 9)), torch.ones(2, 9).long())
    return module, inputs, ridgeline.compile(export(module, inputs))


@pytest.mark.parametrize("named", ["", "model.safetensors.index.json"])
def test_shards_with_tied_embeddings(tied, tmp_path, named):
    module, inputs, compiled = tied
    module.network.save_pretrained(tmp_path, max_shard_size="60KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    logits = ridgeline.load(compiled, parameters=tmp_path / named).main(*inputs)
    torch.testing.assert_close(logits, module(*inputs).detach())


def test_the_body_alone_serves_a_model_whose_head_is_tied(tied, tmp_path):
    module, inputs, compiled = tied
    module.network.model.save_pretrained(tmp_path)
    logits = ridgeline.load(compiled, parameters=f"{tmp_path}/model.safetensors").main(*inputs)
    torch.testing.assert_close(logits, module(*inputs).detach())


def test_safetensors_own_note_of_a_tie(tied, tmp_path):
    from safetensors.torch import save_model

    module, inputs, compiled = tied
    save_model(module, tmp_path / "all.safetensors")
    logits = ridgeline.load(compiled, parameters=tmp_path / "all.safetensors").main(*inputs)
    torch.testing.assert_close(logits, module(*inputs).detach())


def test_a_tie_is_not_guessed(tied, tmp_path):
    module, _, compiled = tied
    module.network.save_pretrained(tmp_path)
    (tmp_path / "config.json").unlink()
    with pytest.raises(
        ridgeline.RidgelineError, match=r"lm_head\.weight' is missing.*config\.json"
    ):
        ridgeline.load(compiled, parameters=tmp_path)


def test_an_untied_head_does_not_stand_in_for_embeddings():
    names = "shared.weight", "lm_head.weight"
    checkpoint = Checkpoint(
        tensors={name: {"shape": [211, 8]} for name in names},
        aliases={name: name for name in names},
        config={"vocab_size": 211, "tie_word_embeddings": False},
    )
    keys = "shared.weight", "decoder.embed_tokens.weight"
    wanted = [Parameter("", key, ValueType("f32", (211, 8))) for key in keys]
    assert checkpoint.find(wanted, given=names) == {}


def test_a_missing_shard_is_named(tied, tmp_path):
    module, _, compiled = tied
    module.network.save_pretrained(tmp_path, max_shard_size="60KB")
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    (tmp_path / (shard := max(index["weight_map"].values()))).unlink()
    with pytest.raises(ridgeline.RidgelineError, match=f"{shard}: No such file"):
        ridgeline.load(compiled, parameters=tmp_path)


def test_weights_of_another_type_with_as_many_bytes_are_refused(tmp_path):
    from safetensors.torch import save_file

    layer = torch.nn.Linear(4, 4).half()
    compiled = ridgeline.compile(export(layer, [torch.ones(2, 4).half()]))
    save_file(layer.bfloat16().state_dict(), tmp_path / "layer.safetensors")
    with pytest.raises(ridgeline.RidgelineError, match="holds bfloat16"):
        ridgeline.load(compiled, parameters=tmp_path / "layer.safetensors")


@pytest.mark.sweep
def test_embeddings_shared_by_encoder_and_decoder(tmp_path):
    network = tiny(transformers.AutoModelForSeq2SeqLM, "t5", **T5, tie_word_embeddings=False)
    module = Forward(network, ("input_ids", "decoder_input_ids"))
    inputs = torch.randint(211, (2, 2, 9)).unbind()
    network.save_pretrained(tmp_path)
    loaded = ridgeline.load(ridgeline.compile(export(module, inputs)), parameters=tmp_path)
    torch.testing.assert_close(loaded.main(*inputs), module(*inputs).detach())


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("auto_class", "name"),
    [
        ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        ("AutoModel", "google-bert/bert-base-uncased"),
        ("AutoModelForCausalLM", "distilbert/distilgpt2"),
        ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    ],
)
def test_real_weights_on_text_padded_on_either_side(auto_class, name):
    """Downloads the model."""
    from huggingface_hub import hf_hub_download

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    network = getattr(transformers, auto_class).from_pretrained(name, dtype="auto").eval()
    module, weights = Forward(network, NAMES), hf_hub_download(name, "model.safetensors")
    if network.dtype != torch.float32:
        module.float()
        weights = module.state_dict()

    def batch(side):
        encoded = tokenizer(TEXTS, padding=True, padding_side=side, return_tensors="pt")
        return [encoded[key] for key in NAMES]

    loaded = ridgeline.load(ridgeline.compile(export(module, batch("right"))), parameters=weights)
    for inputs in map(batch, ("right", "left")):
        assert not inputs[1].all()
        torch.testing.assert_close(
            loaded.main(*inputs), module(*inputs).detach(), rtol=1e-4, atol=1e-3
        )
