"""How a scan is divided among threads."""

from dataclasses import dataclass

from ridgeline.formats.picks import setting
from ridgeline.ir.dtypes import DType
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES


@dataclass(frozen=True)
class ScanSchedule:
    """A workgroup scans a tile at a time, in which a thread has `unroll` vectors.

    With `columns`, so many threads stand side by side, each on `vector_width` rows of its own.
    Without, the vectors lie along the rows, and a workgroup that `looks_back` takes just one tile.
    The workgroups of a `cluster` take neighbouring tiles of the same rows.
    """

    threads: int = setting("threads")
    vector_width: int = setting("vector_width")
    unroll: int = setting("unroll")
    columns: int = setting("columns", 0)
    looks_back: bool = setting("looks_back", False)
    occupancy: int = setting("occupancy", 0)
    cluster: int = setting("cluster", 1)

    @property
    def stretch(self) -> int:
        """The terms of one thread."""
        return self.unroll * self.vector_width

    @property
    def tile(self) -> int:
        return self.threads * self.stretch

    def pitch(self, dtype: DType) -> int:
        """Between stretches in shared memory: an odd number of accesses, to miss no bank."""
        access = WIDEST_ACCESS_BYTES // dtype.bytes
        return self.stretch + (0 if self.stretch % (2 * access) else access)
