"""Turns narrow numbers into floats without conversion instructions, and two at a time on NVIDIA.

A field that is put into the mantissa of a power of two is that power plus the field. One
subtraction then removes both the power and any integer zero point.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

from ridgeline.ir.bodies import Apply, Literal
from ridgeline.ir.dtypes import BF16, F16, F32, I16, I32, DType
from ridgeline.kernels.builder import Value, add_all, constant, from_elements
from ridgeline.kernels.expression.bit_fields import Field, FieldSum
from ridgeline.kernels.expression.boxes import Box, Node, Point
from ridgeline.kernels.expression.floats import EXPONENT_BIAS, FP8_FORMATS, MANTISSA_BITS, Fp8Format
from ridgeline.kernels.expression.numerics import TO_FLOAT, round_to
from ridgeline.kernels.expression.steps import Read
from ridgeline.kernels.hardware.nvidia.ptx import and_xor, fma_pairs, permute_bytes

_BOTH_HALVES = 0x10001
_ARITHMETIC = ("arith.addf", "arith.subf", "arith.mulf")


class UnpackingBox(Box):
    """Arithmetic on a pair rounds after each op, just as the program is written."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._pairs: dict[tuple[Node, Node], Value] = {}
        self._zeros: dict[tuple[FieldSum, FieldSum, DType], Value] = {}

    def words(self, step: int, points: list[Point]) -> list[Value]:
        """A step of 16-bit floats at these points, two to a word."""
        nodes = [self.chosen(self.node(step, point)) for point in points]
        return [self._pair(*pair) for pair in zip(nodes[::2], nodes[1::2], strict=True)]

    def emit(self, node: Node) -> Value:
        dtype, number = self.expression.steps[node.step].dtype, self._whole_number(node)
        if number is None or (parts := _split(number, F32)) is None:
            return super().emit(node)
        field, zero = parts
        word = self.word(field.word) >> field.low
        biased = self._masked(word, field.mask, _power_bits(F32) | field.flips).bitcast(F32)
        exact = biased - self._integer(zero.plus(1 << MANTISSA_BITS[F32])).to(F32)
        return exact if _is_exact(number, dtype) else round_to(exact, dtype, self.kernel.target)

    def _whole_number(self, node: Node) -> FieldSum | None:
        """A float as the integer that it is rounded from."""
        step = self.expression.steps[node.step]
        if not isinstance(step, Apply) or step.dtype not in (F16, BF16, F32):
            return None
        first, *others = self.operands(node)
        if step.name in TO_FLOAT:
            return self.field_sum(first, signed=step.name == "arith.sitofp")
        literal = self.expression.steps[others[0].step] if step.name == "arith.subf" else None
        if isinstance(literal, Literal) and float(literal.number).is_integer():
            number = self._whole_number(first)
            if number and _is_exact(number, step.dtype):
                return number.plus(-int(literal.number))
        return None

    def _pair(self, low: Node, high: Node) -> Value:
        if (low, high) not in self._pairs:
            dtype = self.expression.steps[low.step].dtype
            word = self._loaded_pair(low, high)
            if word is None and self._is_nvidia:
                word = self._converted_pair(low, high, dtype)
            if word is None and self._is_nvidia:
                word = self._computed_pair(low, high, dtype)
            self._pairs[low, high] = (
                self._packed(self.value(low), self.value(high), dtype) if word is None else word
            )
        return self._pairs[low, high]

    def _loaded_pair(self, low: Node, high: Node) -> Value | None:
        fields = [self._loaded(node) for node in (low, high)]
        if fields[0] is None or fields[1] is None:
            return None
        if fields[0].low == 0 and fields[1] == replace(fields[0], low=16):
            return self.word(fields[0].word)
        halves = [(self.word(field.word) >> field.low).to(I16) for field in filter(None, fields)]
        return from_elements(halves).bitcast(I32)[0]

    def _loaded(self, node: Node) -> Field | None:
        if not isinstance(self.expression.steps[node.step], Read):
            return None
        number = FieldSum.of(self.bits(node), signed=False)
        return number.added[0] if number and number.added else None

    def _converted_pair(self, low: Node, high: Node, dtype: DType) -> Value | None:
        numbers = [self._whole_number(node) for node in (low, high)]
        first, second = (number and _split(number, dtype) for number in numbers)
        if not (first and second) or first[0].width != second[0].width:
            return None
        (a, a_zero), (b, b_zero), power = first, second, _power_bits(dtype) * _BOTH_HALVES
        word, flips = self._side_by_side(a, b), a.flips | b.flips << 16
        if a.width <= MANTISSA_BITS[dtype]:
            biased = and_xor(word, a.mask * _BOTH_HALVES, power | flips)
        else:
            # The top bit lands in the exponent, so it is taken apart, as the power or twice that.
            rest, top = (mask * _BOTH_HALVES for mask in (a.mask >> 1, 1 << a.width - 1))
            biased = self._difference(
                and_xor(word, rest, power | flips & rest),
                and_xor(word, top, power | ~flips & top),
                dtype,
            )
        zeros = a_zero.plus(_bias(a, dtype)), b_zero.plus(_bias(b, dtype)), dtype
        if zeros[0] == zeros[1] == FieldSum():
            return biased
        if zeros not in self._zeros:
            floats = (self._integer(zero).to(F32) for zero in zeros[:2])
            self._zeros[zeros] = self._packed(next(floats), next(floats), dtype)
        return self._difference(biased, self._zeros[zeros], dtype)

    def _computed_pair(self, low: Node, high: Node, dtype: DType) -> Value | None:
        steps = [self.expression.steps[node.step] for node in (low, high)]
        name, other = (step.name if isinstance(step, Apply) else None for step in steps)
        if name != other or name not in (*_ARITHMETIC, "arith.extf"):
            return None
        operands = list(zip(self.operands(low), self.operands(high), strict=True))
        if name == "arith.extf":
            return self._widened_pair(*operands[0], dtype)
        left, right = (self._pair(*pair) for pair in operands)
        if name == "arith.subf":
            return self._difference(left, right, dtype)
        if name == "arith.addf":
            return fma_pairs(left, _both(0, dtype), right, dtype)
        return self._product(left, right, dtype)

    def _widened_pair(self, low: Node, high: Node, dtype: DType) -> Value | None:
        """8-bit floats. Their bits are moved into place, and a product corrects the exponent."""
        source, other = (self.expression.steps[node.step].dtype for node in (low, high))
        a, b, form = self._loaded(low), self._loaded(high), FP8_FORMATS.get(source)
        if not (a and b and form and source == other and form.has_negative_zero):
            return None
        word = self._side_by_side(a, b)
        shift = MANTISSA_BITS[dtype] - form.mantissa_bits
        magnitude = word >> 8 - shift & (0x7F << shift) * _BOTH_HALVES
        bits = magnitude | _beyond_finite(magnitude, form, shift) | word & 0x8000 * _BOTH_HALVES
        return self._product(bits, _both(EXPONENT_BIAS[dtype] - form.bias, dtype), dtype)

    def _side_by_side(self, low: Field, high: Field) -> Value:
        """A word with a field at the bottom of each half. A byte is at the top as well."""
        words = [self.word(field.word) >> field.low % 8 for field in (low, high)]
        first, second, is_long = low.low // 8, 4 + high.low // 8, low.width > 8
        return permute_bytes(words[0], words[1], (first, first + is_long, second, second + is_long))

    def _integer(self, number: FieldSum) -> Value:
        def natural(field: Field) -> Value:
            return self.word(field.word) >> field.low & field.mask ^ field.flips

        terms = [*map(natural, number.added), *(-natural(f) for f in number.subtracted)]
        return add_all([*terms, number.offset])

    def _masked(self, word: Value, mask: int, flips: int) -> Value:
        return and_xor(word, mask, flips) if self._is_nvidia else word & mask ^ flips

    def _packed(self, low: Value, high: Value, dtype: DType) -> Value:
        target = self.kernel.target
        if low.dtype == high.dtype == F32:
            halves = round_to(from_elements([low, high]), dtype, target).bitcast(I16)
        else:
            halves = from_elements([round_to(x, dtype, target).bitcast(I16) for x in (low, high)])
        return halves.bitcast(I32)[0]

    def _difference(self, left: Value, right: Value, dtype: DType) -> Value:
        return fma_pairs(right, _both(0, dtype, is_negative=True), left, dtype)

    def _product(self, left: Value, right: Value, dtype: DType) -> Value:
        """Adding -0 keeps the sign of a zero."""
        return fma_pairs(left, right, constant(0x8000 * _BOTH_HALVES), dtype)

    @cached_property
    def _is_nvidia(self) -> bool:
        return self.kernel.target.backend == "cuda"


