"""Attention's predicted time: rounds of tiles and their steps, or else the operands' traffic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from ridgeline.kernels.families.attention.footprints import (
    Footprint,
    HopperFootprint,
    PortableFootprint,
)
from ridgeline.kernels.families.attention.schedule import padded
from ridgeline.kernels.families.estimates import Estimator, Features, Floats, settings, slower
from ridgeline.kernels.families.family import Request
from ridgeline.targets.gpus import SCHEDULERS, Target

# Of a mask tensor's blocks. The true share is known only at run time.
_VISIBLE_SHARE = 0.75
_OVERLAP = 8
# A wave streams more slowly if it copies more than this at once, or holds wider sums.
_LONG_COPY_BYTES, _WIDE_HEAD = 24 * 1024, 128


@dataclass(frozen=True)
class AttentionEstimator(Estimator):
    """In nanoseconds, but for the shares of the peak rates and of what is added to a softmax."""

    matrix_efficiency: float
    memory_efficiency: float
    softmax_per_step: float
    softmax_per_key: float
    crowding: float
    mask: float
    latency: float
    per_tile: float
    # With a few rows, loading the queries and storing the results may take much less.
    per_decode_tile: float
    per_tile_column: float
    start: float
    cold_start: float = 300
    score_read: float = 0.5
    merge: float = 1600
    merge_per_kb: float = 0.2
    merge_per_split: float = 5.5
    scan: float = 2500
    scan_per_point: float = 0.03
    writing: float = 1.15
    l2_over_memory: float = 1.8
    slow_wave: float = 1.1

    def times_us(self, f: Features, target: Target) -> Floats:
        between = np.where(f.is_decode, self.per_decode_tile, self.per_tile)
        between = between + self.per_tile_column * f.stored_columns
        step = self._step_ns(f, target)
        busy = np.maximum(
            f.rounds * (f.mean_blocks * step + between), f.most_blocks * step + between
        )

        traffic = f.key_bytes + f.query_bytes * self.writing
        traffic = np.maximum(traffic, f.loaded_bytes / self.l2_over_memory)
        memory = traffic / (target.bandwidth_gbps * self.memory_efficiency)
        # Only a neighbour's loads hide a tile's start and its end.
        memory = memory * self.slow_wave**f.has_slow_waves + f.is_decode * between / f.together

        merging = self.merge + f.splits * (self.merge_per_split + self.merge_per_kb * f.result_kb)
        time = (
            self.start
            + self.cold_start * f.cold_share
            + slower(busy, memory, overlap=_OVERLAP)
            + (f.splits > 1) * merging
            + f.scans_mask * (self.scan + self.scan_per_point * f.scanned_points)
        )
        return np.asarray(time / 1000)

    def _step_ns(self, f: Features, target: Target) -> Floats:
        """Of one compute unit's workgroups. A wave's products and softmax follow one another."""
        flops_per_ns = target.peak_tflops["f16"] * 1000 / target.compute_units
        products = f.step_flops * SCHEDULERS / (flops_per_ns * self.matrix_efficiency)
        sharing = np.ceil(f.together * f.tile_m / f.wave_rows / SCHEDULERS)
        softmax = self.softmax_per_step + self.softmax_per_key * f.tile_n * f.wave_rows / 16
        softmax = softmax * (1 + self.mask * f.masks_every_block + self.score_read * f.score_reads)
        softmax = softmax * (1 + self.crowding * np.maximum(sharing - 2, 0))
        waiting = self.latency / (f.stages - 1)
        return slower(sharing * products, products + softmax, waiting, overlap=_OVERLAP)


HOPPER_ESTIMATOR = AttentionEstimator(
    "hopper_attention", 0.87, 0.86, 195, 4.71, 0.485, 0.546, 439, 489, 489, 10.6, 1250
)
PORTABLE_ESTIMATOR = AttentionEstimator(
    "matrix_core_attention", 0.266, 0.88, 40.1, 1.53, 0.288, 7.7, 410, 2030, 500, 0.299, 1290
)


def attention_features(footprints: Sequence[Footprint], request: Request) -> Features:
    at, p = request.expected, footprints[0].problem
    queries, batches, row_bytes = at(p.queries), at(p.batches), (p.depth + p.width) * p.dtype.bytes
    rows, keys = batches * p.group * queries, at(footprints[0].tiling.keys)
    band = [None if end is None else at(end) for end in (p.scores.band.low, p.scores.band.high)]
    mask_reads = p.scores.mask.expression.reads if p.scores.mask else ()

    def row(footprint: Footprint) -> dict[str, float]:
        tiling, s = footprint.tiling, footprint.schedule
        splits, tile = at(tiling.splits), (tiling.tile_queries, s.tile_n)
        tiles = max(batches * p.group // tiling.pack * -(-queries // tile[0]) * splits, 1)
        share = _VISIBLE_SHARE if s.scans_mask else 1
        mean, most = (n * share / splits for n in _blocks_of_a_tile(queries, keys, tile, *band))
        mean = max(mean, 1)
        busiest = math.ceil(tiles / request.target.compute_units)
        together = min(busiest, footprint.occupancy)
        is_staged = isinstance(footprint, HopperFootprint) and footprint.slots_per_warp > 0
        return {
            "tiles": tiles,
            "splits": splits,
            "together": together,
            "rounds": busiest / together,
            "unit_fill": tiles / (busiest * request.target.compute_units),
            "row_fill": rows * splits / (tiles * s.tile_m),
            "mean_blocks": mean,
            "most_blocks": math.ceil(most),
            "step_flops": 2 * s.wave_rows * s.tile_n * (padded(p.depth) + padded(p.width)),
            "stored_columns": p.width * (1 if is_staged else 2),
            "key_bytes": batches * keys * share * row_bytes,
            "loaded_bytes": tiles * mean * s.tile_n * row_bytes,
            "scanned_points": min(tile[0], queries) * keys,
            "is_decode": queries * tiling.pack <= PortableFootprint.fewest_rows,
            "masks_every_block": p.scores.mask is not None and not s.scans_mask,
            "has_slow_waves": isinstance(footprint, PortableFootprint)
            and (footprint.bytes_per_wave > _LONG_COPY_BYTES or p.width > _WIDE_HEAD),
        }

    return Features.of_rows(
        map(row, footprints),
        **vars(settings([footprint.schedule for footprint in footprints])),
        queries=queries,
        keys=keys,
        depth=p.depth,
        query_bytes=rows * row_bytes,
        result_kb=rows * p.width / 256,
        cold_share=request.cold_share(batches * keys * row_bytes),
        has_band=p.scores.band.high is not None,
        is_static=not (p.queries * p.keys).symbols,
        score_reads=len(
            {r.buffer for r in p.scores.expression.reads} - {r.buffer for r in mask_reads}
        ),
    )


@lru_cache(maxsize=4096)
def _blocks_of_a_tile(
    queries: int, keys: int, tile: tuple[int, int], low: int | None, high: int | None
) -> tuple[float, int]:
    """The mean and the most within the band, for a sample of one head's tiles."""
    (tile_queries, n), found = tile, []
    starts = range(0, max(queries, 1), tile_queries)
    for first in starts[:: -max(len(starts) // 32, 1)]:
        after = min(first + tile_queries, queries)
        begin = 0 if low is None else max(first + low, 0)
        end = keys if high is None else min(after + high, keys)
        found.append(max(math.ceil(end / n) - begin // n, 1))
    return sum(found) / len(found), max(found)
