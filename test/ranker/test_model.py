import json
from dataclasses import replace

import numpy as np
import pytest

from ridgeline.driver import api
from ridgeline.errors import RidgelineError
from ridgeline.formats.ranker import Header, Model, Networks, write_ranker
from ridgeline.kernels.families.estimates import Features
from ridgeline.kernels.families.memory_bound import MemoryBound
from ridgeline.measure.operators.elementwise import Gelu
from ridgeline.measure.operators.gemm import Gemm
from ridgeline.measure.operators.normalizations import LayerNorm
from ridgeline.passes.options import Options
from ridgeline.passes.selection.selector import Selector
from ridgeline.ranker import SHIPPED
from ridgeline.ranker.model import Ranker, factors, read_ranker
from ridgeline.targets.gpus import H100
from ridgeline.tuning.subjects import read_subjects
from support.interpreting import Interpreted

GEMM, GELU = Gemm(m=300, n=512, k=256), Gelu(n=100_000)


def linear(low, high, *slopes):
    """A network for each slope, whose output is that times its one scaled feature."""
    weights = np.array(slopes, "f4").reshape(-1, 1, 1)
    return Networks(np.array([low]), np.array([high]), [weights], [weights[:, 0] * 0])


def written(path, model, networks=None):
    write_ranker(Header("sm_90a", "a card", (model,)), {model.name: networks}, path)
    return f"--ridge-ranker={path}"


def decision(problem, *flags, target="h100"):
    _, report = api.compile_to_flow(problem.program("main"), target=target, flags=flags)
    return report.dispatches[0]


def test_features_are_held_to_their_range_in_training():
    found = factors(linear(0, 2, 0.5), np.array([[-9], [0], [1], [2], [9]]))
    np.testing.assert_allclose(np.log(found), [-0.5, -0.5, 0, 0.5, 0.5], atol=1e-6)


def test_disagreement_counts_against_a_schedule():
    agreed, disputed = factors(linear(0, 2, -0.5, 0.5), np.array([[1], [2]]))
    assert agreed == 1 < disputed


def test_the_report_says_who_chose(tmp_path):
    model = Model("hopper_gemm", features=("tile_n",), layers=1, ranks=True)
    wide = decision(GEMM, written(tmp_path / "wide.npz", model, linear(2, 6, -1.3)))
    shipped, analytic = decision(GEMM), decision(GEMM, "--ridge-ranker=off")
    assert [d.chosen_by for d in (shipped, analytic, wide)] == ["ranker", "analytic", "ranker"]
    assert wide.schedule["tile_n"] > analytic.schedule["tile_n"]
    assert decision(GEMM, target="a100").chosen_by == "analytic"


def test_a_ranker_overrules_a_rule_only_if_it_ranks_and_the_sizes_are_known(tmp_path):
    model, many = Model("elementwise", features=("threads",), layers=1), linear(4, 7, -1.0)
    timing = written(tmp_path / "timing.npz", model, many)
    ranking = written(tmp_path / "ranking.npz", replace(model, ranks=True), many)
    dynamic, given = replace(GELU, dynamic="all"), f"--ridge-shape={GELU.n}xf32"
    cases = (GELU, timing), (GELU, ranking), (dynamic, ranking), (dynamic, ranking, given)
    assert [(d.chosen_by, d.schedule["threads"]) for d in (decision(*c) for c in cases)] == [
        ("analytic", 128),
        ("ranker", 512),
        ("analytic", 256),
        ("ranker", 512),
    ]


def test_the_rule_still_runs_far_from_the_given_sizes(tmp_path):
    model = Model("elementwise", features=("threads",), layers=1, ranks=True)
    flags = written(tmp_path / "ranker.npz", model, linear(4, 7, -1.0)), "--ridge-shape=4096xf32"
    program = Interpreted(replace(GELU, dynamic="all").program("main"), "h100", *flags)
    runs = [program.run("main", np.full(n, 9, "f4")) for n in (4096, 3600, 4100, 64)]
    assert all((result == 9).all() for (result,) in runs)
    assert [run.launches[0].name.endswith("_v0") for run in runs] == [True, True, False, False]


