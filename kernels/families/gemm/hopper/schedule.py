"""The Hopper gemm's schedules: what each takes of a multiprocessor, and which are worth trying."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from ridgeline.formats.picks import setting
from ridgeline.ir.dtypes import FP8, DType
from ridgeline.ir.sizes import Size, choose, less
from ridgeline.kernels.families.gemm.problem import GemmProblem
from ridgeline.kernels.tile.matrices import Matrix, Source
from ridgeline.kernels.tile.shared import OVERHEAD_BYTES, STAGING_SLOT_BYTES
from ridgeline.targets.gpus import Target

STEP_BYTES = 128

_MOST_STAGES = 12
_PRODUCER_THREADS = 128
# What a thread may hold in accumulators and early reads, and the room that the epilogue needs too.
_HELD_REGISTERS, _EPILOGUE_REGISTERS = 192, 24
# A producer's thread keeps the place of each of its rows of a window.
_MANY_ROWS = 16
LOW_BAND = 4
# A wave spans so many columns, so that low bands lose nothing in L2.
_MOST_SPANNED_COLUMNS = 4096
# Such tiles' time is their epilogue's. Low bands would keep a workgroup to one column of them.
_SHORT_K = 512
# An H100's 132 multiprocessors hold 30 clusters of four, or 15 of eight.
_LARGE_CLUSTERS_FILL = 0.91


@dataclass(frozen=True)
class HopperSchedule:
    """A workgroup is a producer warpgroup and one or two `consumers`.

    Two consumers cooperate on each tile, or with `ping_pong` take every other tile, so that one's
    epilogue hides under the other's main loop. Neighbours in a cluster each load a part of the
    operand that they share. Without `tma`, the producer's threads copy the operands, which saves a
    short kernel the building of tensor maps. They always copy a window. `swap` computes the
    transposed product, which puts a small M on the side of the instruction that goes down to 8.
    `occupancy` workgroups on a multiprocessor hide one another's latencies when tiles are small
    and K is short. If it `computes`, the producer's threads unpack a packed operand.
    """

    tile_m: int = setting("tile_m")
    tile_n: int = setting("tile_n")
    consumers: int = setting("consumers", 1)
    ping_pong: bool = setting("ping_pong", False)
    cluster_m: int = setting("cluster_m", 1)
    cluster_n: int = setting("cluster_n", 1)
    tma: bool = setting("tma", True)
    swap: bool = setting("swap", False)
    splits: int = setting("splits", 1)
    occupancy: int = setting("occupancy", 1)
    computes: bool = setting("computes", False)

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n

    @property
    def consumers_per_tile(self) -> int:
        return 1 if self.ping_pong else self.consumers

    @property
    def consumer_rows(self) -> int:
        return self.tile_m // self.consumers_per_tile

    @property
    def accumulators(self) -> int:
        """Registers of each consumer thread."""
        return self.consumer_rows * self.tile_n // 128

    @property
    def stage_bytes(self) -> int:
        return (self.tile_m + self.tile_n) * STEP_BYTES


@dataclass(frozen=True)
class SharedLayout:
    """Shared memory, in order: the stages, each consumer warp's output slots, the barriers."""

    stages: int
    stage_bytes: int
    slots_per_warp: int
    warps: int

    @staticmethod
    def of(problem: GemmProblem, schedule: HopperSchedule, target: Target) -> "SharedLayout":
        """As many stages as fit, and no more than one workgroup can use."""
        warps = 4 * schedule.consumers
        slots = 2 if problem.result.staging_columns(problem.result_columns(schedule.tile_n)) else 0
        share = target.shared_bytes_per_unit // schedule.occupancy - target.reserved_shared_bytes
        room = min(share, target.shared_bytes_per_workgroup) - OVERHEAD_BYTES
        stages = (room - warps * slots * STAGING_SLOT_BYTES) // schedule.stage_bytes
        tiles = problem.m.ceil_div(schedule.tile_m) * problem.n.ceil_div(schedule.tile_n)
        iterations = (tiles * problem.batches * problem.splits).ceil_div(
            usable_units(target, schedule.cluster) * schedule.occupancy
        )
        steps = problem.k.ceil_div(step_depth(problem.dtype) * problem.splits)
        stages = min(stages, _MOST_STAGES, max((iterations * steps).high, 2))
        return SharedLayout(stages, schedule.stage_bytes, slots, warps)

    @property
    def slots_offset(self) -> int:
        return self.stages * self.stage_bytes

    @property
    def barriers_offset(self) -> int:
        return self.slots_offset + self.warps * self.slots_per_warp * STAGING_SLOT_BYTES

    @property
    def maps_offset(self) -> int:
        return self.barriers_offset + 256

    @property
    def allocation_bytes(self) -> int:
        return self.barriers_offset + OVERHEAD_BYTES


