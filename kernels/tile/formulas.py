"""An operand's formula, cut into the boxes that threads unpack."""

from collections.abc import Sequence
from dataclasses import dataclass

from ridgeline.ir.dispatch import Shape
from ridgeline.ir.dtypes import I32
from ridgeline.ir.sizes import product
from ridgeline.kernels.builder import Kernel, Value, index_type, minimum
from ridgeline.kernels.builder.kernel import coordinates
from ridgeline.kernels.expression.unpacking import UnpackingBox
from ridgeline.kernels.tile.matrices import Formula


@dataclass(frozen=True)
class FormulaBoxes:
    """Each spans `row_box` along the formula's axes of rows, and `depth_box` along those of K."""

    kernel: Kernel
    formula: Formula
    batch: Shape
    row_box: Sequence[int]
    depth_box: Sequence[int]

    def at(self, batch: Sequence[Value], down: Value, along_k: Value) -> UnpackingBox:
        """By its numbers among the boxes. The last one stands in for those beyond it."""
        formula = self.formula
        shape = (*self.batch, *formula.rows, *formula.depth)
        dtype = index_type(*(layout.reach(shape) for layout in formula.expression.layouts))
        corner = (
            *batch,
            *self._corner(down, formula.rows, self.row_box),
            *self._corner(along_k, formula.depth, self.depth_box),
        )
        extents = (*[1] * len(batch), *self.row_box, *self.depth_box)
        corner = tuple(at.to(dtype) for at in corner)
        return UnpackingBox(self.kernel, formula.expression, shape, extents, corner)

    def words(self, box: UnpackingBox) -> list[Value]:
        """Its elements in row-major order, two to a word."""
        return box.words(self.formula.step, list(box.points()))

    def _corner(self, number: Value, shape: Shape, box: Sequence[int]) -> list[Value]:
        counts = [extent // n for extent, n in zip(shape, box, strict=True)]
        number = minimum(number, self.kernel.size(product(counts) - 1, I32))
        return [at * n for at, n in zip(coordinates(self.kernel, number, counts), box, strict=True)]
