"""Gets a candidate from each family that matches a dispatch, and selects the fastest."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ridgeline.errors import Declined
from ridgeline.formats.picks import Pick, schedule_of, settings_of
from ridgeline.ir.dispatch import Dispatch
from ridgeline.kernels.families.estimates import Floats
from ridgeline.kernels.families.family import Family, Launch, Request, RuledFamily, Variant
from ridgeline.kernels.families.registry import FAMILIES, find_family
from ridgeline.kernels.families.snapshots import Match, find_match
from ridgeline.kernels.families.variants import (
    choose_variants,
    expected_variant,
    near,
    overrule,
    preferring,
    rule_stands,
)
from ridgeline.passes.lowering.launches import interfaces
from ridgeline.passes.options import Options
from ridgeline.ranker.model import Ranker, read_ranker


@dataclass(frozen=True, eq=False)
class Candidate:
    """`launches` and the time are for `variants[expected]`, which applies at the expected sizes."""

    space: "SearchSpace"
    variants: tuple[Variant[Any], ...]
    expected: int
    plan: tuple[Launch, ...]
    launches: int
    time_us: float
    chosen_by: str

    @property
    def family(self) -> Family[Any, Any]:
        return self.space.family

    @property
    def problem(self) -> Any:
        return self.space.problem

    @property
    def pick(self) -> Pick:
        return Pick(self.family.name, settings_of(self.variants[self.expected].schedule))

    @cached_property
    def refined(self) -> "Candidate":
        """With the ranker's schedule at the expected sizes. Fusion does not wait for this."""
        space, request, ranker = self.space, self.space.request, self.space.request.ranker
        if not (isinstance(self.family, RuledFamily) and request.knows_sizes and ranker):
            return self
        ruled = self.variants[self.expected]
        estimator = self.family.estimator(self.problem)
        features = self.family.features(self.problem, [ruled.schedule], request)
        if rule_stands(ranker, estimator, ruled.schedule, features, request.target):
            return self
        known = (each for each in space.schedules() if ranker.knows(estimator, each))
        schedules = [*dict.fromkeys((ruled.schedule, *known))]
        if chosen := overrule(space.times_us(schedules), 0):
            when = near({symbol: request.assumed(symbol) for symbol in space.dispatch.symbols})
            variants = preferring([Variant(schedules[chosen], when)], self.variants)
            with suppress(Declined):
                return replace(space.candidate(variants), chosen_by="ranker")
        return self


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

    @property
    def is_ranked(self) -> bool:
        ranker = self.request.ranker
        return ranker is not None and ranker.ranks(self.family.estimator(self.problem))

    def choose(self) -> Sequence[Variant[Any]]:
        return choose_variants(self.family, self.problem, self.request)

    def schedules(self) -> Sequence[Any]:
        return self.family.schedules(self.problem, self.request.target)

    def times_us(self, schedules: Sequence[Any]) -> Floats:
        copies_us = self.match.snapshots_us(self.request)
        return copies_us + self.family.times_us(self.problem, schedules, self.request)

    def candidate(self, variants: Sequence[Variant[Any]]) -> Candidate:
        request = self.request
        plan = self.match.plan(self.family, variants, request.target)
        interfaces(self.dispatch, plan)
        expected = expected_variant(variants, request)
        is_ranked = self.is_ranked and not isinstance(self.family, RuledFamily)
        return Candidate(
            self,
            tuple(variants),
            variants.index(expected),
            plan,
            launches=sum(request.expected(launch.when) for launch in plan),
            time_us=float(self.times_us([expected.schedule])[0]),
            chosen_by="ranker" if is_ranked else "analytic",
        )


class Selector:
    def __init__(self, options: Options) -> None:
        self._options = options

    def best(self, dispatch: Dispatch, request: Request) -> Candidate | None:
        """None if it is no family's kind of work. Raises `Declined` if all of its kind decline."""
        if reason := request.target.unsupported_reason or dispatch.unsupported_reason:
            raise Declined(reason)
        return self._best_of(_families(last_resort=False), dispatch, request)

    def matches(self, dispatch: Dispatch, request: Request) -> bool:
        """Whether a family sees its problem there. It may yet decline every schedule."""
        return any(self._spaces(dispatch, request))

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
        return min(candidates, key=lambda each: each.time_us, default=None)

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
            Pick(space.family.name, settings_of(schedule)): float(time_us)
            for space in self._spaces(dispatch, request)
            if (schedules := space.schedules())
            for schedule, time_us in zip(schedules, space.times_us(schedules), strict=True)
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
        # Lowering matches it again, and must get the same parts with only what the IR says.
        plain = replace(request, ranker=None, cold_bytes=0, follows=False)
        if (match := find_match(family, dispatch, plain)) is None:
            return None
        if self._ranker and self._ranker.header.arch == request.target.arch:
            request = replace(request, ranker=self._ranker)
        if family.name in self._options.denied:
            raise Declined(f"the {family.name} kernel failed to compile")
        return SearchSpace(family, match, dispatch, request)

    @cached_property
    def _ranker(self) -> Ranker | None:
        return read_ranker(self._options.ranker) if self._options.ranker else None


def _families(*, last_resort: bool) -> list[Family[Any, Any]]:
    return [family for family in FAMILIES if family.is_last_resort == last_resort]
