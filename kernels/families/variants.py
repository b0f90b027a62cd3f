"""Gives a dispatch of dynamic size a few schedules, each for a range of sizes."""

from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from ridgeline.ir.sizes import Size, less, size, total
from ridgeline.kernels.families.family import Schedule, Variant

_TOLERATED_LOSS = 1.08
# The power of a loss that counts, so that one bad size outweighs several fair ones.
_WORST_CASE_WEIGHT = 16
_SAMPLE_SIZES = sorted({*(2**i for i in range(3, 17)), *(3 * 2**i for i in range(6, 12))})


def choose_variants(
    measure: Size,
    schedules: Sequence[Schedule],
    times_us: Callable[[int], Sequence[float]],
    most: int,
) -> list[Variant[Schedule]]:
    """The run-time choice follows `measure`. `times_us` predicts `schedules` at a value of it."""
    samples = sorted({min(max(sample, measure.low), measure.high) for sample in _SAMPLE_SIZES})
    times = np.array([times_us(sample) for sample in samples])
    losses = times / times.min(axis=1, keepdims=True)
    chosen = _cover(losses, most)

    spans: dict[int, list[Size]] = {}
    winners = [min(chosen, key=row.__getitem__) for row in losses]
    below = size(0)
    for winner, members in groupby(range(len(samples)), key=winners.__getitem__):
        *_, last = members
        within = less(measure, samples[last] + 1) if last + 1 < len(samples) else size(1)
        spans.setdefault(winner, []).append(within - below)
        below = within
    return [Variant(schedules[winner], total(parts)) for winner, parts in spans.items()]


def overruled(
    variants: Sequence[Variant[Schedule]], exception: Variant[Schedule]
) -> list[Variant[Schedule]]:
    """The `exception` takes its sizes from the `variants`."""
    spans = {each.schedule: each.when * (1 - exception.when) for each in variants}
    spans[exception.schedule] = exception.when + spans.get(exception.schedule, 0)
    return [Variant(schedule, when) for schedule, when in spans.items() if when != 0]


def _cover(losses: NDArray[np.float64], most: int) -> list[int]:
    """Adds schedules until no size loses much. `losses` has a row for each size.

    An early choice is a compromise that later ones make needless, so each is then chosen again.
    """

    def best_beside(others: Sequence[int]) -> int:
        reached = losses[:, others].min(axis=1, initial=np.inf, keepdims=True)
        return int((np.minimum(losses, reached) ** _WORST_CASE_WEIGHT).sum(axis=0).argmin())

    chosen = [best_beside([])]
    while len(chosen) < most and losses[:, chosen].min(axis=1).max() > _TOLERATED_LOSS:
        chosen.append(best_beside(chosen))
        for _ in range(2 * len(chosen)):
            chosen = [*chosen[1:], best_beside(chosen[1:])]
    return chosen
