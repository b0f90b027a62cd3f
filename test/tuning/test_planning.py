"""From a program to candidates, and from a tuning file back to the program's kernels."""

from dataclasses import replace

import numpy as np
import pytest

from ridgeline.errors import RidgelineError, TuningWarning
from ridgeline.formats.picks import Pick
from ridgeline.formats.tuning import Tuned, update_tuning
from ridgeline.ir.dtypes import I32, I64
from ridgeline.measure.dispatch_inputs import make_argument
from ridgeline.measure.tensors import NumpyTensors
from ridgeline.ops import programs
from ridgeline.tuning.planning import compile_tunables, plan_tuning
from support.interpreting import Interpreted

H100 = "--iree-cuda-target=h100"

# Two equal gemms of dynamic height, a softmax and a sum of vectors.
MODEL = """
!a = tensor<?x64xf16>
!w = tensor<64x64xf16>
!y = tensor<8x96xf32>
func.func @main(%x: !a, %w: !w, %y: !y, %v: tensor<1000xf32>) -> (!a, !a, !y, tensor<1000xf32>) {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : !a
  %zero = arith.constant 0.0 : f16
  %empty = tensor.empty(%rows) : !a
  %zeros = linalg.fill ins(%zero : f16) outs(%empty : !a) -> !a
  %once = linalg.matmul ins(%x, %w : !a, !w) outs(%zeros : !a) -> !a
  %twice = linalg.matmul ins(%once, %w : !a, !w) outs(%zeros : !a) -> !a
  %out = tensor.empty() : !y
  %soft = linalg.softmax dimension(1) ins(%y : !y) outs(%out : !y) -> !y
  %sum = arith.addf %v, %v : tensor<1000xf32>
  return %once, %twice, %soft, %sum : !a, !a, !y, tensor<1000xf32>
}
"""


@pytest.fixture(scope="module")
def plan():
    return plan_tuning(MODEL, [H100, "--ridge-dynamic-size=80"], top_k=3)


def task_of(plan, kernel):
    return next(tunable for tunable in plan.tunables if tunable.picks[0].kernel == kernel)


def entry(tunable, pick, **changes):
    tuned = Tuned(
        key=tunable.key,
        sizes=tunable.sizes,
        target="h100",
        name=tunable.name,
        device="a card",
        pick=pick,
        revision=tunable.revisions.get(pick.kernel, 1),
        before_us=9.0,
        after_us=7.5,
    )
    return replace(tuned, **changes)


def tuned_model(path, *entries):
    update_tuning(path, *entries)
    return Interpreted(MODEL, "h100", f"--ridge-tuning={path}", "--ridge-dynamic-size=80")


def test_equal_dispatches_are_one_task_and_the_costliest_comes_first(plan):
    gemm, *others = plan.tunables
    assert (gemm.picks[0].kernel, gemm.sites, gemm.sizes) == ("hopper_gemm", 2, (80,))
    assert {tunable.picks[0].kernel for tunable in others} == {"elementwise", "reduction"}
    for tunable in plan.tunables:
        assert tunable.picks[-1] == Pick("iree")
        assert len(tunable.picks) <= 1 + 3 + 1


def test_an_extracted_dispatch_does_its_work_on_its_arguments(plan):
    gemm = plan.tunables[0]
    rows, x, w = (make_argument(NumpyTensors(seed), a) for seed, a in enumerate(gemm.arguments))
    (found,) = Interpreted(gemm.extract.program("f"), "h100").run("f", rows, x, w)
    assert rows == 80
    np.testing.assert_allclose(found, x.astype(float) @ w.astype(float), rtol=1e-3, atol=1e-3)


def test_candidates_are_compiled_as_picked_and_a_failure_is_kept_with_its_cause(plan):
    tunable = task_of(plan, "elementwise")
    tunable = replace(tunable, picks=(tunable.picks[0], Pick("iree"), Pick("hopper_gemm")))
    ours, stock, unfit = compile_tunables(plan, [tunable]).manifest.candidates
    assert (ours.failure, stock.failure) == (None, None)
    assert "hopper_gemm is not a kernel of ours for it" in unfit.failure


