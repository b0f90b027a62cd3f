"""Chooses among any family's schedules: one for static sizes, and a few that cover dynamic ones."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from ridgeline.errors import Declined
from ridgeline.ir.sizes import Size, Symbol, less, product, size, total
from ridgeline.kernels.families.estimates import Estimator, Features, Floats, Ranker
from ridgeline.kernels.families.family import Family, Problem, Regime, Request, Schedule, Variant
from ridgeline.targets.gpus import Target

_TOLERATED_LOSS = 1.08
# The power of a loss that counts, so that one bad size outweighs several fair ones.
_WORST_CASE_WEIGHT = 16
_SAMPLE_SIZES = sorted({*(2**i for i in range(3, 17)), *(3 * 2**i for i in range(6, 12))})
# A rule has held on more problems than the ranker has seen, so it gives way only to a clear gain.
_LEAST_GAIN_OVER_A_RULE = 1.02


def choose_variants(
    family: Family[Problem, Schedule],
    problem: Problem,
    request: Request,
    regimes: Sequence[Regime[Schedule]] | None = None,
) -> list[Variant[Schedule]]:
    """The untuned choice, in the family's own `regimes` by default. One applies at any size."""
    spans: dict[Schedule, list[Size]] = {}
    for regime in family.regimes(problem, request) if regimes is None else regimes:
        if regime.when != 0:
            for variant in _variants_in(regime, family, problem, request):
                spans.setdefault(variant.schedule, []).append(variant.when * regime.when)
    return [Variant(schedule, total(parts)) for schedule, parts in spans.items()]


def expected_variant(variants: Sequence[Variant[Schedule]], request: Request) -> Variant[Schedule]:
    return max(variants, key=lambda variant: request.expected(variant.when))


def expected_us(family: Family[Problem, Schedule], problem: Problem, request: Request) -> float:
    """The time of the untuned choice."""
    chosen = expected_variant(choose_variants(family, problem, request), request)
    return family.time_us(problem, chosen.schedule, request)


def by_time(
    family: Family[Problem, Schedule],
    problem: Problem,
    schedules: Sequence[Schedule],
    request: Request,
) -> list[Schedule]:
    times_us = family.times_us(problem, schedules, request) if schedules else np.empty(0)
    return [schedules[number] for number in times_us.argsort(kind="stable")]


def rule_stands(
    ranker: Ranker, estimator: Estimator, ruled: Any, features: Features, target: Target
) -> bool:
    """Whether a rule's schedule is taken, whatever the ranker predicts for the others."""
    is_judged = ranker.ranks(estimator) and ranker.knows(estimator, ruled)
    return not is_judged or estimator.keeps_its_rule(features, target)


def overrule(times_us: Floats, usual: int) -> int:
    """Which of these schedules to take, where a rule gives the `usual` one."""
    best = int(times_us.argmin())
    return best if times_us[best] * _LEAST_GAIN_OVER_A_RULE < times_us[usual] else usual


def near(sizes: Mapping[Symbol, int]) -> Size:
    """1 where a choice for these sizes still holds. Any more may need another wave of tiles."""
    return product(
        less(n - n // 8 - 1, symbol) * less(symbol, n + 1) for symbol, n in sizes.items()
    )


def preferring(
    special: Sequence[Variant[Schedule]], usual: Sequence[Variant[Schedule]]
) -> list[Variant[Schedule]]:
    """The first `special` one that applies runs, and the `usual` ones share the other sizes."""
    variants, elsewhere = [], size(1)
    for variant in special:
        variants.append(Variant(variant.schedule, elsewhere * variant.when))
        elsewhere *= 1 - variant.when
    others = (Variant(variant.schedule, variant.when * elsewhere) for variant in usual)
    return [*variants, *(variant for variant in others if variant.when != 0)]


def cover(measure: Size, times_us: Sequence[Floats], most: int) -> dict[int, Size]:
    """Where each of up to `most` schedules runs, by their times at `measure`'s `samples`."""
    times, values = np.array(times_us), samples(measure)
    losses = times / times.min(axis=1, keepdims=True)
    chosen = _fewest(losses, most)

    spans: dict[int, list[Size]] = {}
    winners = [min(chosen, key=row.__getitem__) for row in losses]
    below = size(0)
    for winner, members in groupby(range(len(values)), key=winners.__getitem__):
        *_, last = members
        within = less(measure, values[last] + 1) if last + 1 < len(values) else size(1)
        spans.setdefault(winner, []).append(within - below)
        below = within
    return {winner: total(parts) for winner, parts in spans.items()}


def samples(measure: Size) -> list[int]:
    return sorted({min(max(sample, measure.low), measure.high) for sample in _SAMPLE_SIZES})


def _variants_in(
    regime: Regime[Schedule], family: Family[Problem, Schedule], problem: Problem, request: Request
) -> list[Variant[Schedule]]:
    schedules = regime.schedules
    if not schedules:
        raise Declined(f"no schedule of {family.name} fits on {request.target.name}")
    if len(schedules) == 1:
        return [Variant(schedules[0])]

    def times_us(value: int) -> Floats:
        calls = regime.calls(value) if regime.calls else [request]
        logs = [np.log(family.times_us(problem, schedules, call)) for call in calls]
        return np.asarray(np.exp(np.mean(logs, axis=0)))

    spans = cover(regime.along, [*map(times_us, samples(regime.along))], regime.most_variants)
    return [Variant(schedules[number], when) for number, when in spans.items()]


def _fewest(losses: Floats, most: int) -> list[int]:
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
