"""Global and shared memory, checked byte by byte.

An access is a batch of rows: `offsets[i]` is where row `i` starts, `waves[i]` is the wave that asks
for it, and all rows have the same width in bytes.
"""

import numpy as np

from .faults import Fault
from .values import to_bytes

GARBAGE = 0xFF


def _windows(array, width):
    """A view whose row `i` is `array[i : i + width]`."""
    shape, step = (len(array) - width + 1, width), array.itemsize
    return np.ndarray(shape, array.dtype, array, strides=(step, step))


class Memory:
    """Bytes that start at `address`. `written` has a flag for each, or is None if all are."""

    def __init__(self, name, address, data, written, writable):
        self.name, self.address, self.writable = name, address, writable
        self.data, self.written = data, written

    def check_alignment(self, offsets, alignment):
        excess = (offsets + self.address % alignment) % alignment
        if excess.any():
            offset = offsets[excess.argmax()]
            raise Fault(f"misaligned access: byte {offset} of {self.name} for {alignment} bytes")

    def check_bounds(self, offsets, width):
        low, high = offsets.min(), offsets.max()
        if low < 0 or high > len(self.data) - width:
            raise Fault(
                f"out-of-bounds access: {width} bytes at byte {low if low < 0 else high} "
                f"of {self.name}, which has {len(self.data)}"
            )

    def read(self, offsets, width, waves, stamp=None):
        self.check_bounds(offsets, width)
        return self._fetch(offsets, width)

    def _fetch(self, offsets, width):
        if self.written is not None:
            written = _windows(self.written, width)[offsets]
            if not written.all():
                row, column = np.argwhere(~written)[0]
                raise Fault(f"read of unwritten byte {offsets[row] + column} of {self.name}")
        return _windows(self.data, width)[offsets]

    def write(self, offsets, rows, waves, stamp=None):
        if not self.writable:
            raise Fault(f"write to {self.name}, which is read-only")
        self.check_bounds(offsets, rows.shape[1])
        self._put(offsets, rows)

    def _put(self, offsets, rows):
        width = rows.shape[1]
        _windows(self.data, width)[offsets] = rows
        if self.written is not None:
            _windows(self.written, width)[offsets] = True

    def update(self, offsets, values, combine, waves):
        """Atomically combines each value into memory, in turn. Returns what each found there."""
        if not self.writable:
            raise Fault(f"write to {self.name}, which is read-only")
        found = Memory.read(self, offsets, values.itemsize, waves).view(values.dtype)[:, 0]
        order = np.argsort(offsets, kind="stable")
        turns = np.arange(len(order)) - np.searchsorted(offsets[order], offsets[order])
        # Every atomic is associative, so those of one address are a scan.
        so_far = values[order]
        for distance in (1 << bit for bit in range(int(turns.max()).bit_length())):
            (rows,) = np.nonzero(turns >= distance)
            so_far[rows] = combine(so_far[rows - distance], so_far[rows])
        latest, (later,) = combine(found[order], so_far), np.nonzero(turns)
        found[order[later]] = latest[later - 1]
        is_last = np.append(turns[1:] == 0, True)
        self._put(offsets[order[is_last]], to_bytes(latest[is_last]))
        return found


