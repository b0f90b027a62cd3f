"""Training and the shipped ranker, judged anew on the shipped records."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ridgeline.errors import RidgelineError
from ridgeline.formats.records import read_records, write_records
from ridgeline.measure.operators import problem_of
from ridgeline.ranker import SHIPPED
from ridgeline.ranker.model import read_ranker
from ridgeline.tuning import SHIPPED_RECORDS
from ridgeline.tuning.evaluation import EVERY_FAMILY, evaluate, share_of_best, standing
from ridgeline.tuning.examples import read_examples
from ridgeline.tuning.survey_problems import is_held_out
from ridgeline.tuning.training import train

RETRAIN = f"after a change to a feature or an estimator, run: ridge-tune train -o {SHIPPED}"


def shipped(wanted):
    """The records of the problems that are `wanted`."""
    surveys = map(read_records, SHIPPED_RECORDS)
    return [
        replace(each, problems=tuple(p for p in each.problems if wanted(problem_of(p))))
        for each in surveys
    ]


@pytest.fixture(scope="module")
def evaluation():
    return evaluate(read_ranker(SHIPPED), read_examples(shipped(is_held_out)))


@pytest.mark.sweep
def test_the_ranker_beats_the_analytic_models(evaluation):
    ours, analytic = evaluation.ranker[EVERY_FAMILY], evaluation.analytic[EVERY_FAMILY]
    assert ours.first >= 0.96 and ours.top_k >= 0.99, RETRAIN
    assert ours.median_error <= 0.08 and ours.worst_decile_error <= 0.2, RETRAIN
    assert ours.first > analytic.first and ours.median_error < analytic.median_error


@pytest.mark.sweep
def test_the_manual_shows_the_current_figures(evaluation):
    manual = (Path(__file__).parents[2] / "docs" / "tuning.md").read_text()
    assert "\n".join(evaluation.lines()) in manual, "paste in what `ridge-tune evaluate` prints"


def test_a_winner_by_luck_is_scored_by_its_second_timing():
    times_us, scores_us = np.array([9.0, 10.0, 12.0]), np.array([11.0, 10.0, 12.0])
    assert share_of_best(times_us, scores_us, [0, 1]) == 1.0
    assert share_of_best(times_us, scores_us, [1, 2]) == 1.1


def test_training_refits_a_slower_card_and_is_reproducible():
    pytest.importorskip("scipy")
    examples = read_examples(shipped(lambda problem: problem.name == "reorder"))
    slower = [
        replace(e, times_us=1.5 * e.times_us, scores_us=1.5 * e.scores_us)
        for e in examples.training
    ]
    first, second = (train(replace(examples, training=slower[:8], held_out=[])) for _ in range(2))
    assert first.header == second.header
    before, after = (standing(ranker, slower[8:]) for ranker in (read_ranker(SHIPPED), first))
    assert after.mean_error < before.mean_error / 1.5


@pytest.mark.sweep
def test_training_never_looks_at_the_held_out_problems():
    pytest.importorskip("scipy")
    examples = read_examples(shipped(lambda problem: problem.name == "reorder"))
    assert examples.held_out
    assert train(examples).header == train(replace(examples, held_out=[None])).header


def test_cards_of_two_architectures_are_not_trained_together():
    (records, *_) = shipped(lambda _: False)
    other = replace(records, setting=replace(records.setting, target="a100", device="A100"))
    with pytest.raises(RidgelineError, match="several architectures"):
        read_examples([records, other])


def test_compressed_records_are_kept_whole_or_refused(tmp_path):
    (records, *_), path = shipped(lambda problem: problem.name == "sort"), tmp_path / "r.json.gz"
    write_records(records, path)
    assert read_records(path) == records
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(RidgelineError, match="is damaged"):
        read_records(path)
