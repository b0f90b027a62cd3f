"""Contractions whose sums are narrower or wider than the 32 bits that the kernels sum in."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.interpreting import Interpreted


def product_as_float(name, k, factor, total):
    a, b, c = f"tensor<24x{k}x{factor}>", f"tensor<{k}x40x{factor}>", f"tensor<24x40x{total}>"
    zero, conversion = ("0.0", "truncf") if total == "f64" else ("0", "sitofp")
    return f"""
    func.func @{name}(%a: {a}, %b: {b}) -> tensor<24x40xf32> {{
      %zeros = arith.constant dense<{zero}> : {c}
      %c = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zeros : {c}) -> {c}
      %r = arith.{conversion} %c : {c} to tensor<24x40xf32>
      return %r : tensor<24x40xf32>
    }}"""


@pytest.fixture(scope="module", params=["h100", "a100"])
def program(request):
    functions = [
        *(product_as_float(f"in_i{bits}", 64, "i8", f"i{bits}") for bits in (8, 16, 64)),
        product_as_float("may_pass_32_bits", 2**17, "i8", "i64"),
        product_as_float("in_f64", 64, "f32", "f64"),
    ]
    return Interpreted("".join(functions), request.param, "--iree-input-demote-f64-to-f32=false")


@pytest.mark.parametrize("bits", [8, 16, 64])
def test_an_integer_sum_wraps_before_the_epilogue(program, bits):
    random = np.random.default_rng(bits)
    a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((24, 64), (64, 40)))
    (result,) = program.run(f"in_i{bits}", a, b)
    assert_array_equal(result, (a.astype(np.int64) @ b).astype(f"int{bits}"))


@pytest.mark.parametrize("function", ["may_pass_32_bits", "in_f64"])
def test_a_sum_that_needs_64_bits_is_not_made_in_32(program, function):
    (dispatch,) = (d for d in program.report.dispatches if d.function == function)
    assert dispatch.kernel == "iree"
    assert "the gemm kernels sum in" in dispatch.reason