@dataclass(frozen=True)
class Registers:
    """Of a thread, once the producer has given up its own to two consumers."""

    producer: int
    consumer: int

    @staticmethod
    def of(schedule: HopperSchedule, sources: Sequence[Source], *, copies: bool) -> "Registers":
        """The producer needs more if it `copies` an operand by its threads."""
        has_many_rows = any(
            source.matrix.window and rows // source.alignment_bytes >= _MANY_ROWS
            for source, rows in zip(sources, (schedule.tile_m, schedule.tile_n), strict=True)
        )
        if has_many_rows and schedule.consumers == 2 and schedule.accumulators <= 128:
            return Registers(120, 192)
        return Registers(72, 216) if copies else Registers(40, 232)

    @property
    def held(self) -> int:
        return min(_HELD_REGISTERS, self.consumer - _EPILOGUE_REGISTERS)


def band_height(problem: GemmProblem, columns: int, tall: int) -> Size:
    """In tiles, which are so many `columns` wide.

    The card deals workgroups out to its GPCs in pairs, and a GPC loads what several of its own
    ask for only once. Low bands give each a squarish block of tiles, and tall ones two whole rows.
    """
    is_low = less(problem.n, _MOST_SPANNED_COLUMNS + 1) * less(_SHORT_K, problem.k)
    return choose(is_low, choose(less(LOW_BAND * columns, problem.n), LOW_BAND, 2), tall)


