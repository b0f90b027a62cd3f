"""Attention's predicted time: rounds of tiles and their steps, or else the operands' traffic."""

import math
from dataclasses import dataclass, replace

from ridgeline.kernels.families.attention.footprints import (
    Footprint,
    HopperFootprint,
    PortableFootprint,
)
from ridgeline.kernels.families.attention.schedule import Tiling, padded
from ridgeline.kernels.families.family import Request


@dataclass(frozen=True)
class _Costs:
    """In nanoseconds, but for the shares of the peak rates and of what a mask adds to a softmax."""

    matrix_efficiency: float
    memory_efficiency: float
    softmax_per_step: float
    softmax_per_key: float
    crowding: float
    mask: float
    latency: float
    per_tile: float
    per_tile_column: float
    start: float


# Least-squares fits to timings of the schedules on an H100. Other GPUs scale them by their rates.
_HOPPER = _Costs(0.87, 0.86, 195, 4.71, 0.485, 0.546, 439, 489, 10.6, 1250)
_PORTABLE = _Costs(0.266, 0.88, 40.1, 1.53, 0.288, 7.7, 410, 2030, 0.299, 1290)
# With a few rows, loading the queries and storing the results take much less.
_PORTABLE_DECODE = replace(_PORTABLE, per_tile=500)
_MERGE_NS, _MERGE_NS_PER_KB, _MERGE_NS_PER_SPLIT = 1600, 0.2, 5.5
_SCAN_NS, _SCAN_NS_PER_POINT = 2500, 0.03
# Of a mask tensor's blocks. The true share is known only at run time.
_VISIBLE_SHARE = 0.75
_SCHEDULERS = 4
_WRITING = 1.15
_L2_OVER_MEMORY = 1.8
# A wave streams more slowly if it copies more than this at once, or holds wider sums.
_LONG_COPY_BYTES, _WIDE_HEAD, _SLOW_WAVE = 24 * 1024, 128, 1.1


def estimate_us(footprint: Footprint, request: Request) -> float:
    tiling, at = footprint.tiling, request.expected
    p, s, units = tiling.problem, tiling.schedule, request.target.compute_units
    is_decode = at(p.queries) * tiling.pack <= PortableFootprint.fewest_rows
    portable = _PORTABLE_DECODE if is_decode else _PORTABLE
    costs = _HOPPER if isinstance(footprint, HopperFootprint) else portable
    splits, tiles = at(tiling.splits), max(at(tiling.tiles), 1)
    blocks = _blocks_of_tiles(tiling, request)
    share = _VISIBLE_SHARE if s.scans_mask else 1
    mean, most = (n * share / splits for n in (sum(blocks) / len(blocks), max(blocks)))
    mean, most = max(mean, 1), math.ceil(most)

    together = min(math.ceil(tiles / units), footprint.occupancy)
    rounds = math.ceil(tiles / units) / together
    step = _step_ns(footprint, costs, together)
    is_staged = isinstance(footprint, HopperFootprint) and footprint.slots_per_warp > 0
    between = costs.per_tile + costs.per_tile_column * p.width * (1 if is_staged else 2)
    busy = max(rounds * (mean * step + between), most * step + between)

    rows, row_bytes = at(p.batches) * p.group * at(p.queries), (p.depth + p.width) * p.dtype.bytes
    keys = at(p.batches) * at(tiling.keys) * share
    traffic = max(keys + rows * _WRITING, tiles * mean * s.tile_n / _L2_OVER_MEMORY) * row_bytes
    memory = traffic / (request.target.bandwidth_gbps * costs.memory_efficiency)
    if isinstance(footprint, PortableFootprint) and (
        footprint.bytes_per_wave > _LONG_COPY_BYTES or p.width > _WIDE_HEAD
    ):
        memory *= _SLOW_WAVE
    if is_decode:
        # Only a neighbour's loads hide a tile's start and its end.
        memory += between / together

    time = costs.start + _slower(busy, memory)
    if splits > 1:
        time += _MERGE_NS + splits * (_MERGE_NS_PER_SPLIT + _MERGE_NS_PER_KB * rows * p.width / 256)
    if s.scans_mask:
        time += _SCAN_NS + _SCAN_NS_PER_POINT * min(tiling.tile_queries, at(p.queries)) * at(p.keys)
    return time / 1000


def _step_ns(footprint: Footprint, costs: _Costs, workgroups: int) -> float:
    """For so many on one compute unit. A wave's products and softmax follow one another."""
    p, s, target = footprint.problem, footprint.schedule, footprint.target
    flops_per_ns = target.peak_tflops["f16"] * 1000 * costs.matrix_efficiency / target.compute_units
    flops = 2 * s.wave_rows * s.tile_n * (padded(p.depth) + padded(p.width))
    products = flops * _SCHEDULERS / flops_per_ns
    sharing = math.ceil(workgroups * s.waves / _SCHEDULERS)
    softmax = costs.softmax_per_step + costs.softmax_per_key * s.tile_n * s.wave_rows / 16
    if p.scores.mask is not None and not s.scans_mask:
        softmax *= 1 + costs.mask
    softmax *= 1 + costs.crowding * max(sharing - 2, 0)
    return _slower(sharing * products, products + softmax, costs.latency / (s.stages - 1))


def _blocks_of_tiles(tiling: Tiling, request: Request) -> list[int]:
    """Those within the band, for a sample of one head's tiles."""
    at, band, n = request.expected, tiling.problem.scores.band, tiling.schedule.tile_n
    queries, keys, found = max(at(tiling.problem.queries), 1), at(tiling.keys), []
    starts = range(0, queries, tiling.tile_queries)
    for first in starts[:: -max(len(starts) // 32, 1)]:
        after = min(first + tiling.tile_queries, queries)
        begin = 0 if band.low is None else max(first + at(band.low), 0)
        end = keys if band.high is None else min(after + at(band.high), keys)
        found.append(max(math.ceil(end / n) - begin // n, 1))
    return found


def _slower(*times: float) -> float:
    """No limit hides another completely."""
    return float(sum(time**8 for time in times) ** (1 / 8))
