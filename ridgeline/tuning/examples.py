"""Turns measurement records into what training and evaluation need: features beside times."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ridgeline.errors import Declined, RidgelineError
from ridgeline.formats.picks import schedule_of
from ridgeline.formats.records import Records, Surveyed
from ridgeline.kernels.families.estimates import Estimator, Features, Floats
from ridgeline.kernels.families.family import RuledFamily
from ridgeline.kernels.families.variants import choose_variants, expected_variant
from ridgeline.measure.operators import problem_of
from ridgeline.measure.operators.operator import Operator
from ridgeline.passes.options import Options
from ridgeline.passes.selection.selector import Selector
from ridgeline.targets.gpus import Target, find_target, is_described, target_named
from ridgeline.tuning.subjects import Subject, read_subjects
from ridgeline.tuning.survey_problems import is_held_out


@dataclass(frozen=True, eq=False)
class Example:
    """One family's schedules for one problem, in one state of the cache. Each has a row.

    `times_us` is what a search sees, and `scores_us` the second timing where there was one. A
    family's rules give the `usual` row.
    """

    problem: Operator
    is_cold: bool
    target: Target
    estimator: Estimator
    schedules: Sequence[Any]
    features: Features
    times_us: Floats
    scores_us: Floats
    usual: int | None = None
    is_static: bool = False
    is_ruled: bool = False

    @property
    def can_be_judged(self) -> bool:
        """Not if today's rules give a schedule that was never timed."""
        return self.usual is not None or not self.is_ruled


@dataclass(frozen=True)
class Examples:
    arch: str
    device: str
    training: list[Example]
    held_out: list[Example]


def read_examples(surveys: Sequence[Records]) -> Examples:
    """The features are today's, so records outlive changes to the analytic models."""
    arch, *others = {_measured_target(records).arch for records in surveys}
    if others:
        raise RidgelineError("the records are of cards of several architectures; train each apart")
    if not (examples := [example for records in surveys for example in _of_survey(records)]):
        raise RidgelineError("the records hold no measurement")
    return Examples(
        arch,
        " and ".join(dict.fromkeys(records.setting.device for records in surveys)),
        training=[example for example in examples if not is_held_out(example.problem)],
        held_out=[e for e in examples if is_held_out(e.problem) and e.can_be_judged],
    )


def by_estimator(examples: list[Example]) -> dict[str, list[Example]]:
    found = defaultdict(list)
    for example in examples:
        found[example.estimator.name].append(example)
    return dict(sorted(found.items()))


def _of_survey(records: Records) -> Iterator[Example]:
    usable = [(surveyed, problem_of(surveyed)) for surveyed in records.problems if surveyed.picks]
    subjects = read_subjects(dict.fromkeys(p for _, p in usable), _measured_target(records))
    for surveyed, problem in usable:
        if problem in subjects:
            yield from _of_problem(surveyed, records, subjects[problem])


def _of_problem(surveyed: Surveyed, records: Records, subject: Subject) -> Iterator[Example]:
    request, picks = subject.request(is_cold=surveyed.is_cold), records.picks
    selector = Selector(Options(request.target, ranker=None))
    times_us, again_us = np.array([surveyed.times_ns, surveyed.again_ns]) / 1000
    scores_us = np.where(again_us > 0, again_us, times_us)
    for kernel in dict.fromkeys(picks[number].kernel for number in surveyed.picks):
        rows = [row for row, number in enumerate(surveyed.picks) if picks[number].kernel == kernel]
        try:
            space = selector.space_of(kernel, subject.dispatch, request)
            regimes = space.family.regimes(space.problem, request)
        except Declined:
            continue  # The family is never chosen for it, or it is now fused otherwise.
        family, stored = space.family, (picks[surveyed.picks[row]].schedule for row in rows)
        try:
            schedules = [schedule_of(family.schedule_type, settings) for settings in stored]
        except Declined:
            raise RidgelineError(
                f"the records are of schedules that {kernel} does not have; collect them again"
            ) from None
        usual = None
        if isinstance(family, RuledFamily):
            ruled = expected_variant(
                choose_variants(family, space.problem, request, regimes), request
            )
            usual = schedules.index(ruled.schedule) if ruled.schedule in schedules else None
        features = family.features(space.problem, schedules, request)
        yield Example(
            problem_of(surveyed),
            surveyed.is_cold,
            request.target,
            family.estimator(space.problem),
            schedules,
            features.plus(other_us=features.other_us + subject.copies_us),
            times_us[rows],
            scores_us[rows],
            usual,
            is_static=not subject.dispatch.symbols,
            is_ruled=isinstance(family, RuledFamily),
        )


def _measured_target(records: Records) -> Target:
    """The card that ran the survey, which may be a relative of the one it was compiled for."""
    compiled_for = target_named(records.setting.target)
    named = filter(None, map(find_target, re.split(r"[ -]", records.setting.device)))
    card = next((gpu for gpu in named if gpu.arch == compiled_for.arch), compiled_for)
    return compiled_for if is_described(compiled_for) else card
