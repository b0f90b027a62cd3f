from dataclasses import replace

from ridgeline.measure.operators.gemm import Gemm
from ridgeline.measure.operators.normalizations import Softmax
from ridgeline.passes.analysis import read_sites
from ridgeline.passes.fusion.groups import Group
from ridgeline.passes.selection.cold_operands import ColdOperands
from ridgeline.targets.gpus import H100, MI300X
from support.reading import parsed, to_flow

PRODUCT = """
util.global private @w = #flow.parameter.named<"w"> : tensor<4096x8192xf16>
func.func @main(%x: tensor<8x4096xf16>, %c: tensor<8x8192xf16>) -> tensor<8x8192xf16> {
  %w = util.global.load @w : tensor<4096x8192xf16>
  %y = linalg.matmul ins(%x, %w : tensor<8x4096xf16>, tensor<4096x8192xf16>)
      outs(%c : tensor<8x8192xf16>) -> tensor<8x8192xf16>
  return %y : tensor<8x8192xf16>
}"""


def cold_bytes(source, target=H100):
    with parsed(to_flow(source)) as module:
        sites = read_sites(module)
        return [ColdOperands(sites, target).bytes_read_by(Group.of(site)) for site in sites]


def test_weights_that_outgrow_the_l2_stay_in_the_infinity_cache():
    assert cold_bytes(PRODUCT, MI300X) == [0]
    (without_it,) = cold_bytes(PRODUCT, replace(MI300X, l3_bytes=0))
    assert 64 * 2**20 <= without_it.static < 65 * 2**20


def test_weights_that_are_arguments_are_cold_only_if_they_outgrow_the_cache():
    small, large = (Gemm(m=8, n=n, k=4096).program("main") for n in (4096, 8192))
    assert cold_bytes(small) == [0]
    assert cold_bytes(large) == [2 * (8 + 8192) * 4096]


def test_other_work_finds_its_arguments_cold_and_earlier_results_warm():
    kind = "tensor<64x256xf32>"
    twice = f"""func.func @main(%x: {kind}) -> {kind} {{
      %y = func.call @once(%x) : ({kind}) -> {kind}
      %z = func.call @once(%y) : ({kind}) -> {kind}
      return %z : {kind}
    }}"""
    once = Softmax(m=64, n=256).program("once").replace("func.func", "func.func private")
    assert cold_bytes(once + twice) == [64 * 256 * 4, 0]
