"""Trains an ensemble of small networks to predict times, and above all their order."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from ridgeline.formats.ranker import Networks
from ridgeline.ir.arrays import Array
from ridgeline.kernels.families.estimates import Floats
from ridgeline.ranker.model import activations, scaled

# From so many rows on, the networks are large. Each size has its number of networks and its widths.
MANY_ROWS = 10_000
_LARGE, _SMALL = (12, (64, 64, 64)), (8, (32, 32))
_EPOCHS, _BATCHES, _LARGEST_BATCH = 80, 24, 256
_LEARNING_RATE, _WEIGHT_DECAY = 5e-3, 0.3
# Adam's averages of the gradient and of its square.
_MOMENTUM, _MEMORY = 0.9, 0.99
# An error that all of a problem's schedules share changes no choice. The rest counts so much more.
_ORDER_WEIGHT = 3.0
# Larger errors count only linearly.
_OUTLIER = 0.05


def train_networks(
    rows: Floats, errors: Floats, weights: Floats, counts: Sequence[int]
) -> Networks:
    """`counts` says how many of the rows, in turn, are each problem's."""
    random, low, high = np.random.default_rng(0), rows.min(axis=0), rows.max(axis=0)
    members, widths = _LARGE if len(rows) >= MANY_ROWS else _SMALL
    shapes = list(pairwise((len(low), *widths, 1)))
    networks = Networks(
        low,
        high,
        [random.normal(0, a**-0.5 / 2, (members, a, b)).astype("f4") for a, b in shapes],
        [np.zeros((members, b), "f4") for _, b in shapes],
    )
    inputs, errors, weights = scaled(rows, low, high), errors.astype("f4"), weights.astype("f4")
    parameters = [*networks.weights, *networks.biases]
    means, squares = ([np.zeros_like(each) for each in parameters] for _ in range(2))
    batches = list(_batches(np.array(counts), random))
    for step, (batch, sizes) in enumerate(batches):
        layers = activations(networks, inputs[batch])
        slopes = _loss_slopes(layers[-1][..., 0] - errors[batch], weights[batch], sizes)
        gradients = _gradients(networks, layers, slopes)
        rate = _LEARNING_RATE * min(step / 100, 1 - step / len(batches))
        for each, gradient, mean, square in zip(parameters, gradients, means, squares, strict=True):
            mean += (1 - _MOMENTUM) * (gradient - mean)
            square += (1 - _MEMORY) * (gradient * gradient - square)
            each -= rate * (mean / np.sqrt(square + 1e-12) + _WEIGHT_DECAY * each)
    # Half precision halves the file, and changes no time by a thousandth.
    return Networks(low, high, *([each.astype("f2") for each in kind] for kind in networks[2:]))


def _batches(counts: Array, random: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """The rows of some whole problems, and how many each has."""
    own_rows = np.split(np.arange(counts.sum()), counts.cumsum()[:-1])
    batches = min(max(_BATCHES, counts.sum() // _LARGEST_BATCH), len(counts))
    for _ in range(_EPOCHS):
        for problems in np.array_split(random.permutation(len(counts)), batches):
            yield np.concatenate([own_rows[each] for each in problems]), counts[problems]


def _loss_slopes(misses: Floats, weights: Floats, sizes: Array) -> Floats:
    """By each member's output. The loss counts each miss, and how it differs from its problem's."""

    def problem_means(values: Floats) -> Floats:
        sums, totals = (np.add.reduceat(x, starts, axis=-1) for x in (values * weights, weights))
        return np.repeat(sums / totals, sizes, axis=-1)

    starts = sizes.cumsum() - sizes
    whole, apart = (x.clip(-_OUTLIER, _OUTLIER) for x in (misses, misses - problem_means(misses)))
    slopes: Floats = whole + _ORDER_WEIGHT * (apart - problem_means(apart))
    return slopes * weights / len(weights)


def _gradients(networks: Networks, layers: Sequence[Floats], slopes: Floats) -> list[Floats]:
    """By backpropagation: those of all weights, and then those of all biases."""
    of_weights, of_biases, slopes = list[Floats](), list[Floats](), slopes[..., None]
    for weights, below in zip(networks.weights[::-1], layers[-2::-1], strict=True):
        of_weights.insert(0, below.swapaxes(-1, -2) @ slopes)
        of_biases.insert(0, slopes.sum(axis=1))
        if below is not layers[0]:
            slopes = slopes @ weights.swapaxes(-1, -2) * (below > 0)
    return [*of_weights, *of_biases]
