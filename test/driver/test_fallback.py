"""Faults are put into real kernels, and real IREE fails on them."""

import pytest
from iree.compiler import ir

import ridgeline
from ridgeline.driver import compiler
from ridgeline.driver.iree_tools import IreeError
from ridgeline.passes.lowering import launches, units
from ridgeline.tools.ridge_compile import main
from support.commands import DOUBLE

SQUARE = DOUBLE.replace("addf", "mulf")
TWO_KERNELS = DOUBLE.replace("@main", "@good") + SQUARE.replace("@main", "@bad")
CRASHING = """
import os, runpy
from ridgeline.passes.lowering import stubs
stubs.take_stubs = lambda *_: os.abort()
runpy.run_module("ridgeline.driver.second_half", run_name="__main__")
"""


def owners(compiled):
    return {
        entry.function: "iree" if entry.kernel == "iree" else "ours"
        for entry in compiled.report.dispatches
    }


def after_building_bad(monkeypatch, harm):
    """Calls `harm` with the function of `@bad`'s kernel, be it a unit or inside the module."""
    build_function = launches.build_function

    def build_badly(name, *arguments):
        function = build_function(name, *arguments)
        if name.startswith("bad"):
            harm(function)
        return function

    monkeypatch.setattr(launches, "build_function", build_badly)
    monkeypatch.setattr(units, "build_function", build_badly)


@pytest.fixture
def unlowerable_kernel(monkeypatch):
    """Gives the kernel of `@bad` an op that verifies, and that no GPU back end can lower."""

    def add_op(function):
        with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
            ir.Operation.create("amdgpu.lds_barrier")

    after_building_bad(monkeypatch, add_op)


def test_only_the_kernel_that_fails_falls_back(unlowerable_kernel, monkeypatch):
    monkeypatch.setattr("ridgeline.driver.units._batches", lambda units: [units])
    with pytest.warns(ridgeline.KernelFallbackWarning, match="left bad_dispatch_0") as caught:
        compiled = ridgeline.compile(TWO_KERNELS, target="h100")
    assert len(caught) == 1
    assert owners(compiled) == {"good": "ours", "bad": "iree"}


@pytest.mark.filterwarnings("default::ridgeline.KernelFallbackWarning")
def test_the_command_warns_in_one_line(unlowerable_kernel, tmp_path, capsys):
    (tmp_path / "in.mlir").write_text(TWO_KERNELS)
    assert main([f"{tmp_path}/in.mlir", "--iree-cuda-target=h100", f"-o={tmp_path}/out"]) == 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("ridge-compile: warning: left bad_dispatch_0")


def test_a_fallback_fails_any_test_that_does_not_expect_it(unlowerable_kernel):
    with pytest.raises(ridgeline.KernelFallbackWarning):
        ridgeline.compile(TWO_KERNELS, target="h100")


# Under a flag that is not known to leave kernels alone, they stay in the module.
@pytest.mark.parametrize(
    "flags", [[], pytest.param(["--iree-hal-link-executables=true"], marks=pytest.mark.sweep)]
)
def test_a_kernel_that_cannot_be_built_falls_back(monkeypatch, flags):
    def fail(_):
        raise ValueError("out of registers")

    after_building_bad(monkeypatch, fail)
    with pytest.warns(ridgeline.KernelFallbackWarning, match="out of registers"):
        compiled = ridgeline.compile(TWO_KERNELS, target="h100", flags=flags)
    assert owners(compiled) == {"good": "ours", "bad": "iree"}


def fail_second_half(monkeypatch, messages):
    direct, messages = compiler._Compilation._direct, iter(messages)

    def direct_or_fail(*arguments):
        if message := next(messages, None):
            raise IreeError(message)
        direct(*arguments)

    monkeypatch.setattr(compiler._Compilation, "_direct", direct_or_fail)


@pytest.mark.sweep
def test_a_crash_denies_whole_families(monkeypatch, tmp_path):
    """The second half is killed while the driver waits for its stubs, the first time."""
    (tmp_path / "crashing.py").write_text(CRASHING)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(compiler, "_SECOND_HALF", "crashing")
    with pytest.warns(ridgeline.KernelFallbackWarning, match="left elementwise.*crashed"):
        compiled = ridgeline.compile(TWO_KERNELS, target="h100")
    assert owners(compiled) == {"good": "iree", "bad": "iree"}


def test_a_failure_without_our_kernels_is_irees_error_and_no_warning(monkeypatch):
    fail_second_half(monkeypatch, 100 * ["iree-compile crashed"])
    with pytest.raises(ridgeline.CompileError, match="iree-compile crashed"):
        ridgeline.compile(TWO_KERNELS, target="h100")


def test_the_first_failure_is_the_one_reported(monkeypatch):
    fail_second_half(monkeypatch, ["the cause", "an effect of the fallback"])
    with pytest.raises(ridgeline.CompileError, match="the cause"):
        ridgeline.compile(DOUBLE, target="h100")
