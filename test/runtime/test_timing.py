import time

import numpy as np
import pytest

from ridgeline.errors import RidgelineError
from ridgeline.formats.report import KernelTime
from ridgeline.measure.profilers.cupti import has_cupti, time_kernels
from ridgeline.measure.profilers.markers import time_with_markers
from ridgeline.measure.stopwatch import time_dispatches
from ridgeline.measure.timing import Profile, measure_latency
from ridgeline.runtime import available_gpu, load, open_device
from support.modules import compiled

SQUARE = np.full((64, 64), -5, np.float32)


def kernel_launches(profile):
    return [k.launches for k in profile.kernels if "dispatch" in k.name]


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


@pytest.mark.parametrize("method", [time_dispatches, time_with_markers])
def test_every_launch_is_counted(calls, method):
    profile = method(calls, "chain", [calls.to_device(SQUARE)])
    assert kernel_launches(profile) == [2, 1]
    assert "matmul_64x64x64" in profile.kernels[-1].name
    assert kernel_launches(method(calls, "fill", [3, 1.5])) == []


def test_every_kernel_takes_time(calls):
    profile = time_dispatches(calls, "chain", [calls.to_device(SQUARE)])
    assert min(kernel.time_us for kernel in profile.kernels) > 0


@pytest.mark.parametrize("method", [time_dispatches, time_with_markers])
def test_an_export_with_parameters(exported, method):
    module = load(exported, parameters={"weight": SQUARE[0, :4]})
    inputs = [module.to_device(a) for a in (SQUARE[:, :4], np.array([1, 2]))]
    assert kernel_launches(method(module, "main", inputs)) == [1, 1]


def test_what_needs_cupti_says_so():
    module = load(compiled("calls", "local"))
    with pytest.raises(RidgelineError, match=r"need a CUDA device.*ridgeline\[cupti\]"):
        time_kernels(module.constant, module.device)


@pytest.mark.gpu
@pytest.mark.parametrize("cold", [False, True])
def test_cupti_sees_copies_and_not_the_eviction(cold):
    if available_gpu() != "cuda" or not has_cupti(open_device("cuda")):
        pytest.skip("needs a CUDA device and CUPTI")
    module = load(compiled("calls", "cuda"))
    profile = time_kernels(lambda: module.fill(1000, 1.0), module.device, cold=cold)
    assert [(k.name, k.launches) for k in profile.kernels] == [("memset", 1), ("memcpy", 1)]