@pytest.mark.sweep
def test_a_tuned_schedule_runs_only_near_the_sizes_it_was_measured_at(plan, tmp_path):
    gemm, softmax = plan.tunables[0], task_of(plan, "reduction")
    first, second = [pick for pick in gemm.picks if pick.kernel == "hopper_gemm"][1:3]
    entries = entry(gemm, first), entry(gemm, second, sizes=(16,)), entry(softmax, Pick("iree"))
    model = tuned_model(tmp_path / "tuning.json", *entries)
    by_kind = {dispatch.kind: dispatch for dispatch in model.report.dispatches}
    chosen = by_kind["gemm"]
    assert (chosen.schedule, chosen.chosen_by) == (first.schedule, "tuning file")
    assert chosen.time_us == 7.5
    assert by_kind["softmax"].reason == "the tuning file found IREE's code faster"
    assert by_kind["elementwise"].chosen_by in ("analytic", "ranker")

    model = tuned_model(tmp_path / "gemms.json", *entries[:2])
    w, others = np.eye(64, dtype="f2"), (np.zeros((8, 96), "f4"), np.zeros(1000, "f4"))
    variants = {}
    for rows in (16, 69, 70, 80, 81):
        x = np.random.default_rng(rows).standard_normal((rows, 64)).astype("f2")
        run = model.run("main", x, w, *others)
        np.testing.assert_array_equal(run[1], x)
        (variants[rows],) = {name for name, _ in run.launches if "matmul" in name}
    assert variants[16].endswith("_v0")
    assert variants[70] == variants[80] == variants[16].replace("_v0", "_v1")
    assert not {variants[69], variants[81]} & {variants[16], variants[80]}


def test_entries_that_do_not_apply_are_skipped_with_a_warning(plan, tmp_path):
    gemm, softmax, add = (task_of(plan, k) for k in ("hopper_gemm", "reduction", "elementwise"))
    entries = (
        entry(gemm, gemm.picks[1], target="a100"),
        entry(gemm, gemm.picks[1], revision=0),
        entry(softmax, Pick("reduction", {"threads": 7})),
        entry(add, Pick("retired_kernel")),
    )
    with pytest.warns(TuningWarning) as caught:
        model = tuned_model(tmp_path / "tuning.json", *entries)
    messages = " ".join(str(warning.message) for warning in caught)
    assert len(caught) == 4
    assert "entries for a100 (1): the target is h100" in messages
    assert "another revision of hopper_gemm" in messages
    assert "reduction has no such schedule" in messages
    assert "retired_kernel is not a kernel of ours" in messages
    assert all(d.kernel != "iree" and d.chosen_by != "tuning file" for d in model.report.dispatches)


def test_a_reorder_gets_offsets_that_fit_together():
    source = programs.indices("main", I64, I32, I32, broadcast=False)
    flags = ["--iree-rocm-target=gfx942"]
    shapes = ["25xi32", "120xi64", "25xi32", "4xi32", "6"]
    (tunable,) = plan_tuning(
        source, [*flags, *(f"--ridge-shape={s}" for s in shapes)], None
    ).tunables
    assert {pick.kernel for pick in tunable.picks} == {"reorder"}
    arguments = [make_argument(NumpyTensors(0), argument) for argument in tunable.arguments]
    offsets, data, _, batch = arguments[-4:]
    assert offsets.tolist() == list(range(0, 121, 5))
    assert batch.tolist() == [0, 2, 4, 6]
    (found,) = Interpreted(tunable.extract.program("f"), "gfx942").run("f", *arguments)
    np.testing.assert_array_equal(found, data.reshape(3, 4, 10).swapaxes(0, 1).ravel())

    with pytest.warns(TuningWarning, match="do not make a batch of ads; give --ridge-shape"):
        assert not plan_tuning(source, flags, None).tunables


def test_a_target_without_kernels_has_nothing_to_tune():
    with pytest.raises(RidgelineError, match="there is nothing to tune"):
        plan_tuning(MODEL, [], top_k=1)
