"""The copies and fills that IREE adds to a call."""

import json
from dataclasses import replace

import pytest

import ridgeline
import ridgeline.report
from ridgeline.formats.report import CostReport, Signature, Transfer
from ridgeline.report.sizing import for_inputs
from ridgeline.runtime.vmfb import Vmfb
from support.reports import measurement_of, report_of, site

PROGRAM = """
func.func @main(%x: tensor<?x64xf32>, %y: tensor<4x64xf32>)
    -> (tensor<?x64xf32>, tensor<100xi64>) {
  %joined = tensor.concat dim(0) %x, %y : (tensor<?x64xf32>, tensor<4x64xf32>) -> tensor<?x64xf32>
  %wide = arith.constant 123456789012 : i64
  %filled = flow.tensor.splat %wide : tensor<100xi64>
  return %joined, %filled : tensor<?x64xf32>, tensor<100xi64>
}

func.func @loop(%y: tensor<4x64xf32>, %n: index) -> tensor<8x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<8x64xf32>
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %i = %c0 to %n step %c1 iter_args(%a = %zeros) -> tensor<8x64xf32> {
    %b = tensor.insert_slice %y into %a[%i, 0] [4, 64] [1, 1]
      : tensor<4x64xf32> into tensor<8x64xf32>
    scf.yield %b : tensor<8x64xf32>
  }
  return %last : tensor<8x64xf32>
}"""

COPY = Transfer(
    kind="copy", function="main", source="external", target="transient", bytes=4000, time_us=3.0
)


def test_a_module_lists_them_at_its_sizes():
    shapes = [f"--ridge-shape={shape}" for shape in ("10x64xf32", "4x64xf32")]
    compiled = ridgeline.compile(PROGRAM, target="h100", flags=shapes)
    report = compiled.report
    assert Vmfb(compiled.vmfb).report == report
    assert sorted((t.kind, t.bytes, t.sizes, t.in_loop) for t in report.transfers) == [
        ("copy", 1024, "static", False),
        ("copy", 1024, "static", True),
        ("copy", 2048, "static", True),
        ("copy", 2560, "assumed", False),
        ("fill", 800, "static", False),
        ("fill", 2048, "static", False),
    ]
    resized = for_inputs(report, "main", {"input0.dim0": 7}).transfers
    assert [(t.bytes, t.sizes) for t in resized if t.formula is not None] == [(7 * 256, "given")]


def written(path, report, measurement=None):
    ridgeline.report.write(report, path, measurement)
    return " ".join(path.read_text().split())


def test_every_format_shows_them(tmp_path):
    places = ("a.py:1:0", "<b>.py:2:0")
    report = report_of(site(0, "a"), transfers=tuple(replace(COPY, location=at) for at in places))
    row = ">6.00 us 2 8.00 kB copy external transient main, a.py:1:0 and 1 more"
    assert row in written(tmp_path / "r.txt", report)
    assert "<td>8.00 kB</td>" in written(tmp_path / "r.html", report)
    assert CostReport.from_json(written(tmp_path / "r.json", report)) == report


@pytest.mark.parametrize(("function", "is_shown"), [("main", True), ("other", False)])
def test_a_measurement_shows_those_of_its_function(tmp_path, function, is_shown):
    functions = Signature("main", (), ()), Signature("other", (), ())
    report = report_of(site(0, "a"), functions=functions, transfers=(COPY,))
    text = written(tmp_path / "r.txt", report, measurement_of(("a", 1, 5), function=function))
    assert ("Copies and fills" in text) == is_shown


def test_a_report_from_before_them_does_not_claim_to_have_none():
    data = report_of().to_data()
    del data["transfers"]
    assert CostReport.from_json(json.dumps(data)).transfers is None
