"""NVIDIA's `cp.async`, the groups in which copies are awaited, and accesses with cache hints."""

import re
from functools import partial

import numpy as np

from .accesses import load_raw, locate, store_raw
from .decoding import effect
from .faults import Fault
from .ptx import instruction
from .values import integer_attribute
from .vectors import stacked


def _copy_async(width, threads, target, source, source_bytes=None):
    """Copies `source_bytes`, by default all of `width`, and fills the rest with zeros."""
    lengths = threads.active(np.array([width]) if source_bytes is None else source_bytes)
    if lengths.min() < 0 or lengths.max() > width:
        raise Fault(f"a cp.async of {width} bytes has a source size outside 0 to {width}")
    rows, waves = np.zeros((len(lengths), width), np.uint8), threads.waves
    for length in set(lengths.tolist()) - {0}:
        chosen = lengths == length
        memory, offsets = locate(threads, threads.active(source)[chosen], shared=False)
        memory.check_alignment(offsets, width)
        rows[chosen, :length] = memory.read(offsets, length, waves[chosen])
    shared, offsets = locate(threads, threads.active(target), shared=True)
    shared.check_alignment(offsets, width)
    shared.write(offsets, rows, waves, threads.clocks.open_group("cp.async", waves))


@effect("nvvm.cp.async.shared.global")
def _copy(op):
    return partial(_copy_async, op.attributes["size"].value)


def _unit_of(op):
    return "bulk copy" if ".bulk." in op.name else "cp.async"


@effect("nvvm.cp.async.commit.group", "nvvm.cp.async.bulk.commit.group")
def _commit(op):
    unit = _unit_of(op)
    return lambda threads: threads.clocks.commit(unit, threads.waves)


@effect("nvvm.cp.async.wait.group", "nvvm.cp.async.bulk.wait_group")
def _wait(op):
    unit, pending = _unit_of(op), integer_attribute(op, "n", integer_attribute(op, "group"))
    return lambda threads: threads.clocks.await_groups(unit, threads.waves, pending)


@instruction("ld.global")
def _load_global(mnemonic):
    """With any cache hints."""
    word = int(re.search(r"\d+$", mnemonic)[0]) // 8

    def load(threads, target, address):
        count = len(target) if isinstance(target, list) else 1
        data = load_raw(threads, address, count * word, count * word, shared=False)
        return np.split(data, count, axis=1) if isinstance(target, list) else data

    return load


@instruction("st.global")
def _store_global(mnemonic):
    """A vector, with any cache hints."""
    word = int(re.search(r"\d+$", mnemonic)[0]) // 8
    return lambda threads, address, words: store_raw(
        threads, address, stacked(*words), len(words) * word, shared=False
    )
