"""How a scatter is divided among threads, and how it finds the last update of each place."""

from dataclasses import dataclass

from ridgeline.formats.picks import setting


@dataclass(frozen=True)
class ScatterSchedule:
    """A thread writes `unroll` runs of one update's window.

    Each wave searches the updates after its own for one of the same place, which takes time
    quadratic in their number. With `claims`, two earlier launches note each place's last update.
    """

    threads: int = setting("threads")
    unroll: int = setting("unroll", 1)
    claims: bool = setting("claims", False)
