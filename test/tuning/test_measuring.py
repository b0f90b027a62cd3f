"""Tuning on the CPU, among candidates with planted faults."""

import json
from dataclasses import replace

import pytest

from ridgeline.formats.pack import (
    Argument,
    Build,
    CompiledCandidate,
    Manifest,
    Pack,
    PackedCase,
    Task,
    write_pack,
)
from ridgeline.formats.picks import Pick
from ridgeline.formats.records import read_records
from ridgeline.formats.results import Trial
from ridgeline.formats.tuning import read_tuning
from ridgeline.measure.compiling import Batch, BatchCompiler
from ridgeline.measure.operators import problem_of
from ridgeline.measure.operators.gemm import Gemm
from ridgeline.measure.runner import RunOptions
from ridgeline.measure.session import Session
from ridgeline.tools.ridge_tune import main
from ridgeline.tuning.measuring import decide
from support.planted import planted_program

PROBLEM = Gemm(m=4, n=4, k=4, precision="f32")
NAMES = ("right", "also_right", "unwritten", "endless", "broken")
RIGHT, ALSO_RIGHT, UNWRITTEN, ENDLESS, BROKEN = range(5)


@pytest.fixture(scope="module")
def pack():
    programs = {name: PROBLEM.program(name) for name in NAMES[:2]}
    programs |= {name: planted_program(name, name) for name in NAMES[2:4]}
    compiler = BatchCompiler("cpu")
    compiler.add(Batch(programs, ()))
    candidates = [CompiledCandidate(Pick(name), "0.vmfb", name) for name in programs]
    candidates.append(CompiledCandidate(Pick("broken"), "", "broken", failure="it did not compile"))
    return Pack(Manifest("cpu", "local", True, (), tuple(candidates)), compiler.modules)


def dispatch(key, *candidates):
    arguments = (Argument("random", 0, "4x4xf32"),) * 2
    return Task(name=f"dispatch_{key}", key=key, candidates=candidates, arguments=arguments)


def written(pack, path, *tasks):
    write_pack(replace(pack, manifest=replace(pack.manifest, tasks=tasks)), path)
    return str(path)


def test_faulty_candidates_are_recorded_and_the_run_goes_on(pack, tmp_path, capsys):
    tasks = dispatch("a", *range(5)), dispatch("b", BROKEN, RIGHT), dispatch("c", RIGHT)
    path, output = written(pack, tmp_path / "p.pack", *tasks), tmp_path / "tuning.json"
    assert main([path, "-o", str(output), "--timeout", "2"]) == 1
    first, last = read_tuning(output).entries
    assert (first.key, last.key) == ("a", "c")
    assert first.pick in (None, Pick("also_right"))
    assert [attempt.time_us is not None for attempt in first.attempts] == [True] * 2 + [False] * 3
    unwritten, endless, broken = (attempt.fault for attempt in first.attempts[2:])
    assert "16 of 16 elements differ" in unwritten
    assert (endless, broken) == ("it did not finish within 2 s", "it did not compile")
    assert "dispatch_b: error: the untuned choice did not run" in capsys.readouterr().out


def test_a_run_that_was_cut_short_resumes(pack, tmp_path, capsys):
    path = written(pack, tmp_path / "p.pack", dispatch("a", RIGHT), dispatch("b", RIGHT))
    output = tmp_path / "tuning.json"
    assert main([path, "-o", str(output), "--budget", "0.001"]) == 0
    assert "The budget ran out after 1 of 2" in capsys.readouterr().err
    (first,) = read_tuning(output).entries
    assert main([path, "-o", str(output)]) == 0
    kept, added = read_tuning(output).entries
    assert (kept, added.key) == (first, "b")


@pytest.mark.parametrize("text", ["{", json.dumps({"format": 3, "entries": []}), '{"format": 1}'])
def test_a_damaged_or_newer_file_is_not_overwritten(pack, tmp_path, capsys, text):
    output = tmp_path / "tuning.json"
    output.write_text(text)
    assert main([written(pack, tmp_path / "p.pack", dispatch("a", RIGHT)), "-o", str(output)]) == 1
    assert f"error: the tuning file {output} " in capsys.readouterr().err
    assert output.read_text() == text


@pytest.mark.parametrize(("again_us", "pick"), [(8.0, Pick("also_right")), (9.9, None)])
def test_a_winner_must_win_its_second_timing_too(pack, again_us, pick):
    trials = [Trial(RIGHT, "ok", None, 10.0, 10.0), Trial(ALSO_RIGHT, "ok", None, 7.0, again_us)]
    entry = decide(pack.manifest, dispatch("a", RIGHT, ALSO_RIGHT), trials, "a card")
    assert (entry.pick, entry.before_us, entry.after_us) == (pick, 10.0, again_us if pick else 10.0)


def test_a_survey_records_times_and_faults(pack, tmp_path):
    task = Task(
        name="gemm", candidates=(UNWRITTEN, RIGHT), operator="gemm", parameters=PROBLEM.parameters
    )
    path, output = written(pack, tmp_path / "p.pack", task), tmp_path / "records.json"
    assert main(["collect", path, "-o", str(output)]) == 1
    (surveyed,) = read_records(output).problems
    assert (problem_of(surveyed), surveyed.picks) == (PROBLEM, (RIGHT,))
    assert min(surveyed.times_ns + surveyed.again_ns) > 0
    assert "elements differ" in surveyed.faults[str(UNWRITTEN)]


def test_a_benchmarks_search_is_charged_its_tuning_time_and_fails_on_a_wrong_candidate(pack):
    builds = (
        Build(backend="top5", ours=True, candidates=(RIGHT, ALSO_RIGHT), compile_s=3.0),
        Build(backend="exhaustive", ours=True, candidates=(RIGHT, UNWRITTEN)),
    )
    manifest = replace(pack.manifest, cases=(PackedCase("gemm", PROBLEM.parameters, builds),))
    with Session(replace(pack, manifest=manifest), RunOptions(budget_ms=1)) as session:
        (case,) = session
    top5, exhaustive = case.measurements
    assert (top5.status, top5.tuning_s > 3.0, top5.latency_us > 0) == ("ok", True, True)
    assert top5.schedules in (("right",), ("also_right",))
    assert exhaustive.status == "failed"
    assert exhaustive.detail.startswith("unwritten: result 0")
