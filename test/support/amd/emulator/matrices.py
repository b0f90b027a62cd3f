"""MFMA: `D = A * B + C` on one square block, whose elements are dealt to a wave's lanes.

Lane `l` holds a run of K for row `l % side` of A, and for the same column of B. The products are
summed in f64 and rounded once, so a card may be less exact.
"""

from functools import cache, partial

import ml_dtypes
import numpy as np

from . import floats
from .faults import Unsupported
from .instructions import expand
from .operands import Constant, dtype_of, from_bits, operand
from .waves import LANES, WAVE_SIZE

# The mnemonics, as gfx90a and as the later chips spell them, by the type of A and B.
_MNEMONICS = {
    "f16": "f32_{16x16x16,32x32x8}{f16,_f16} f32_{16x16x32,32x32x16}_f16",
    "bf16": "f32_{16x16x8,32x32x4}bf16 f32_{16x16x16,32x32x8}{bf16_1k,_bf16} "
    "f32_{16x16x32,32x32x16}_bf16",
    "f32": "f32_{16x16x4,32x32x2}{f32,_f32}",
    "f64": "f64_16x16x4{f64,_f64}",
    "i8": "i32_{16x16x16,32x32x8}i8 i32_{16x16x32,32x32x16,16x16x64,32x32x32}_i8",
    "fp8": "f32_{16x16x32,32x32x16}_fp8_fp8",
    "bf8": "f32_{16x16x32,32x32x16}_bf8_bf8",
}

# For each value of `blgp`, the lane whose part of B each lane takes.
_B_LANES = [
    slice(None),
    LANES % 32,
    LANES % 32 + 32,
    (LANES + 16) % WAVE_SIZE,
    *(LANES % 16 + first for first in range(0, WAVE_SIZE, 16)),
]


@cache
def _values(element, chip):
    """What each pattern of bits stands for. Looking it up is quicker than converting it."""
    dtype = np.dtype(
        {
            "f16": np.float16,
            "bf16": ml_dtypes.bfloat16,
            "i8": np.int8,
            "fp8": ml_dtypes.float8_e4m3fn if chip.has_ocp_fp8 else ml_dtypes.float8_e4m3fnuz,
            "bf8": ml_dtypes.float8_e5m2 if chip.has_ocp_fp8 else ml_dtypes.float8_e5m2fnuz,
        }[element]
    )
    values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    if chip.flushes_products and dtype.itemsize == 2:
        values = floats.flush(values)
    return values.astype(np.float64)


def _matrix(words, element, side, chip):
    """Indexed by wave, by the row of A or the column of B, and by K."""
    waves = len(words)
    words = words.reshape(waves, WAVE_SIZE // side, side, -1).transpose(0, 2, 1, 3)
    words = np.ascontiguousarray(words).reshape(waves, side, -1)
    if element in ("f32", "f64"):
        return words.view(dtype_of(element)).astype(np.float64)
    return _values(element, chip).take(words.view(np.uint16 if "16" in element else np.uint8))


def _places(side, total):
    """The row-major position in D of each lane's items: a column, in runs of four rows."""
    run = 1 if total == "f64" else 4
    item, lane = np.arange(side * side // WAVE_SIZE), LANES[:, None]
    row = (item // run * (WAVE_SIZE // side) + lane // side) * run + item % run
    return row * side + lane % side


def _decode(element, total, side, instruction):
    d, a, b, c = (operand(text, total) for text in instruction.operands)
    if isinstance(a, Constant) or isinstance(b, Constant):
        raise Unsupported("a constant factor")
    # In f64 the same field negates.
    b_lanes = _B_LANES[0 if total == "f64" else instruction.take_number("blgp")]
    places, dtype = _places(side, total), dtype_of(total)

    def step(waves):
        left = _matrix(a.words(waves), element, side, waves.chip)
        right = _matrix(b.words(waves)[:, b_lanes], element, side, waves.chip)
        sums = (left @ right.transpose(0, 2, 1)).reshape(len(left), -1).take(places, axis=1)
        sums += from_bits(c.bits, total) if isinstance(c, Constant) else c.words(waves).view(dtype)
        if total == "i32":
            sums = sums.astype(np.int64)
        # EXEC has no effect.
        d.set_words(waves, sums.astype(dtype).view(np.uint32), True)

    return step


DECODERS = {
    f"v_mfma_{name}": partial(_decode, element, name[:3], int(name[4:6]))
    for element, pattern in _MNEMONICS.items()
    for name in expand(pattern)
}
