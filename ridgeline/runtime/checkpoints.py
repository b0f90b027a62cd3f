"""Safetensors checkpoints as they are published: in shards, and under another class's names."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ridgeline.errors import RidgelineError
from ridgeline.files import read_bytes
from ridgeline.formats.codec import parse_json
from ridgeline.formats.report import Parameter

_INDEX_SUFFIX = ".index.json"
_HEAD = "lm_head."
_FLOATS = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}


def checkpoint_files(path: Path) -> list[Path]:
    """`path` itself, the shards that it is the index of, or the checkpoint in that folder."""
    if path.is_dir():
        found = [*path.glob(f"*.safetensors{_INDEX_SUFFIX}")] or [*path.glob("*.safetensors")]
        if len(found) != 1:
            names = ", ".join(sorted(file.name for file in found)) or "no .safetensors file"
            raise RidgelineError(f"{path} holds {names}; name the file to read parameters from")
        path = found[0]
    if not path.name.endswith(_INDEX_SUFFIX):
        return [path]
    match parse_json(read_bytes(path), str(path)):
        case {"weight_map": dict(shards)}:
            return [path.parent / str(shard) for shard in dict.fromkeys(shards.values())]
    raise RidgelineError(f"{path} is not the index of a checkpoint: it has no weight_map")


@dataclass
class Checkpoint:
    """The headers of one scope's files. `config` is the config.json beside them, if any."""

    tensors: dict[str, Any] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)

    def add(self, path: Path) -> None:
        """IREE has read the file, so its header is sound."""
        with path.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        # `safetensors.torch.save_model` notes each name that it left out, with the one it kept.
        notes = header.pop("__metadata__", None) or {}
        self.tensors |= header
        self.aliases |= {name: kept for name, kept in notes.items() if kept in header}
        self.aliases |= {_modern(name): name for name in header}
        if (beside := path.with_name("config.json")).exists():
            match parse_json(read_bytes(beside), str(beside)):
                case {"text_config": dict(text)} as config:
                    self.config = text | config
                case dict(config):
                    self.config = config

    def element(self, name: str) -> str:
        """NumPy's name for a tensor's floating-point type, or empty."""
        return _FLOATS.get(self.tensors[name]["dtype"], "") if name in self.tensors else ""

    def find(self, wanted: Sequence[Parameter], given: Collection[str]) -> dict[str, str]:
        """The stored name of each parameter that is here, but not `given` under its own name."""
        missing = [parameter for parameter in wanted if parameter.key not in given]
        if not missing:
            return {}
        theirs, ours = self._prefixes([parameter.key for parameter in wanted])
        keys = (parameter.key for parameter in wanted if parameter.key.startswith(theirs))
        renamed = {key: ours + key.removeprefix(theirs) for key in keys}
        found = {key: self.aliases[name] for key, name in renamed.items() if name in self.aliases}
        read = set(found.values())
        for parameter in missing:
            if parameter.key not in found and (tied := self._tied_to(parameter, read)):
                found[parameter.key] = tied
        return {key: name for key, name in found.items() if key not in given}

    def _prefixes(self, wanted: Sequence[str]) -> tuple[str, str]:
        """What to take off the wanted names, and to put in its place, so that most are found.

        A wrapper adds its own name, and a model with a head adds that of its body.
        """
        heads: dict[str, list[str]] = {}
        for name in self.aliases:
            for head, tail in _splits(name):
                heads.setdefault(tail, []).append(head)
        votes = Counter(
            (theirs, ours)
            for name in wanted
            for theirs, tail in _splits(name)
            for ours in heads.get(tail, ())
            # A pair that ends alike only repeats a shorter one.
            if not (theirs and ours) or theirs.split(".")[-2] != ours.split(".")[-2]
        )
        (best, count), (rival, runner_up) = [*votes.most_common(2), *[(("", ""), 0)] * 2][:2]
        if count * 2 <= len(wanted) or count == votes["", ""]:
            return "", ""
        if count == runner_up:
            raise RidgelineError(
                f"the checkpoint has the parameters under both {best[1]!r} and {rival[1]!r}"
            )
        return best

    def _tied_to(self, parameter: Parameter, read: Collection[str]) -> str | None:
        """transformers stores shared embeddings once, under one of their names."""
        shape = list(parameter.type.shape or ())
        alike = [name for name, tensor in self.tensors.items() if tensor["shape"] == shape]
        is_tied = self.config.get("tie_word_embeddings", True)
        # An untied head has weights of its own, which a model without its head leaves unread.
        unread = [name for name in alike if name not in read and (is_tied or _HEAD not in name)]
        if not self.config and len(alike) == 1 and len(shape) == 2:
            raise RidgelineError(
                f"the parameter {parameter.key!r} is missing. If it is tied to {alike[0]!r}, "
                "put the model's config.json beside the checkpoint"
            )
        candidates = unread or (alike if is_tied else [])
        is_embedding = shape[:1] == [self.config.get("vocab_size")]
        return candidates[0] if len(candidates) == 1 and is_embedding else None


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """A layer's number is never part of a prefix."""
    for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
        if any(part.isdecimal() for part in name[:start].split(".")):
            return
        yield name[:start], name[start:]


def _modern(name: str) -> str:
    """The first BERT checkpoints keep TensorFlow's names for a norm's weights."""
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace(
        "LayerNorm.beta", "LayerNorm.bias"
    )
