"""Random programs of each kind, and the sizes at which to run them."""

import math
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import TypeAlias

from ridgeline.measure.operators.operator import Parameters

_Sizes: TypeAlias = dict[str, int]
_Drawn: TypeAlias = tuple[str, Parameters, Sequence[Parameters]]

# Hidden and feed-forward widths, from DistilBERT's size to Llama 70B's.
_TRANSFORMERS = (
    *((384, 1536), (512, 2048), (768, 3072), (1024, 4096), (1280, 5120), (1600, 6400)),
    *((2048, 5632), (2560, 10240), (3072, 8192), (3584, 18944), (4096, 11008), (4096, 14336)),
    *((5120, 13824), (8192, 28672)),
)
_VOCABULARIES = (30528, 32000)
_RECOMMENDER_WIDTHS = (16, 64, 128, 256, 480, 512, 1024, 1536, 2048, 3456)
_HALVES = ("f16", "bf16")
_FLOATS = (*_HALVES, "f32")
_LAYER_EPILOGUES = ("bias", "bias_relu", "norm_residual_relu")
_ONCE: Sequence[Parameters] = ({},)


def gemm_promises(layout: str) -> Mapping[str, range]:
    step = 8 if layout[0] == "n" else 1
    return {
        "b": range(1, 2**12),
        "m": range(step, 2**16, step),
        "n": range(8, 2**15 + 1, 8),
        "k": range(8, 2**20, 8),
    }


def any_gemm(random: Random) -> _Drawn:
    return _of_any_size("gemm", _plain(random), "tn")


def any_addmm(random: Random) -> _Drawn:
    return _of_any_size("addmm", _plain(random), "tt", precision="bf16")


def any_bmm(random: Random) -> _Drawn:
    return _of_any_size("bmm", _batched(random), "tt")


def any_fused_gemm(random: Random) -> _Drawn:
    return _of_any_size("gemm", _plain(random), "nt", precision="bf16", epilogue="bias_gelu")


def any_f32_gemm(random: Random) -> _Drawn:
    sizes = _plain(random)
    return _of_any_size("gemm", sizes | {"m": min(sizes["m"], 2048)}, "tn", precision="f32")


def linear_layer(random: Random) -> _Drawn:
    layer = random.choice([_transformer, _transformer, _diode])(random) | _gemm_options(random)
    return "gemm", {**layer, "dynamic": "m"}, [{"m": _rows(random, 4, 8192)} for _ in range(5)]


