"""The problems and candidates that a survey puts into its pack."""

from dataclasses import replace

import pytest

from ridgeline.formats.pack import CompiledCandidate
from ridgeline.targets.gpus import H100
from ridgeline.tuning import survey
from ridgeline.tuning.survey_problems import STUDIES, draw_problems, is_held_out


def test_a_shape_is_held_out_in_every_type_and_a_layer_at_every_batch():
    problems = draw_problems(300, 0, [STUDIES["any gemm"], STUDIES["convolution"]])
    assert 30 < sum(map(is_held_out, problems)) < 100
    for problem in problems:
        changes = {"batch": 3} if problem.name == "conv" else {"precision": "bf16", "layout": "tt"}
        assert is_held_out(replace(problem, **changes)) == is_held_out(problem)


def test_a_survey_times_rival_families_in_each_state_of_the_cache(monkeypatch):
    def uncompiled(entries, *_):
        return [CompiledCandidate(entry.pick, "", "") for entry in entries]

    monkeypatch.setattr(survey, "compile_entries", uncompiled)
    studies = [replace(STUDIES["few rows"], is_cold=(True,)), STUDIES["elementwise"]]
    manifest = survey.plan_survey(H100, problems=12, seed=1, studies=studies).manifest
    kernels = {
        (t.is_cold, manifest.candidates[n].pick.kernel)
        for t in manifest.tasks
        for n in t.candidates
    }
    assert kernels >= {
        (True, "skinny_gemm"),
        (True, "hopper_gemm"),
        (False, "elementwise"),
        (True, "elementwise"),
    }
    assert (False, "skinny_gemm") not in kernels


@pytest.mark.sweep
@pytest.mark.parametrize("name", STUDIES)
def test_each_study_compiles(name):
    study = replace(STUDIES[name], schedules=1)
    manifest = survey.plan_survey(H100, problems=1, seed=0, studies=[study]).manifest
    assert manifest.tasks and not [each.failure for each in manifest.candidates if each.failure]
