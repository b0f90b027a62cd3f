"""Inline PTX: straight-line instructions, looked up by the start of their mnemonic.

To add an instruction that only computes, add a line to `_COMPUTED`.
"""

import inspect
import re

import ml_dtypes
import numpy as np

from .decoding import effect
from .faults import Unsupported
from .values import dtype_of, from_bytes, rounded, scalar, shape_of, to_bytes, unsigned
from .vectors import stacked

_INSTRUCTIONS = {}


def instruction(*prefixes):
    """Registers `read(mnemonic) -> act(threads, *operands)`.

    An operand in braces is a list, and one in brackets is the address. What `act` returns, unless
    None, goes to its first operand.
    """

    def register(read):
        _INSTRUCTIONS.update(dict.fromkeys(prefixes, read))
        return read

    return register


def _pack(dtype):
    return lambda high, low: stacked(low.astype(dtype), high.astype(dtype))


def _permute_bytes(low, high, selector):
    source = to_bytes(stacked(low, high, selector))
    nibbles = unsigned(selector)[:, None] >> np.arange(0, 16, 4, dtype=np.uint32)
    picked = source[np.arange(len(source))[:, None], nibbles & 7]
    return np.where(nibbles & 8, (picked >> 7) * np.uint8(255), picked)


def _look_up_bits(a, b, c, table):
    """Each bit of the result is the table's entry for that bit of a, b and c."""
    result = np.zeros_like(a & b & c)
    for entry in range(8):
        if table[0] >> entry & 1:
            result |= (a if entry & 4 else ~a) & (b if entry & 2 else ~b) & (c if entry & 1 else ~c)
    return result


def _fma_pairs(dtype):
    def fma(*words):
        a, b, c = (from_bytes(to_bytes(w), dtype, (2,)).astype(np.float64) for w in words)
        return rounded(a * b + c, np.dtype(dtype))

    return fma


def _dot_bytes(dtype):
    def dot(word, weights, addend):
        products = to_bytes(word).view(dtype).astype(np.int32) * to_bytes(weights)
        return addend + products.sum(axis=-1, dtype=np.int32)

    return dot


_COMPUTED = {
    "cvt.rn.bf16x2.f32": _pack(ml_dtypes.bfloat16),
    "cvt.rn.f16x2.f32": _pack(np.float16),
    "fma.rn.bf16x2": _fma_pairs(ml_dtypes.bfloat16),
    "fma.rn.f16x2": _fma_pairs(np.float16),
    "dp4a.s32.u32": _dot_bytes(np.int8),
    "dp4a.u32.u32": _dot_bytes(np.uint8),
    "lop3.b32": _look_up_bits,
    "prmt.b32": _permute_bytes,
    "mov": lambda x: x,
    "and.b32": np.bitwise_and,
    "not.b32": np.invert,
    "setp.ne.u32": np.not_equal,
}


@instruction(*_COMPUTED)
def _compute(mnemonic):
    function = _COMPUTED[_known_prefix(mnemonic)]
    return lambda threads, _, *sources: function(*sources)


@instruction("griddepcontrol", "fence.proxy.tensormap::generic")
def _hint(mnemonic):
    return lambda threads, *_: None


def _known_prefix(mnemonic):
    prefix = mnemonic
    while prefix and prefix not in _INSTRUCTIONS:
        prefix = prefix.rpartition(".")[0]
    if not prefix:
        raise Unsupported(f"the PTX instruction {mnemonic} is not modelled")
    return prefix


def _parse_operand(text, registers):
    """A register's number, or a list of them. Literals are appended to `registers`."""
    text = text.strip("[] ")
    if text.startswith("{"):
        return [_parse_operand(part, registers) for part in text[1:-1].split(",")]
    if re.fullmatch(r"\$\d+", text):
        return int(text[1:])
    if not re.fullmatch(r"-?\d+|0x\w+", text):
        raise Unsupported(f"the PTX operand {text} is not modelled")
    registers.append(scalar(int(text, 0), np.int32))
    return len(registers) - 1


def _unless(act):
    """For an instruction that only computes. Its last operand is the predicate."""
    return lambda threads, old, *rest: np.where(rest[-1], old, act(threads, old, *rest[:-1]))


def _parse(text, registers):
    statements = []
    # An exit that is never taken, which only holds ptxas back.
    text = re.sub(r"\{ \.reg \.pred never;.*?@never exit; \}", "", text)
    if scope := re.fullmatch(r"\{ \.reg \.pred p;(.*)\}", text):
        text = re.sub(r"\bp\b", f"${len(registers)}", scope[1])
        registers.append(None)
    for statement in filter(str.strip, text.split(";")):
        guard, mnemonic, rest = re.match(r"\s*(?:@!(\S+) )?(\S+)(.*)", statement, re.S).groups()
        act = _INSTRUCTIONS[_known_prefix(mnemonic)](mnemonic)
        operands = re.findall(r"\{.*?\}|\[.*?\]|[^,\s]+", rest)
        if guard:
            act, operands = _unless(act), [*operands, guard]
        statements.append((act, [_parse_operand(operand, registers) for operand in operands]))
    return statements


def field_types(mlir_type):
    """The dtype and shape of each field of an LLVM struct, or else of the type itself."""
    fields = getattr(mlir_type, "body", [mlir_type])
    return [(dtype_of(field), shape_of(field)) for field in fields]


def as_result(values, types):
    """Registers' bits as the result with these `field_types`."""
    fields = [
        value
        if value.dtype == dtype and value.shape[1:] == shape
        else from_bytes(to_bytes(value), dtype, shape)
        for value, (dtype, shape) in zip(values, types, strict=True)
    ]
    return fields[0] if len(fields) == 1 else fields


@effect("llvm.inline_asm")
def _inline_asm(op):
    types = field_types(op.result.type) if len(op.results) else []
    constraints = op.attributes["constraints"].value.split(",")[len(types) :][: len(op.operands)]
    # An input is numbered after the outputs, and one tied to an output is also its first value.
    ties = [(int(c), len(types) + i) for i, c in enumerate(constraints) if c.isdigit()]
    blank = [None] * (len(types) + len(constraints))
    statements = _parse(op.attributes["asm_string"].value, blank)

    def run(threads, *inputs):
        registers = blank.copy()
        registers[len(types) : len(types) + len(inputs)] = inputs
        for output, tied in ties:
            registers[output] = registers[tied]
        for act, operands in statements:
            values = [
                [registers[r] for r in operand] if isinstance(operand, list) else registers[operand]
                for operand in operands
            ]
            outcome = act(threads, *values)
            if inspect.isgenerator(outcome):
                outcome = yield from outcome
            if outcome is not None and isinstance(operands[0], list):
                for register, value in zip(operands[0], outcome, strict=True):
                    registers[register] = value
            elif outcome is not None:
                registers[operands[0]] = outcome
        return as_result(registers[: len(types)], types)

    return run
