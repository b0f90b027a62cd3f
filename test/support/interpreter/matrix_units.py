"""Matrix instructions that one wave issues: AMD's MFMA, and NVIDIA's mma.sync with its loads."""

import re

import ml_dtypes
import numpy as np

from .decoding import effect
from .faults import Fault, Unsupported
from .ptx import as_result, field_types, instruction
from .values import dtype_of, integer_attribute, keyword_attribute, to_bytes
from .vectors import stacked

PTX_DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "f32": np.float32,
    "s32": np.int32,
}


def ptx_elements(data, ptx_type):
    """Bytes as the numbers that a tensor core sees. It drops the low bits of a tf32."""
    data = np.ascontiguousarray(data)
    if ptx_type == "tf32":
        data = data.view(np.int32) & ~0x1FFF
    return data.view(PTX_DTYPES[ptx_type]).astype(np.float64)


def accumulate(accumulator, products):
    if accumulator.dtype.kind == "i":
        products = products.astype(np.int64)
    return (accumulator + products).astype(accumulator.dtype)


def _matrix(fragments, rows, columns):
    """Each wave's matrix, given where each (lane, element) of its fragments belongs."""
    matrix = np.empty((len(fragments), rows.max() + 1, columns.max() + 1))
    matrix[:, rows, columns] = fragments
    return matrix


def accumulator_layout(count):
    """The (row, column) of each lane's `count` values, in NVIDIA's accumulators of 16 rows."""
    lane, value = np.ogrid[:32, :count]
    return lane // 4 + 8 * (value // 2 % 2), 8 * (value // 4) + 2 * (lane % 4) + value % 2


@effect("amdgpu.mfma")
def _mfma(op):
    side, depth = op.attributes["m"].value, op.attributes["k"].value
    is_plain = keyword_attribute(op, "blgp") == "none" and not integer_attribute(op, "cbsz")
    if side not in (16, 32) or integer_attribute(op, "blocks", 1) != 1 or not is_plain:
        raise Unsupported("only plain MFMAs of one 16x16 or 32x32 block are modelled")
    if dtype_of(op.result.type).itemsize != 4:
        raise Unsupported("only MFMAs with 32-bit results are modelled")
    lane, element = np.ogrid[:64, : depth * side // 64]
    outer, k = lane % side, element.size * (lane // side) + element
    value = np.arange(side * side // 64)
    row = 8 * (value // 4) + 4 * (lane // side) + value % 4

    def mfma(threads, a, b, c):
        if threads.wave_size != 64:
            raise Fault("MFMA needs waves of 64 lanes")
        a, b, c = (threads.by_wave(x.reshape(len(x), -1), "MFMA") for x in (a, b, c))
        product = _matrix(a.astype(np.float64), outer, k) @ _matrix(b.astype(np.float64), k, outer)
        return threads.spread(accumulate(c, product[:, row, outer]).reshape(-1, len(value)))

    return mfma


def _register_bytes(threads, registers, what):
    """The bytes of each lane's registers, as (wave, lane, byte)."""
    return np.concatenate([threads.by_wave(to_bytes(r), what) for r in registers], axis=-1)


def register_operand(threads, registers, ptx_type):
    """Each warp's 16 rows of A."""
    a = ptx_elements(_register_bytes(threads, registers, "a matrix instruction"), ptx_type)
    packed = 4 // np.dtype(PTX_DTYPES[ptx_type]).itemsize
    group, quad = np.divmod(np.arange(32)[:, None], 4)
    register, within = np.divmod(np.arange(a.shape[-1]), packed)
    return _matrix(a, group + 8 * (register % 2), packed * (quad + 4 * (register // 2)) + within)


def _mma_sync(threads, a, b, c, a_type, b_type, c_type):
    """An m16n8 product. Returns the accumulator's registers."""
    a = register_operand(threads, a, a_type)
    b = ptx_elements(_register_bytes(threads, b, "mma.sync"), b_type)
    c = _register_bytes(threads, c, "mma.sync").view(PTX_DTYPES[c_type])
    packed = 4 // np.dtype(PTX_DTYPES[a_type]).itemsize
    group, quad = np.divmod(np.arange(32)[:, None], 4)
    register, within = np.divmod(np.arange(b.shape[-1]), packed)
    b = _matrix(b, packed * (quad + 4 * register) + within, group)
    result = accumulate(c, (a @ b)[:, *accumulator_layout(4)])
    return list(threads.spread(np.ascontiguousarray(result).reshape(-1, 4).view(np.int32)).T)


@instruction("mma.sync.aligned")
def _mma_instruction(mnemonic):
    types = re.search(r"m16n8k\d+\.row\.col\.(\w+)\.(\w+)\.(\w+)\.\w+$", mnemonic)
    if not types:
        raise Unsupported(f"{mnemonic} is not modelled")
    result, *inputs = types.groups()
    return lambda threads, _, a, b, c: _mma_sync(threads, a, b, c, *inputs, result)


def _matrix_rows(threads, address, count, what):
    """Lanes 8i to 8i+7 point at the rows of matrix i. Gives the rows' offsets and waves."""
    offsets = threads.by_wave(address, what)[:, : 8 * count].ravel()
    threads.workgroup.shared.check_alignment(offsets, 16)
    return offsets, threads.waves.reshape(-1, 32)[:, : 8 * count].ravel()


def _transposer(op):
    """Acts on 8x8 matrices of 16-bit elements."""
    is_transposed = keyword_attribute(op, "layout") == "col"
    return lambda matrices: np.ascontiguousarray(
        matrices.swapaxes(-1, -2) if is_transposed else matrices
    )


@effect("nvvm.ldmatrix")
def _load_matrices(op):
    count, transpose, types = (
        op.attributes["num"].value,
        _transposer(op),
        field_types(op.result.type),
    )

    def load(threads, address):
        offsets, waves = _matrix_rows(threads, address, count, "ldmatrix")
        rows = threads.workgroup.shared.read(offsets, 16, waves)
        words = transpose(rows.view(np.int16).reshape(-1, count, 8, 8)).view(np.int32)
        return as_result([threads.spread(words[:, i].ravel()) for i in range(count)], types)

    return load


@effect("nvvm.stmatrix")
def _store_matrices(op):
    transpose = _transposer(op)

    def store(threads, address, *registers):
        offsets, waves = _matrix_rows(threads, address, len(registers), "stmatrix")
        words = np.ascontiguousarray(
            threads.by_wave(stacked(*registers), "stmatrix").swapaxes(1, 2)
        )
        rows = transpose(words.view(np.int16).reshape(-1, 8, 8)).reshape(-1, 8)
        threads.workgroup.shared.write(offsets, to_bytes(rows), waves)

    return store