def test_a_stream_that_no_cache_holds_keeps_its_rule(tmp_path):
    model = Model("elementwise", features=("threads",), layers=1, ranks=True)
    ranking = written(tmp_path / "ranking.npz", model, linear(4, 7, -1.0))
    chosen = (decision(replace(GELU, n=n), ranking).chosen_by for n in (2**22, 2**23))
    assert list(chosen) == ["ranker", "analytic"]


@pytest.mark.parametrize(
    ("seen", "threads"),
    [
        ({"threads": (128, 512), "vector_width": (1, 4)}, 512),
        ({"threads": (128, 256), "vector_width": (1, 4)}, 256),
        ({"threads": (256, 512), "vector_width": (1, 4)}, 128),
        ({"threads": (128, 512)}, 128),
    ],
)
def test_a_ranker_neither_takes_nor_overrules_a_setting_it_has_not_seen(tmp_path, seen, threads):
    model = Model("elementwise", features=("threads",), layers=1, ranks=True, settings=seen)
    flag = written(tmp_path / "ranker.npz", model, linear(4, 7, -1.0))
    assert decision(GELU, flag).schedule["threads"] == threads


def test_its_constants_replace_the_analytic_model_s(tmp_path):
    start = MemoryBound("elementwise").start
    later = written(tmp_path / "later.npz", Model("elementwise", {"start": start + 5}))
    delay_us = decision(GELU, later).time_us - decision(GELU, "--ridge-ranker=off").time_us
    assert delay_us == pytest.approx(5 * H100.launch_us)


def test_far_from_its_data_the_ranker_stays_near_the_analytic_model():
    sizes = [(1, 0, 0), (13, 2, 2**25), (2**20, 16384, 8192)]
    problems = [Gemm(*size, precision=p, dynamic="mnk") for size in sizes for p in ("f16", "fp8")]
    problems += [LayerNorm(m=2**30, n=2), LayerNorm(m=1, n=2**31), Gelu(n=1), Gelu(n=2**36)]
    ranked, analytic = Selector(Options(H100)), Selector(Options(H100, ranker=None))
    for problem, subject in read_subjects(problems, H100).items():
        ours, own = (s.predictions(subject.dispatch, subject.warm) for s in (ranked, analytic))
        chosen = min(ours, key=ours.get)
        assert own[chosen] <= 2 * min(own.values()), (problem, chosen)
        assert 1 / 3 < ours[chosen] / own[chosen] < 3, (problem, chosen)


@pytest.mark.parametrize(
    "model", [Model("m", features=("gone",), layers=1), Model("m", constants={"gone": 1.0})]
)
def test_a_ranker_for_other_features_or_constants_is_refused(model):
    ranker = Ranker(Header("sm_90a", "", (model,)), {"m": linear(0, 1, 1)} if model.layers else {})
    counts = "read_bytes written_bytes cached_bytes workgroups instructions own_instructions"
    features = Features(
        **dict.fromkeys(f"{counts} waits meets launches cold_share threads".split(), 1)
    )
    with pytest.raises(RidgelineError, match="another version of m; train it again"):
        ranker.times_us(MemoryBound("m"), features, H100)


def test_damaged_newer_and_pickled_files_are_refused(tmp_path):
    path, model = tmp_path / "ranker.npz", Model("m", features=("x",), layers=1)
    damages = {
        "damaged": lambda: path.write_bytes(SHIPPED.read_bytes()[:5000]),
        "upgrade": lambda: np.savez(path, header=json.dumps({"format": 4})),
        "allow_pickle": lambda: np.savez(path, header=np.array([{}], object)),
        "do not give a number": lambda: written(path, model, linear(np.nan, 1, 1)),
        "not positive": lambda: written(path, Model("m", {"start": -1.0})),
        "No such file": path.unlink,
    }
    for message, damage in damages.items():
        damage()
        with pytest.raises(RidgelineError, match=message):
            read_ranker(path)
