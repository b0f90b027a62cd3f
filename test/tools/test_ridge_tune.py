import subprocess
import sys
from pathlib import Path

import pytest

from ridgeline.errors import RidgelineError
from ridgeline.formats.pack import read_pack
from ridgeline.formats.tuning import read_tuning
from ridgeline.measure.operators.gemm import Gemm
from ridgeline.runtime import available_gpu
from ridgeline.targets.gpus import unlisted_gpu
from ridgeline.tools import tune_flags
from ridgeline.tools.ridge_bench import main as bench
from ridgeline.tools.ridge_tune import main
from support.commands import DOUBLE

H100 = "--iree-cuda-target=h100"
without_cuda = pytest.mark.skipif(available_gpu() == "cuda", reason="needs a machine without CUDA")


@pytest.fixture
def program(tmp_path):
    path = tmp_path / "double.mlir"
    path.write_text(DOUBLE)
    return str(path)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pack")
    (folder / "double.mlir").write_text(DOUBLE)
    flags = [H100, "--ridge-shape", "4096xf32", "--top-k", "1"]
    assert main([str(folder / "double.mlir"), *flags, "--pack", str(folder / "double.pack")]) == 0
    return folder / "double.pack"


def test_a_pack_holds_the_untuned_choice_and_irees_code(pack):
    manifest = read_pack(pack).manifest
    assert manifest.tasks[0].sizes == (4096,)
    first, *_, last = manifest.candidates
    assert (first.pick.kernel, last.pick.kernel) == ("elementwise", "iree")
    assert not any(candidate.failure for candidate in manifest.candidates)


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        (main, "double.pack --exhaustive -o out.json", "candidates are already chosen"),
        (main, "collect double.pack -o out.json", "is not from `ridge-tune collect --pack`"),
        (bench, "run double.pack", "double.pack is a pack for ridge-tune"),
        (main, "cut.pack -o out.json", "cut.pack is damaged"),
        pytest.param(main, "double.pack -o out.json", "cuda", marks=without_cuda),
    ],
)
def test_a_misused_pack_is_refused(pack, tmp_path, monkeypatch, capsys, command, line, message):
    monkeypatch.chdir(tmp_path)
    Path("double.pack").write_bytes(pack.read_bytes())
    Path("cut.pack").write_bytes(pack.read_bytes()[:1000])
    assert command(line.split()) == 1
    assert message in capsys.readouterr().err
    assert not Path("out.json").exists()


@without_cuda
def test_without_the_gpu_it_points_to_packs(program, tmp_path, capsys):
    assert main([program, H100, "-o", str(tmp_path / "tuning.json")]) == 1
    assert "no cuda GPU; compile with --pack" in capsys.readouterr().err


def test_a_card_without_a_row_needs_only_a_gpu_of_its_vendor(monkeypatch):
    monkeypatch.setattr(tune_flags, "available_gpu", lambda: "cuda")
    tune_flags.check_gpu(unlisted_gpu("l40s", "sm_89", compute_units=142))
    with pytest.raises(RidgelineError, match="no hip GPU"):
        tune_flags.check_gpu(unlisted_gpu("mi300a", "gfx942", compute_units=228))


def test_the_input_is_never_overwritten(program, capsys):
    assert main([program, H100, "--pack", program]) == 1
    assert "would overwrite the input" in capsys.readouterr().err


def test_running_a_pack_needs_no_compiler():
    check = "import sys, ridgeline.tools.tune_command; assert 'iree.compiler' not in sys.modules"
    subprocess.run([sys.executable, "-c", check], check=True)


@pytest.mark.gpu
def test_tuning_on_this_gpu(gpu_target, tmp_path):
    source, output = tmp_path / "gemm.mlir", tmp_path / "tuning.json"
    source.write_text(Gemm(m=300, n=512, k=256).program("main"))
    vendor = "cuda" if gpu_target.backend == "cuda" else "rocm"
    assert main([str(source), f"--iree-{vendor}-target={gpu_target.name}", "-o", str(output)]) == 0
    (entry,) = read_tuning(output).entries
    assert entry.after_us <= entry.before_us
    assert all(a.time_us for a in entry.attempts if a.pick.kernel != "iree")
