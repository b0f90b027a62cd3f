"""What a schedule takes of a compute unit in either kernel, and which are worth trying."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from ridgeline.kernels.families.attention.problem import AttentionProblem
from ridgeline.kernels.families.attention.schedule import AttentionSchedule, Tiling, padded, stored
from ridgeline.kernels.hardware.matrix_cores import Instruction, chained_instruction
from ridgeline.kernels.tile.shared import OVERHEAD_BYTES, STAGING_SLOT_BYTES, SharedTile
from ridgeline.targets.gpus import Target

_MOST_STAGES = 8
# By the number of consumers: the registers of a producer's thread and of a consumer's.
_REALLOCATED = {2: (24, 240), 3: (32, 160)}
# Addresses, counters and the softmax's state, beside a thread's tiles.
_OTHER_REGISTERS = 28


@dataclass(frozen=True)
class Footprint(ABC):
    problem: AttentionProblem
    schedule: AttentionSchedule
    target: Target

    fewest_rows: ClassVar[int]

    @staticmethod
    @abstractmethod
    def shapes() -> Iterator[AttentionSchedule]:
        """Schedules that neither pack, scan nor split."""

    @property
    @abstractmethod
    def threads(self) -> int: ...

    @property
    @abstractmethod
    def occupancy(self) -> int:
        """The workgroups that run on one compute unit at once."""

    @abstractmethod
    def rules(self) -> dict[str, bool]:
        """Beside those that both kernels share."""

    @cached_property
    def tiling(self) -> Tiling:
        return Tiling(self.problem, self.schedule, self.target.compute_units * self.occupancy)

    def why_illegal(self) -> str | None:
        if shared_rule := self.schedule.why_illegal(self.problem):
            return shared_rule
        return next((rule for rule, holds in self.rules().items() if not holds), None)


class HopperFootprint(Footprint):
    """Shared memory, in order: the rings of Q, K and V, each warp's output slots, the barriers."""

    fewest_rows = 64

    @staticmethod
    def shapes() -> Iterator[AttentionSchedule]:
        for keys in (64, 80, 96, 128, 176):
            yield AttentionSchedule(128, keys, ping_pong=True)
        for keys in (64, 96, 128):
            yield AttentionSchedule(192, keys, ping_pong=True)
        for keys, stages in ((64, 2), (64, 4), (128, 3)):
            yield AttentionSchedule(64, keys, stages=stages)

    @property
    def consumer_rows(self) -> int:
        return 4 * self.schedule.wave_rows

    @property
    def consumers(self) -> int:
        return self.schedule.waves // 4

    @property
    def threads(self) -> int:
        return 128 * (1 + self.consumers)

    @property
    def occupancy(self) -> int:
        return 1

    @property
    def producer_registers(self) -> int:
        return _REALLOCATED[self.consumers][0]

    @property
    def consumer_registers(self) -> int | None:
        """None where every thread starts with enough."""
        return _REALLOCATED[self.consumers][1] if self.consumers > 1 else None

    @cached_property
    def tiles(self) -> tuple[SharedTile, ...]:
        """Of Q, K and V. Packed queries load whole, so the last may overhang the tile."""
        p, rows = self.problem, padded(padded(self.schedule.tile_m, self.tiling.pack))
        q = SharedTile(rows, stored(p.depth), p.dtype.bytes)
        return q, *self.schedule.shared_tiles(p, p.k.is_k_major, is_swizzled=True)

    @cached_property
    def slots_per_warp(self) -> int:
        """As many as fit, up to two."""
        if not self.tiling.result.staging_columns(padded(self.problem.width)):
            return 0
        return max(min(self._room // (self.schedule.waves * STAGING_SLOT_BYTES), 2), 0)

    @cached_property
    def stages(self) -> tuple[int, ...]:
        """Of Q, K and V. A second stage of Q loads the next tile's while this one's is in use."""
        has_room = self._room - self._slots_bytes >= self.tiles[0].bytes
        return 1 + has_room, self.schedule.stages, self.schedule.stages

    @property
    def barriers_offset(self) -> int:
        rings = (tile.bytes * stages for tile, stages in zip(self.tiles, self.stages, strict=True))
        return sum(rings) + self._slots_bytes

    @property
    def shared_bytes(self) -> int:
        return self.barriers_offset + OVERHEAD_BYTES

    def rules(self) -> dict[str, bool]:
        s, p = self.schedule, self.problem
        if s.waves not in (4, 8, 12):
            return {"a workgroup has one to three consumers, of four waves each": False}
        head, query, _ = p.q.layout.strides[-3:]
        registers = (3 * s.tile_n // 2 + padded(p.width)) * s.wave_rows // 32 + _OTHER_REGISTERS
        return {
            "ping-pong needs several consumers": self.consumers > 1 or not s.ping_pong,
            "a tile has at most 256 rows": s.tile_m <= 256,
            "there are two to eight stages": 2 <= s.stages <= _MOST_STAGES,
            "the stages must fit in shared memory": self._room >= 0,
            "scores, weights and accumulators must fit in registers": (
                registers <= (self.consumer_registers or 255)
            ),
            "TMA cannot pack queries that are broadcast": (
                not s.packs_group or (head != 0 and (query != 0 or p.queries == 1))
            ),
        }

    @cached_property
    def _room(self) -> int:
        """Beside one stage of Q and those of K and V."""
        q, k, v = (tile.bytes for tile in self.tiles)
        needed = OVERHEAD_BYTES + q + self.schedule.stages * (k + v)
        return self.target.shared_bytes_per_workgroup - needed

    @property
    def _slots_bytes(self) -> int:
        return self.schedule.waves * self.slots_per_warp * STAGING_SLOT_BYTES


class PortableFootprint(Footprint):
    fewest_rows = 16

    @staticmethod
    def shapes() -> Iterator[AttentionSchedule]:
        for keys in (32, 64, 128):
            yield AttentionSchedule(128, keys, wave_rows=32)
            for rows in (16, 32, 64, 128):
                yield AttentionSchedule(rows, keys)

    @cached_property
    def instruction(self) -> Instruction:
        instruction = chained_instruction(self.target.arch, self.problem.dtype)
        assert instruction is not None
        return instruction

    @property
    def has_ldmatrix(self) -> bool:
        """Without it, reading K across its runs would shuffle the keys."""
        return self.instruction.kind == "mma.sync"

    @property
    def threads(self) -> int:
        return self.schedule.waves * self.target.wave_size

    @cached_property
    def tiles(self) -> tuple[SharedTile, ...]:
        """Of K and V."""
        k_is_k_major = self.problem.k.is_k_major or not self.has_ldmatrix
        return self.schedule.shared_tiles(self.problem, k_is_k_major, is_swizzled=self.has_ldmatrix)

    @property
    def shared_bytes(self) -> int:
        return sum(tile.bytes for tile in self.tiles)

    @property
    def bytes_per_wave(self) -> int:
        """Of the larger block, K's or V's."""
        return max(tile.bytes for tile in self.tiles) // self.schedule.waves

    @cached_property
    def occupancy(self) -> int:
        s, p, target = self.schedule, self.problem, self.target
        held = (padded(p.depth) // 2 + s.tile_n + padded(p.width)) * s.wave_rows // target.wave_size
        if not self.has_ldmatrix:
            held += self.bytes_per_wave // (4 * target.wave_size)
        # A thread can do with fewer other registers than it would like.
        liked, needed = (
            target.occupancy(self.threads, held + others, self.shared_bytes)
            for others in (2 * _OTHER_REGISTERS, _OTHER_REGISTERS)
        )
        return max(liked, min(needed, 1))

    def rules(self) -> dict[str, bool]:
        s = self.schedule
        return {
            "a workgroup has at most eight waves": s.waves <= 8,
            "there are two stages, and no ping-pong": s.stages == 2 and not s.ping_pong,
            "a block must fit in shared memory, and a wave's tiles in registers": self.occupancy
            > 0,
        }
