"""Two dispatches become one, which also stores the tensor between them if that is needed."""

import numpy as np
import pytest

from support.interpreting import Interpreted

TWO_SUMS = """
func.func @NAME(%x: tensor<?x40xi32>, %y: tensor<?x40xi32>, %start: tensor<?xi32>, %p: i32, %q: i32)
    -> (tensor<?xi32>, tensor<?xi32>) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %rows = tensor.dim %x, %c0 : tensor<?x40xi32>
  %empty = tensor.empty(%rows) : tensor<?xi32>
  %first = flow.dispatch.region -> (tensor<?xi32>{%rows}) {
    %zeros = linalg.fill ins(%zero : i32) outs(%empty : tensor<?xi32>) -> tensor<?xi32>
    %sum = linalg.generic
        {indexing_maps = [#point, #row], iterator_types = ["parallel", "reduction"]}
        ins(%x : tensor<?x40xi32>) outs(START : tensor<?xi32>) {
    ^bb0(%value: i32, %total: i32):
      %term = arith.muli %value, %p : i32
      %next = arith.addi %total, %term : i32
      linalg.yield %next : i32
    } -> tensor<?xi32>
    flow.return %sum : tensor<?xi32>
  }
  %second = flow.dispatch.region -> (tensor<?xi32>{%rows}) {
    %zeros = linalg.fill ins(%zero : i32) outs(%empty : tensor<?xi32>) -> tensor<?xi32>
    %sum = linalg.generic
        {indexing_maps = [#point, #row, #row], iterator_types = ["parallel", "reduction"]}
        ins(%y, %first : tensor<?x40xi32>, tensor<?xi32>) outs(%zeros : tensor<?xi32>) {
    ^bb0(%value: i32, %earlier: i32, %total: i32):
      %product = arith.muli %value, %earlier : i32
      %term = arith.addi %product, %q : i32
      %next = arith.addi %total, %term : i32
      linalg.yield %next : i32
    } -> tensor<?xi32>
    flow.return %sum : tensor<?xi32>
  }
  return %second, OTHER : tensor<?xi32>, tensor<?xi32>
}
"""
MAPS = "#point = affine_map<(i, j) -> (i, j)>\n#row = affine_map<(i, j) -> (i)>"

# The first sum's start, the other result, and the launches that remain.
CASES = {
    "private": ("%zeros", "%start", 1),
    "returned": ("%zeros", "%first", 1),
    "in_place": ("%start", "%second", 2),
}


@pytest.fixture(scope="module")
def program():
    functions = (
        TWO_SUMS.replace("NAME", name).replace("START", start).replace("OTHER", other)
        for name, (start, other, _) in CASES.items()
    )
    return Interpreted("\n".join([MAPS, *functions]), "h100")


@pytest.mark.parametrize("name", CASES)
def test_merging_keeps_each_sites_buffers_and_scalars_apart(program, name):
    random = np.random.default_rng(0)
    x, y, start = (random.integers(-9, 9, s, np.int32) for s in [(5, 40), (5, 40), (5,)])
    first_start, other, launches = CASES[name]
    first = (x * 3).sum(1) + start * (first_start == "%start")
    second = (y * first[:, None] + 7).sum(1)

    results = program.run(name, x, y, start, 3, 7)
    assert np.array_equal(results[0], second)
    assert np.array_equal(results[1], {"%start": start, "%first": first, "%second": second}[other])
    assert len(results.launches) == launches
