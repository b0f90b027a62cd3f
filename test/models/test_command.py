"""`ridge-bench model`."""

import json

import pytest

from ridgeline.formats.model_results import BACKEND, EAGER, OURS, Outcome, Run
from ridgeline.tools.ridge_bench import main

MLP = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.GELU()).half()
inputs = (torch.randn(5, 32).half(),)
"""


@pytest.mark.sweep
def test_a_file_is_measured_and_a_failure_does_not_stop_the_rest(tmp_path, capsys):
    pytest.importorskip("torch")
    broken, mlp, saved = tmp_path / "broken.py", tmp_path / "an mlp.py", tmp_path / "out.json"
    broken.write_text("model = 3")
    mlp.write_text(MLP)
    flags = ["--device=cpu", "--no-torch-compile", "--jobs=2", f"--json={saved}"]
    assert main(["model", str(broken), str(mlp), *flags]) == 1

    printed, results = capsys.readouterr().out, json.loads(saved.read_text())
    assert "must set `model` to a torch.nn.Module" in printed
    assert "Speed against eager" in printed
    failed, measured = results["models"]
    assert (results["format"], failed["verdict"], measured["verdict"]) == (1, "failed", "ok")
    eager, ours, backend = measured["runs"]
    for run in (ours, backend):
        assert 1e-5 < run["rms_error"] < 2 * eager["rms_error"] < 2e-3 and run["wall_us"] > 0
    assert ours["kernel_us"] > 0
    assert any("matmul_5x48x32" in dispatch["name"] for dispatch in measured["dispatches"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "cannot read absent.py: No such file"),
        (["dlrm", "--batch=4"], "--batch does not apply to dlrm"),
    ],
)
def test_bad_arguments(arguments, message, capsys):
    assert main(["model", *arguments]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ours", "eager", "verdict"),
    [
        ((1.9e-3, 1e-2), (1e-3, 1e-2), "ok"),
        ((2.1e-3, 1e-2), (1e-3, 1e-2), "wrong"),
        ((1e-3, 3e-2), (1e-3, 1e-2), "wrong"),
        ((1e-6, 1e-5), (0, 0), "ok"),
        ((3e38, 3e38), (3e38, 3e38), "wrong"),
    ],
)
def test_the_verdict_allows_twice_eagers_error(ours, eager, verdict):
    for judged, other in ((OURS, BACKEND), (BACKEND, OURS)):
        runs = Run(EAGER, *eager, 0), Run(judged, *ours, 0), Run(other, 0, 0, 0)
        assert Outcome("m", runs).verdict == verdict
