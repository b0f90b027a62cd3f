"""What the gemm families share: matching, their space, and the launches around the product."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from ridgeline.ir.bodies import Operand
from ridgeline.ir.choices import chooses_matrices
from ridgeline.ir.dispatch import Dispatch, Load, LoopNest
from ridgeline.ir.dtypes import FP8
from ridgeline.ir.sizes import magnitude
from ridgeline.kernels.families.elementwise.family import default_launch_us, preparation_launches
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Family, Launch, Regime, Request
from ridgeline.kernels.families.gemm.matching import recognize
from ridgeline.kernels.families.gemm.problem import Extents, GemmProblem, Problem
from ridgeline.kernels.families.gemm.split_k import reduce_partials, split_k
from ridgeline.kernels.families.sliding import PADDING_FORM
from ridgeline.kernels.tile.matrices import holds_fields
from ridgeline.targets.gpus import Target

# Each variant is a kernel to compile and to load, so it has to earn its place.
_MOST_VARIANTS = 8


class GemmSchedule(Protocol):
    @property
    def swap(self) -> bool:
        """Whether to compute the transposed product."""

    @property
    def computes(self) -> bool:
        """Whether to work out an operand's formula as its tiles are loaded."""

    @property
    def splits(self) -> int:
        """The split-K factor: each split of K gives a partial."""


Schedule = TypeVar("Schedule", bound=GemmSchedule)


class GemmFamily(Family[Problem, Schedule]):
    forms = (PADDING_FORM,)
    times_unpacking = False

    @abstractmethod
    def product(self, problem: Problem, schedule: Schedule, target: Target) -> list[Launch]:
        """The launches for a problem that is already swapped and split as `schedule` says."""

    @abstractmethod
    def features_at(
        self, problem: Problem, schedules: Sequence[Schedule], request: Request, at: Extents
    ) -> Features:
        """Of the product, with its repacking and the sum of its partials."""

    def regimes(self, problem: Problem, request: Request) -> list[Regime[Schedule]]:
        return [self.regime(problem, request)]

    def regime(
        self, problem: Problem, request: Request, within: range | None = None
    ) -> Regime[Schedule]:
        """For speed only `within` these values of the size that the variants follow, if given."""
        along = next((n for n in problem.extents.values() if n.static is None), problem.m)
        low, high = (within[0], within[-1]) if within else along.bounds

        def calls(value: int) -> list[Request]:
            return [replace(request, supposed={along: min(max(value, low), high)})]

        # Unless it `times_unpacking`, weights are expanded only where there is no other way.
        schedules = self.schedules(problem, request.target)
        if problem.a.is_packed != problem.b.is_packed and not self.times_unpacking:
            schedules = [schedule for schedule in schedules if schedule.computes] or schedules
        return Regime(schedules, along=along, calls=calls, most_variants=_MOST_VARIANTS)

    def features(
        self, problem: Problem, schedules: Sequence[Schedule], request: Request
    ) -> Features:
        at = Extents.expected(problem, request)
        if problem.choice and problem.is_grouped:
            matrices = request.expected(problem.choice.count)
            at = at.among(matrices, is_sorted=problem.choice.seems_sorted)
        at = replace(at, n=2 * at.n) if problem.is_paired else at
        features = self.features_at(problem, schedules, request, at)
        if not (problem.preparation or problem.is_grouped):
            return features
        grouping_us = request.target.launch_us * problem.is_grouped
        before_us = {c: _preparation_us(problem, request, computes=c) for c in (False, True)}
        other_us = [grouping_us + before_us[schedule.computes] for schedule in schedules]
        return features.plus(other_us=features.other_us + other_us)

    def launches(self, problem: Problem, schedule: Schedule, target: Target) -> list[Launch]:
        before = preparation_launches(problem.prepared(computes=schedule.computes), target)
        after = []
        if schedule.splits > 1:
            whole, problem = problem, split_k(problem, schedule.splits)
            after = [replace(reduce_partials(whole, problem, target), role="sum")]
        oriented = problem.transposed() if schedule.swap else problem
        return [*before, *self.product(oriented, schedule, target), *after]


class TiledGemm(GemmFamily[GemmProblem, Schedule]):
    """It takes any product of two matrices, with those extras that it says."""

    scales_blocks = False
    takes_pairs = False
    plain_estimator: Estimator

    @abstractmethod
    def accepts(self, problem: GemmProblem, request: Request) -> bool:
        """False for another family's target or type. May raise `Declined` to give the reason."""

    def match(self, dispatch: Dispatch, request: Request) -> GemmProblem | None:
        problems = recognize(dispatch, request.target.arch)
        if len(problems) != 1:
            return None
        (problem,) = problems
        is_understood = (self.scales_blocks or not problem.block_scales) and (
            self.takes_pairs or not problem.is_paired
        )
        return problem if is_understood and self.accepts(problem, request) else None

    def estimator(self, problem: GemmProblem) -> Estimator:
        """Each way to load an operand is learnt apart."""
        kinds = {
            "_windows": problem.has_window,
            "_formulas": problem.has_formula,
            "_choices": problem.choice,
        }
        kind = next((kind for kind, applies in kinds.items() if applies), "")
        return replace(self.plain_estimator, name=self.name + kind)

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        """Slices and transposes become an operand's strides, and later work joins the epilogue.

        Work that unpacks weights gathers the rest of their formula, and then joins the product.
        So does a lookup of whole matrices.
        """
        if _unpacks(producer) and (consumer.has_product or consumer.is_parallel):
            return True
        if producer.is_parallel and consumer.has_product and chooses_matrices(producer):
            return True
        if self.scales_blocks and _multiplies_fp8(producer) and consumer.has_product:
            return True
        if producer.is_parallel and (consumer.has_product or _unpacks(consumer)):
            return all(map(_only_moves, producer.nests))
        return producer.has_product and consumer.is_parallel and not consumer.is_copy

    def covers(self, earlier: Dispatch, later: Dispatch) -> bool:
        """The halves of a product may each be copied out, before they meet again."""
        is_chosen = earlier.has_product and chooses_matrices(earlier)
        return self.takes_pairs and is_chosen and later.is_parallel


def _preparation_us(problem: GemmProblem, request: Request, *, computes: bool) -> float:
    return sum(default_launch_us(step, request) for step in problem.prepared(computes=computes))


def _unpacks(dispatch: Dispatch) -> bool:
    """Whether it makes one larger tensor, with an element for each field of some input."""
    if not (dispatch.is_parallel and len(dispatch.stores) == 1):
        return False
    result = dispatch.stores[0].view.buffer
    inputs = (op.view.buffer for op in dispatch.ops if isinstance(op, Load))
    packed_bits = (magnitude(b.elements) * b.dtype.bits for b in inputs if holds_fields(b.dtype))
    return 2 <= max(packed_bits, default=0) / max(magnitude(result.elements), 1) < result.dtype.bits


def _multiplies_fp8(dispatch: Dispatch) -> bool:
    inputs = (access for nest in dispatch.nests if nest.reduction_loops for access in nest.inputs)
    return dispatch.has_product and any(access.tensor.dtype in FP8 for access in inputs)


def _only_moves(nest: LoopNest) -> bool:
    return all(isinstance(nest.body.steps[result], Operand) for result in nest.body.results)
