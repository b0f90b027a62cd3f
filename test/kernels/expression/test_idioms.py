"""The short forms of sigmoid curves, against float64."""

import math

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import ridgeline
from support.interpreting import Interpreted

TYPES = {"f32": np.float32, "bf16": bfloat16}
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 6e4, -6e4]
POINTS = np.concatenate([SPECIAL, np.linspace(-7, 7, 1817), np.linspace(-80, 80, 224)])

erfc = np.vectorize(math.erfc)


def logistic(x):
    return np.exp(-np.logaddexp(0, -x))


LOGISTIC = "%n = arith.negf %x : T\n%e = math.exp %n : T\n%d = arith.addf %e, %one : T\n"
# From `%x` to `%y`, and what that is.
CURVES = {
    "erf": ("%e = math.erf %x : T\n%y = arith.addf %e, %one : T", lambda x: erfc(-x)),
    "scaled_erf": (
        "%q = arith.divf %x, %three : T\n%e = math.erf %q : T\n%y = arith.addf %one, %e : T",
        lambda x: erfc(-x / 3),
    ),
    "tanh": ("%e = math.tanh %x : T\n%y = arith.addf %e, %one : T", lambda x: 2 * logistic(2 * x)),
    "logistic": (LOGISTIC + "%y = arith.divf %one, %d : T", logistic),
    # These two only look alike.
    "three_logistics": (LOGISTIC + "%y = arith.divf %three, %d : T", lambda x: 3 * logistic(x)),
    "shifted_erf": ("%e = math.erf %x : T\n%y = arith.addf %e, %three : T", lambda x: 2 + erfc(-x)),
}
CASES = [(name, element) for name in CURVES for element in ("f32", "bf16")]


def function(name, element):
    """The result is widened, which shows it as it is carried."""
    given, wide = (f"tensor<{len(POINTS)}x{each}>" for each in (element, "f32"))
    widened = "" if element == "f32" else "%wide = arith.extf %y : T to f32"
    return f"""
    func.func @{name}_{element}(%a: {given}) -> {wide} {{
      %one = arith.constant 1.0 : T
      %three = arith.constant 3.0 : T
      %empty = tensor.empty() : {wide}
      %result = linalg.map ins(%a : {given}) outs(%empty : {wide}) (%x: T, %unused: f32) {{
        {CURVES[name][0]}
        {widened}
        linalg.yield {"%wide" if widened else "%y"} : f32
      }}
      return %result : {wide}
    }}""".replace("T", element)


SOURCE = "".join(function(*case) for case in CASES)


def check(run):
    for name, element in CASES:
        x = POINTS.astype(TYPES[element])
        with np.errstate(invalid="ignore"):
            expected = CURVES[name][1](x.astype(float))
        actual = np.asarray(run(f"{name}_{element}", x))
        if "logistic" in name:
            close = {"rtol": 2**-16 if element == "bf16" else 2**-20}
        else:
            close = {"rtol": 0, "atol": 2**-21}
        assert_allclose(actual, expected, **close, err_msg=f"{name} in {element}")
        assert_array_equal(actual[: len(SPECIAL)], expected[: len(SPECIAL)])


@pytest.mark.parametrize("target", ["h100", "gfx942"])
def test_in_the_interpreter(target):
    program = Interpreted(SOURCE, target)
    check(lambda name, x: program.run(name, x)[0])


def test_the_short_form_has_no_call_and_one_polynomial():
    flow = Interpreted(function("erf", "f32") + function("logistic", "bf16"), "h100").flow
    assert "nvvm.ex2" in flow
    assert "__nv_expf" not in flow
    assert "math.copysign" not in flow


@pytest.mark.gpu
def test_on_the_gpu(gpu_target):
    module = ridgeline.load(ridgeline.compile(SOURCE, target=gpu_target.name))
    check(lambda name, x: module[name](x))
