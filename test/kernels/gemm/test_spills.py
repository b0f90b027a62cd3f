"""Tiles that keep much in registers, which are several times as slow if that spills."""

import re
import shutil
import subprocess

import pytest

from ridgeline.driver.api import compile
from ridgeline.ir.dtypes import F16, F32
from ridgeline.kernels.families.family import Variant
from ridgeline.kernels.families.gemm.hopper.family import HOPPER_GEMM
from ridgeline.kernels.families.gemm.hopper.schedule import HopperSchedule
from ridgeline.measure.operators.convolution import Conv
from ridgeline.measure.operators.programs import Function
from support.forcing import force_time, force_variants

pytestmark = pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas")


def spilled_bytes(program, schedule, monkeypatch, tmp_path):
    force_variants(monkeypatch, HOPPER_GEMM, lambda *_: [Variant(schedule)])
    force_time(monkeypatch, type(HOPPER_GEMM), 1.0)
    compile(program, target="h100", flags=[f"--iree-hal-dump-executable-binaries-to={tmp_path}"])
    (ptx,) = (path for path in tmp_path.glob("*.ptx") if "wgmma" in path.read_text())
    command = ["ptxas", "-v", "-arch=sm_90a", ptx]
    log = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stderr
    return max(map(int, re.findall(r"(\d+) bytes spill stores", log)))


def test_a_tall_tile_of_a_stem_with_a_dynamic_batch(monkeypatch, tmp_path):
    stem = Conv(channels=3, filters=48, size=224, stride=2, dynamic="batch")
    schedule = HopperSchedule(256, 64, consumers=2)
    assert spilled_bytes(stem.program("f"), schedule, monkeypatch, tmp_path) == 0


def test_an_epilogue_with_many_values_for_each_column(monkeypatch, tmp_path):
    code = Function({"m": 50176, "n": 512, "k": 128}, "")
    multiply = [
        "%a = arith.extf %in0 : f16 to f32",
        "%b = arith.extf %in1 : f16 to f32",
        "%term = arith.mulf %a, %b : f32",
        "%sum = arith.addf %term, %out : f32",
    ]
    operands = [code.argument(letters, F16) for letters in ("mk", "nk")]
    sums = code.generic(operands, code.zeros("mn", F32), multiply)
    others = [code.argument(letters, F16) for letters in (*"n" * 6, "mn")]
    steps = ["%x0 = arith.negf %in0 : f32"]
    for n in range(1, 8):
        steps.append(f"%y{n} = arith.extf %in{n} : f16 to f32")
        steps.append(f"%x{n} = arith.{'mulf' if n % 2 else 'addf'} %x{n - 1}, %y{n} : f32")
    steps.append("%result = arith.truncf %x7 : f32 to f16")
    program = code.finish("f", code.generic([sums, *others], code.empty("mn", F16), steps))
    schedule = HopperSchedule(128, 96, consumers=2, ping_pong=True)
    assert spilled_bytes(program, schedule, monkeypatch, tmp_path) == 0