def usable_units(target: Target, cluster: int) -> int:
    """A cluster lies within a GPC. GPCs' sizes are even, and otherwise differ from card to card."""
    units = target.compute_units
    return units if cluster <= 2 else max(int(units * _LARGE_CLUSTERS_FILL) // cluster, 1) * cluster


def step_depth(dtype: DType) -> int:
    """The elements of K in one stage."""
    return STEP_BYTES // dtype.bytes


def must_be_k_major(matrix: Matrix) -> bool:
    """wgmma transposes only 16-bit tiles."""
    return matrix.buffer.dtype.bits != 16


def loads_in_place(matrix: Matrix, tma: bool) -> bool:
    """TMA needs runs that start on 16 bytes, and `cp.async` on 4."""
    is_aligned = matrix.alignment_bytes >= (16 if tma and not matrix.window else 4)
    return is_aligned and (matrix.is_k_major or not must_be_k_major(matrix))


def prefetch_steps(problem: GemmProblem, schedule: HopperSchedule) -> int:
    """The steps of K that the consumers prefetch, in about the time that tensor maps take.

    Small tiles get none: their steps are so short that copying by threads costs more than it saves.
    """
    accumulators = schedule.tile_m * schedule.tile_n
    waits_for_maps = schedule.tma and not (
        problem.has_window or problem.choice or schedule.computes
    )
    return min(4, 65536 // accumulators) if waits_for_maps and accumulators >= 128 * 128 else 0


def unpacked_runs(problem: GemmProblem, schedule: HopperSchedule) -> dict[int, int | None]:
    """For each operand that is computed, by its number, what a thread unpacks together."""
    sides = enumerate(((problem.a, schedule.tile_m), (problem.b, schedule.tile_n)))
    return {
        operand: matrix.unpacked_run(rows, step_depth(problem.dtype), _PRODUCER_THREADS)
        for operand, (matrix, rows) in sides
        if schedule.computes and matrix.formula
    }


def why_illegal(problem: GemmProblem, schedule: HopperSchedule) -> str | None:
    """Why `schedule` cannot run `problem`, which is already swapped as the schedule says."""
    s, dtype = schedule, problem.dtype
    registers = s.accumulators * (2 if dtype in FP8 else 1)
    computed = unpacked_runs(problem, s)
    a_by_threads = problem.a.window or 0 in computed
    b_by_threads = problem.b.window or 1 in computed
    rules = {
        "a workgroup has one or two consumers": s.consumers in (1, 2),
        "ping-pong needs two consumers": s.consumers == 2 or not s.ping_pong,
        "a consumer's rows are a multiple of 64": s.consumer_rows > 0 and s.consumer_rows % 64 == 0,
        "a tile has 8 to 256 columns, in eights": 8 <= s.tile_n <= 256 and s.tile_n % 8 == 0,
        "a tile has at most 256 rows": s.tile_m <= 256,
        "the accumulators must fit in registers": registers
        <= (160 if a_by_threads or b_by_threads else 192),
        "a scaled tile lies within blocks, and leaves room for its scales": not problem.block_scales
        or (s.tile_n.bit_count() == 1 and s.accumulators * s.occupancy <= 64),
        "integer tiles above 32 columns go in 16s": (
            dtype.is_float or s.tile_n <= 32 or s.tile_n % 16 == 0
        ),
        "an N-major tile goes in 16s": (
            problem.b.is_k_major or must_be_k_major(problem.b) or s.tile_n % 16 == 0
        ),
        "a cluster is 1, 2, 4 or 8 workgroups": s.cluster in (1, 2, 4, 8) and s.cluster_m > 0,
        "a cluster needs TMA": s.tma or s.cluster == 1,
        "a cluster cannot share a window, or what is computed": not (
            (a_by_threads and s.cluster_n > 1) or (b_by_threads and s.cluster_m > 1)
        ),
        "only packed formulas are computed, beside TMA": not s.computes
        or (bool(computed) and all(computed.values()) and s.tma and s.occupancy == 1),
        "a computed operand is not the result": not (s.computes and problem.overwrites_a_formula),
        "a shared tile is cut in eights": s.tile_n % (8 * max(s.cluster_m, 1)) == 0,
        "TMA takes at most three batch axes": not s.tma or len(problem.a.batch_strides) <= 3,
        "grouped rows are not swapped": not (s.swap and problem.is_grouped),
        "TMA loads a pair whole, and the epilogue gets both": not problem.is_paired
        or (
            s.tma
            and s.tile_n % 32 == 0
            and s.splits == s.cluster_m == 1
            and not (s.swap or s.computes)
        ),
        "only small workgroups share a multiprocessor": s.occupancy == 1
        or (
            1 < s.occupancy <= 4
            and s.consumers == s.cluster == 1
            and registers * s.occupancy <= 128
        ),
        "K has at least one split": s.splits >= 1,
    }
    return next((rule for rule, holds in rules.items() if not holds), None)


@cache
def all_schedules() -> tuple[HopperSchedule, ...]:
    return tuple(_schedules())


@cache
def plain_schedules() -> tuple[HopperSchedule, ...]:
    """One wave of small tiles over a long K waits for the L2 cache, which large clusters spare."""
    blocks = [HopperSchedule(64, n, cluster_m=4, cluster_n=2) for n in (32, 64, 96, 128)]
    wide = [HopperSchedule(64, n, cluster_m=2, cluster_n=4) for n in (48, 64, 80, 96)]
    tall = [HopperSchedule(128, n, consumers=2, cluster_m=2, cluster_n=4) for n in (80, 96)]
    rows = [HopperSchedule(64, n, cluster_n=4) for n in (48, 64)]
    return (*all_schedules(), *blocks, *wide, *tall, *rows)


@cache
def window_schedules() -> tuple[HopperSchedule, ...]:
    """Convolutions have many rows and few filters, so tall and narrow tiles join the others."""
    tall = [HopperSchedule(256, n, consumers=2) for n in (32, 64, 96)]
    narrow = [HopperSchedule(128, n, consumers=2, ping_pong=True) for n in (16, 32)]
    shared = [replace(tall[1], cluster_m=2)]
    split = [HopperSchedule(64, n, splits=splits) for n in (32, 64) for splits in (4, 8)]
    return tuple(dict.fromkeys((*all_schedules(), *tall, *narrow, *shared, *split)))


@cache
def grouped_schedules() -> tuple[HopperSchedule, ...]:
    """A group's last tile is part empty, so tiles are short, and clusters lie along a row."""
    short = [HopperSchedule(64, 256), *(HopperSchedule(64, n, occupancy=2) for n in (64, 96))]
    wide = [s for s in all_schedules() if s.tile_m == 128 and s.tile_n >= 128 and s.splits == 1]
    shared = [replace(s, cluster_n=2) for s in wide if s.tma and s.cluster == 1]
    usual = (s for s in all_schedules() if s.tile_m * s.cluster_m <= 128)
    return (*usual, *short, *shared)


@cache
def packed_schedules() -> tuple[HopperSchedule, ...]:
    """A tall tile unpacks each weight for the most rows."""
    tall = [HopperSchedule(256, n, consumers=2) for n in (64, 96)]
    computing = (replace(s, computes=True) for s in (*all_schedules(), *tall))
    return (*all_schedules(), *(s for s in computing if s.tile_n % 16 == 0))


def _schedules() -> Iterator[HopperSchedule]:
    """Widths go in fine steps, because a problem is fastest when its tiles just fill a wave."""
    cooperative = {n: HopperSchedule(128, n, consumers=2) for n in range(64, 257, 16)}
    tall = {n: HopperSchedule(256, n, consumers=2) for n in (128, 144, 176, 192)}
    ping_pong = {n: HopperSchedule(128, n, consumers=2, ping_pong=True) for n in range(64, 193, 16)}
    short = {n: HopperSchedule(64, n, consumers=2, ping_pong=True) for n in (16, 64, 128, 256)}
    single = {n: HopperSchedule(64, n) for n in (16, 32, 48, 64, 80, 96, 112, 128, 160, 192)}
    swapped = {n: HopperSchedule(64, n, swap=True) for n in (8, 16, 32, 64)}
    for group in (cooperative, tall, ping_pong, short, single, swapped):
        yield from group.values()
    for schedule in (
        single[80],
        *(cooperative[n] for n in (128, 208, 224, 240, 256)),
        *(ping_pong[n] for n in (128, 160, 176, 192)),
    ):
        yield replace(schedule, cluster_m=2)
    yield replace(tall[128], cluster_n=2)
    for schedule in (
        *(single[n] for n in (16, 32, 48, 64, 80, 96, 128)),
        *(short[n] for n in (16, 64, 128)),
        cooperative[128],
        swapped[16],
    ):
        yield replace(schedule, tma=False)
    for columns, occupancy in ((16, 4), (64, 3), (128, 2)):
        yield replace(single[columns], occupancy=occupancy)
        yield replace(single[columns], occupancy=occupancy, tma=False)
    for splits in (2, 3, 4, 6):
        for schedule in (swapped[16], swapped[32], single[64], single[128], cooperative[128]):
            yield replace(schedule, splits=splits)
    yield from (replace(schedule, splits=4) for schedule in (single[32], cooperative[192]))
    for splits in (12, 32, 128):
        yield replace(swapped[16], splits=splits, tma=False)
        yield replace(single[64], splits=splits)
