"""The layers of well-known networks, and random awkward problems."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random
from typing import Any

from ridgeline.measure.operators.operator import Parameters

_BATCHES = (1, 64)
_SHAPES_PER_DYNAMIC_PROGRAM = 10


def _conv(channels: int, filters: int, size: int, kernel: int, **rest: int | str) -> Parameters:
    return {"channels": channels, "filters": filters, "size": size, "kernel": kernel, **rest}


def _window(channels: int, size: int, kernel: int, stride: int, **rest: int | str) -> Parameters:
    return {"channels": channels, "size": size, "kernel": kernel, "stride": stride, **rest}


def _sets(**networks: Sequence[Parameters]) -> Mapping[str, Sequence[Parameters]]:
    """Each network's layers at each batch size, after all of them together."""
    sets = {
        name: [{"batch": batch, **layer} for batch in _BATCHES for layer in layers]
        for name, layers in networks.items()
    }
    return {"models": [case for cases in sets.values() for case in cases], **sets}


CONV = _sets(
    resnet50=[
        _conv(3, 64, 224, 7, stride=2),
        _conv(64, 64, 56, 3),
        _conv(64, 256, 56, 1),
        _conv(128, 128, 56, 3, stride=2),
        _conv(256, 256, 14, 3),
        _conv(1024, 2048, 14, 1, stride=2),
        _conv(512, 512, 7, 3),
    ],
    mobilenetv3=[_conv(3, 16, 224, 3, stride=2), _conv(112, 672, 14, 1)],
    convnext=[
        _conv(3, 96, 224, 4, stride=4, padding="0"),
        _conv(192, 384, 28, 2, stride=2, padding="0"),
    ],
    resnext=[_conv(128, 128, 56, 3, groups=32), _conv(256, 256, 56, 3, groups=32, stride=2)],
    unet=[
        _conv(128, 64, 128, 3),
        _conv(512, 256, 32, 2, stride=2, padding="0", transposed="yes"),
    ],
    # Whisper's two layers.
    speech=[_conv(80, 512, 3000, 3, rank=1), _conv(512, 512, 3000, 3, rank=1, stride=2)],
)

DEPTHWISE = _sets(
    mobilenetv3=[_window(64, 112, 3, 2), _window(120, 28, 5, 1), _window(672, 14, 3, 1)],
    convnext=[_window(96, 56, 7, 1), _window(384, 14, 7, 1)],
    # A Conformer's.
    speech=[_window(512, 750, 31, 1, rank=1)],
)

POOL = _sets(
    resnet50=[_window(64, 112, 3, 2), _window(2048, 7, 1, 1, kind="global")],
    unet=[
        _window(64, 128, 2, 2),
        _window(256, 32, 1, 2, kind="nearest"),
        _window(128, 64, 1, 2, kind="bilinear"),
    ],
    # Inception's, and the shortcut of ResNet-D.
    averages=[
        _window(288, 35, 3, 1, kind="average"),
        _window(512, 28, 2, 2, kind="average_inside", ceil="yes"),
    ],
)


def random_convolutions(random: Random) -> Iterator[Parameters]:
    def program() -> dict[str, Any]:
        drawn = _random_window(random) | _random_arithmetic(random)
        groups = random.choice([1, 1, 1, 1, 2, 3])
        if random.random() < 0.25:
            drawn |= {"transposed": "yes", "output_padding": random.randrange(drawn["stride"])}
        counts = {name: groups * _random_channels(random) for name in ("channels", "filters")}
        if random.random() < 0.2:
            groups = random.choice([1, 4, 6, 32])
            counts = {name: groups * random.choice([1, 2, 3, 4, 4, 8, 8]) for name in counts}
        return drawn | counts | {"groups": groups}

    return _at_random_sizes(random, program)


def random_depthwise(random: Random) -> Iterator[Parameters]:
    return _at_random_sizes(random, lambda: _random_window(random) | _random_arithmetic(random))


def random_pools(random: Random) -> Iterator[Parameters]:
    def program() -> dict[str, Any]:
        drawn = _random_window(random)
        kinds = ["max", "max", "max", "average", "average", "average_inside", "average_inside"]
        kind = random.choice([*kinds, "global", "nearest", "bilinear"])
        smallest = min(drawn["kernel"], drawn["kernel_height"] or drawn["kernel"])
        return drawn | {
            "kind": kind,
            "rank": 2 if kind == "bilinear" else drawn["rank"],
            "dilation": drawn["dilation"] if kind == "max" else 1,
            "padding": str(random.randint(0, smallest // 2)),
            "ceil": random.choice(["no", "no", "yes"]),
            "precision": random.choice(["f16", "bf16", "f32"]),
        }

    return _at_random_sizes(random, program)


def _random_channels(random: Random) -> int:
    return random.choice([3, random.randint(2, 20), 8 * random.randint(1, 12), 32, 64, 128])


def _random_window(random: Random) -> dict[str, Any]:
    rank = random.choice([1, 2, 2, 2, 2, 3])
    kernels = [1, 2, 3, 3, 3, 4, 5, 7] if rank < 3 else [1, 2, 3, 3]
    return {
        "rank": rank,
        "channels": _random_channels(random),
        "kernel": random.choice(kernels),
        "kernel_height": random.choice([0, 0, 0, random.choice(kernels)]),
        "stride": random.choice([1, 1, 1, 2, 2, 3]),
        "dilation": random.choice([1, 1, 1, 1, 2, 3]),
        "padding": random.choice(["half", "half", "half", "0", "1", "2"]),
        "layout": random.choice(["nhwc", "nhwc", "nchw"]),
        "dynamic": random.choice(["none", "none", "none", "batch", "image", "all", "all"]),
    }


def _random_arithmetic(random: Random) -> dict[str, Any]:
    precision = random.choice(["f16", "f16", "f16", "bf16", "bf16", "f32", "i8"])
    epilogues = ["none", "bias", "bias_relu", *["norm_residual_relu"] * (precision != "i8")]
    return {"precision": precision, "epilogue": random.choice(epilogues)}


def _at_random_sizes(random: Random, draw: Callable[[], dict[str, Any]]) -> Iterator[Parameters]:
    """Each dynamic program serves several problems in a row."""
    while True:
        program = draw()
        names = {
            "none": (),
            "batch": ("batch",),
            "image": ("size", "height"),
            "all": ("batch", "size", "height"),
        }[program["dynamic"]]
        problem = program | _random_sizes(random, program)
        yield problem
        for _ in range({0: 0, 1: 2}.get(len(names), _SHAPES_PER_DYNAMIC_PROGRAM - 1)):
            sizes = _random_sizes(random, program)
            yield problem | {name: sizes[name] for name in names}


def _random_sizes(random: Random, program: Mapping[str, Any]) -> dict[str, int]:
    def extent(taps: int) -> int:
        least = (taps - 1) * program["dilation"] + 1
        # A transposed convolution's padding is taken off its result.
        least += 4 * ("transposed" in program)
        most = {1: 300, 2: 36, 3: 9}[program["rank"]]
        return max(least, random.choice([1, 7, 8, *(random.randint(2, most) for _ in range(4))]))

    return {
        "batch": random.choice([1, 1, 2, 3, 5]),
        "size": extent(program["kernel"]),
        "height": extent(program["kernel_height"] or program["kernel"]),
    }
