"""Files of format 1, as release 0.1 wrote them, must open with nothing lost.

Never rewrite the samples. Their times are made up.
"""

import json
import re
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from iree.compiler.tools import compile_file

import ridgeline
from ridgeline.driver.api import compile_to_flow
from ridgeline.formats.codec import from_data, to_data
from ridgeline.formats.pack import read_pack
from ridgeline.formats.records import read_records
from ridgeline.formats.report import CostReport, Measurement
from ridgeline.formats.results import RESULTS
from ridgeline.formats.tuning import read_tuning, update_tuning
from ridgeline.ranker.model import factors, read_ranker
from ridgeline.report import write
from ridgeline.runtime.vmfb import Vmfb
from ridgeline.tools.ridge_bench import main as ridge_bench
from ridgeline.tuning.examples import read_examples
from ridgeline.tuning.planning import plan_tuning
from support.modules import TARGET_FLAGS

SAMPLES = Path(__file__).with_name("Inputs")

# Spelled out apart from the migrations, which they check.
RENAMED = {"contests": "tasks", "alternate": "ping_pong", "resident": "occupancy"}
RENAMED_IN_REDUCTIONS = {"team": "threads_per_row", "resident": "in_registers"}


def leaves(data, path=()):
    if not (data and isinstance(data, dict | list)):
        return {path: data}
    items = data.items() if isinstance(data, dict) else enumerate(data)
    return {at: leaf for key, item in items for at, leaf in leaves(item, (*path, key)).items()}


def assert_holds(data, stored_text, renamed=RENAMED):
    """Readers pass over unknown fields, so a renamed one would otherwise go unnoticed."""
    stored, read = leaves(json.loads(stored_text)), leaves(json.loads(json.dumps(data)))
    assert stored.pop(("format",)) == 1
    for path, value in stored.items():
        found = read[tuple(renamed.get(part, part) for part in path)]
        assert found == (pytest.approx(value) if isinstance(value, float) else value), path


@pytest.mark.parametrize(
    ("name", "read"), [("tuning.json", read_tuning), ("records.json", read_records)]
)
def test_the_tuners_files(name, read):
    assert_holds(to_data(read(SAMPLES / name)), (SAMPLES / name).read_text())


def test_a_tuning_entry_still_finds_its_dispatch():
    flags = ["--iree-cuda-target=h100", "--ridge-shape=80x64xf16"]
    (tunable,) = plan_tuning(SAMPLES / "program.mlir", flags, top_k=1).tunables
    assert read_tuning(SAMPLES / "tuning.json").find(tunable.key, tunable.sizes, "h100")


@pytest.mark.filterwarnings("ignore:skipping the tuning entries for")
@pytest.mark.filterwarnings("error:skipping the tuning entry")
@pytest.mark.parametrize("target", ["h100", "a100"])
def test_the_entries_of_every_family_still_apply(target):
    path = SAMPLES / "families.json"
    _, report = compile_to_flow(
        SAMPLES / "families.mlir", target=target, flags=[f"--ridge-tuning={path}"]
    )
    tuned = {
        d.name: (d.kernel, d.schedule) for d in report.dispatches if d.chosen_by == "tuning file"
    }
    expected = {}
    for entry in json.loads(path.read_text())["entries"]:
        kernel, stored = entry["pick"].values()
        names = RENAMED | {"lanes": "vector_width"}
        names |= RENAMED_IN_REDUCTIONS if kernel == "reduction" else {}
        stored.pop("threads_per_segment", None)
        if kernel in ("hopper_gemm", "matrix_core_gemm", "f32_gemm"):
            stored["computes"] = False
        if kernel == "reduction":
            stored["shared_tiles"] = 0
        if entry["target"] == target:
            expected[entry["name"]] = kernel, {names.get(k, k): v for k, v in stored.items()}
    assert tuned == expected != {}


def test_adding_to_an_old_tuning_file_keeps_its_entries(tmp_path):
    path = Path(shutil.copy(SAMPLES / "families.json", tmp_path))
    before, added = read_tuning(path).entries, read_tuning(SAMPLES / "tuning.json").entries
    update_tuning(path, *added)
    assert json.loads(path.read_text())["format"] == 2
    assert read_tuning(path).entries == before + added


def test_a_pack_still_runs_and_its_module_has_its_report(capsys):
    assert ridge_bench(["run", str(SAMPLES / "bench.pack")]) == 0
    assert "passed 1 of 1 cases" in capsys.readouterr().out
    (module,) = read_pack(SAMPLES / "bench.pack").modules.values()
    (dispatch,) = ridgeline.load(module).report.dispatches
    assert (dispatch.kind, dispatch.flops, dispatch.bytes) == ("elementwise", 100, 1200)


def test_pack():
    pack = read_pack(SAMPLES / "sample.pack")
    assert_holds(
        to_data(pack.manifest), zipfile.Path(SAMPLES / "sample.pack", "manifest.json").read_text()
    )
    assert pack.modules == {"0.vmfb": b"not a real module"}


def test_ranker():
    ranker = read_ranker(SAMPLES / "ranker.npz")
    (model,) = ranker.header.models
    with np.load(SAMPLES / "ranker.npz") as arrays:
        header = to_data(ranker.header) | to_data(model) | {"kernel": model.name}
        assert_holds(header, str(arrays["header"]))
    rows = np.full((1, len(model.features)), 3.0)
    assert np.log(factors(ranker.networks[model.name], rows)) == pytest.approx([0.21875])


def test_a_ranker_still_corrects_its_kernel():
    flags = [f"--ridge-ranker={SAMPLES / 'ranker.npz'}", "--ridge-shape=80x64xf16"]
    _, report = compile_to_flow(SAMPLES / "program.mlir", target="h100", flags=flags)
    assert report.dispatches[0].chosen_by == "ranker"


def test_records_can_still_be_trained_on():
    examples = read_examples([read_records(SAMPLES / "records.json")])
    (example,) = examples.training + examples.held_out
    assert (example.estimator.name, list(example.scores_us)) == ("hopper_gemm", [3.0])


def test_results():
    text = (SAMPLES / "results.json").read_text()
    results = RESULTS.parse(text, "the sample")
    assert_holds(json.loads(results.to_json()), text)


def test_report(tmp_path):
    text = (SAMPLES / "report.json").read_text()
    measurement = from_data(Measurement, json.loads(text)["measurement"], "the sample")
    write(CostReport.from_json(text), tmp_path / "again.json", measurement)
    assert_holds(json.loads((tmp_path / "again.json").read_text()), text, renamed={})


def test_embedded_costs():
    source = SAMPLES / "embedded.mlir"
    vmfb = Vmfb(compile_file(str(source), extra_args=TARGET_FLAGS["local"]))
    stored = re.search(r'"(.*)"', source.read_text())[1].replace(r"\22", '"')
    assert_holds(vmfb.report.to_data(), stored, renamed={})
