"""The parts of a concatenation are one launch, where their windows are sure to lie apart."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.interpreting import Interpreted

SOURCE = """
func.func @three(%a: tensor<?x?xf16>, %b: tensor<?x64xf16>, %c: tensor<?x?xf16>)
    -> tensor<?x?xf16> {
  %n = arith.negf %b : tensor<?x64xf16>
  %r = tensor.concat dim(1) %a, %n, %c
      : (tensor<?x?xf16>, tensor<?x64xf16>, tensor<?x?xf16>) -> tensor<?x?xf16>
  return %r : tensor<?x?xf16>
}

func.func @rounds(%a: tensor<9000x13xi32>, %b: tensor<9000x99xi32>) -> tensor<9000x112xi32> {
  %r = tensor.concat dim(1) %a, %b
      : (tensor<9000x13xi32>, tensor<9000x99xi32>) -> tensor<9000x112xi32>
  return %r : tensor<9000x112xi32>
}
"""

PATCHES = """
func.func @NAME(%x: tensor<6x20xi32>, %a: tensor<5x8xi32>, %b: tensor<5x8xi32>)
    -> tensor<6x20xi32> {
  %y = tensor.insert_slice %a into %x[0, 2] [5, 8] [1, 1] : tensor<5x8xi32> into tensor<6x20xi32>
  %z = tensor.insert_slice %b into %y[AT] [5, 8] [1, 1] : tensor<5x8xi32> into tensor<6x20xi32>
  return %z : tensor<6x20xi32>
}
"""
# Where the second patch starts, and the launches that it takes.
SECOND_PATCH = {(0, 10): 1, (0, 12): 1, (0, 9): 2, (1, 2): 2}


@pytest.fixture(scope="module", params=["h100", pytest.param("gfx942", marks=pytest.mark.sweep)])
def program(request):
    patches = (
        PATCHES.replace("NAME", f"at_{row}_{column}").replace("AT", f"{row}, {column}")
        for row, column in SECOND_PATCH
    )
    return Interpreted("".join([SOURCE, *patches]), request.param)


@pytest.mark.parametrize(("rows", "left", "right"), [(70, 13, 35), (3, 0, 1), (0, 8, 8)])
def test_three_parts_of_any_size(program, rows, left, right):
    random = np.random.default_rng(0)
    a, b, c = (random.normal(size=(rows, n)).astype(np.float16) for n in (left, 64, right))
    results = program.run("three", a, b, c)
    assert_array_equal(results[0], np.concatenate([a, -b, c], axis=1))
    assert len(results.launches) == min(rows, 1)


def test_parts_are_interleaved_in_several_rounds(program):
    whole = np.arange(9000 * 112, dtype=np.int32).reshape(9000, 112)
    results = program.run("rounds", whole[:, :13], whole[:, 13:])
    assert_array_equal(results[0], whole)
    ((_, (_, rounds, _)),) = results.launches
    assert rounds > 1


@pytest.mark.parametrize(("row", "column"), SECOND_PATCH)
def test_patches_that_may_overlap_keep_their_order(program, row, column):
    x = np.arange(120, dtype=np.int32).reshape(6, 20)
    a, b = -x[:5, :8], 1000 + x[:5, :8]
    results = program.run(f"at_{row}_{column}", x, a, b)
    x[:5, 2:10] = a
    x[row : row + 5, column : column + 8] = b
    assert_array_equal(results[0], x)
    assert len(results.launches[1:]) == SECOND_PATCH[row, column]
