import csv
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from ridgeline.formats.pack import read_pack, write_pack
from ridgeline.tools.ridge_bench import main

CASES = "gemm --target cpu --shape 4x8x16 --m 3,5 --dynamic m --precision fp32"


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    path = tmp_path_factory.mktemp("pack") / "gemm cases.pack"
    assert main(["pack", *CASES.split(), "-o", str(path)]) == 0
    return str(path)


def test_a_host_needs_neither_the_compiler_nor_pytorch(pack, tmp_path):
    hide = "import sys\nsys.modules['iree.compiler'] = sys.modules['torch'] = None\n"
    (tmp_path / "sitecustomize.py").write_text(hide)
    # As in a checkout, a folder where it runs has the package's name.
    (decoy := tmp_path / "checkout" / "ridgeline").mkdir(parents=True)
    (decoy / "__init__.py").touch()
    command = ["run", pack, "--budget-ms", "1", "--json", str(tmp_path / "results.json")]
    done = subprocess.run(
        [Path(sys.executable).with_name("ridge-bench"), *command],
        cwd=decoy.parent,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "note: torch and torch_compile left out" in done.stdout
    assert "ridgeline against iree, 2 cases: geometric mean" in done.stdout
    results = json.loads((tmp_path / "results.json").read_text())
    assert (results["format"], results["setting"]["clock"]) == (1, "wall")
    assert results["command"].startswith(f"ridge-bench run '{pack}'")
    assert [case["parameters"]["m"] for case in results["cases"]] == [3, 5]


def test_csv_and_selection(pack, tmp_path, capsys):
    flags = "--only iree,ridgeline --baseline ridgeline --metrics latency,speedup --input-id 1"
    output = tmp_path / "table.csv"
    assert main(["run", pack, *flags.split(), "--csv", "--output", str(output)]) == 0
    printed = capsys.readouterr().out
    assert printed == output.read_text()
    (row,) = csv.DictReader(printed.splitlines())
    assert row["m"] == "5"
    ratio = float(row["ridgeline-latency"]) / float(row["iree-latency"])
    assert float(row["iree-speedup"]) == pytest.approx(ratio, rel=1e-4)


def test_a_failure_of_ours_fails_the_run_but_not_the_next_case(pack, tmp_path, capsys):
    whole = read_pack(pack)
    first, second = whole.manifest.cases
    first = replace(first, parameters={**first.parameters, "k": 17})
    manifest = replace(whole.manifest, cases=(first, second), timed=False)
    write_pack(replace(whole, manifest=manifest), tmp_path / "bad.pack")
    assert main(["run", str(tmp_path / "bad.pack"), "--only", "iree"]) == 0
    assert main(["run", str(tmp_path / "bad.pack"), "--only", "ridgeline"]) == 1
    assert "Ridgeline passed 1 of 2 cases." in capsys.readouterr().out


@pytest.mark.sweep
def test_op_puts_pytorch_beside_ours(capsys):
    pytest.importorskip("torch")
    assert main(["op", *CASES.split(), "--only", "torch,ridgeline", "--num-inputs", "1"]) == 0
    assert "ridgeline against torch, 1 cases" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name an operator"),
        ("fft", "there is no operator 'fft'"),
        ("gemm --shape 1x2", "a shape of gemm is MxNxK"),
        ("gemm --shapes round", "it has squares, llama"),
        ("gemm --b 2", "gemm has no parameter 'b'"),
        ("gemm --only jax", "there is no back end 'jax'"),
        ("gemm --only iree --skip iree", "no back end is left"),
        ("gemm --backend iree=--x", "already a back end 'iree'"),
        ("gemm --baseline copy", "the baseline 'copy' is not among"),
        ("gemm --metrics joy", "there is no metric 'joy'"),
        ("gemm --input-id 31", "no case is selected; there are 31"),
        ("gemm --plot a.txt", "must end in .png"),
        ("gemm --json absent/a.json", "cannot write absent/a.json"),
        ("gemm --input a.csv --output a.csv", "would overwrite"),
        ("--suite check --m 4", "draws its own shapes"),
    ],
)
def test_mistakes_are_refused_before_compiling(flags, message, capsys):
    assert main(["op", "--target", "cpu", *flags.split()]) == 1
    assert message in capsys.readouterr().err
