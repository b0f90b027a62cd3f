"""Recognises a scan, with the work that computes its terms and uses its results."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ridgeline.errors import Declined
from ridgeline.ir.bodies import Apply, Literal
from ridgeline.ir.dispatch import ASSOCIATIVE, SCAN, Buffer, Dispatch, operands_of
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import magnitude, size
from ridgeline.kernels.expression.steps import Expression, Layout, Placeholder, Read, Write
from ridgeline.kernels.families.combining import Combiner
from ridgeline.kernels.families.family import OpForm
from ridgeline.kernels.families.rowwise import Rowwise, fuse_around, ops_named

SCAN_FORM = OpForm(
    SCAN, tensors=(3,), attributes=("dimension", "inclusive", ASSOCIATIVE), has_body=True
)


@dataclass(frozen=True)
class ScanProblem:
    """The first operand has the terms. Each result takes in the term at its own position.

    The `combiner` takes the result so far, and then the next term.

    With a second operand the scan is exclusive: a row starts from that, and a result takes in only
    the terms before it. A single row may then have one more result than terms.
    """

    rowwise: Rowwise
    combiner: Combiner

    @staticmethod
    def of_offsets(lengths: Buffer, offsets: Buffer) -> ScanProblem:
        """`offsets[i]` is the sum of the integers `lengths[:i]`."""
        dtype, dense = lengths.dtype, Layout(size(0), (size(0), size(1)))
        source = Expression((Read(dtype, lengths, dense), Literal(dtype, 0)), ())
        results = Expression((Placeholder(dtype, 0),), (Write(0, offsets, dense),))
        steps = Placeholder(dtype, 0), Placeholder(dtype, 1), Apply(dtype, "arith.addi", (0, 1))
        return ScanProblem(
            Rowwise((size(1),), lengths.shape, offsets.elements, source, (0, 1), results),
            Combiner(Expression(steps, ()), 2),
        )

    @property
    def dtype(self) -> DType:
        return self.rowwise.source.steps[self.rowwise.operands[0]].dtype

    @property
    def is_exclusive(self) -> bool:
        return len(self.rowwise.operands) > 1

    def is_ragged(self, vector_width: int) -> bool:
        """Whether a vector may reach across the end of a row."""
        rowwise = self.rowwise
        return not rowwise.kept.is_multiple_of(vector_width) or rowwise.kept != rowwise.length

    @property
    def is_strided(self) -> bool:
        """Whether neighbours in the result's memory belong to different rows."""
        *across, along = self.rowwise.results.writes[0].layout.strides
        return across[-1] != 0 and magnitude(across[-1]) < magnitude(along)


def match_scan(dispatch: Dispatch) -> ScanProblem | None:
    if not (ops := ops_named(dispatch, (SCAN,))):
        return None
    op, attributes = ops[0], dict(ops[0].attributes)
    assert op.body
    if any(op.results[1].id in operands_of(other) for other in dispatch.ops):
        raise Declined("it uses its scan's accumulator; slice that from the first result instead")
    terms, _, start = op.operands
    operands = (terms,) if attributes["inclusive"] else (terms, start)
    rowwise = fuse_around(dispatch, op, operands, op.results[:1])
    combiner = Combiner.of(dispatch, op.body, is_promised=ASSOCIATIVE in attributes)
    return ScanProblem(replace(rowwise, along=(rowwise.kept,)), combiner)
