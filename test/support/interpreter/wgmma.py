"""Hopper's warpgroup matrix instruction. Each warp computes its own 16 rows.

An accumulator holds garbage from the instruction until the wait for its group, except to the next
wgmma on the same registers.
"""

import operator
import re
from dataclasses import dataclass

import numpy as np

from .faults import Fault, Unsupported
from .matrix_units import PTX_DTYPES, accumulate, accumulator_layout, ptx_elements, register_operand
from .memory import GARBAGE
from .ptx import instruction
from .tensor_maps import swizzled
from .threads import Barrier
from .values import uniform
from .vectors import stacked

_WARPGROUP = 128
_SWIZZLE_BYTES = (16, 128, 64, 32)


@dataclass
class _InFlight:
    group: int
    result: np.ndarray
    registers: list


def _in_flight(threads):
    return threads.workgroup.unit(("wgmma", threads.ids[0]), list)


def _operand(threads, descriptor, rows, ptx_type, is_k_major):
    """These rows of A or columns of B, by one instruction's 32 bytes of K."""
    start, leading, stride = (descriptor >> bit << 4 & 0x3FFFF for bit in (0, 16, 32))
    if descriptor & ~(0x3FFF * (1 + 2**16 + 2**32)) & (2**62 - 1):
        raise Fault(f"the matrix descriptor {descriptor % 2**64:#x} has stray bits")
    span = _SWIZZLE_BYTES[descriptor >> 62 & 3]
    if is_k_major:
        row, half = np.array(rows)[:, None], np.arange(2)
        offsets = row // 8 * stride + row % 8 * span + half * (leading if span == 16 else 16)
    elif span == 16:
        raise Unsupported("MN-major operands without a swizzle are not modelled")
    else:
        k, byte = np.arange(16)[:, None], 2 * np.array(rows[::8])
        offsets = k // 8 * stride + k % 8 * span + byte // span * leading + byte % span
    pieces = swizzled(start + offsets.ravel(), span)
    # Rows that were never loaded hold NaN, which spoils any result that depends on them.
    threads.workgroup.shared.accept_garbage(pieces, 16)
    data = threads.workgroup.shared.read_by_unit("wgmma", pieces, 16, threads.waves[0])
    elements = ptx_elements(data.reshape(len(offsets), -1), ptx_type)
    return elements if is_k_major else elements.T


def _accumulator(threads, registers):
    for earlier in reversed(_in_flight(threads)):
        if all(map(operator.is_, registers, earlier.registers)):
            return earlier.result
    return threads.active(stacked(*registers))


@instruction("wgmma.mma_async")
def _multiply(mnemonic):
    form = re.search(r"m64n(\d+)k(\d+)(?:\.satfinite)?\.([fs]32)\.(\w+)\.(\w+)$", mnemonic)
    if not form:
        raise Unsupported(f"{mnemonic} is not modelled")
    columns, depth, (result_type, a_type, b_type) = int(form[1]), int(form[2]), form.groups()[2:]
    step = 16 if result_type == "s32" and columns > 32 else 8
    if columns % step or columns > 256 or depth * np.dtype(PTX_DTYPES[a_type]).itemsize != 32:
        raise Fault(f"there is no instruction {mnemonic}")
    layout = accumulator_layout(columns // 2)

    def multiply(threads, registers, a, b, keeps, *immediates):
        threads.require_whole_waves("wgmma")
        flags = [uniform(flag) for flag in immediates]
        if isinstance(a, list):
            flags.insert(2, 0)
        scale_a, scale_b, transposes_a, transposes_b = *flags, *(1, 1, 0, 0)[len(flags) :]
        first = threads.ids[0] % _WARPGROUP // 2
        if isinstance(a, list):
            (a,) = register_operand(threads, a, a_type)
        else:
            a = _operand(threads, uniform(a), range(first, first + 16), a_type, not transposes_a)
        b = _operand(threads, uniform(b), range(columns), b_type, not transposes_b)
        products = (a @ b.T)[layout] * (scale_a * scale_b)
        zeros = np.zeros(products.shape, PTX_DTYPES[result_type])
        result = accumulate(_accumulator(threads, registers) if uniform(keeps) else zeros, products)

        garbage = np.full((columns // 2, 32 * 4), GARBAGE, np.uint8).view(result.dtype)
        group = threads.clocks.open_group("wgmma", threads.waves[0]).times
        _in_flight(threads).append(_InFlight(group, result, list(garbage)))
        return _in_flight(threads)[-1].registers

    return multiply


@instruction("wgmma.fence")
def _fence(mnemonic):
    return lambda threads: threads.require_whole_waves("wgmma.fence")


@instruction("wgmma.commit_group")
def _commit(mnemonic):
    return lambda threads: threads.clocks.commit("wgmma", threads.waves)


@instruction("wgmma.wait_group")
def _wait(mnemonic):
    def wait(threads, pending):
        # A group is the whole warpgroup's, so one thread may then release its operands.
        number, within = divmod(threads.ids[0], _WARPGROUP)
        meeting = threads.workgroup.unit(
            ("warpgroup", number), lambda: Barrier(f"the wgmma wait of warpgroup {number}")
        )
        wave, pending = threads.waves[0], uniform(pending)
        done = threads.clocks.open_group("wgmma", wave).times - 1 - pending
        yield from meeting.wait(threads, meeting.arrive(threads, _WARPGROUP, orders_memory=False))
        threads.clocks.learn("wgmma", wave, wave - within // 32 + np.arange(4), done)

        in_flight = _in_flight(threads)
        while in_flight and in_flight[0].group <= done:
            finished = in_flight.pop(0)
            finished.registers[0].base.view(finished.result.dtype)[:] = finished.result.T

    return wait
