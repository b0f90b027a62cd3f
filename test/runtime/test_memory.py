import gc
import os
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.runtime import load, open_device
from support.modules import compiled


def held_bytes(device):
    counts = device.allocator.statistics
    return sum(
        counts[f"{k}_bytes_allocated"] - counts[f"{k}_bytes_freed"] for k in ("host", "device")
    )


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def call(function, a):
    function(a, a)


def start(function, a):
    function.start(a, a).result()


def export(function, a):
    function(a, a).__dlpack__()


@pytest.mark.sweep
@pytest.mark.parametrize(("way", "count"), [(call, 10_000), (start, 2000), (export, 2000)])
def test_thousands_of_calls_leak_nothing(calls, device, way, count):
    a = np.ones((4, 4), np.float32)
    argument = a if way is call else calls.to_device(a)
    for _ in range(300):
        way(calls.add, argument)
    held, resident = held_bytes(device), resident_bytes()
    for _ in range(count):
        way(calls.add, argument)
    assert held_bytes(device) <= held + 8 * a.nbytes
    assert resident_bytes() - resident < 300_000


def test_varying_sizes_do_not_pile_up(calls, device):
    if device.driver.name == "local":
        # The threaded CPU driver keeps no statistics.
        device = open_device("local-sync")
        calls = load(compiled("calls", "local"), device=device)
    before, peak = held_bytes(device), 0
    for count in range(2**16, 2**16 + 100):
        calls.fill(count, 1.0)
        peak = max(peak, held_bytes(device) - before)
    assert 0 < peak < 20 * 4 * 2**16


def test_poison_hides_an_earlier_answer(device):
    poisoned = open_device(str(device), poison=True)
    module = load(compiled("calls", device.driver.name), device=poisoned)
    for _ in range(3):
        assert_array_equal(module.fill(1000, 1.0), np.ones(1000))
        assert_array_equal(module.unwritten(1000).view(np.uint8), np.full(4000, 0xCD))
