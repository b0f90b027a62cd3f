"""Replays on the stand-in, which puts work off until it is waited for, and counts what is live."""

import ctypes
import gc
import math
from types import SimpleNamespace

import numpy as np
import pytest

import ridgeline
from ridgeline.runtime.drivers import HIP
from ridgeline.runtime.replay import calls, memory
from support.replays import Replays, compile_for, rows, steps


@pytest.fixture
def vmfb(stand_in):
    return compile_for("gfx942")


class TestReplays(Replays):
    pass


def test_sizes_that_come_again_get_a_graph_in_which_only_moved_addresses_are_patched(
    stand_in, vmfb
):
    module = ridgeline.load(vmfb)
    inputs, held, seen = [module.to_device(rows()) for _ in range(3)], [], []
    for x in inputs:
        stand_in.take_history()
        held.append(module.steps(x))
        made = stand_in.take_history().calls
        names = "hipModuleLaunchKernel", "hipGraphLaunch", "hipGraphExecKernelNodeSetParams"
        seen.append([made.get(name, 0) for name in names])
    assert seen == [[4, 0, 0], [0, 1, 0], [0, 1, 2]]
    assert all(y.numpy() == steps(x.numpy()) for x, y in zip(inputs, held, strict=True))


def test_a_small_argument_with_many_readers_is_patched_once(stand_in, vmfb):
    module = ridgeline.load(vmfb)
    inputs, held = [module.to_device(rows()) for _ in range(3)], []
    for x in inputs:
        stand_in.take_history()
        held.append(module.fifth_power(x))
    patches = {name: n for name, n in stand_in.take_history().calls.items() if "SetParams" in name}
    assert sum(patches.values()) == 2  # The argument's copy, and the result's writer.
    for x, y in zip(inputs, held, strict=True):
        assert y.numpy() == pytest.approx(x.numpy() ** 5, rel=1e-5)


def test_new_sizes_without_end_leave_memory_bounded(stand_in, vmfb, monkeypatch):
    monkeypatch.setattr(calls, "_MOST_REPLAYS", 4)
    gc.collect()
    before, module = stand_in.counts(), ridgeline.load(vmfb)
    for size in range(1, 41):
        for _ in range(2):
            module.steps(rows(size))
    after = stand_in.counts()
    assert after.executables - before.executables == 4
    assert after.allocations - before.allocations < 40
    del module
    assert (stand_in.counts().executables, stand_in.counts().modules) == (
        before.executables,
        before.modules,
    )


def test_the_callers_gpu_stays_current(stand_in, vmfb):
    def use(**options):
        module = ridgeline.load(vmfb, device="hip:1", **options)
        yield
        x = rows()
        for _ in range(2):
            assert module.steps(module.to_device(x)).numpy() == steps(x)
            yield
        module.device.empty_cache()
        yield
        del module
        yield

    for options in {}, {"replay": False}:
        assert {stand_in.get("hipGetDevice") for _ in use(**options)} == {0}


@pytest.fixture
def gpu(stand_in, stream, monkeypatch):
    """PyTorch's CPU tensors in the stand-in's memory, under a current stream that is made up."""
    torch = pytest.importorskip("torch")
    state = SimpleNamespace(current=stream(), torch=torch)

    def empty(shape, dtype):
        size = math.prod(shape) * dtype.itemsize
        raw = (ctypes.c_char * size).from_address(stand_in.get("hipMalloc", size))
        return torch.frombuffer(raw, dtype=dtype).view(shape)

    def use(number, *_):
        state.current = number

    def own(number, _):
        return SimpleNamespace(stream_id=number, device_index=0, device_type=1)

    for name, function in {
        "getCurrentRawStream": lambda _: state.current,
        "getCurrentStream": lambda _: (state.current, 0, 1),
        "setStream": use,
    }.items():
        monkeypatch.setattr(torch._C, f"_cuda_{name}", function, raising=False)
    monkeypatch.setattr(torch.cuda, "ExternalStream", own)
    monkeypatch.setitem(vars(HIP), "torch_device_type", "cpu")
    monkeypatch.setattr(
        memory.TorchMemory,
        "maker",
        lambda self, shape, element: lambda: empty(shape, self._dtype(element)),
    )
    state.tensor = lambda x: empty(x.shape, torch.float32).copy_(torch.from_numpy(x))
    yield state
    calls.torch_memory.cache_clear()


def test_a_blocking_call_first_waits_for_every_stream(stand_in, vmfb, gpu):
    module, x, callers = ridgeline.load(vmfb), rows(), gpu.current
    source, late = gpu.tensor(x), gpu.tensor(0 * x)
    stand_in.call("hipMemcpyDtoDAsync", late.data_ptr(), source.data_ptr(), x.nbytes, callers)
    assert module.steps(late).numpy() == steps(x)
    assert gpu.current == callers


def test_results_of_pytorch_may_share_an_allocation(vmfb, gpu):
    module, x = ridgeline.load(vmfb), rows()
    for ours, theirs in zip(module.several(gpu.tensor(x)), module.several(x), strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=isinstance(theirs, np.ndarray))


def test_calls_that_do_not_block_run_in_their_streams_order_and_outlive_their_module(
    stand_in, vmfb, gpu
):
    module, x = ridgeline.load(vmfb, blocking=False), rows()
    module.several(x)  # Its first call uploads a constant, and waits for that.
    results = [module.steps(module.add(*[gpu.tensor(x + n)] * 2)) for n in range(3)]
    scaled = module.several(gpu.tensor(x))[3]
    del module
    assert all(result.isnan().all() for result in results)
    stand_in.call("hipStreamSynchronize", gpu.current)
    assert all(y.numpy() == steps(2 * (x + n)) for n, y in enumerate(results))
    assert scaled.numpy() == pytest.approx(x[2] * np.arange(1, 9) / 2)


def test_a_call_can_be_captured_in_the_callers_graph(stand_in, vmfb, gpu):
    module, blocking = ridgeline.load(vmfb, blocking=False), ridgeline.load(vmfb)
    x = gpu.tensor(rows())
    for _ in range(2):
        module.steps(x)
    # PyTorch's allocator too leaves the global mode, to allocate during a capture.
    stand_in.call("hipStreamBeginCapture", gpu.current, 2)
    y = module.steps(x)
    with pytest.raises(ridgeline.RidgelineError, match="load it with blocking=False"):
        blocking.steps(x)
    graph = ctypes.c_uint64()
    stand_in.call("hipStreamEndCapture", gpu.current, ctypes.byref(graph))
    executable = stand_in.get("hipGraphInstantiateWithFlags", graph.value, 0)
    for _ in range(2):
        x.normal_()
        stand_in.call("hipGraphLaunch", executable, gpu.current)
        stand_in.call("hipStreamSynchronize", gpu.current)
        assert y.numpy() == steps(x.numpy())
