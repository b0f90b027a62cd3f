"""Attention's problems: TritonBench's shapes, those of common models, and random awkward ones."""

from collections.abc import Iterator
from random import Random
from typing import Any

from ridgeline.measure.operators.operator import Parameters

TENSOR_MASKS = ("padding", "causal_padding", "cache", "random")
MASKS_OF_NO_WHOLE_KEY = ("none", "bias", "random")

_LENGTHS = (128, 197, 257, 512, 1024, 1500, 2048, 3000, 4096, 8192, 16384)
# Each head size, with the heads of a model about 2048 wide.
_HEADS = {64: 32, 80: 24, 96: 24, 128: 16, 256: 8}
_TOKENS = 16384
_TILE_EDGES = (16, 32, 64, 64, 128, 128, 176, 192, 256)
_SHAPES_PER_DYNAMIC_PROGRAM = 6
_LARGE_SHARE = 0.12
# Three tiles of 128 queries for each compute unit of a large GPU.
_LARGE_ROWS = 3 * 128 * 132


def first_unread_key(queries: int) -> int:
    """From here on, a causal kernel with blocks of up to 512 keys has no reason to read any."""
    return -(-(queries + 256) // 512) * 512


def tolerates_nan(problem: Parameters) -> bool:
    """A fused kernel skips what `is_causal` hides, and `masked_fill` replaces a hidden score."""
    if problem["form"] == "sdpa":
        return problem["mask"] == "causal"
    return problem["masking"] == "boolean" and problem["mask"] not in MASKS_OF_NO_WHOLE_KEY


def _shape(batch: int, heads: int, queries: int, keys: int, size: int, **rest: Any) -> Parameters:
    sizes = {"batch": batch, "heads": heads, "queries": queries, "keys": keys, "head_size": size}
    return {**sizes, **rest}


def _lengths_by_head_sizes() -> Iterator[Parameters]:
    """The kinds take turns, so that each meets every length and head size, static and dynamic."""
    for row, length in enumerate(_LENGTHS):
        for column, (size, heads) in enumerate(_HEADS.items()):
            kinds: list[Parameters] = [
                {"precision": "f16"},
                {"mask": "causal"},
                {"mask": "padding", "precision": "f16"},
                {"mask": "causal", "kv_heads": heads // 4},
            ]
            kind = kinds[(row + column) % len(kinds)]
            dynamic = "all" if (row // len(kinds) + column) % 2 else "none"
            yield _shape(_TOKENS // length, heads, length, length, size, dynamic=dynamic, **kind)


ATTENTION = {
    "tritonbench": [_shape(4, 48, 2**power, 2**power, 64) for power in range(7, 15)],
    "models": [
        *_lengths_by_head_sizes(),
        _shape(64, 12, 197, 197, 64, layout="packed", precision="f16"),
        _shape(4, 20, 1500, 1500, 64, layout="blhd", precision="f16"),
        _shape(8, 20, 448, 1500, 64, layout="blhd", precision="f16"),
        _shape(1, 32, 2048, 2048, 128, layout="blhd", kv_heads=8, mask="causal"),
        _shape(4, 32, 2048, 2048, 128, layout="blhd", kv_heads=8, mask="causal_padding"),
    ],
    "long": [
        _shape(1, 4, 2**17, 2**17, 128, kv_heads=1, mask="causal"),
        _shape(1, 4, 2**17, 2**17, 64, precision="f16", dynamic="all"),
    ],
}
DECODE = {
    "tritonbench": [
        _shape(batch, 5, queries, 32768, 128, kv_heads=1, layout="blhd", mask="cache", span=filled)
        for queries in (1, 4)
        for batch in (16, 32, 64, 128)
        for filled in (1024, 2048, 4096, 8190, 32760)
    ],
    "small": [
        _shape(1, 32, 1, 512, 128, kv_heads=8),
        _shape(1, 12, 1, 1024, 64, precision="f16", dynamic="keys"),
        _shape(1, 32, 1, 8192, 128, kv_heads=8, mask="cache", span=1000),
        _shape(1, 32, 1, 4096, 128, kv_heads=8),
        _shape(4, 32, 1, 3001, 64, kv_heads=8, dynamic="all"),
    ],
    # Each reads 64 MiB of its cache or more.
    "large": [
        _shape(1, 32, 1, 4096, 128),
        _shape(1, 8, 1, 131072, 128, kv_heads=1),
        _shape(4, 28, 1, 8192, 128, kv_heads=4, dynamic="keys"),
        _shape(64, 32, 1, 512, 64, kv_heads=8),
        _shape(16, 20, 1, 1500, 64, precision="f16"),
        _shape(1, 32, 1, 32768, 128, kv_heads=8, dynamic="keys"),
        _shape(8, 64, 1, 4096, 128, kv_heads=8, layout="blhd"),
        _shape(8, 16, 1, 4096, 256, kv_heads=8),
        _shape(32, 32, 1, 8192, 128, kv_heads=2, dynamic="all"),
        _shape(16, 32, 1, 2047, 96, precision="f16"),
        _shape(1, 32, 1, 131072, 128, kv_heads=8),
        _shape(64, 32, 1, 2048, 128, kv_heads=8),
        _shape(32, 32, 1, 4096, 128, kv_heads=8, mask="padding", dynamic="all"),
        _shape(8, 32, 4, 8192, 128, kv_heads=8, mask="cache"),
        _shape(16, 32, 1, 8192, 128, kv_heads=8, mask="cache", span=2500),
        _shape(1, 32, 2, 131072, 128, kv_heads=8, mask="cache", span=40000),
    ],
}


def random_problems(random: Random, *, decode: bool, large: bool) -> Iterator[Parameters]:
    """Each dynamic program serves several in a row. With `large`, some of them fill a GPU."""
    while True:
        program = _random_program(random, decode)
        dynamic = program["dynamic"]
        fixed: dict[str, int] = {}
        for _ in range(1 if dynamic == "none" else _SHAPES_PER_DYNAMIC_PROGRAM):
            is_large = large and random.random() < _LARGE_SHARE
            problem = program | _random_sizes(random, program["heads"], decode, is_large) | fixed
            kept = {"keys": ("batch", "queries"), "lengths": ("batch",)}.get(dynamic, ())
            fixed = {name: problem[name] for name in kept}
            if program["layout"] == "packed":
                problem["keys"] = problem["queries"]
            yield problem | _random_data(random, problem)


def _random_program(random: Random, decode: bool) -> dict[str, Any]:
    def head_size() -> int:
        return random.choice(
            [64, 128, random.choice(list(_HEADS)), *[8 * random.randint(1, 32)] * 2]
        )

    masks = ["none", "causal", "padding", "causal_padding", "cache", "window", "bias", "random"]
    weights = [3, 1, 2, 2, 6, 1, 1, 1] if decode else [3, 5, 2, 4, 1, 2, 1, 1]
    [mask] = random.choices(masks, weights)
    maskings = ["boolean", "infinite", "minimum"] if mask in TENSOR_MASKS else ["boolean"]
    kv_heads = random.choice([1, 1, 2, 3])
    dynamic = ["keys", "keys", "lengths", "all"] if decode else ["lengths", "all", "all", "all"]
    return {
        "heads": kv_heads * random.choice([1, 2, 4, 7, 8, 16] if decode else [1, 1, 1, 2, 3, 4]),
        "kv_heads": kv_heads,
        "head_size": head_size(),
        "value_size": random.choice([0, 0, 0, head_size()]),
        "precision": random.choices(["f16", "bf16", "f32"], [8, 8, 1])[0],
        "mask": mask,
        "masking": random.choice(maskings),
        "span": random.choice([1, 7, 64, 100, 256]) if mask == "window" else 0,
        "layout": random.choice(["bhld", "blhd"] * 2 + ["packed"] * (not decode)),
        "form": random.choices(["sdpa", "eager", "softcap"], [6, 2, 1])[0],
        "dynamic": random.choice([*dynamic, *["none"] * 3]),
    }


def _random_sizes(random: Random, heads: int, decode: bool, is_large: bool) -> dict[str, int]:
    def length() -> int:
        if is_large:
            return random.choice([1024, 2048, *[random.randint(700, 3000)] * 2])
        edge = random.choice(_TILE_EDGES) + random.randint(-1, 1)
        return random.choice(
            [1, edge, edge, edge, edge, random.randint(2, 40), random.randint(2, 300)]
        )

    batch = random.choice([1, 1, 2, 3])
    if decode:
        keys = (
            random.randint(4000, 40000)
            if is_large
            else random.choice([length(), length(), 3 * length()])
        )
        return {
            "batch": batch,
            "queries": random.choice([1, 1, random.randint(2, 8)]),
            "keys": keys,
        }
    queries = length()
    batch = min(-(-_LARGE_ROWS // (heads * queries)), 16) if is_large else batch
    return {"batch": batch, "queries": queries, "keys": random.choice([queries, length()])}


def _random_data(random: Random, problem: dict[str, Any]) -> dict[str, int | str]:
    """What may change between the problems of one program."""
    mask, kinds = problem["mask"], ["normal", "normal"]
    # The minimum of f16 is no match for large scores.
    if (problem["precision"], problem["masking"]) != ("f16", "minimum"):
        kinds.append("large")
    if mask not in MASKS_OF_NO_WHOLE_KEY:
        kinds.append("garbage")
    is_sdpa = problem["form"] == "sdpa"
    # SDPA's NaN need keys that come after the last query, and a fused kernel to skip them.
    skips_keys = problem["layout"] != "packed" and problem["precision"] != "f32"
    if tolerates_nan(problem) and (skips_keys or not is_sdpa):
        kinds.append("nan")
    data = random.choice(kinds)
    if data == "nan" and is_sdpa:
        return {"data": data, "keys": first_unread_key(problem["queries"]) + random.randint(1, 300)}
    if mask == "cache":
        return {"data": data, "span": random.randint(1, problem["keys"])}
    return {"data": data}
