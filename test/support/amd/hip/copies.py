"""Copies and fills."""

from dataclasses import dataclass

import numpy as np

from ..emulator import IllegalAddress
from .caller import caller
from .calls import call, u32
from .errors import Error, require
from .heap import heap
from .machine import machine
from .streams import forbid_in, stream_of

_DIRECTIONS = range(5)


def _live(address, size):
    """A graph can outlive its memory."""
    if not heap.find(address, size):
        raise IllegalAddress(f"a copy or a fill reaches {size} freed bytes at {address:#x}")
    return heap.view(address, size)


@dataclass(frozen=True)
class Copy:
    """`source` is an address, or the bytes themselves."""

    target: int
    source: int | bytes
    size: int

    def __post_init__(self):
        require(heap.find(self.target, self.size))
        require(isinstance(self.source, bytes) or heap.find(self.source, self.size))

    def __call__(self, device):
        is_staged = isinstance(self.source, bytes)
        data = np.frombuffer(self.source, np.uint8) if is_staged else _live(self.source, self.size)
        _live(self.target, self.size)[:] = data
        machine.done["copies"] += 1


@dataclass(frozen=True)
class Fill:
    target: int
    value: int
    element_bytes: int
    count: int

    def __post_init__(self):
        require(self.element_bytes in (1, 2, 4))
        require(heap.find(self.target, self.count * self.element_bytes))

    def __call__(self, device):
        elements = _live(self.target, self.count * self.element_bytes).view(
            f"u{self.element_bytes}"
        )
        elements[:] = self.value % 256**self.element_bytes
        machine.done["fills"] += 1


def direction(word):
    """HIP checks it, and then goes by the addresses."""
    require(u32(word) in _DIRECTIONS, Error.InvalidMemcpyDirection)


def _copy(target, source, size, stream):
    """Pageable memory is read at once, and a copy into it waits for the stream."""
    if not size:
        return
    if source not in heap or target not in heap:
        forbid_in(stream.capture, Error.NotSupported)
    if target in heap:
        stream.enqueue(Copy(target, source if source in heap else caller.read(source, size), size))
    elif source in heap:
        require(heap.find(source, size))
        stream.synchronize()
        caller.write(target, heap.view(source, size).tobytes())
    else:
        caller.write(target, caller.read(source, size))


def _copy_and_wait(target, source, size):
    _copy(target, source, size, stream_of(0))
    stream_of(0).synchronize()


def _fill(target, value, element_bytes, count, stream):
    if count:
        stream.enqueue(Fill(target, value, element_bytes, count))


@call
def hipMemcpy(target: int, source: int, size: int, kind: direction):
    _copy_and_wait(target, source, size)


@call
def hipMemcpyHtoD(target: int, source: int, size: int):
    _copy_and_wait(target, source, size)


@call
def hipMemcpyDtoH(target: int, source: int, size: int):
    _copy_and_wait(target, source, size)


@call
def hipMemcpyAsync(target: int, source: int, size: int, kind: direction, stream: stream_of):
    _copy(target, source, size, stream)


@call
def hipMemcpyHtoDAsync(target: int, source: int, size: int, stream: stream_of):
    _copy(target, source, size, stream)


@call
def hipMemcpyDtoDAsync(target: int, source: int, size: int, stream: stream_of):
    _copy(target, source, size, stream)


@call
def hipMemset(target: int, value: u32, count: int):
    """It does not wait."""
    _fill(target, value, 1, count, stream_of(0))


@call
def hipMemsetAsync(target: int, value: u32, count: int, stream: stream_of):
    _fill(target, value, 1, count, stream)


@call
def hipMemsetD8Async(target: int, value: u32, count: int, stream: stream_of):
    _fill(target, value, 1, count, stream)


@call
def hipMemsetD16Async(target: int, value: u32, count: int, stream: stream_of):
    _fill(target, value, 2, count, stream)


@call
def hipMemsetD32Async(target: int, value: u32, count: int, stream: stream_of):
    _fill(target, value, 4, count, stream)
