"""How much of the GPU's memory a module takes."""

import gc

import numpy as np

import ridgeline
from ridgeline.runtime import open_device

# %b would lie after %a, and leave no room before it for %c, which is twice as long as %a.
GROWS = """
util.func @main(%x: tensor<64x64xf32>, %u: tensor<64x64xf32>, %v: tensor<64x64xf32>,
    %w: tensor<64x128xf32>, %t: tensor<128x64xf32>) -> tensor<64x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<64x64xf32>
  %wide = arith.constant dense<0.0> : tensor<64x128xf32>
  %a = linalg.matmul ins(%x, %u : tensor<64x64xf32>, tensor<64x64xf32>)
      outs(%zeros : tensor<64x64xf32>) -> tensor<64x64xf32>
  %b = linalg.matmul ins(%a, %v : tensor<64x64xf32>, tensor<64x64xf32>)
      outs(%zeros : tensor<64x64xf32>) -> tensor<64x64xf32>
  %c = linalg.matmul ins(%b, %w : tensor<64x64xf32>, tensor<64x128xf32>)
      outs(%wide : tensor<64x128xf32>) -> tensor<64x128xf32>
  %d = linalg.matmul ins(%c, %t : tensor<64x128xf32>, tensor<128x64xf32>)
      outs(%zeros : tensor<64x64xf32>) -> tensor<64x64xf32>
  util.return %d : tensor<64x64xf32>
}
"""


def emptied_device():
    gc.collect()
    (device := open_device("hip")).empty_cache()
    return device


def test_scratch_is_no_larger_than_the_tensors_that_live_at_once(stand_in):
    device, random = emptied_device(), np.random.default_rng(0)
    shapes = (64, 64), (64, 64), (64, 64), (64, 128), (128, 64)
    inputs = [random.integers(-1, 2, shape).astype(np.float32) for shape in shapes]
    result = ridgeline.load(ridgeline.compile(GROWS, target="gfx942"))(*inputs)
    np.testing.assert_array_equal(result, np.linalg.multi_dot(inputs))
    ((_, _, scratch_bytes),) = device.scratch.values()
    assert scratch_bytes // inputs[0].nbytes == 3
