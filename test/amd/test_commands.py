"""The users' commands, each in a process that finds the stand-in as it would find ROCm."""

import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import ridgeline
from ridgeline.measure.operators import find_operator
from ridgeline.tools import bench_cases, bench_command
from ridgeline.tools.ridge_bench import main as ridge_bench
from support.commands import DOUBLE
from support.replays import compile_for

ROOT = Path(__file__).parents[2]
sweep = pytest.mark.sweep


@pytest.fixture
def shell(stand_in, tmp_path):
    def run(program, *arguments, **variables):
        found = {"IREE_HIP_DYLIB_PATH": f"/nowhere;{stand_in.path.parent}"}
        command = [Path(sysconfig.get_path("scripts"), program), *map(str, arguments)]
        environment = os.environ | found | {"RIDGELINE_CACHE": str(tmp_path)} | variables
        done = subprocess.run(
            command, env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize(
    ("chip", "units", "target"),
    [("gfx942", 304, "mi300x"), ("gfx942", 228, "gfx942-228cu"), ("gfx90a", 104, "gfx90a-104cu")],
)
def test_a_card_is_known_whatever_its_name(stand_in, chip, units, target):
    with stand_in.configured(chip=chip, compute_units=units, name="AMD Radeon Graphics"):
        assert ridgeline.local_target() == target


@pytest.mark.sweep
def test_bench_module_times_each_command_of_a_module_with_a_fill(shell, tmp_path):
    compile_for("gfx942").save(tmp_path / "m.vmfb")
    shell("ridge-bench", "module", "m.vmfb", "--function=several", "--report=m.json")
    kernels = json.loads((tmp_path / "m.json").read_text())["measurement"]["kernels"]
    assert {"memset", "memcpy"} < {kernel["name"] for kernel in kernels}


@sweep
def test_the_ops(shell):
    card = {"HIP_STAND_IN_NAME": "AMD Instinct MI300A", "HIP_STAND_IN_COMPUTE_UNITS": "228"}
    code = (
        "import numpy as np; from ridgeline import ops, runtime;"
        "x = runtime.tensors.upload(runtime.open_device('hip'), np.int32([1, 2]));"
        "print(ops.asynchronous_complete_cumsum(x).numpy())"
    )
    assert "[0 1 3]" in shell(Path(sys.executable).name, "-c", code, **card)


@sweep
def test_bench_op_pack_and_run(shell):
    case = "sum", "--shape=3x5x70", "--only=iree,ridgeline"
    assert "passed 1 of 1" in shell("ridge-bench", "op", *case)
    shell("ridge-bench", "pack", *case, "--target=gfx942", "-o", "sum.pack")
    assert "passed 1 of 1" in shell("ridge-bench", "run", "sum.pack")


@sweep
def test_tune(shell, tmp_path):
    (tmp_path / "add.mlir").write_text(DOUBLE)
    shell("ridge-tune", "add.mlir", "--iree-rocm-target=gfx942", "--top-k=2", "-o", "tuning.json")
    (entry,) = json.loads((tmp_path / "tuning.json").read_text())["entries"]
    assert entry["target"] == "mi300x" and entry["after_us"] > 0


@sweep
def test_the_demo(shell):
    assert "batch 300 on hip:0: matches" in shell(
        Path(sys.executable).name, ROOT / "examples/demo.py"
    )


@sweep
def test_card_writes_one_file_of_checks_and_times(stand_in, tmp_path, monkeypatch):
    """With small cases: the real ones would take the emulator days."""
    monkeypatch.setenv("IREE_HIP_DYLIB_PATH", f"file:{stand_in.path}")
    monkeypatch.setattr(bench_cases, "OPERATORS", [find_operator("cast")])
    monkeypatch.setattr(bench_command, "_CARD_OPERATORS", ["vector_add"])
    words = ["card", "--count=1", "--num-inputs=1", "-o", str(tmp_path / "card.json")]
    assert ridge_bench(words) == 0
    found = json.loads((tmp_path / "card.json").read_text())
    checked, timed = (case["measurements"][-1] for case in found["cases"])
    assert (checked["status"], checked["latency_us"], timed["status"]) == ("ok", None, "ok")
    assert timed["latency_us"] > 0 and found["setting"]["target"] == "mi300x"
