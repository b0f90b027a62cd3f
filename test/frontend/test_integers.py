"""Integer arithmetic that IREE imports wrongly, against its source. Ops share programs."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ridgeline
from support.onnx_models import onnx
from support.pytorch import exported, torch

F = torch.nn.functional
BYTES = torch.tensor([[2, 1, 127], [128, 200, 255]], dtype=torch.uint8)
LARGE = torch.tensor([[2**53 + 1, -(2**40) - 1, 2**24 + 1], [-7, 2**62 + 3, 5]])


def test_unsigned_bytes_are_promoted_as_unsigned(assert_as_eager):
    def promoted(x, y):
        floats = x / 255, x / y, x * 0.5, x.reciprocal(), x.mean(dtype=torch.float32)
        joined = torch.cat([x, y.int()]), torch.where(x > y, x, y.int())
        return *floats, *joined, x.sum(), x.prod(0), x >= 200, x == -1, x.view(torch.int8)

    assert_as_eager(promoted, BYTES, BYTES.roll(2), dynamic=True)


@pytest.mark.parametrize("dtype", [torch.uint8, pytest.param(torch.int8, marks=pytest.mark.sweep)])
def test_arithmetic_that_gives_bytes(assert_as_eager, dtype):
    def arithmetic(x, y):
        quotients = x // 3, x // y, x % 7, x % y, x.fmod(y), x.div(y, rounding_mode="trunc")
        extrema = x.max(), x.clamp(min=y), F.max_pool2d(x[None, None], 2, 1)
        return *quotients, *extrema, x.abs(), -x, x - 8, x + y, x @ y.T

    assert_as_eager(arithmetic, BYTES.to(dtype), BYTES.roll(2).to(dtype))


@pytest.mark.parametrize("dynamic", [pytest.param(False, marks=pytest.mark.sweep), True])
def test_integers_that_no_float_holds(assert_as_eager, dynamic):
    def exact(x, y):
        quotients = x // 3, x // -1, x // y, y // x, x.div(-3, rounding_mode="floor"), x.int() // 7
        shifts = x >> 64, x << 70, x.int() >> 40, torch.bitwise_right_shift(x, -1)
        return -x, -x.int(), *quotients, *shifts

    assert_as_eager(exact, LARGE, LARGE[1].flip(0), dynamic=dynamic)


def test_a_number_wraps_into_the_type_that_it_is_compared_with(assert_as_eager):
    def compared(x, wide):
        narrow, unsigned = x.to(torch.int8), x.to(torch.uint8)
        numbers = narrow == 200, narrow < -200, unsigned < 300, x.int() >= 2**32 + 5, x < 200
        return *numbers, narrow == wide, wide > narrow, unsigned != wide - 256, x == wide

    assert_as_eager(compared, torch.tensor([-56, 5, 44, 56, 100]), torch.tensor(200))


def test_powers(assert_as_eager):
    def powers(x, y):
        of_bytes = x.to(torch.uint8) ** 3, x.to(torch.int8) ** y.to(torch.int8)
        return x**0, x**2, x.int() ** 21, x**y, 3**y, (x > 0) ** 2, *of_bytes

    bases = torch.tensor([[-3], [-1], [0], [1], [2], [200], [2**40 + 1]])
    assert_as_eager(powers, bases, torch.tensor([-3, -2, 0, 1, 7, 2**62 + 1]))


def test_a_quotient_that_would_trap_ends_no_process():
    least = torch.iinfo(torch.int64).min
    inputs = torch.tensor([least, 5, 9]), torch.tensor([-1, 0, 2])
    quotients = ridgeline.load(ridgeline.compile(exported(torch.floor_divide, *inputs)))(*inputs)
    assert quotients[::2].tolist() == [least, 4]


@pytest.mark.parametrize(
    ("element", "values", "ops"),
    [
        ("uint8", BYTES, ["Abs(x)", "Div(x, y)", "Mod(x, y)", "Max(x, y)", "ReduceMin(x)"]),
        pytest.param("int64", LARGE, ["Neg(x)"], marks=pytest.mark.sweep),
    ],
)
def test_onnx_ops_agree_with_the_reference_evaluator(tmp_path, element, values, ops):
    reference = pytest.importorskip("onnx.reference")
    results = {f"r{number}": op for number, op in enumerate(ops)}
    model = onnx.parser.parse_model(f"""
      <ir_version: 8, opset_import: ["" : 18]>
      main ({element}[2, 3] x, {element}[2, 3] y) => ({", ".join(results)}) {{
        {" ".join(map(" = ".join, results.items()))}
      }}""")
    onnx.save(onnx.shape_inference.infer_shapes(model), tmp_path / "model.onnx")
    inputs = {"x": values.numpy(), "y": np.roll(values.numpy(), 2)}
    actual = ridgeline.load(ridgeline.compile(tmp_path / "model.onnx"))(*inputs.values())
    expected = reference.ReferenceEvaluator(model).run(None, inputs)
    for ours, theirs in zip(actual if len(ops) > 1 else [actual], expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)
