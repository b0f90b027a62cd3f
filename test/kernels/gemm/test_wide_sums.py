"""Gemms that sum in 64 bits along a dynamic K, on which IREE fails."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.interpreting import Interpreted

MAPS = {"mk": "(m, k)", "km": "(k, m)", "kn": "(k, n)", "nk": "(n, k)", "mn": "(m, n)"}
SIZES = {"m": "?", "n": "24", "k": "?"}
DTYPES = {"i8": np.int8, "i32": np.int32, "i64": np.int64, "f32": np.float32, "f64": np.float64}


@cache
def program(target, left, right, narrow, wide):
    operands = (left, narrow), (right, narrow), ("mn", wide)
    a, b, c = (f"tensor<{SIZES[at[0]]}x{SIZES[at[1]]}x{element}>" for at, element in operands)
    maps = ", ".join(f"affine_map<(m, n, k) -> {MAPS[at]}>" for at, _ in operands)
    source = f"""
    func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul indexing_maps = [{maps}] ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    return Interpreted(source, target, "--iree-input-demote-f64-to-f32=false")


@pytest.mark.parametrize(
    "case",
    [
        ("h100", "mk", "kn", "i8", "i64"),
        pytest.param(("h100", "mk", "nk", "i8", "i64"), marks=pytest.mark.sweep),
        pytest.param(("a100", "km", "kn", "i32", "i64"), marks=pytest.mark.sweep),
        pytest.param(("gfx942", "km", "nk", "f32", "f64"), marks=pytest.mark.sweep),
    ],
    ids="-".join,
)
@pytest.mark.parametrize(("m", "k"), [(5, 37), (2, 0), (16, 64)])
def test_the_reduction_kernel_sums_them(case, m, k):
    _, left, right, narrow, wide = case
    rng, limit = np.random.default_rng(0), 2**7 if narrow == "i8" else 2**20
    a, b = (rng.integers(-limit, limit, shape) for shape in ((m, k), (k, 24)))
    start = rng.integers(-(2**40), 2**40, (m, 24))
    factors = a if left == "mk" else a.T, b if right == "kn" else b.T
    inputs = (np.ascontiguousarray(factor, DTYPES[narrow]) for factor in factors)
    (product,) = program(*case).run("main", *inputs, start.astype(DTYPES[wide]))
    assert_array_equal(product, start + a @ b)
