"""What decides a tiled gemm's time, whichever kernel runs it."""

import numpy as np

from ridgeline.kernels.families.estimates import Features, Floats
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.gemm.problem import Extents, GemmProblem
from ridgeline.kernels.tile.shared import LINE_BYTES


def tile_features(problem: GemmProblem, s: Features, request: Request, at: Extents) -> Features:
    """`s` has the schedules' settings, and gains these. M and N are as the kernel sees them.

    K is counted in bytes, so that what was learnt on 16-bit types carries over to the others.
    """
    target, element = request.target, problem.dtype.bytes
    cluster_m, cluster_n = getattr(s, "cluster_m", 1), getattr(s, "cluster_n", 1)

    def oriented(of_a: float, of_b: float) -> tuple[Floats, Floats]:
        swap = getattr(s, "swap", 0) == 1
        return np.where(swap, float(of_b), float(of_a)), np.where(swap, float(of_a), float(of_b))

    batches, depth = float(max(at.batches, 1)), float(max(at.k, 1) * element)
    m, n = oriented(max(at.m, 1), max(at.n, 1))
    down = _tiles_down(m, s.tile_m * cluster_m, at) * cluster_m
    across = np.ceil(n / (s.tile_n * cluster_n)) * cluster_n
    tiles = batches * down * across * s.splits
    waves = np.ceil(tiles / getattr(s, "usable_units", target.compute_units))
    steps = np.ceil(depth / (LINE_BYTES * s.splits))
    rows_loaded = np.minimum(s.tile_m, m) / cluster_n + np.minimum(s.tile_n, n) / cluster_m
    distinct_rows = at.m / problem.a.rereads + at.groups * at.n / problem.b.rereads
    operand_bytes, result_bytes = batches * distinct_rows * depth, _epilogue_bytes(problem)
    traffic = operand_bytes + batches * m * n * result_bytes
    a_k_major, b_k_major = oriented(problem.a.is_k_major, problem.b.is_k_major)
    a_run, b_run = (np.where(k, depth, x * element) for k, x in ((a_k_major, m), (b_k_major, n)))
    tile_alignment = _alignment(s.tile_n * element)
    return s.plus(
        batches=batches,
        m=m,
        n=n,
        depth=depth,
        element_bytes=element,
        static_sizes=sum(each.static is not None for each in (problem.m, problem.n, problem.k)),
        rereads=max(problem.a.rereads, problem.b.rereads),
        piece_bytes=min(problem.a.alignment_bytes, problem.b.alignment_bytes),
        groups=at.groups,
        tiles_down=down,
        tiles_across=across,
        tiles=tiles,
        waves=waves,
        steps=steps,
        unit_steps=waves * steps,
        unit_products=waves * steps * s.tile_m * s.tile_n,
        unit_loads=waves * steps * rows_loaded,
        unit_stores=waves * s.tile_m * s.tile_n,
        all_loads=tiles * steps * rows_loaded,
        partial_sums=(s.splits > 1) * s.splits * batches * m * n,
        operand_bytes=operand_bytes,
        traffic=traffic,
        cold_share=request.cold_share(operand_bytes),
        epilogue_steps=len(problem.epilogue.steps),
        wave_fill=tiles / (waves * target.compute_units),
        is_one_wave=waves == 1,
        is_split=s.splits > 1,
        m_fill=m / (down * s.tile_m),
        n_fill=n / (across * s.tile_n),
        k_fill=depth / (steps * s.splits * LINE_BYTES),
        l2_fill=np.minimum(traffic / target.l2_bytes, 2),
        a_is_k_major=a_k_major,
        b_is_k_major=b_k_major,
        a_alignment=_alignment(a_run),
        b_alignment=_alignment(b_run),
        tile_alignment=tile_alignment,
        b_piece=np.where(b_k_major, np.log2(LINE_BYTES), tile_alignment),
        result_alignment=_alignment(np.asarray(float(max(at.n, 1) * element))),
        epilogue_bytes=result_bytes,
    )


def _tiles_down(m: Floats, rows: Floats, at: Extents) -> Floats:
    """A group's last tile is half empty, on average."""
    whole: Floats = np.ceil(m / rows)
    return whole if at.groups == 1 else np.round(at.groups * (at.span / rows + 0.5).clip(1, whole))


def _epilogue_bytes(problem: GemmProblem) -> int:
    """For each element of the result. What is broadcast, such as a bias, stays in the cache."""
    axes = (*problem.row_axes[-1:], *problem.column_axes[-1:])
    epilogue = problem.epilogue
    whole = [r.buffer for r in epilogue.reads if all(r.layout.strides[at] != 0 for at in axes)]
    return sum(buffer.dtype.bytes for buffer in (*whole, *epilogue.written_buffers))


def _alignment(run_bytes: Floats) -> Floats:
    """Runs that start inside a cache line touch more lines than they fill."""
    within = (run_bytes % LINE_BYTES).astype(int)
    return np.asarray(np.log2(np.gcd(within, LINE_BYTES)), float)
