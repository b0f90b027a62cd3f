import numpy as np
import pytest

from ridgeline.errors import RidgelineError
from ridgeline.measure.profilers.cupti import has_cupti, time_kernels
from ridgeline.measure.profilers.markers import time_with_markers
from ridgeline.measure.stopwatch import time_dispatches
from ridgeline.runtime import available_gpu, load, open_device
from support.modules import compiled

SQUARE = np.full((64, 64), -5, np.float32)


def kernel_launches(profile):
    return [k.launches for k in profile.kernels if "dispatch" in k.name]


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
