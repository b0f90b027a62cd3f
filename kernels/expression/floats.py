"""How floats are laid out in bits, and conversions of the 8-bit ones in integer code."""

from dataclasses import dataclass

from ridgeline.ir.dtypes import BF16, F16, F32, F64, I8, I32, DType
from ridgeline.ir.dtypes import dtype as dtype_named
from ridgeline.kernels.builder import Value, constant, minimum, select

MANTISSA_BITS = {F16: 10, BF16: 7, F32: 23, F64: 52}
EXPONENT_BIAS = {F16: 15, BF16: 127, F32: 127, F64: 1023}
_SIGN, _F32_INFINITY = 0x80, 0x7F800000


@dataclass(frozen=True)
class Fp8Format:
    """`overflow` is the first code past the finite ones. Where NaN is `_SIGN`, there is no -0."""

    mantissa_bits: int
    bias: int
    overflow: int
    nan: int

    @property
    def dropped_bits(self) -> int:
        return MANTISSA_BITS[F32] - self.mantissa_bits

    @property
    def has_negative_zero(self) -> bool:
        return self.nan != _SIGN


FP8_FORMATS = {
    dtype_named("f8E4M3FN"): Fp8Format(3, 7, overflow=0x7F, nan=0x7F),
    dtype_named("f8E5M2"): Fp8Format(2, 15, overflow=0x7C, nan=0x7E),
    dtype_named("f8E4M3FNUZ"): Fp8Format(3, 8, overflow=_SIGN, nan=_SIGN),
    dtype_named("f8E5M2FNUZ"): Fp8Format(2, 16, overflow=_SIGN, nan=_SIGN),
}


def decode_fp8(value: Value) -> Value:
    """Each GPU's own conversions cover only some formats, and saturate where MLIR overflows."""
    form = FP8_FORMATS[value.dtype]
    code = value.bitcast(I8).to_unsigned(I32)
    size = code & ~_SIGN
    bits = size << form.dropped_bits | (code & _SIGN) << 24
    if form.nan == _SIGN:
        bits = select(code == _SIGN, -1, bits)
    elif form.nan == form.overflow:
        bits = select(size == form.nan, -1, bits)
    else:
        bits = select(size >= form.overflow, bits | _F32_INFINITY, bits)
    # The product moves the exponent to f32's bias, and normalises a subnormal number.
    return bits.bitcast(F32) * 2.0 ** (EXPONENT_BIAS[F32] - form.bias)


def encode_fp8(value: Value, to: DType) -> Value:
    """Rounds an `f32` to nearest even."""
    form, size = FP8_FORMATS[to], abs(value)
    bits, dropped = size.bitcast(I32), form.dropped_bits
    rounded = (bits + (2 ** (dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped
    excess = EXPONENT_BIAS[F32] - form.bias << form.mantissa_bits
    normal = minimum(rounded - excess, form.overflow)
    # In a sum with this number, the last bit is worth the smallest subnormal.
    anchor = constant(2.0 ** (1 - form.bias + dropped), F32)
    subnormal = (size + anchor).bitcast(I32) - anchor.bitcast(I32)
    code = select(size < 2.0 ** (1 - form.bias), subnormal, normal)
    code = select(bits > _F32_INFINITY, form.nan, code)
    signed = code | value.bitcast(I32) >> 24 & _SIGN
    return (select(code == 0, 0, signed) if form.nan == _SIGN else signed).to(I8).bitcast(to)
