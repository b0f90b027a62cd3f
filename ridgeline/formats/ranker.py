"""The ranker file: a NumPy `.npz` archive of plain arrays, so loading it runs no code."""

import json
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.files import atomic_output, read_bytes
from ridgeline.formats.codec import Format
from ridgeline.formats.picks import RENAMED_AFTER_FORMAT_1
from ridgeline.ir.arrays import Array

_LINEAR_IN_FORMAT_2 = (
    *("wave_fill", "is_one_wave", "is_split", "m_fill", "n_fill", "k_fill", "l2_fill"),
    *("a_is_k_major", "b_is_k_major", "a_alignment", "b_alignment", "tile_alignment", "b_piece"),
    *("result_alignment", "epilogue_bytes"),
)


@dataclass(frozen=True)
class Model:
    """What was learnt for the estimator of this `name`: its constants, and networks of `layers`.

    They see the logarithms of `features`, but for the `linear` ones. If it `ranks`, it may overrule
    a family's rules, but only among schedules whose `settings` it has seen, or that have defaults.
    """

    name: str
    constants: Mapping[str, float] = field(default_factory=dict)
    features: tuple[str, ...] = ()
    linear: tuple[str, ...] = ()
    layers: int = 0
    ranks: bool = False
    settings: Mapping[str, tuple[bool | int | str, ...]] | None = None


@dataclass(frozen=True)
class Header:
    """The ranker serves cards of architecture `arch`, and was trained on `device`."""

    arch: str
    device: str
    models: tuple[Model, ...]


class Networks(NamedTuple):
    """Features are held between `low` and `high`, their range in training, and mapped to [-1, 1].

    Each of `weights` and `biases` is one layer of every network, stacked.
    """

    low: Array
    high: Array
    weights: Sequence[Array]
    biases: Sequence[Array]


def _migrate_from_1(data: Any) -> None:
    """A schedule's settings are among the features."""
    renamed = RENAMED_AFTER_FORMAT_1.get(data["kernel"], {})
    data["features"] = [renamed.get(name, name) for name in data["features"]]


def _migrate_from_2(data: Any) -> None:
    """It held one model, of one gemm kernel's plain matrices."""
    model = {"name": data["kernel"], "features": data["features"], "layers": data["layers"]}
    data["models"] = [model | {"linear": _LINEAR_IN_FORMAT_2, "ranks": True}]


HEADER = Format(Header, [_migrate_from_1, _migrate_from_2])


def write_ranker(
    header: Header, networks: Mapping[str, Networks], path: str | os.PathLike[str]
) -> None:
    """`networks` has those of each model with layers, by its name."""
    arrays: dict[str, Any] = {"header": np.array(json.dumps(HEADER.to_data(header)))}
    for prefix, model in _with_prefixes(header):
        low, high, weights, biases = networks[model.name]
        arrays |= {f"{prefix}low": low, f"{prefix}high": high}
        arrays |= {f"{prefix}weights{layer}": each for layer, each in enumerate(weights)}
        arrays |= {f"{prefix}biases{layer}": each for layer, each in enumerate(biases)}
    with atomic_output(path) as draft, draft.open("wb") as file:
        np.savez_compressed(file, **arrays)


def read_arrays(path: str | os.PathLike[str]) -> tuple[Header, dict[str, Networks]]:
    what = f"the ranker {path}"
    try:
        with np.lib.npyio.NpzFile(BytesIO(read_bytes(path, what)), allow_pickle=False) as arrays:

            def networks(prefix: str, layers: int) -> Networks:
                weights, biases = (
                    [arrays[f"{prefix}{kind}{layer}"].astype("f4") for layer in range(layers)]
                    for kind in ("weights", "biases")
                )
                return Networks(arrays[f"{prefix}low"], arrays[f"{prefix}high"], weights, biases)

            header = HEADER.parse(str(arrays["header"]), what)
            return header, {m.name: networks(at, m.layers) for at, m in _with_prefixes(header)}
    except (zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError) as error:
        raise RidgelineError(f"{what} is damaged: {error}") from None


def _with_prefixes(header: Header) -> list[tuple[str, Model]]:
    """Of their arrays' names. The first model's have none, as in the files that held only one."""
    numbered = enumerate(header.models)
    return [(f"{number}." if number else "", model) for number, model in numbered if model.layers]
