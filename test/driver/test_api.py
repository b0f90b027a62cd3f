import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ridgeline
from ridgeline.driver.api import compile_with_stock_iree
from ridgeline.measure.operators.sparse import JaggedBag
from support.commands import DOUBLE, UNKNOWN_OP_ON_LINE_2
from support.contractions import Contraction

MLP = Path(__file__).parents[2] / "examples" / "mlp.mlir"


def test_text_compiles_for_the_host_and_loads(tmp_path):
    compiled = ridgeline.compile(DOUBLE, flags=["--ridge-dynamic-size=10"])
    (dispatch,) = compiled.report.dispatches
    assert (compiled.report.target, dispatch.flops, dispatch.bytes) == ("cpu", 10, 80)

    compiled.save(tmp_path / "double.vmfb")
    for module in (compiled, tmp_path / "double.vmfb"):
        np.testing.assert_array_equal(ridgeline.load(module).main(np.float32([1, 2])), [2, 4])


def test_with_kernels_off_the_results_are_stock_irees():
    random = np.random.default_rng(0)
    types = [((5, 512), "f2"), ((512, 2048), "f2"), (2048, "f4"), ((2048, 256), "f2"), (256, "f4")]
    inputs = [random.normal(size=shape).astype(dtype) for shape, dtype in types]
    ours = ridgeline.load(ridgeline.compile(MLP, flags=["--ridge-kernels=off"]))
    stock = ridgeline.load(compile_with_stock_iree(str(MLP)))
    np.testing.assert_array_equal(ours.main(*inputs), stock.main(*inputs))


@pytest.mark.parametrize(
    ("target", "code"),
    [("h200", b".target sm_90a"), ("sm_100", b".target sm_100"), ("gfx942", b"gfx942")],
)
def test_a_gpu_target_reaches_the_code(target, code):
    assert code in ridgeline.compile(DOUBLE, target=target).vmfb


def test_stock_iree_gets_the_nearest_target_that_it_knows():
    assert b".target sm_80" in compile_with_stock_iree(DOUBLE, target="h100")


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (UNKNOWN_OP_ON_LINE_2, {}, "<source>:2:3: custom op 'arith.nonsense' is unknown"),
        ("missing.mlir", {}, "cannot read missing.mlir"),
        (DOUBLE, {"target": "tpu"}, "unknown target 'tpu'"),
        (DOUBLE, {"flags": "--ridge-kernels=off"}, "must be a list"),
        (DOUBLE, {"flags": ["-o", "out"]}, "cannot name an input or an output"),
        (DOUBLE, {"flags": ["--compile-to=hal"]}, "makes a whole .vmfb"),
    ],
)
def test_a_mistake_is_a_ridgeline_error(source, arguments, message):
    with pytest.raises(ridgeline.RidgelineError, match=message):
        ridgeline.compile(source, **arguments)


def test_without_the_compiler_only_compiling_is_refused():
    script = """
import importlib, pathlib, sys
sys.modules["iree.compiler"] = None
import ridgeline, ridgeline.kernels, ridgeline.report
assert "iree.runtime" not in sys.modules and callable(ridgeline.load)
kernels = pathlib.Path(*ridgeline.kernels.__path__)
plain = [path for path in kernels.rglob("*.py") if path.stem in ("problem", "schedule")]
assert plain
for path in plain:
    parts = path.relative_to(kernels).with_suffix("").parts
    importlib.import_module(".".join(["ridgeline.kernels", *parts]))
try:
    ridgeline.compile
except ridgeline.RidgelineError as error:
    print(error)
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.startswith("compiling needs IREE's compiler: pip install")


@pytest.mark.parametrize(
    ("target", "flags", "reason"),
    [("gfx1100", [], "no gemm kernel"), ("h100", ["--ridge-kernels=off"], "kernels are off")],
)
def test_a_type_that_iree_lacks_is_named(target, flags, reason):
    gemm = Contraction("mk,nk->mn", dict.fromkeys("mnk", 32), "f8E4M3FN").source("main")
    with pytest.raises(ridgeline.CompileError, match=f"f8E4M3FN on .*main_dispatch_0.*{reason}"):
        ridgeline.compile(gemm, target=target, flags=flags)


def test_f64_is_kept_where_a_ridge_op_takes_it():
    bag = JaggedBag(r=3, b=2, k=2, n=8, precision="f32")
    module = ridgeline.load(ridgeline.compile(bag.program("main").replace("f32", "f64")))
    table = 1 + np.arange(24).reshape(3, 8) * 2.0**-40
    pooled = module.main(table, np.array([0, 2, 1, 1]), np.array([0, 2]))
    np.testing.assert_array_equal(pooled, [table[0] + table[2], 2 * table[1]], strict=True)
