"""Gets a candidate from each family that matches a dispatch, and selects the fastest."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ridgeline.errors import Declined
from ridgeline.formats.picks import Pick, schedule_of, settings_of
from ridgeline.ir.dispatch import Dispatch
from ridgeline.kernels.families.family import Family, Launch, Request, Variant
from ridgeline.kernels.families.registry import FAMILIES, find_family
from ridgeline.kernels.families.snapshots import Match, find_match
from ridgeline.passes.lowering.launches import interfaces
from ridgeline.passes.options import Options
from ridgeline.ranker.model import Ranker, read_ranker
from ridgeline.targets.roofline import estimate_time

# Fitted to the products of decode steps on an H100: shares of the bandwidth and of a launch's time.
_MEMORY_EFFICIENCY, _LAUNCH_SHARE = 0.88, 0.9


@dataclass(frozen=True, eq=False)
class Candidate:
    """`launches` and the times are for `variants[expected]`, which applies at the expected sizes.

    `warm_us` is the family's own prediction, which takes no operand to be cold.
    """

    family: Family[Any, Any]
    problem: Any
    variants: tuple[Variant[Any], ...]
    expected: int
    plan: tuple[Launch, ...]
    launches: int
    time_us: float
    warm_us: float
    chosen_by: str

    @property
    def pick(self) -> Pick:
        return Pick(self.family.name, settings_of(self.variants[self.expected].schedule))


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """One family's schedules for a dispatch, in which it sees `problem`."""

    family: Family[Any, Any]
    match: Match
    dispatch: Dispatch
    request: Request

    @property
    def problem(self) -> Any:
        return self.match.problem

    def choose(self) -> Sequence[Variant[Any]]:
        return self.family.choose(self.problem, self.request)

    def schedules(self) -> Sequence[Any]:
        return self.family.schedules(self.problem, self.request.target)

    def time_us(self, schedule: Any) -> float:
        copies_us = self.match.snapshots_us(self.request)
        return copies_us + self.family.time_us(self.problem, schedule, self.request)

    def candidate(self, variants: Sequence[Variant[Any]]) -> Candidate:
        request = self.request
        plan = self.match.plan(self.family, variants, request.target)
        interfaces(self.dispatch, plan)
        expected = max(range(len(variants)), key=lambda at: request.expected(variants[at].when))
        launches = sum(request.expected(launch.when) for launch in plan)
        warm_us = self.time_us(variants[expected].schedule)
        return Candidate(
            self.family,
            self.problem,
            tuple(variants),
            expected,
            plan,
            launches,
            time_us=max(warm_us, _cold_us(request, launches)),
            warm_us=warm_us,
            chosen_by="ranker" if request.correct else "analytic",
        )


def _cold_us(request: Request, launches: int) -> float:
    """The least time with the cold operands. Gemms are timed, and so predicted, in a warm cache."""
    if not request.cold_bytes:
        return 0.0
    reading = estimate_time(
        request.target,
        flops={},
        bytes=request.cold_bytes,
        launches=0,
        memory_efficiency=_MEMORY_EFFICIENCY,
    )
    return reading.time_us + launches * _LAUNCH_SHARE * request.target.launch_us


class Selector:
    def __init__(self, options: Options) -> None:
        self._options = options

    def best(self, dispatch: Dispatch, request: Request) -> Candidate | None:
        """None if it is no family's kind of work. Raises `Declined` if all of its kind decline."""
        if reason := request.target.unsupported_reason or dispatch.unsupported_reason:
            raise Declined(reason)
        return self._best_of(_families(last_resort=False), dispatch, request)

    def last_resort(self, dispatch: Dispatch, request: Request) -> Candidate | None:
        """For a dispatch that has no `best`, whose refusal stands if there is none here."""
        if request.target.unsupported_reason or dispatch.unsupported_reason:
            return None
        with suppress(Declined):
            return self._best_of(_families(last_resort=True), dispatch, request)
        return None

    def _best_of(
        self, families: Sequence[Family[Any, Any]], dispatch: Dispatch, request: Request
    ) -> Candidate | None:
        candidates, refusals = [], []
        for family in families:
            try:
                if space := self._space(family, dispatch, request):
                    candidates.append(space.candidate(space.choose()))
            except Declined as refusal:
                refusals.append(refusal)
        if refusals and not candidates:
            raise refusals[0]
        return min(candidates, key=lambda each: (each.time_us, each.warm_us), default=None)

    def pinned(self, dispatch: Dispatch, request: Request, pick: Pick) -> Candidate:
        space = self.space_of(pick.kernel, dispatch, request)
        return space.candidate([Variant(schedule_of(space.family.schedule_type, pick.schedule))])

    def space_of(self, kernel: str, dispatch: Dispatch, request: Request) -> SearchSpace:
        """Raises `Declined` unless the family of this name takes `dispatch`."""
        family = find_family(kernel, self._options.extra_families)
        if family and (space := self._space(family, dispatch, request)):
            return space
        raise Declined(f"{kernel} is not a kernel of ours for it")

    def ranking(self, dispatch: Dispatch, request: Request) -> list[Pick]:
        """Every schedule of every family that takes `dispatch`, the most promising first."""
        times_us = self.predictions(dispatch, request)
        return sorted(times_us, key=times_us.__getitem__)

    def predictions(self, dispatch: Dispatch, request: Request) -> dict[Pick, float]:
        return {
            Pick(space.family.name, settings_of(schedule)): max(space.time_us(schedule), _cold_us(request, 1))
            for space in self._spaces(dispatch, request)
            for schedule in space.schedules()
        }

    def _spaces(self, dispatch: Dispatch, request: Request) -> Iterator[SearchSpace]:
        for family in _families(last_resort=False):
            try:
                if space := self._space(family, dispatch, request):
                    yield space
            except Declined:
                continue

    def _space(
        self, family: Family[Any, Any], dispatch: Dispatch, request: Request
    ) -> SearchSpace | None:
        if (match := find_match(family, dispatch, request)) is None:
            return None
        if family.name in self._options.denied:
            raise Declined(f"the {family.name} kernel failed to compile")
        if self._ranker and self._ranker.serves(family.ranked_as, request.target):
            request = replace(request, correct=self._ranker.correct)
        return SearchSpace(family, match, dispatch, request)

    @cached_property
    def _ranker(self) -> Ranker | None:
        return read_ranker(self._options.ranker) if self._options.ranker else None


def _families(*, last_resort: bool) -> list[Family[Any, Any]]:
    return [family for family in FAMILIES if family.is_last_resort == last_resort]