def feed_forward(random: Random) -> _Drawn:
    """Of many tokens or pixels, where the epilogue can take as long as the product."""
    hidden = 32 * _log_uniform(random, 2, 40)
    n, k, epilogue = random.choice(
        [(4 * hidden, hidden, "exported_gelu")] * 2
        + [(hidden, 4 * hidden, "residual"), (hidden, hidden, random.choice(["bias", "residual"]))]
    )
    layer: Parameters = {
        "n": n,
        "k": k,
        "epilogue": epilogue,
        "layout": random.choice(["tn", "tt"]),
    }
    rows = [{"m": _rows(random, 2**19, 2**25) // hidden} for _ in range(5)]
    if random.random() < 0.4:
        return "gemm", layer, rows[:1]
    return "gemm", {**layer, "dynamic": "m"}, rows


def static_gemm(random: Random) -> _Drawn:
    if random.random() < 0.15:
        return "bmm", {**_batched(random), "layout": random.choice(["tn", "tt"])}, _ONCE
    options = _gemm_options(random)
    if random.random() < 0.2:
        options = {"precision": random.choice(["fp8", "i8", "tf32", "f32"])}
    return "gemm", {**_plain(random), **options}, _ONCE


def small_batch(random: Random) -> _Drawn:
    """About one wave of tiles, where the choice of a tile matters most."""
    layer = _transformer(random) | {"m": _rows(random, 8, 1024)}
    epilogue = random.choice(["none", "none", "bias", "residual"])
    return "gemm", {**layer, "precision": random.choice(_HALVES), "epilogue": epilogue}, _ONCE


def odd_gemm(random: Random) -> _Drawn:
    """Its rows do not start on 4 bytes."""
    layer = random.choice([_transformer, _diode, _diode, _weight_gradient])(random)
    odd: Parameters = {"n": layer["n"], "k": layer["k"] | 1, **_gemm_options(random)}
    return "gemm", {**odd, "dynamic": "m"}, [{"m": _rows(random, 4, 8192)} for _ in range(5)]


def few_rows(random: Random) -> _Drawn:
    options = {"precision": "bf16", "epilogue": random.choice(["none", "residual"])}
    m = random.choice([1, 1, 1, 2, 4, 8, 8, 12, 16])
    return "gemm", {**_transformer(random), "m": m, **options}, _ONCE


def quantised(random: Random) -> _Drawn:
    sizes = _rounded(_transformer(random), n=16, k=128) | {"m": _rows(random, 1, 128)}
    formats: Sequence[Parameters] = (
        {"weights": "i8", "scales": "channel"},
        {"weights": "i4_in_i32", "zeros": "float"},
        {"weights": random.choice(["i8", "fp8", "i4"])},
    )
    return "quantised_gemm", {**sizes, **random.choice(formats)}, _ONCE


def convolution(random: Random) -> _Drawn:
    size = random.choice([7, 8, 14, 16, 20, 28, 32, 40, 56, 64, 112])
    channels, filters = (
        _channels(random, random.choice([1200, 3600, 3600]) / size) for _ in range(2)
    )
    kernel, stride = random.choice([(3, 1), (3, 1), (1, 1)] * 3 + [(3, 2), (3, 2), (1, 2), (2, 2)])
    if random.random() < 0.15:
        size, channels = random.choice([128, 192, 224, 256]), random.choice([3, 3, 4, 8])
        filters = random.choice([16, 24, 32, 64, 96])
        kernel, stride = random.choice([(3, 2), (7, 2), (4, 4), (3, 1)])
    layer: Parameters = {
        **{"channels": channels, "filters": filters, "size": size, "kernel": kernel},
        **{"stride": stride, "padding": "0" if kernel == stride else "half"},
        "epilogue": random.choice(_LAYER_EPILOGUES),
    }
    if (kernel, stride) == (1, 1):
        layer = {**layer, "filters": max(int(filters * random.choice([0.25, 1, 4])) // 8, 1) * 8}
    return _batches("conv", layer, random)


def few_channels(random: Random) -> _Drawn:
    """A stem, or a layer of small groups, which a gemm and a window both take."""
    layer: Parameters = {"epilogue": random.choice(_LAYER_EPILOGUES), "kernel": 3}
    if random.random() < 0.5:
        filters, layout = random.choice([8, 16, 24, 32, 48, 64]), random.choice(["nhwc", "nchw"])
        layer = {**layer, "channels": random.choice([1, 3, 3, 3]), "filters": filters}
        size, stride = random.choice([96, 160, 224, 256]), random.choice([1, 2, 2, 2])
        return _batches("conv", {**layer, "size": size, "stride": stride, "layout": layout}, random)
    size, width = random.choice([7, 14, 20, 28, 40, 56, 80]), random.choice([2, 4, 4, 8, 8])
    channels = max(_channels(random, 7000 / size), 2 * width)
    layer = {**layer, "channels": channels, "filters": channels, "groups": channels // width}
    return _batches("conv", {**layer, "size": size, "stride": random.choice([1, 1, 2])}, random)


def pointwise(random: Random) -> _Drawn:
    """Into or out of an inverted residual block: many pixels, and few channels."""
    size = random.choice([7, 14, 20, 28, 28, 40, 56, 56, 80, 112])
    narrow = 8 * math.ceil(150 / size * 2 ** random.uniform(-1, 1))
    channels, filters = random.sample([narrow, narrow * random.randint(2, 6)], 2)
    layer: Parameters = {"channels": channels, "filters": filters, "size": size, "kernel": 1}
    epilogue = random.choice(_LAYER_EPILOGUES)
    return _batches("conv", {**layer, "padding": "0", "epilogue": epilogue}, random)


def window(random: Random) -> _Drawn:
    size = random.choice([7, 10, 14, 20, 28, 36, 56, 80, 112])
    layer: Parameters = {"channels": _channels(random, 5000 / size), "size": size}
    if random.random() < 0.7:
        kernel, stride = random.choice([(3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (7, 1)])
        layer = {**layer, "epilogue": random.choice(_LAYER_EPILOGUES)}
        return _batches("depthwise", {**layer, "kernel": kernel, "stride": stride}, random)
    kernel, stride = random.choice([(2, 2), (3, 2), (3, 1)])
    kind = random.choice(["max", "max", "average"])
    layer = {**layer, "kernel": kernel, "stride": stride, "kind": kind}
    return _batches("pool", {**layer, "padding": "0" if kind == "max" else "half"}, random)


def attention(random: Random) -> _Drawn:
    def sizes() -> Parameters:
        length = _rows(random, 64, random.choice([1024, 6000]))
        keys = length if mask == "causal" or random.random() < 0.8 else _rows(random, 64, 4096)
        return {
            "batch": max(_rows(random, 512, 20000) // length, 1),
            "queries": length,
            "keys": keys,
        }

    mask = random.choice(["none", "none", "causal", "causal", "causal", "padding", "bias"])
    layer = {**_heads(random), "mask": mask, "layout": random.choice(["bhld", "blhd"])}
    if random.random() < 0.5:
        return "attention", {**layer, **sizes()}, _ONCE
    return "attention", {**layer, "dynamic": "all"}, [sizes() for _ in range(14)]


def decode(random: Random) -> _Drawn:
    def sizes() -> Parameters:
        return {"batch": _rows(random, 1, 48), "keys": _rows(random, 256, 32768)}

    layer = {**_heads(random), "mask": random.choice(["none", "none", "cache"]), "queries": 1}
    if random.random() < 0.6:
        return "decode_attention", {**layer, **sizes()}, _ONCE
    return "decode_attention", {**layer, "dynamic": "all"}, [sizes() for _ in range(10)]


def elementwise(random: Random) -> _Drawn:
    precision = random.choice(_FLOATS)
    if random.random() < 0.4:
        name = random.choice(["vector_add", "cast", "gelu", "gelu", "dropout"])
        options = {"precision": precision, **({"to": "f32"} if name == "cast" else {})}
        lengths = [{"n": math.prod(_matrix(random).values())} for _ in range(4)]
        if random.random() < 0.7:
            return name, options, lengths[:1]
        return name, {**options, "dynamic": "all"}, lengths
    names = ["broadcast_add", "broadcast_add", "transpose", "transpose", "transpose"]
    name = random.choice([*names, "slice", "concat", "embedding"])
    return _by_rows(name, {"precision": random.choice([*_FLOATS, precision, "i8"])}, random)


def reduction(random: Random) -> _Drawn:
    names = ["layer_norm"] * 4 + ["rms_norm", "softmax", "sum"] * 2 + ["argmax", "matvec"]
    name, options = random.choice(names), {"precision": random.choice(_FLOATS)}
    if name in ("sum", "argmax", "matvec"):
        options["over"] = random.choice("nnm")
    if name == "sum" and random.random() < 0.3:
        pixels = random.choice([7, 14, 28, 56]) ** 2
        sizes = {"b": _rows(random, 1, 128), "m": pixels, "n": _channels(random, 300)}
        return name, {**options, **sizes, "over": "m"}, _ONCE
    return _by_rows(name, options, random)


def scan(random: Random) -> _Drawn:
    options = {"precision": random.choice(["f32", "bf16", "i64"]), "over": random.choice("nnnm")}
    return _by_rows("scan", options, random, longest=2**22)


def sort(random: Random) -> _Drawn:
    options = {"precision": random.choice(["f32", "f32", "bf16", "i32"])}
    name, kept = random.choice([("sort", {}), ("topk", {"k": _rows(random, 2, 512)})])
    return _by_rows(name, {**options, **kept}, random, longest=2**20, most=2**23)


def scatter(random: Random) -> _Drawn:
    n, updates = _rows(random, 1, 1024), _rows(random, 64, 2**18)
    options = {"combine": random.choice(["sum", "sum", "amax", "copy"]), "precision": "f32"}
    return "scatter", {**options, "n": n, "u": updates, "m": _rows(random, 256, 2**18)}, _ONCE


def bag(random: Random) -> _Drawn:
    table: Parameters = {"r": 2**17, "n": random.choice([16, 32, 64, 96, 128, 256])}
    options = {"mode": random.choice(["sum", "mean", "weighted"]), "dynamic": "bk"}
    bags = [{"b": _rows(random, 64, 2**15), "k": _rows(random, 2, 80)} for _ in range(8)]
    return "jagged_bag", {**table, **options}, bags


def reorder(random: Random) -> _Drawn:
    def batch() -> Parameters:
        ads, length = _rows(random, 1, 100), _rows(random, 2, 300)
        requests = max(_rows(random, 2**13, 2**23) // (20 * ads * length), 1)
        return {"b": requests, "a": ads, "length": length}

    if random.random() < 0.3:
        lengths = [{"n": _rows(random, 2**8, 2**24)} for _ in range(4)]
        return "cumsum", {"precision": random.choice(["i32", "i64"])}, lengths
    options = {"precision": random.choice(["i64", "i32"])}
    options["mode"] = random.choice(["plain", "broadcast"])
    return "reorder", options, [batch() for _ in range(4)]


def _of_any_size(name: str, sizes: _Sizes, layout: str, **options: str) -> _Drawn:
    steps = {letter: gemm_promises(layout)[letter].step for letter in sizes}
    return name, {"layout": layout, "dynamic": "all", **options}, [_rounded(sizes, **steps)]


def _gemm_options(random: Random) -> dict[str, str]:
    return {
        "precision": random.choice(_HALVES),
        "layout": random.choice(["tn", "tn", "tt"]),
        "epilogue": random.choice(["none", "bias", "bias_gelu", "exported_gelu", "residual"]),
    }


def _batches(name: str, layer: Parameters, random: Random) -> _Drawn:
    if random.random() < 0.35:
        return name, layer, [{"batch": random.choice([1, 8, 32, 64, 128])}]
    ranges = (1, 2), (3, 12), (16, 40), (40, 80), (80, 200)
    return name, {**layer, "dynamic": "batch"}, [{"batch": _rows(random, *r)} for r in ranges]


def _by_rows(
    name: str, options: Parameters, random: Random, longest: int = 2**16, most: int = 2**26
) -> _Drawn:
    sizes = _matrix(random, longest, most)
    if random.random() < 0.75:
        return name, {**options, **sizes}, _ONCE
    rows = [{"m": max(_rows(random, 2**12, most) // sizes["n"], 1)} for _ in range(4)]
    return name, {**options, **sizes, "dynamic": "m"}, rows


def _matrix(random: Random, longest: int = 2**16, most: int = 2**26) -> _Sizes:
    n = _log_uniform(random, *random.choice([(8, longest), (64, 8192)]))
    n = random.choice([n, -(-n // 8) * 8, -(-n // 32) * 32, 1 << round(math.log2(n))])
    return {"m": max(_rows(random, 2**12, most) // n, 1), "n": n}


def _channels(random: Random, typical: float) -> int:
    multiple = random.choice([8, 32, 32, 64])
    return math.ceil(typical * 2 ** random.uniform(-1.7, 1.3) / multiple) * multiple


def _heads(random: Random) -> Parameters:
    heads, group = random.choice([8, 12, 16, 20, 24, 32]), random.choice([1, 1, 4])
    size = random.choice([64, 64, 64, 128, 128, 128, 32, 80, 96, 256])
    return {"heads": heads, "kv_heads": heads // group, "head_size": size}


def _rounded(sizes: _Sizes, **multiples: int) -> _Sizes:
    return sizes | {name: -(-sizes[name] // step) * step for name, step in multiples.items()}


def _log_uniform(random: Random, low: int, high: int) -> int:
    return round(math.exp(random.uniform(math.log(low), math.log(high))))


def _rows(random: Random, low: int, high: int) -> int:
    """Batches are often powers of two."""
    rows = _log_uniform(random, low, high)
    return rows if random.random() < 0.4 else 1 << round(math.log2(rows))


def _plain(random: Random) -> _Sizes:
    sources: list[Callable[[Random], _Sizes]]
    sources = [_diode, _transformer, _near_square, _recommender, _weight_gradient]
    return random.choices(sources, [3, 4, 2, 1, 1])[0](random)


def _batched(random: Random) -> _Sizes:
    """Attention's scores or values, for a whole sequence or for a few new tokens; or any."""
    if random.random() < 0.5:
        return {"b": _rows(random, 2, 512), **_diode(random)}
    heads = random.choice([8, 12, 16, 32]) * _rows(random, 1, 64)
    length, width = _rows(random, 32, 2048), random.choice([32, 64, 64, 80, 128])
    n, k = random.choice([(length, width), (width, length)])
    return {"b": heads, "m": random.choice([length, length, length, 1, 8]), "n": n, "k": k}


def _diode(random: Random) -> _Sizes:
    """The log-normal distributions that Diode fitted to the gemms of real models."""
    laws = {"m": (6.57, 2.56), "n": (5.91, 1.67), "k": (6.20, 2.16)}
    sizes = {letter: math.ceil(random.lognormvariate(*law)) for letter, law in laws.items()}
    multiple = random.choice([8, 64])
    return _rounded(sizes, n=multiple, k=multiple)


def _transformer(random: Random) -> _Sizes:
    hidden, wide = random.choice(_TRANSFORMERS)
    shards = random.choice([1, 1, 1, 2, 8])
    layers = [(hidden, hidden), (3 * hidden, hidden), (wide, hidden), (hidden, wide)] * 2
    n, k = random.choice([*layers, (random.choice(_VOCABULARIES), hidden)])
    n, k = (n // shards, k) if n >= k else (n, k // shards)
    return {"m": _rows(random, 1, 16384), "n": n, "k": k}


def _recommender(random: Random) -> _Sizes:
    n, k = random.choices(_RECOMMENDER_WIDTHS, k=2)
    return {"m": _rows(random, 128, 50000), "n": n, "k": k}


def _near_square(random: Random) -> _Sizes:
    side, multiple = random.uniform(128, 4500), random.choice([8, 128, 128])
    return {x: math.ceil(side * random.uniform(0.8, 1.25) / multiple) * multiple for x in "mnk"}


def _weight_gradient(random: Random) -> _Sizes:
    """A small result and a long sum."""
    m, n = (_rows(random, 8, 1024) for _ in range(2))
    return {"m": m, "n": n, "k": _rows(random, 2048, 100000)}
