"""Timing that needs no compiled module. test/runtime/test_timing.py has the rest."""

import time

from ridgeline.formats.report import KernelTime
from ridgeline.measure import stopwatch
from ridgeline.measure.timing import Profile, Samples, measure_latency
from ridgeline.runtime import open_device


def test_a_profile_sums_launches_and_takes_the_median_call():
    calls = [
        [("a", 1), ("b", 10), ("a", 2)],
        [("a", 2), ("b", 99), ("a", 2)],
        [("a", 5), ("b", 11), ("a", 4)],
    ]
    profile = Profile.of(calls, "by hand")
    assert profile.kernels == (KernelTime("a", 2, 4), KernelTime("b", 1, 11))
    assert profile.total.times_us == (13, 103, 20)


def test_latency_covers_the_call_and_keeps_to_its_budget():
    samples = measure_latency(lambda: time.sleep(0.002), open_device("local"), budget_s=0)
    assert len(samples.times_us) == 5
    assert samples.percentile_us(0) >= 2000


def test_rounds_alternate_and_drop_a_hopeless_call(monkeypatch):
    monkeypatch.setattr(stopwatch, "has_cupti", lambda _: False)
    monkeypatch.setattr(stopwatch, "measure_latency", lambda call, *_: Samples((call(),)))
    order = []
    calls = {"a": lambda: 10, "slow": lambda: 1e6, "b": lambda: 500}
    stopwatch.time_side_by_side(calls, None, budget_s=0.01, cold=False, entering=order.append)
    assert order == ["a", "slow", "b", "b", "a", "a", "b", "b", "a"]
