"""Every op that kernels translate keeps its definition, special values included."""

import re
from functools import partial

import numpy as np
import pytest

import ridgeline
from ridgeline.ir.dtypes import BF16, F8E4M3, F32, I8
from ridgeline.kernels.expression.steps import OPS, TYPES
from support.interpreting import Interpreted
from support.scalar_ops import batches

KEEP_F64 = "--iree-input-demote-f64-to-f32=false"


def source(chosen, **options):
    return "".join(batch.program(**options) for batch in chosen)


def test_the_table_has_every_op_and_float():
    text = source(batches())
    assert set(re.findall(r"(?:arith|math)\.\w+", text)) >= OPS
    assert all(f"x{element}>" in text for element in TYPES if element.is_float)


@pytest.mark.parametrize("target", ["h100", "gfx942"])
def test_in_the_interpreter(target):
    chosen = batches() if target == "h100" else batches(F32, BF16)
    program = Interpreted(source(chosen), target, KEEP_F64)
    assert [e for batch in chosen for e in batch.errors(partial(program.run, batch.name))] == []


def test_a_wrong_result_is_noticed():
    (batch,) = batches(F8E4M3)
    assert len(batch.errors(lambda a, b: [np.zeros_like(a, float)] * len(batch.ops))) == len(
        batch.ops
    )


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["h100", "gfx942"])
def test_every_op_compiles(target):
    text = source(batches(F32, I8), elements=1)
    report = ridgeline.compile(text, target=target, flags=[KEEP_F64]).report
    assert {dispatch.kernel for dispatch in report.dispatches} == {"elementwise"}


@pytest.mark.gpu
def test_on_the_gpu(gpu_target):
    compiled = ridgeline.compile(source(batches()), target=gpu_target.name, flags=[KEEP_F64])
    module = ridgeline.load(compiled)
    assert [error for batch in batches() for error in batch.errors(module[batch.name])] == []
