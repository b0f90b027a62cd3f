"""A ring of stages in shared memory, which a producer fills and consumers drain."""

from dataclasses import dataclass

from ridgeline.ir.dtypes import I8, I32
from ridgeline.kernels.builder import Value, Variable, allocate_shared, constant, counter, select
from ridgeline.kernels.hardware.nvidia.synchronization import MBarrier, publish_barriers
from ridgeline.kernels.tile.shared import TILE_ALIGNMENT


def allocate_stages(count_bytes: int) -> Value:
    """The first address in so much shared memory at which a swizzled tile can start."""
    return (allocate_shared(I8, count_bytes).address() + TILE_ALIGNMENT - 1) & -TILE_ALIGNMENT


@dataclass(frozen=True)
class Ring:
    """Its stages lie from `address` on, and two barriers for each from `barriers` on."""

    address: Value
    stage_bytes: int
    stages: int
    barriers: Value

    def initialize(self, producers: int, consumers: int) -> None:
        """For one thread, as a warp's lanes would run one by one. A barrier must follow."""
        for stage in map(constant, range(self.stages)):
            self.full(stage).initialize(producers)
            self.empty(stage).initialize(consumers)
        publish_barriers()

    @property
    def bytes(self) -> int:
        return self.stages * self.stage_bytes

    def start(self, stage: Value) -> Value:
        return self.address + stage * self.stage_bytes

    def full(self, stage: Value) -> MBarrier:
        return MBarrier(self.barriers + stage * MBarrier.BYTES)

    def empty(self, stage: Value) -> MBarrier:
        return MBarrier(self.barriers + (stage + self.stages) * MBarrier.BYTES)

    def state(self, step: Value) -> "PipelineState":
        """The stage and the phase after `step` steps."""
        return PipelineState(self, counter(step % self.stages), Variable(step // self.stages & 1))


@dataclass(frozen=True)
class PipelineState:
    """It is carried along because a division at each step would slow a loop over small tiles."""

    ring: Ring
    stage: Variable
    parity: Variable

    @property
    def variables(self) -> list[Variable]:
        return [self.stage, self.parity]

    def wait_full(self) -> Value:
        """Gives the stage."""
        self.ring.full(self.stage.value).wait(self.parity.value)
        return self.stage.value

    def wait_empty(self) -> Value:
        # The opposite parity lets the first lap straight through.
        self.ring.empty(self.stage.value).wait(self.parity.value ^ 1)
        return self.stage.value

    def advance(self) -> None:
        wraps = self.stage.value == self.ring.stages - 1
        self.stage.value = select(wraps, 0, self.stage.value + 1)
        self.parity.value ^= wraps.to(I32)
