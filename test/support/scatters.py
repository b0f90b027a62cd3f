"""Programs that scatter, and a plain loop that judges them."""

from dataclasses import dataclass

import numpy as np

_TYPES = {"f16": np.float16, "f32": np.float32, "i8": np.int8}


@dataclass(frozen=True)
class Scatter:
    """`count` slices go into `target`, doubled, by `len(axes)` indices each.

    `count` is None where it is dynamic, and `axes` is the op's `dimension_map`.
    """

    target: tuple
    count: int | None
    dtype: str = "f16"
    axes: tuple = (0,)

    @property
    def window(self):
        return self.target[len(self.axes) :]

    def source(self, name, combiner="iree_linalg_ext.yield %new"):
        whole = _tensor(self.target, self.dtype)
        slices = _tensor((self.count, *self.window), self.dtype)
        table = _tensor((self.count, len(self.axes)), "i64")
        add = "arith.addi" if self.dtype == "i8" else "arith.addf"
        return f"""
        func.func @{name}(%target: {whole}, %halves: {slices}, %at: {table}) -> {whole} {{
          %slices = {add} %halves, %halves : {slices}
          %result = iree_linalg_ext.scatter dimension_map = {list(self.axes)} unique_indices(true)
              ins(%slices, %at : {slices}, {table}) outs(%target : {whole}) {{
            ^bb0(%new: {self.dtype}, %old: {self.dtype}): {combiner} : {self.dtype}
          }} -> {whole}
          return %result : {whole}
        }}"""

    def problem(self, count=None):
        """Inputs and their result. Indices repeat, and some are out of range, also by 2**32."""
        count, random = self.count if count is None else count, np.random.default_rng(0)
        target, halves = (
            random.integers(-60, 60, shape).astype(_TYPES[self.dtype])
            for shape in (self.target, (count, *self.window))
        )
        extents = np.array([self.target[axis] for axis in self.axes])
        at = random.integers(0, extents, (count, len(extents)))
        at[1::7, -1], at[2::11, 0], at[3::13, 0] = extents[-1], -1, at[3::13, 0] + 2**32
        expected = target.copy()
        for place, half in zip(at, halves, strict=True):
            if ((place >= 0) & (place < extents)).all():
                expected[*place[np.argsort(self.axes)]] = 2 * half
        return (target, halves, at), expected


def _tensor(shape, dtype):
    return f"tensor<{''.join('?x' if n is None else f'{n}x' for n in shape)}{dtype}>"


SCATTERS = {
    "one_row": Scatter((9, 64), 1),
    "rows": Scatter((300, 64), None),
    "long_rows": Scatter((5, 3, 840), 6),
    "odd_rows": Scatter((20, 7), 40, "f32"),
    "bytes": Scatter((20, 3, 20), 40, "i8"),
    "elements": Scatter((6, 11), 100, "f32", axes=(1, 0)),
}
# Around a wave's search, and past the number from which places are claimed.
COUNTS = (0, 1, 2, 33, 130, 600, 4100)
SOURCE = "".join(scatter.source(name) for name, scatter in SCATTERS.items())
CASES = [
    (name, count)
    for name, scatter in SCATTERS.items()
    for count in (COUNTS if scatter.count is None else [scatter.count])
]
