"""Attention as two families, for Hopper and for every GPU with matrix cores."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product

from ridgeline.errors import Declined
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.dtypes import I8
from ridgeline.ir.sizes import less, size
from ridgeline.kernels.builder.kernel import flat_grid
from ridgeline.kernels.families.attention import matching
from ridgeline.kernels.families.attention.block_lists import BlockLists
from ridgeline.kernels.families.attention.estimates import (
    HOPPER_ESTIMATOR,
    PORTABLE_ESTIMATOR,
    attention_features,
)
from ridgeline.kernels.families.attention.footprints import (
    Footprint,
    HopperFootprint,
    PortableFootprint,
)
from ridgeline.kernels.families.attention.hopper import (
    MAPS_PER_WORKGROUP,
    HopperAttentionKernel,
    workgroups,
)
from ridgeline.kernels.families.attention.portable import PortableAttentionKernel
from ridgeline.kernels.families.attention.problem import AttentionProblem
from ridgeline.kernels.families.attention.results import Partials
from ridgeline.kernels.families.attention.schedule import (
    MAPS,
    REPACKED_K,
    REPACKED_Q,
    REPACKED_V,
    AttentionSchedule,
    Tiling,
)
from ridgeline.kernels.families.attention.tiles import host_sizes
from ridgeline.kernels.families.elementwise.family import default_launch_us, preparation_launches
from ridgeline.kernels.families.estimates import Estimator, Features
from ridgeline.kernels.families.family import Family, Launch, Regime, Request, scratch_buffer
from ridgeline.kernels.families.repacking import repacked, repacking_launches
from ridgeline.kernels.hardware.matrix_cores import chained_instruction
from ridgeline.kernels.hardware.nvidia.tensor_map import MOST_AXES, maps_bytes
from ridgeline.kernels.tile.matrices import Matrix, Source
from ridgeline.targets.gpus import Target

_recognize_once = lru_cache(maxsize=8)(matching.recognize)

# These kernels are long, so each variant costs seconds of compile time.
_MOST_VARIANTS = 3
_SPLIT_ROUNDS = (0, 1, 2)
_FULL_ROUND = 0.95
_FEW_KEYS = 256
_LONG_CACHE = 4096
_DECODE_BATCHES = (1, 32)


class Attention(Family[AttentionProblem, AttentionSchedule]):
    schedule_type = AttentionSchedule
    footprint: type[Footprint]

    @abstractmethod
    def accepts(self, problem: AttentionProblem, target: Target) -> bool:
        """False for another family's target. May raise `Declined` to give the reason."""

    @abstractmethod
    def kernel(
        self, problem: AttentionProblem, schedule: AttentionSchedule, target: Target
    ) -> list[Launch]:
        """Its own launch comes last. It lists only the buffers that are particular to it."""

    def match(self, dispatch: Dispatch, request: Request) -> AttentionProblem | None:
        problem = _recognize_once(dispatch)
        return problem if problem and self.accepts(problem, request.target) else None

    def merges(self, producer: Dispatch, consumer: Dispatch) -> bool:
        return matching.merges(producer, consumer)

    def schedules(self, problem: AttentionProblem, target: Target) -> list[AttentionSchedule]:
        flags, found = (False, True), []
        for shape, packs, scans, rounds in product(
            self.footprint.shapes(), flags, flags, _SPLIT_ROUNDS
        ):
            schedule = replace(shape, packs_group=packs, scans_mask=scans, split_rounds=rounds)
            footprint = self.footprint(problem, schedule, target)
            if not footprint.why_illegal() and _is_worth_trying(footprint):
                found.append(schedule)
        return found

    def regimes(
        self, problem: AttentionProblem, request: Request
    ) -> list[Regime[AttentionSchedule]]:
        # A scan is paid for once by all the layers, and spares each what its mask hides.
        scans = problem.scores.mask is not None and problem.keys.high > _FEW_KEYS
        schedules = [s for s in self.schedules(problem, request.target) if s.scans_mask == scans]
        extents = problem.queries, problem.keys, problem.batches
        symbols = [symbol for extent in extents for symbol in sorted(extent.symbols, key=str)]
        if not symbols:
            footprints = _footprints(self.footprint, problem, tuple(schedules), request.target)
            return [Regime([f.schedule for f in footprints if not _splits_in_vain(f.tiling)])]

        def at_any_other_sizes(value: int) -> list[Request]:
            """Many sequences that attend to themselves, or one with a long cache."""
            many = dict.fromkeys(problem.queries.symbols | problem.keys.symbols, value)
            one = dict.fromkeys(problem.batches.symbols, 1)
            one |= dict.fromkeys(problem.keys.symbols, max(value, _LONG_CACHE))
            return [request.assuming(sizes | {symbols[0]: value}) for sizes in (many, one)]

        usual = Regime(schedules, size(1), size(symbols[0]), at_any_other_sizes, _MOST_VARIANTS)
        if not problem.queries.symbols or problem.queries == problem.keys:
            return [usual]
        # One query against a cache is the commonest call, and too small to count among the samples.
        step = dict.fromkeys(problem.keys.symbols, _LONG_CACHE)
        step |= dict.fromkeys(problem.queries.symbols, 1)
        steps = [
            request.assuming(dict.fromkeys(problem.batches.symbols, batch) | step)
            for batch in _DECODE_BATCHES
        ]
        is_decode = less(problem.queries, max(self.footprint.fewest_rows // problem.group, 1) + 1)
        decode = Regime(schedules, is_decode, calls=lambda _: steps)
        return [replace(usual, when=1 - is_decode), decode]

    def features(
        self, problem: AttentionProblem, schedules: Sequence[AttentionSchedule], request: Request
    ) -> Features:
        footprints = _footprints(self.footprint, problem, tuple(schedules), request.target)
        before_us = sum(default_launch_us(step, request) for step in problem.preparation)
        return attention_features(footprints, request).plus(other_us=before_us)

    def launches(
        self, problem: AttentionProblem, schedule: AttentionSchedule, target: Target
    ) -> list[Launch]:
        footprint = self.footprint(problem, schedule, target)
        if rule := footprint.why_illegal():
            raise Declined(f"its schedule breaks a rule: {rule}")
        tiling, (*before, own) = footprint.tiling, self.kernel(problem, schedule, target)
        reads = (*own.reads, *problem.scores.expression.read_buffers)
        writes, after = own.writes, []
        if schedule.scans_mask:
            lists = BlockLists(tiling)
            before, reads = [*before, lists.launch(target)], (*reads, lists.buffer)
        if tiling.splits.low <= 1:
            reads += problem.epilogue.read_buffers
            writes += problem.epilogue.written_buffers
        if tiling.splits != 1:
            partials = Partials(tiling)
            writes, after = writes + partials.buffers, [partials.merge_launch()]
        own = replace(
            own, reads=reads, writes=writes, host_sizes=host_sizes(tiling), waits_itself=True
        )
        return [*preparation_launches(problem.preparation, target), *before, own, *after]


class HopperAttention(Attention):
    name = "hopper_attention"
    footprint = HopperFootprint

    def estimator(self, problem: AttentionProblem) -> Estimator:
        return HOPPER_ESTIMATOR

    def accepts(self, problem: AttentionProblem, target: Target) -> bool:
        # A tensor map of Q has the group, the query and the depth beside the batch.
        return target.arch == "sm_90a" and len(problem.batch) + 3 <= MOST_AXES

    def kernel(
        self, problem: AttentionProblem, schedule: AttentionSchedule, target: Target
    ) -> list[Launch]:
        footprint = HopperFootprint(problem, schedule, target)
        tiling = footprint.tiling
        sources = {"q": _queries(tiling), **_keys_and_values(tiling, must_be_k_major=False)}
        maps = scratch_buffer(MAPS, I8, maps_bytes(tiling.workers, MAPS_PER_WORKGROUP))
        own = Launch(
            lambda kernel: HopperAttentionKernel(
                kernel, footprint, [*sources.values()], maps
            ).emit(),
            reads=tuple(buffer for source in sources.values() for buffer in source.buffers),
            writes=(maps,),
            threads=footprint.threads,
            grid=(workgroups(tiling),),
            occupancy=footprint.occupancy,
        )
        return [*repacking_launches(sources, target), own]


class MatrixCoreAttention(Attention):
    name = "matrix_core_attention"
    footprint = PortableFootprint

    def estimator(self, problem: AttentionProblem) -> Estimator:
        return PORTABLE_ESTIMATOR

    def accepts(self, problem: AttentionProblem, target: Target) -> bool:
        if chained_instruction(target.arch, problem.dtype) is None:
            raise Declined(f"there is no attention kernel for {problem.dtype} on {target.arch}")
        return True

    def kernel(
        self, problem: AttentionProblem, schedule: AttentionSchedule, target: Target
    ) -> list[Launch]:
        footprint = PortableFootprint(problem, schedule, target)
        sources = _keys_and_values(footprint.tiling, must_be_k_major=not footprint.has_ldmatrix)
        own = Launch(
            lambda kernel: PortableAttentionKernel(kernel, footprint, [*sources.values()]).emit(),
            reads=(problem.q.buffer, *(b for source in sources.values() for b in source.buffers)),
            writes=(),
            threads=footprint.threads,
            grid=flat_grid(footprint.tiling.tiles, target),
            occupancy=footprint.occupancy,
        )
        return [*repacking_launches(sources, target), own]


HOPPER_ATTENTION, MATRIX_CORE_ATTENTION = HopperAttention(), MatrixCoreAttention()


@lru_cache(maxsize=8)
def _footprints(
    kind: type[Footprint],
    problem: AttentionProblem,
    schedules: Sequence[AttentionSchedule],
    target: Target,
) -> list[Footprint]:
    """They hold their formulas, which are then evaluated at many sizes."""
    return [kind(problem, schedule, target) for schedule in schedules]


def _is_worth_trying(footprint: Footprint) -> bool:
    tiling, schedule = footprint.tiling, footprint.schedule
    rows = max((tiling.problem.queries * tiling.pack).high, 1)
    has_idle_waves = schedule.tile_m - footprint.fewest_rows >= rows
    return not has_idle_waves and (not schedule.split_rounds or tiling.splits != 1)


def _splits_in_vain(tiling: Tiling) -> bool:
    """Whether one round of equal tiles would fill the GPU, so that more only add partials."""
    schedule = tiling.schedule
    if schedule.split_rounds < 2 or tiling.query_tiles != 1:
        return False
    are_equal = not schedule.scans_mask or all(n == 1 for n in BlockLists(tiling).shape)
    one_round = replace(tiling, schedule=replace(schedule, split_rounds=1))
    is_full = one_round.tiles.low >= _FULL_ROUND * tiling.workers
    return are_equal and one_round.splits != 1 and is_full


def _queries(tiling: Tiling) -> Source:
    """A packed tile is a stack with a matrix for each query, whose rows are the group's heads."""
    p, layout = tiling.problem, tiling.by_rows(tiling.problem.q.layout)
    shape = (*tiling.batch, *tiling.rows, size(p.depth))
    return repacked(Matrix(p.q.buffer, layout), shape, REPACKED_Q, must_be_k_major=True)


def _keys_and_values(tiling: Tiling, *, must_be_k_major: bool) -> dict[str, Source]:
    p = tiling.problem
    k_shape, v_shape = (tiling.keys, size(p.depth)), (size(p.width), tiling.keys)
    return {
        "k": repacked(p.k, (*p.batch, *k_shape), REPACKED_K, must_be_k_major=must_be_k_major),
        "v": repacked(p.v, (*p.batch, *v_shape), REPACKED_V, must_be_k_major=False),
    }
