"""Plans a survey: the pack of tasks whose results train the ranker."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

from ridgeline.errors import RidgelineError
from ridgeline.formats.pack import Manifest, Pack, Task
from ridgeline.formats.picks import Pick
from ridgeline.measure.compiling import BatchCompiler, Entry, Progress, compile_entries, driver_for
from ridgeline.measure.operators.operator import Operator
from ridgeline.passes.options import Options
from ridgeline.passes.selection.selector import Selector
from ridgeline.targets.gpus import Target
from ridgeline.tuning.extraction import arguments_for
from ridgeline.tuning.subjects import Subject, read_subjects
from ridgeline.tuning.survey_problems import STUDIES, Study, draw_problems, is_held_out, program_of

# By a schedule's predicted time over the best: all that are compiled are timed up to the first,
# and none past the second. In between, held-out problems time them all, and the others a sample.
_PROMISING, _HOPELESS = 1.5, 4.0
_SAMPLED_SHARE = 0.3
# A held-out program stands for exhaustive search, so it gets this many times the schedules.
_HELD_OUT_BREADTH = 3
# The power of a schedule's predicted speed by which it is drawn.
_GREED = 6


@dataclass(frozen=True)
class _Field:
    """A problem in one state of the cache, its untuned choice, and its picks' predicted losses."""

    problem: Operator
    is_cold: bool
    untuned: Pick
    losses: Mapping[Pick, float]


def plan_survey(
    target: Target,
    *,
    problems: int,
    seed: int,
    studies: Sequence[Study] = tuple(STUDIES.values()),
    progress: Progress = iter,
) -> Pack:
    drawn, random = draw_problems(problems, seed, studies), Random(seed)
    if not (subjects := read_subjects(drawn, target)):
        raise RidgelineError(f"no kernel of ours does the survey's problems on {target.name}")
    programs: dict[str, list[Operator]] = defaultdict(list)
    for problem in subjects:
        programs[program_of(problem, "f")].append(problem)

    selector, entries = Selector(Options(target)), list[Entry]()
    tasks: dict[Operator, list[Task]] = defaultdict(list)
    for own in programs.values():
        study, lifted = drawn[own[0]], subjects[own[0]].extract
        fields = [
            f for problem in own for f in _fields(problem, study, subjects[problem], selector)
        ]
        breadth = _HELD_OUT_BREADTH if all(map(is_held_out, own)) else 1
        picks = _most_useful(fields, breadth * study.schedules, random)
        numbers = {pick: len(entries) + position for position, pick in enumerate(picks)}
        program = lifted.program if lifted else partial(program_of, own[0])
        entries += [Entry(program, pick, own[0].compile_flags) for pick in picks]
        for field in fields:
            candidates = tuple(numbers[pick] for pick in _worth_timing(field, picks, random))
            tasks[field.problem].append(_task(field, subjects[field.problem], candidates))

    compiler = BatchCompiler(target.name)
    compiled = tuple(compile_entries(entries, compiler, progress))
    in_order = tuple(task for problem in drawn for task in tasks[problem])
    manifest = Manifest(target.name, driver_for(target), True, (), compiled, in_order)
    return Pack(manifest, compiler.modules)


def _fields(
    problem: Operator, study: Study, subject: Subject, selector: Selector
) -> Iterator[_Field]:
    for is_cold in study.is_cold:
        request = subject.request(is_cold=is_cold)
        if untuned := selector.best(subject.dispatch, request):
            times_us = selector.predictions(subject.dispatch, request)
            losses = {pick: time_us / untuned.time_us for pick, time_us in times_us.items()}
            yield _Field(problem, is_cold, untuned.pick, losses)


def _most_useful(fields: Sequence[_Field], count: int, random: Random) -> list[Pick]:
    """The untuned choices, each family's favourite, and then a draw that favours the fast."""
    weights = defaultdict[Pick, float](float)
    for field in fields:
        for pick, loss in field.losses.items():
            if loss <= _HOPELESS:
                weights[pick] += loss**-_GREED
    ranked = sorted(weights, key=weights.__getitem__, reverse=True)
    favourites = {pick.kernel: pick for pick in reversed(ranked)}
    by_lot = sorted(ranked, key=lambda pick: random.expovariate(weights[pick]))
    untuned = dict.fromkeys(field.untuned for field in fields)
    picks = dict.fromkeys((*untuned, *favourites.values(), *ranked[: count // 3], *by_lot))
    return list(picks)[: max(count, len(untuned))]


def _worth_timing(field: _Field, picks: Sequence[Pick], random: Random) -> list[Pick]:
    """The untuned choice is first."""
    share = 1.0 if is_held_out(field.problem) else _SAMPLED_SHARE

    def is_timed(loss: float) -> bool:
        return loss <= _PROMISING or (loss <= _HOPELESS and random.random() < share)

    others = [p for p in picks if p != field.untuned and is_timed(field.losses.get(p, math.inf))]
    return [field.untuned, *random.sample(others, len(others))]


def _task(field: _Field, subject: Subject, candidates: tuple[int, ...]) -> Task:
    problem, lifted = field.problem, subject.extract
    return Task(
        name=str(problem),
        candidates=candidates,
        operator=problem.name,
        parameters=problem.parameters,
        arguments=arguments_for(lifted, subject.dispatch, subject.warm) if lifted else (),
        is_cold=field.is_cold,
    )
