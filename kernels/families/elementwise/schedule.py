"""How an elementwise problem is divided among threads."""

from dataclasses import dataclass
from functools import cached_property

from ridgeline.formats.picks import setting
from ridgeline.ir.dispatch import Shape
from ridgeline.ir.sizes import Size, maximum, product
from ridgeline.kernels.expression.steps import Read
from ridgeline.kernels.families.elementwise.problem import ElementwiseProblem
from ridgeline.targets.gpus import BANK_BYTES, SECTOR_BYTES, WIDEST_ACCESS_BYTES


@dataclass(frozen=True)
class ElementwiseSchedule:
    """A thread computes runs of `vector_width` neighbouring points. All sizes are powers of two.

    Without a tile, each thread streams `unroll` runs. With one, each workgroup passes a tile of its
    transposed inputs through shared memory.
    """

    threads: int = setting("threads")
    vector_width: int = setting("vector_width")
    unroll: int = setting("unroll", 1)
    tile_rows: int = setting("tile_rows", 0)
    tile_columns: int = setting("tile_columns", 0)

    @property
    def is_tiled(self) -> bool:
        return self.tile_rows > 0

    @property
    def width_or_scalar(self) -> int | None:
        """`vector_width` as values spell it: a single point is a scalar."""
        return self.vector_width if self.vector_width > 1 else None


@dataclass(frozen=True)
class Lines:
    """How the streaming kernel divides an iteration space.

    A line is a stretch of the results' memory without gaps; a whole tensor is one line, unless
    its rows are looked up. Runs cover its aligned middle. The few points before and after them are
    its edges.
    """

    problem: ElementwiseProblem
    schedule: ElementwiseSchedule

    @cached_property
    def start_aligned(self) -> bool:
        anchor = self.problem.anchor
        parts = (anchor.offset, *anchor.strides[: self.problem.line_axes.start])
        return all(part.is_multiple_of(self.schedule.vector_width) for part in parts)

    @cached_property
    def have_edges(self) -> bool:
        length = product(self.problem.shape[self.problem.line_axes.start :])
        return not (self.start_aligned and length.is_multiple_of(self.schedule.vector_width))

    @property
    def outer(self) -> Shape:
        """The axes that count lines.

        Lines without edges are walked as if they were one, unless a thread's runs share a lookup.
        """
        are_apart = self.have_edges or self.problem.looks_up_rows
        return self.problem.shape[: self.problem.line_axes.start] if are_apart else ()

    @property
    def inner(self) -> Shape:
        return self.problem.shape[len(self.outer) :]

    @property
    def length(self) -> Size:
        return product(self.inner)

    @property
    def may_wrap(self) -> bool:
        """Whether a run can pass the end of a row."""
        rows_fit = self.start_aligned and self.problem.shape[-1].is_multiple_of(
            self.schedule.vector_width
        )
        return len(self.problem.line_axes) > 1 and not rows_fit

    @cached_property
    def threads_per_line(self) -> Size:
        """A lone line has whole workgroups, and one more so that its edges delay no run."""
        threads, width, unroll = (
            self.schedule.threads,
            self.schedule.vector_width,
            self.schedule.unroll,
        )
        runs = self.length // width
        if self.outer:
            return maximum(runs.ceil_div(unroll), self.length % width)
        return (runs.ceil_div(threads * unroll) + int(self.have_edges)) * threads

    @property
    def workgroups(self) -> Size:
        return (product(self.outer) * self.threads_per_line).ceil_div(self.schedule.threads)


@dataclass(frozen=True)
class SharedTile:
    """One input's tile: `columns` columns of `chunks` aligned vectors of `width` elements each.

    Where the columns do not start aligned, each has one more chunk and keeps its misalignment.
    `skew` elements follow each column, so that neighbouring columns start in different banks.
    """

    read: Read
    columns: int
    chunks: int
    width: int
    is_aligned: bool
    vector_width: int
    skew: int

    @property
    def pitch(self) -> int:
        return self.chunks * self.width + self.skew

    @property
    def padding(self) -> int:
        """After every `vector_width` columns, so that neighbouring runs meet different banks."""
        return self.width if self.vector_width * self.chunks % 2 == 0 else 0

    @property
    def run_pitch(self) -> int:
        return self.vector_width * self.pitch + self.padding

    @property
    def elements(self) -> int:
        return -(-self.columns // self.vector_width) * self.run_pitch


@dataclass(frozen=True)
class Tiles:
    """How the transposing kernel divides an iteration space.

    A tile's rows run along the results' memory, and its columns along the transposed inputs'.
    """

    problem: ElementwiseProblem
    schedule: ElementwiseSchedule

    @property
    def row_axis(self) -> int:
        assert self.problem.transposed_axis is not None
        return self.problem.transposed_axis

    @cached_property
    def overhang(self) -> int:
        """The columns staged before the tile: a row starts early enough to be aligned."""
        return self.granule - self.problem.anchor.alignment(
            len(self.problem.shape) - 1, self.granule
        )

    @property
    def granule(self) -> int:
        """A tile's rows start on a multiple of this, so that no two tiles share a sector."""
        width, problem = self.schedule.vector_width, self.problem
        is_aligned = problem.anchor.alignment(len(problem.shape) - 1, width) == width
        return width if is_aligned else width * SECTOR_BYTES // WIDEST_ACCESS_BYTES

    @property
    def have_edges(self) -> bool:
        """Whether a run can stick out of its row."""
        return self.overhang > 0 or not self.problem.shape[-1].is_multiple_of(
            self.schedule.vector_width
        )

    @cached_property
    def counts(self) -> Shape:
        """The number of tiles along each axis."""
        counts = list(self.problem.shape)
        counts[self.row_axis] = counts[self.row_axis].ceil_div(self.schedule.tile_rows)
        counts[-1] = (counts[-1] + self.overhang).ceil_div(self.schedule.tile_columns)
        return tuple(counts)

    @cached_property
    def shared_tiles(self) -> list[SharedTile]:
        return [self._shared_tile(read) for read in self.problem.transposed_reads]

    @property
    def shared_bytes(self) -> int:
        return sum(s.elements * s.read.dtype.bytes + WIDEST_ACCESS_BYTES for s in self.shared_tiles)

    def _shared_tile(self, read: Read) -> SharedTile:
        rows = self.schedule.tile_rows
        width = min(rows, WIDEST_ACCESS_BYTES // read.dtype.bytes)
        is_aligned = read.layout.alignment(self.row_axis, width) == width
        columns = self.overhang + self.schedule.tile_columns
        chunks = rows // width + (not is_aligned)
        # A wave reads other columns for each of its rows, which bounds only full tiles of bytes.
        run = self.schedule.vector_width
        is_crowded = self.overhang > 0 and width == run == WIDEST_ACCESS_BYTES < rows
        return SharedTile(read, columns, chunks, width, is_aligned, run, BANK_BYTES * is_crowded)
