"""`ridge-bench module` on the CPU."""

import json
import subprocess
import sys

import numpy as np
import pytest

from ridgeline.driver.api import compile, compile_with_stock_iree
from ridgeline.errors import RidgelineError
from ridgeline.tools.ridge_bench import main

PROGRAM = """
func.func @main(%x: tensor<?x32xf32>, %w: tensor<32x16xf32>) -> tensor<?x16xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %x, %c0 : tensor<?x32xf32>
  %empty = tensor.empty(%m) : tensor<?x16xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<?x16xf32>) -> tensor<?x16xf32>
  %y = linalg.matmul ins(%x, %w : tensor<?x32xf32>, tensor<32x16xf32>)
                     outs(%init : tensor<?x16xf32>) -> tensor<?x16xf32>
  return %y : tensor<?x16xf32>
}

func.func @lookup(%ids: tensor<?xi64>, %table: tensor<3xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %dim = tensor.dim %ids, %c0 : tensor<?xi64>
  %n = util.assume.int %dim<umin = 1, umax = 8> : index
  %few = flow.tensor.tie_shape %ids : tensor<?xi64>{%n}
  %empty = tensor.empty(%n) : tensor<?xf32>
  %y = linalg.map ins(%few : tensor<?xi64>) outs(%empty : tensor<?xf32>) (%id: i64, %out: f32) {
    %row = arith.index_cast %id : i64 to index
    %value = tensor.extract %table[%row] : tensor<3xf32>
    linalg.yield %value : f32
  }
  return %y : tensor<?xf32>
}
"""


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    path = tmp_path_factory.mktemp("module") / "ours.vmfb"
    compile(PROGRAM, flags=["--ridge-shape=6x32xf32", "--ridge-shape=32x16xf32"]).save(path)
    return str(path)


@pytest.fixture
def measure(tmp_path, monkeypatch):
    monkeypatch.setattr("ridgeline.bench.module._LATENCY_BUDGET_S", 0.01)

    def run(*arguments):
        assert main(["module", *arguments, f"--report={tmp_path}/report.json"]) == 0
        return json.loads((tmp_path / "report.json").read_text())

    return run


def test_costs_follow_the_real_inputs(ours, measure, tmp_path, capsys):
    np.save(tmp_path / "x.npy", np.ones((7, 32), np.float32))
    report = measure(ours, f"--input=@{tmp_path}/x.npy", "--input=32x16xf32")
    gemm = report["dispatches"][0]
    assert (gemm["flops"], gemm["sizes"]) == (2 * 7 * 32 * 16, "given")
    (group,) = report["measurement"]["groups"]
    assert (group["sites"], group["launches"]) == ([0], 1)
    assert group["tflops"] == pytest.approx(gemm["flops"] / group["measured_us"] / 1e6)
    latency = report["measurement"]["latency"]
    assert 0 < latency["min_us"] <= latency["p10_us"] <= latency["median_us"] <= latency["p90_us"]
    assert gemm["name"] in capsys.readouterr().out


def test_the_shapes_given_to_the_compiler_are_the_default(ours, measure):
    assert measure(ours)["measurement"]["inputs"] == ["6x32xf32", "32x16xf32"]


def test_made_inputs_keep_to_the_programs_bounds(ours, measure):
    measured = measure(ours, "--function=lookup")["measurement"]
    assert measured["inputs"] == ["8xi64=0", "3xf32"]
    assert "--index-limit" in measured["notes"][0]


def test_latency_survives_a_profiler_that_fails(ours, measure, monkeypatch):
    def refuse(*_):
        raise RidgelineError("the profiler is busy")

    monkeypatch.setattr("ridgeline.bench.module.time_dispatches", refuse)
    measured = measure(ours, "--dynamic-size=5")["measurement"]
    assert (measured["inputs"][0], measured["kernel_time_us"]) == ("5x32xf32", None)
    assert "the profiler is busy" in measured["method"]


@pytest.mark.sweep
def test_a_stock_module_is_measured_without_the_compiler_or_torch(tmp_path):
    (tmp_path / "stock.vmfb").write_bytes(compile_with_stock_iree(PROGRAM))
    code = (
        "import sys; sys.modules.update({'iree.compiler': None, 'torch': None});"
        "from ridgeline.tools.ridge_bench import main; sys.exit(main())"
    )
    command = [sys.executable, "-c", code, "module", tmp_path / "stock.vmfb"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "main(1024x32xf32, 32x16xf32)" in printed
    assert "main_dispatch_0_matmul" in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--function=absent"], "has no function 'absent'"),
        (["--input=4x31xf32", "--input=32x16xf32"], "expected tensor<?x32xf32>"),
        (["--function=lookup", "--input=9xi64", "--input=3xf32"], "at most 8"),
        (["--parameters=absent.irpa"], "cannot read parameters from absent.irpa"),
        (["--device=cuda"], "cannot run on cuda"),
    ],
)
def test_mistakes_get_a_message(ours, capsys, flags, message):
    assert main(["module", ours, *flags]) == 1
    assert message in capsys.readouterr().err
