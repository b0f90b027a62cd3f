"""PyTorch's and ONNX's scans and sorts reach their kernels, and agree with their source."""

import re

import numpy as np
import pytest

import ridgeline
from ridgeline.driver.api import compile_to_flow
from ridgeline.errors import UnsupportedOp
from support.interpreting import Interpreted
from support.onnx_models import imported, onnx
from support.pytorch import exported, torch

pytestmark = pytest.mark.sweep
either_way = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def awkward():
    x = torch.randn(3, 700, generator=torch.Generator().manual_seed(0)).round(decimals=1)
    x[0, 5] = x[0, 9] = torch.nan
    x[1, :3], x[2, 20] = -torch.inf, torch.inf
    return x


def kinds_when_right(function, x, dynamic, judge=None):
    program = Interpreted(exported(function, x, dynamic=dynamic), "h100")
    results = tuple(map(torch.tensor, program.run("main", x.numpy())))
    torch.testing.assert_close(results, (judge or function)(x), equal_nan=True)
    return [site.kind for site in program.report.dispatches if site.merged_into is None]


@either_way
def test_sorts(dynamic):
    def function(x):
        as_bytes = (x.nan_to_num().clamp(0, 2) * 120).to(torch.uint8)
        return (
            *x.sort(stable=True, descending=True),
            (x > 0).argsort(dim=0, stable=True).int(),
            as_bytes.argsort(dim=1, stable=True),
        )

    assert kinds_when_right(function, awkward(), dynamic) == ["sort"] * 3


@either_way
def test_top_k_is_the_start_of_a_stable_sort(dynamic):
    def function(x):
        return *(x * 2).topk(5), x.topk(2, dim=0, largest=False, sorted=False).indices + 1

    def judge(x):
        values, indices = (x * 2).sort(stable=True, descending=True)
        return values[:, :5], indices[:, :5], x.argsort(dim=0, stable=True)[:2] + 1

    assert kinds_when_right(function, awkward(), dynamic, judge) == ["topk"] * 2


def test_a_sort_beside_an_arange_of_its_length():
    def function(x):
        numbers = torch.arange(len(x)) + x.long()
        return numbers, *numbers.sort(stable=True), torch.arange(len(x))

    assert "sort" in kinds_when_right(function, awkward()[1, 3:], dynamic=False)


def test_top_k_with_a_dynamic_k():
    def function(x):
        return tuple(x.topk(x.shape[0] + 1))

    x = torch.randn(3, 700, generator=torch.Generator().manual_seed(0))
    assert kinds_when_right(function, x, dynamic=True) == ["topk"]


@either_way
def test_the_work_around_a_scan_is_fused(dynamic):
    def function(x):
        mask = x[None] > 0
        return (mask.cumsum(-1) - 1).clamp(min=0), x.cumprod(0) * 2

    assert kinds_when_right(function, awkward().half(), dynamic) == ["scan"] * 2


@either_way
def test_broadcasts_around_a_scan_whose_rows_fill_no_vectors(dynamic):
    def function(x):
        return ((x * x[0, 0]).cumsum(-1) + x[:, :1, :1], x[1, 2].cumsum(0) * 2)

    x = torch.randint(-9, 9, (3, 5, 333), generator=torch.Generator().manual_seed(0))
    assert kinds_when_right(function, x.float(), dynamic).count("scan") == 2


def scans(x):
    sums = torch.full_like(x, 0.1).half().cumsum(1)
    return *x.cummax(1), *x.cummin(0), (x * 100).logcumsumexp(1), sums, x.sum().cumsum(0)


@either_way
def test_scans(dynamic):
    assert kinds_when_right(scans, awkward(), dynamic).count("scan") >= 6


def test_scans_without_our_kernels(assert_as_eager):
    assert_as_eager(scans, awkward())


def test_an_argsort_of_a_dynamic_length_without_our_kernels(assert_as_eager):
    assert_as_eager(
        lambda x: (x.argsort(stable=True), x.topk(3)[1]), torch.randn(3, 50), dynamic=True
    )


@pytest.mark.filterwarnings("ignore:.*IREE")
@pytest.mark.parametrize("function", [torch.sort, lambda x: x.topk(3)], ids=["sort", "topk"])
def test_a_sort_that_a_gpu_leaves_to_iree_orders_its_nans(function):
    program = exported(lambda x: tuple(function(x)), torch.randn(3, 50))
    flow, report = compile_to_flow(program, target="sm_70")
    assert {site.kernel for site in report.dispatches} == {"iree"}
    assert re.search("cmpf (uno|ord)", str(flow))


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("cumsum", lambda z: z.cumsum(1)),
        ("cumprod", lambda z: z.real.cumprod(1, dtype=z.dtype)),
        ("scatter", lambda z: z.scatter(1, torch.zeros(3, 1, dtype=torch.long), 2.0)),
    ],
)
def test_an_op_that_no_rule_has_for_complex_numbers_is_named(op, function):
    with pytest.raises(UnsupportedOp, match=f"cannot compile aten.{op}"):
        ridgeline.compile(exported(function, torch.randn(3, 5, dtype=torch.complex64)))


ONNX = """
<ir_version: 8, opset_import: ["" : 17]>
main (float[rows, 600] x)
    => (float[rows, 7] values, int64[rows, 7] indices, float[rows, 600] a, float[rows, 600] b)
    <int64[1] k = {7}, int64 axis = {1}> {
  values, indices = TopK(x, k)
  a = CumSum(x, axis)
  b = CumSum<exclusive = 1, reverse = 1>(x, axis)
}"""


def test_onnx_top_k_and_cumsum(tmp_path):
    program = Interpreted(imported(onnx.parser.parse_model(ONNX), tmp_path), "h100")
    x = np.random.default_rng(0).integers(-50, 50, (3, 600)).astype(np.float32)
    order = (-x).argsort(stable=True)[:, :7]
    after = x[:, ::-1].cumsum(1)[:, ::-1] - x
    expected = np.take_along_axis(x, order, 1), order, x.cumsum(1), after
    for result, wanted in zip(program.run("main", x), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
    assert {"topk", "scan"} <= {site.kind for site in program.report.dispatches}