class SharedMemory(Memory):
    """A workgroup's allocations, at their own addresses. Also finds races: see `ordering`.

    An asynchronous access takes effect at once but bears its unit's `stamp`, so that touching its
    bytes before waiting for it is a race.
    """

    def __init__(self, allocations, clocks):
        size = max((allocation.stop for allocation in allocations), default=0)
        data, written = np.full(size, GARBAGE, np.uint8), np.zeros(size, bool)
        super().__init__("shared memory", 0, data, written, writable=True)
        self._starts = np.array([0, *(allocation.start for allocation in allocations)])
        self._stops = np.array([0, *(allocation.stop for allocation in allocations)])
        self._clocks = clocks
        self._writer = np.zeros(size, np.int16)
        self._write_time = np.zeros(size, np.int32)
        self._read_times = {}
        self._reserved, self._has_reserved = np.zeros(size, bool), False
        # Each agent's latest times let most accesses skip the search for a race.
        self._latest_write = np.zeros(clocks.known.shape[1], np.int32)
        self._latest_read = np.zeros_like(self._latest_write)

    def check_bounds(self, offsets, width):
        allocation = np.searchsorted(self._starts, offsets, side="right") - 1
        outside = (offsets < 0) | (offsets + width > self._stops[allocation])
        if outside.any():
            address = offsets[outside.argmax()]
            raise Fault(f"out-of-bounds access: {width} bytes at shared address {address}")
        if self._has_reserved and _windows(self._reserved, width)[offsets].any():
            raise Fault("an access overlaps an mbarrier")

    def accept_garbage(self, offsets, width):
        self.check_bounds(offsets, width)
        _windows(self.written, width)[offsets] = True

    def read(self, offsets, width, waves, stamp=None):
        self.check_bounds(offsets, width)
        self._check_writers("reads", offsets, width, waves)
        rows = self._fetch(offsets, width)
        agents, times = stamp or self._clocks.now(waves)
        self._latest_read[agents] = times
        for agent in set(agents.tolist()):
            if agent not in self._read_times:
                self._read_times[agent] = np.zeros(len(self.data), np.int32)
            read_times = _windows(self._read_times[agent], width)
            read_times[offsets[agents == agent]] = self._latest_read[agent]
        return rows

    def write(self, offsets, rows, waves, stamp=None):
        width = rows.shape[1]
        self.check_bounds(offsets, width)
        self._check_writers("writes", offsets, width, waves)
        self._check_readers(offsets, width, waves)
        self._put(offsets, rows)
        agents, times = stamp or self._clocks.now(waves)
        self._latest_write[agents] = np.maximum(self._latest_write[agents], times)
        writers = _windows(self._writer, width)
        writers[offsets] = agents[:, None]
        _windows(self._write_time, width)[offsets] = times[:, None]
        winners = writers[offsets]
        self._report(winners != agents[:, None], offsets, waves, "writes", winners, "wrote")

    def update(self, offsets, values, combine, waves):
        """Atomics race with plain accesses before them, but not with each other."""
        self.check_bounds(offsets, values.itemsize)
        self._check_writers("updates", offsets, values.itemsize, waves)
        self._check_readers(offsets, values.itemsize, waves)
        return super().update(offsets, values, combine, waves)

    def read_by_unit(self, unit, offsets, width, wave):
        """A read by TMA or wgmma, which see ordinary writes only after a proxy fence."""
        clocks, waves = self._clocks, np.full(len(offsets), wave)
        rows = self.read(offsets, width, waves, clocks.open_group(unit, waves))
        if (self._latest_write[: clocks.waves] > clocks.fenced).any():
            writers = _windows(self._writer, width)[offsets]
            by_waves = writers < clocks.waves
            times = _windows(self._write_time, width)[offsets][by_waves]
            if (times > clocks.fenced[writers[by_waves]]).any():
                raise Fault(f"a {unit} reads what threads wrote, with no fence.proxy.async between")
        return rows

    def reserve(self, offsets, width, waves):
        """Takes bytes for an mbarrier, which no access may then touch."""
        self.write(offsets, np.zeros((len(offsets), width), np.uint8), waves)
        _windows(self._reserved, width)[offsets] = True
        self._has_reserved = True

    def check_idle(self):
        """A workgroup must not end while TMA or wgmma may still use its shared memory."""
        clocks = self._clocks
        busy = np.maximum(self._latest_read, self._latest_write) > clocks.known.max(axis=0)
        for agent in np.flatnonzero(busy):
            if not clocks.describe(agent).startswith("a cp.async"):
                raise Fault(f"the workgroup ends without waiting for {clocks.describe(agent)}")

    def _unheard_of(self, latest):
        return np.flatnonzero(latest > self._clocks.known.min(axis=0))

    def _check_writers(self, verb, offsets, width, waves):
        if len(self._unheard_of(self._latest_write)):
            writers = _windows(self._writer, width)[offsets]
            times = _windows(self._write_time, width)[offsets]
            racing = times > self._clocks.known[waves[:, None], writers]
            self._report(racing, offsets, waves, verb, writers, "wrote")

    def _check_readers(self, offsets, width, waves):
        for reader in self._unheard_of(self._latest_read):
            times = _windows(self._read_times[reader], width)[offsets]
            racing = times > self._clocks.known[waves, reader][:, None]
            self._report(racing, offsets, waves, "writes", reader, "read")

    def _report(self, racing, offsets, waves, verb, others, their_verb):
        if racing.any():
            row, column = np.argwhere(racing)[0]
            other = self._clocks.describe(np.broadcast_to(others, racing.shape)[row, column])
            raise Fault(
                f"race on shared address {offsets[row] + column}: wave {waves[row]} {verb} what "
                f"{other} {their_verb}, with no barrier or wait between"
            )
