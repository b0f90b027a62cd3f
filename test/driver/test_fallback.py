"""Faults are put into real kernels, and real IREE fails on them."""

import pytest
from iree.compiler import ir

import ridgeline
from ridgeline.driver import compiler
from ridgeline.driver.iree_tools import IreeError
from ridgeline.passes import lower_kernels
from ridgeline.passes.analysis.handles import children, descendants, symbol_name
from ridgeline.tools.ridge_compile import main
from support.commands import DOUBLE
from support.contractions import Contraction

SQUARE = DOUBLE.replace("addf", "mulf")
TWO_KERNELS = DOUBLE.replace("@main", "@good") + SQUARE.replace("@main", "@bad")


def owners(compiled):
    return {
        entry.function: "iree" if entry.kernel == "iree" else "ours"
        for entry in compiled.report.dispatches
    }


@pytest.fixture
def unlowerable_kernel(monkeypatch):
    """Gives the kernel of `@bad` an op that verifies, and that no GPU back end can lower."""
    build_executable = lower_kernels.build_executable

    def build_badly(name, *arguments):
        build_executable(name, *arguments)
        if name.startswith("bad"):
            module = ir.InsertionPoint.current.block.owner.operation
            (executable,) = (op for op in children(module) if symbol_name(op).startswith(name))
            function = next(op for op in descendants(executable) if op.name == "func.func")
            with ir.InsertionPoint.at_block_begin(function.regions[0].blocks[0]):
                ir.Operation.create("amdgpu.lds_barrier")

    monkeypatch.setattr(lower_kernels, "build_executable", build_badly)


def test_only_the_kernel_that_iree_names_falls_back(unlowerable_kernel):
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


def test_a_kernel_that_cannot_be_built_falls_back(monkeypatch):
    build_executable = lower_kernels.build_executable

    def build(name, *arguments):
        if name.startswith("bad"):
            raise ValueError("out of registers")
        build_executable(name, *arguments)

    monkeypatch.setattr(lower_kernels, "build_executable", build)
    with pytest.warns(ridgeline.KernelFallbackWarning, match="out of registers"):
        compiled = ridgeline.compile(TWO_KERNELS, target="h100")
    assert owners(compiled) == {"good": "ours", "bad": "iree"}


def crash_second_half(monkeypatch, times):
    run_tool, crashes = compiler.run_tool, iter(range(times))

    def run_or_crash(tool, arguments, task, **options):
        if "from flow" in task and next(crashes, None) is not None:
            raise IreeError("iree-compile crashed")
        run_tool(tool, arguments, task, **options)

    monkeypatch.setattr(compiler, "run_tool", run_or_crash)


def test_a_crash_denies_whole_families(monkeypatch):
    crash_second_half(monkeypatch, times=1)
    with pytest.warns(ridgeline.KernelFallbackWarning, match="left elementwise.*crashed"):
        compiled = ridgeline.compile(TWO_KERNELS, target="h100")
    assert owners(compiled) == {"good": "iree", "bad": "iree"}


def test_a_failure_without_our_kernels_is_irees_error_and_no_warning(monkeypatch):
    crash_second_half(monkeypatch, times=100)
    with pytest.raises(ridgeline.CompileError, match="iree-compile crashed"):
        ridgeline.compile(TWO_KERNELS, target="h100")


def test_the_first_failure_is_the_one_reported(monkeypatch):
    run_tool, failures = compiler.run_tool, iter(["the cause", "an effect of the fallback"])

    def run_or_fail(tool, arguments, task, **options):
        if "from flow" in task:
            raise IreeError(next(failures))
        run_tool(tool, arguments, task, **options)

    monkeypatch.setattr(compiler, "run_tool", run_or_fail)
    with pytest.raises(ridgeline.CompileError, match="the cause"):
        ridgeline.compile(DOUBLE, target="h100")


@pytest.mark.parametrize(
    ("target", "flags", "reason"),
    [("gfx1100", [], "no gemm kernel"), ("h100", ["--ridge-kernels=off"], "kernels are off")],
)
def test_a_type_that_iree_lacks_is_named(target, flags, reason):
    gemm = Contraction("mk,nk->mn", dict.fromkeys("mnk", 32), "f8E4M3FN").source("main")
    with pytest.raises(ridgeline.CompileError, match=f"f8E4M3FN on .*main_dispatch_0.*{reason}"):
        ridgeline.compile(gemm, target=target, flags=flags)
