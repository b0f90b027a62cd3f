"""What a user reads when a program does not compile."""

from pathlib import Path

import pytest

import ridgeline
from ridgeline.driver import blame, frontend
from ridgeline.driver.request import read_request
from ridgeline.tools.ridge_compile import main
from support.commands import DOUBLE

# IREE's own error blames the constant on line 3.
SCALED_BY_BLOCK = """\
!a = !torch.vtensor<[16,64],f8E4M3FN>
func.func @main(%a: !a, %b: !torch.vtensor<[64,16],f8E4M3FN>, %s: !torch.vtensor<[],f32>) -> !torch.vtensor<[16,16],f8E4M3FN> {
  %false = torch.constant.bool false
  %none = torch.constant.none
  %0 = torch.aten._scaled_mm %a, %b, %s, %s, %none, %none, %none, %false : !a, !torch.vtensor<[64,16],f8E4M3FN>, !torch.vtensor<[],f32>, !torch.vtensor<[],f32>, !torch.none, !torch.none, !torch.none, !torch.bool -> !torch.vtensor<[16,16],f8E4M3FN>
  %1 = torch.aten._scaled_mm %a, %b, %s, %s, %none, %s, %none, %false : !a, !torch.vtensor<[64,16],f8E4M3FN>, !torch.vtensor<[],f32>, !torch.vtensor<[],f32>, !torch.none, !torch.vtensor<[],f32>, !torch.none, !torch.bool -> !torch.vtensor<[16,16],f8E4M3FN> LOCATION
  return %1 : !torch.vtensor<[16,16],f8E4M3FN>
}
"""  # noqa: E501
CALL_STACK = 'loc(callsite("/lib/torch/nn/linear.py":9:0 at "/my/model.py":42:0))'

F64 = """func.func @main(%x: !torch.vtensor<[2],f64>) -> !torch.vtensor<[2],f64> {
  %y = torch.aten.abs %x : !torch.vtensor<[2],f64> -> !torch.vtensor<[2],f64>
  return %y : !torch.vtensor<[2],f64>
}"""


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("", "<source>:6:8: cannot compile aten._scaled_mm: "),
        (CALL_STACK, "<source>:6: cannot compile aten._scaled_mm, from /my/model.py:42: "),
    ],
)
def test_the_op_at_fault_is_named_with_its_lines(location, expected):
    with pytest.raises(ridgeline.CompileError) as raised:
        ridgeline.compile(SCALED_BY_BLOCK.replace("LOCATION", location))
    assert str(raised.value) == expected + "IREE has no lowering for this use of it"


def test_a_crash_in_looking_for_the_op_leaves_irees_own_error(tmp_path, monkeypatch):
    (tmp_path / "crashing.py").write_text("import os; os.kill(os.getpid(), 9)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(blame, "__name__", "crashing")
    with pytest.raises(ridgeline.CompileError, match="failed to legalize"):
        ridgeline.compile(SCALED_BY_BLOCK.replace("LOCATION", ""))


def test_a_conversion_that_would_misread_an_argument_is_refused():
    with pytest.raises(ridgeline.CompileError, match="f64, whose bytes IREE would treat as f32"):
        ridgeline.compile(F64, flags=["--iree-input-demote-f64-to-f32=true"])


def test_a_program_without_such_ops_is_not_parsed(tmp_path):
    for source in (DOUBLE, F64):
        (path := tmp_path / "program.mlir").write_text(source + "this would not parse")
        assert frontend.prepare_for_import(path, "program", read_request([]), tmp_path) == path


@pytest.mark.sweep
def test_no_module_is_written_after_an_error_that_iree_carries_on_from(tmp_path, capsys):
    """IREE cannot pad attention over a dynamic length without a mask, says so, and exits with 0."""
    source, output = Path(__file__).with_name("Inputs") / "decode.mlir", tmp_path / "out.vmfb"
    assert (
        main([str(source), "--iree-cuda-target=h100", "--ridge-kernels=off", f"-o={output}"]) == 1
    )
    assert "decode.mlir:" in capsys.readouterr().err
    assert not output.exists()
