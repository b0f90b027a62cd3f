"""Judges a ranker on held-out problems, beside the analytic models and the families' rules."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.formats.ranker import Header
from ridgeline.kernels.families.estimates import Floats
from ridgeline.kernels.families.variants import overrule, rule_stands
from ridgeline.ranker.model import Ranker
from ridgeline.tuning.examples import Example, Examples

TOP_K = 5
EVERY_FAMILY = "All"


class Outcome(NamedTuple):
    """The speeds of the first choice and of the top few's best, as shares of a search's."""

    first: float
    top_k: float
    time_error: float


@dataclass(frozen=True)
class Standing:
    """Speeds are geometric means. The errors are those of the first choices' predicted times."""

    problems: int
    first: float
    top_k: float
    median_error: float
    mean_error: float
    worst_decile_error: float

    @staticmethod
    def of(outcomes: Sequence[Outcome]) -> "Standing":
        first, top_k, errors = zip(*outcomes, strict=True)
        speeds = map(statistics.geometric_mean, (first, top_k))
        spread = np.median(errors), np.mean(errors), np.percentile(errors, 90)
        return Standing(len(outcomes), *speeds, *map(float, spread))


@dataclass(frozen=True)
class Evaluation:
    """By estimator, with the dynamic sizes of rules apart, and then among `EVERY_FAMILY`."""

    analytic: dict[str, Standing]
    ranker: dict[str, Standing]

    def lines(self) -> Iterator[str]:
        """A Markdown table, as in docs/tuning.md."""
        yield (
            "| Estimator | Problems | First choice, analytic | With the ranker "
            f"| Best of top {TOP_K} | Time error, analytic | With the ranker | 90th percentile |"
        )
        yield "|---" * 8 + "|"
        for name, ours in self.ranker.items():
            before = self.analytic[name]
            speeds = (f"{share:.3f}" for share in (before.first, ours.first, ours.top_k))
            errors = before.median_error, ours.median_error, ours.worst_decile_error
            cells = name, str(ours.problems), *speeds, *(f"{error:.1%}" for error in errors)
            yield f"| {' | '.join(cells)} |"


def evaluate(ranker: Ranker, examples: Examples) -> Evaluation:
    if not examples.held_out:
        raise RidgelineError("the records hold no held-out problem; collect more")
    if ranker.header.arch != examples.arch:
        raise RidgelineError(f"the ranker is for {ranker.header.arch}, and not for {examples.arch}")
    kinds, rivals = defaultdict(list), defaultdict(list)
    for example in examples.held_out:
        if len(example.times_us) > 1:
            is_apart = example.is_ruled and not example.is_static
            kinds[example.estimator.name + ", dynamic" * is_apart].append(example)
        rivals[example.problem, example.is_cold, example.target].append(example)

    def standings(judged: Ranker) -> dict[str, Standing]:
        own = sorted(kinds.items())
        together = [outcome(judged, each) for each in rivals.values()]
        found = {name: standing(judged, each) for name, each in own}
        return found | {EVERY_FAMILY: Standing.of(together)}

    return Evaluation(standings(Ranker(Header(examples.arch, "", ()), {})), standings(ranker))


def standing(ranker: Ranker, examples: Sequence[Example]) -> Standing:
    return Standing.of([outcome(ranker, [example]) for example in examples])


def outcome(ranker: Ranker, rivals: Sequence[Example]) -> Outcome:
    """Of a choice among the timed schedules of these families, for one problem."""
    predictions, choices, start = [], [], 0
    for example in rivals:
        predictions.append(times_us := _predict(ranker, example))
        choices.append(start + _choose(ranker, example, times_us))
        start += len(times_us)
    predicted_us = np.concatenate(predictions)
    times_us = np.concatenate([example.times_us for example in rivals])
    scores_us = np.concatenate([example.scores_us for example in rivals])
    first = min(choices, key=predicted_us.__getitem__)
    top = [first, *(row for row in predicted_us.argsort(kind="stable") if row != first)][:TOP_K]
    return Outcome(
        share_of_best(times_us, scores_us, [first]),
        share_of_best(times_us, scores_us, top),
        float(abs(predicted_us[first] / scores_us[first] - 1)),
    )


def share_of_best(times_us: Floats, scores_us: Floats, measured: Sequence[int]) -> float:
    """Each search picks its winner by the first timing, and is scored by the second."""
    winner = min(measured, key=times_us.__getitem__)
    return float(scores_us[times_us.argmin()] / scores_us[winner])


def _predict(ranker: Ranker, example: Example) -> Floats:
    own_us = ranker.times_us(example.estimator, example.features, example.target)
    return np.broadcast_to(own_us + example.features.other_us, example.times_us.shape)


def _choose(ranker: Ranker, example: Example, times_us: Floats) -> int:
    if example.usual is None:
        return int(times_us.argmin())
    ruled = example.schedules[example.usual]
    if rule_stands(ranker, example.estimator, ruled, example.features, example.target):
        return example.usual
    is_known = [ranker.knows(example.estimator, each) for each in example.schedules]
    return overrule(np.where(is_known, times_us, np.inf), example.usual)
