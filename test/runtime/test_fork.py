"""A forked process gets a result or an error, and never waits for threads that it does not have."""

import multiprocessing
import threading

import numpy as np
import pytest

import ridgeline
from ridgeline.errors import RidgelineError
from ridgeline.runtime import available_gpu, load, open_device
from support.commands import DOUBLE
from support.modules import PROGRAMS, compiled

ONES = np.ones(4096, np.int64)


def in_child(work):
    """What `work` returns, or the message of its error."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def run():
        try:
            sender.send(work())
        except RidgelineError as error:
            sender.send(str(error))

    child = context.Process(target=run)
    child.start()
    sender.close()
    try:
        assert receiver.poll(60), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def test_a_module_without_state_works_on_both_sides():
    pytest.importorskip("iree.compiler")
    module = load(ridgeline.compile(DOUBLE))
    main, x = module.main, module.to_device(np.float32([1, 2]))

    def work():
        return [result.numpy().tolist() for result in (main(x), main.start(x).result())]

    assert work() == in_child(work) == in_child(lambda: in_child(work)) == work() == [[2, 4]] * 2


@pytest.mark.parametrize("compiler", ["ridgeline", "iree"])
def test_state_is_never_reset_in_silence(compiler):
    if compiler == "ridgeline":
        pytest.importorskip("iree.compiler")
        vmfb = ridgeline.compile(PROGRAMS / "stateful.mlir")
    else:
        vmfb = compiled("stateful", "local")
    threaded, plain = load(vmfb), load(vmfb, device="local-sync")
    assert in_child(lambda: threaded.push(ONES)[0]) == 0
    for module in (threaded, plain):
        module.push.start(ONES).result()
    assert "called before this process was forked" in in_child(lambda: threaded.push(ONES))
    assert in_child(lambda: plain.push.start(ONES).result()[0]) == 1
    assert in_child(lambda: load(vmfb).push_fenced(ONES)[0]) == 0


@pytest.mark.sweep
def test_the_compiler_works_on_both_sides():
    pytest.importorskip("iree.compiler")
    source = "".join(DOUBLE.replace("main", f"f{number}") for number in range(3))

    def work():
        return len(ridgeline.compile(source).report.dispatches)

    assert work() == in_child(work) == 3


def test_a_call_under_way_stays_with_the_parent():
    gate = threading.Event()
    future = open_device("local").queue.submit(lambda: lambda: gate.wait(60))
    try:
        assert "started before the fork" in in_child(future.result)
    finally:
        gate.set()
    assert future.result() is in_child(future.result) is True


@pytest.mark.gpu
def test_an_inherited_gpu_is_refused():
    name = available_gpu()
    module = load(compiled("stateful", name))
    module.push(ONES)
    for work in (lambda: module.push(ONES), module.device.empty_cache, lambda: load(module.vmfb)):
        assert "'spawn' or 'forkserver'" in in_child(work)
    assert module.push(ONES)[0] == 1