def _split(number: FieldSum, dtype: DType) -> tuple[Field, FieldSum] | None:
    """As a field less a zero point, if both can be made exactly in `dtype`."""
    if not number.added:
        return None
    field, zero = number.added[0], -replace(number, added=number.added[1:])
    fits = field.width <= max(MANTISSA_BITS[dtype], 8)
    return (field, zero) if fits and _is_exact(zero.plus(_bias(field, dtype)), dtype) else None


def _bias(field: Field, dtype: DType) -> int:
    """What the field has gained once it is a float."""
    power = 1 << MANTISSA_BITS[dtype]
    return power if field.width <= MANTISSA_BITS[dtype] else -power


def _is_exact(number: FieldSum, dtype: DType) -> bool:
    return max(map(abs, number.bounds)) <= 2 << MANTISSA_BITS[dtype]


def _power_bits(dtype: DType) -> int:
    """Of the power of two whose last bit is worth 1."""
    return EXPONENT_BIAS[dtype] + MANTISSA_BITS[dtype] << MANTISSA_BITS[dtype]


def _both(exponent: int, dtype: DType, *, is_negative: bool = False) -> Value:
    """A power of two in each half."""
    bits = is_negative << 15 | EXPONENT_BIAS[dtype] + exponent << MANTISSA_BITS[dtype]
    return constant(bits * _BOTH_HALVES)


def _beyond_finite(magnitude: Value, form: Fp8Format, shift: int) -> Value:
    """The wider exponent's added bits, which are set for infinity and NaN."""
    carry = magnitude + (0x80 - form.overflow << shift) * _BOTH_HALVES
    return (carry & (0x80 << shift) * _BOTH_HALVES) * ((0x100 >> shift) - 1)
