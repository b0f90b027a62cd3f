"""What a kernel family provides to the passes: from a dispatch to a plan of launches."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic, TypeVar, final

import numpy as np

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Buffer, Dispatch, Opaque
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import Size, SizeLike, Symbol, less, product, size
from ridgeline.kernels.families.estimates import IN_PARTS, Estimator, Features, Floats, Ranker
from ridgeline.targets.gpus import Target

if TYPE_CHECKING:
    from ridgeline.kernels.builder import Kernel

Problem = TypeVar("Problem")
Schedule = TypeVar("Schedule")

# Of a target's launch time, what even the shortest kernel takes.
_SPARED_SHARE = 0.4


@dataclass(frozen=True)
class Launch:
    """One kernel launch. It is skipped at run time if `when` is 0 or its grid is empty.

    A buffer that is both read and written belongs in `writes` alone, and keeps what earlier
    launches put there. `role` tells the launches of a plan apart in their kernels' names.
    `occupancy` is the number of workgroups that must fit on one compute unit, which caps registers.
    `host_sizes` fit 32 bits. The host works them out, to spare each thread a long formula.
    `shared_work` says all that the body does, so that variants with it in common build it once.
    A body that `waits_itself` has set-up to do before `wait_for_earlier_kernels`.
    """

    body: Callable[[Kernel], None] = field(compare=False)
    reads: tuple[Buffer, ...]
    writes: tuple[Buffer, ...]
    threads: int
    grid: tuple[Size, ...]
    role: str = ""
    when: Size = field(default_factory=lambda: size(1))
    cluster: int = 1
    occupancy: int | None = None
    host_sizes: tuple[Size, ...] = ()
    shared_work: Hashable = None
    waits_itself: bool = False

    @property
    def workgroups(self) -> Size:
        return product(self.grid) * self.when


def scratch_buffer(number: int, dtype: DType, elements: SizeLike) -> Buffer:
    """Memory for the launches of one plan, which starts with garbage in it.

    Equal arguments name the same buffer.
    """
    return Buffer(-2 - number, dtype, (size(elements),), "writeonly")


@dataclass(frozen=True)
class Request:
    """What is asked of a family, beside the dispatch itself.

    Work that `must_be_ours` is not to be declined for IREE's sake. So many `cold_bytes` of its
    operands cannot be in the L2 cache. One that `follows` another kernel can start as that ends.
    `supposed` has values for whole formulas, such as M. If it `knows_sizes`, the user gave them.
    """

    target: Target
    assumed: Callable[[Symbol], int]
    allow_tf32: bool = False
    ranker: Ranker | None = None
    must_be_ours: bool = False
    cold_bytes: int = 0
    follows: bool = False
    knows_sizes: bool = False
    supposed: Mapping[Size, int] = field(default_factory=dict)

    def expected(self, formula: SizeLike) -> int:
        """A size as the estimates take it. Speed may depend on this, but never the result."""
        formula = size(formula)
        if formula.static is not None:
            return formula.static
        return (
            self.supposed[formula] if formula in self.supposed else formula.evaluate(self.assumed)
        )

    def times_us(self, estimator: Estimator, features: Features) -> Floats:
        if self.ranker is None:
            return np.asarray(estimator.times_us(features, self.target) + features.other_us)
        return np.asarray(
            self.ranker.times_us(estimator, features, self.target) + features.other_us
        )

    def together_us(self, estimator: Estimator, parts: Sequence[Features]) -> Floats:
        """Of problems that run side by side, and are much like the first. Each spares a start."""
        names = (*estimator.extensive, "other_us")
        pooled = parts[0].plus(**{n: sum(getattr(part, n) for part in parts) for n in names})
        spared_us = (len(parts) - 1) * _SPARED_SHARE * self.target.launch_us
        apart_us = sum(self.times_us(estimator, parts[0].plus(**vars(part))) for part in parts)
        return np.minimum(self.times_us(estimator, pooled), apart_us - spared_us)

    def cold_share(self, read_bytes: float) -> float:
        """Of what a kernel reads. What is much larger than the cache is cold in any case."""
        overflow = read_bytes / self.target.last_level_bytes - 0.5
        return min(max(self.cold_bytes / max(read_bytes, 1), overflow), 1)

    def assuming(self, values: Mapping[Symbol, int]) -> Request:
        """These in place of what it assumes, as far as their bounds allow."""
        bounded = {s: min(max(value, s.low), s.high) for s, value in values.items()}
        return replace(self, assumed=lambda s: bounded[s] if s in bounded else self.assumed(s))


@dataclass(frozen=True)
class Variant(Generic[Schedule]):
    """A schedule, and the run-time sizes it serves: those for which `when` is 1."""

    schedule: Schedule
    when: Size = field(default_factory=lambda: size(1))


def first_that_applies(rules: Iterable[tuple[Schedule, SizeLike]]) -> list[Variant[Schedule]]:
    """Each schedule serves the sizes at which its condition is 1, and no earlier one's is."""
    variants, unserved = [], size(1)
    for schedule, condition in rules:
        variants.append(Variant(schedule, unserved * condition))
        unserved *= less(condition, 1)
    return [variant for variant in variants if variant.when != 0]


@dataclass(frozen=True)
class Regime(Generic[Schedule]):
    """The run-time sizes for which `when` is 1, and the `schedules` to choose from there.

    Up to `most_variants` of them share out the values of the size `along`. Each value is judged by
    its `calls`, or else by the expected sizes.
    """

    schedules: Sequence[Schedule]
    when: Size = field(default_factory=lambda: size(1))
    along: Size = field(default_factory=lambda: size(1))
    calls: Callable[[int], Sequence[Request]] | None = None
    most_variants: int = 1


