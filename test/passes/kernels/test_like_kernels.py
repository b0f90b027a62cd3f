import numpy as np

from support.interpreting import Interpreted

# IREE makes one executable of the two, and each site sizes it by other inputs.
NEGATIONS = """
func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>) -> (tensor<?x?xf32>, tensor<?x?xf32>) {
  %x = arith.negf %a : tensor<?x?xf32>
  %y = arith.negf %b : tensor<?x?xf32>
  return %x, %y : tensor<?x?xf32>, tensor<?x?xf32>
}"""


def test_sites_share_their_kernels_under_other_names_of_their_sizes():
    program = Interpreted(NEGATIONS, "h100")
    first, second = program.report.dispatches
    assert first.kernel == "elementwise"
    assert first.launches == second.launches
    a, b = (np.random.default_rng(0).random(shape, np.float32) for shape in ((3, 50), (70, 9)))
    x, y = program.run("main", a, b)
    assert np.array_equal(x, -a) and np.array_equal(y, -b)