@dataclass(frozen=True)
class OpForm:
    """All that a family understands of an `Opaque` op.

    `tensors` and `sizes` are the numbers of such operands that it may have.
    """

    name: str
    tensors: Collection[int]
    sizes: Collection[int] = (0,)
    attributes: Collection[str] = ()
    has_maps: bool = False
    has_body: bool = False

    def check(self, op: Opaque) -> None:
        for part in self._unknown_parts(op):
            raise Declined(f"its {op.name} has {part}, which is not understood")

    def _unknown_parts(self, op: Opaque) -> Iterator[str]:
        yield from op.unread
        yield from (f"the attribute {n}" for n, _ in op.attributes if n not in self.attributes)
        if len(op.operands) not in self.tensors or len(op.sizes) not in self.sizes:
            yield f"{len(op.operands)} tensor and {len(op.sizes)} index operands"
        if op.maps and not self.has_maps:
            yield "indexing maps"
        if op.body and not self.has_body:
            yield "a body"


class Family(ABC, Generic[Problem, Schedule]):
    """A generator. A problem says what to compute, and a schedule says how.

    Both are frozen dataclasses. A schedule's fields are each a `setting`: an integer, a boolean or
    a string that is stored in attributes and tuning files. Raise `revision` with each change to
    the generator that may reorder its schedules' times, or to the settings' stored names, and
    older tuning entries are skipped.

    It is offered a dispatch only if each `Opaque` op there has one of its `forms`, and, if it
    `is_last_resort`, only after the others have turned that down.

    It does not choose. It gives its space, its features and its analytic time, and `variants.py`
    chooses by them.
    """

    name: str
    schedule_type: type[Schedule]
    revision: int = 1
    forms: Sequence[OpForm] = ()
    is_last_resort: bool = False

    @final
    def checked_match(self, dispatch: Dispatch, request: Request) -> Problem | None:
        """`match`, for a dispatch of which it understands every part."""
        forms = {form.name: form for form in self.forms}
        opaque = [op for op in dispatch.ops if isinstance(op, Opaque)]
        if any(op.name not in forms for op in opaque):
            return None
        for op in opaque:
            forms[op.name].check(op)
        return self.match(dispatch, request)

    @abstractmethod
    def match(self, dispatch: Dispatch, request: Request) -> Problem | None:
        """None for another kind of work or target. Raises `Declined` for what it cannot do."""

    @abstractmethod
    def schedules(self, problem: Problem, target: Target) -> Sequence[Schedule]:
        """The schedules worth measuring; each is right at every run-time size."""

    def regimes(self, problem: Problem, request: Request) -> Sequence[Regime[Schedule]]:
        """The space of the untuned choice. Exactly one regime applies at any run-time size."""
        return [Regime(self.schedules(problem, request.target))]

    @abstractmethod
    def launches(self, problem: Problem, schedule: Schedule, target: Target) -> Sequence[Launch]:
        """The launches of one schedule. No IR is built until a launch's `body` is called."""

    @abstractmethod
    def features(
        self, problem: Problem, schedules: Sequence[Schedule], request: Request
    ) -> Features:
        """At the expected sizes."""

    def estimator(self, problem: Problem) -> Estimator:
        """What turns the features into a time. Unlike kinds of problem may each have their own."""
        return IN_PARTS

    @final
    def times_us(self, problem: Problem, schedules: Sequence[Schedule], request: Request) -> Floats:
        """Each schedule's predicted time, for all its launches."""
        features = self.features(problem, schedules, request)
        return np.broadcast_to(request.times_us(self.estimator(problem), features), len(schedules))

    @final
    def time_us(self, problem: Problem, schedule: Schedule, request: Request) -> float:
        return float(self.times_us(problem, [schedule], request)[0])

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        """Whether to be offered these two as one dispatch, where one feeds only the other."""
        return False

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        """Whether to be offered these two as one, whatever else uses their results.

        One feeds the other, or they share an input. Each has taken in all that a family `merges`.
        """
        return False

    def allows(self, problem: Problem, schedule: Schedule, target: Target) -> bool:
        """Whether a schedule that was made for another problem is right for this, at every size."""
        return schedule in self.schedules(problem, target)

    def plan(
        self, problem: Problem, variants: Sequence[Variant[Schedule]], target: Target
    ) -> list[Launch]:
        """Every launch of every variant, under distinct roles."""
        plan: list[Launch] = []
        shared: dict[Launch, int] = {}
        for number, variant in enumerate(variants):
            tag = f"v{number}" if len(variants) > 1 else ""
            for launch in self.launches(problem, variant.schedule, target):
                when = launch.when * variant.when
                if launch.shared_work and (at := shared.setdefault(launch, len(plan))) < len(plan):
                    plan[at] = replace(plan[at], when=plan[at].when + when)
                else:
                    role = "_".join(filter(None, (tag, launch.role)))
                    plan.append(replace(launch, role=role, when=when))
        return [launch for launch in plan if launch.when != 0]


class RuledFamily(Family[Problem, Schedule]):
    """Its schedules are right, or fast, only at sizes that no one size tells apart.

    So rules give each regime one schedule. Where the sizes are known, a ranker may take another.
    """

    @abstractmethod
    def rules(self, problem: Problem, request: Request) -> Sequence[Variant[Schedule]]:
        """Exactly one applies at any run-time size."""

    @final
    def regimes(self, problem: Problem, request: Request) -> Sequence[Regime[Schedule]]:
        return [Regime([rule.schedule], rule.when) for rule in self.rules(problem, request)]
