"""A few of PyTorch's own samples. `make test-ops` runs them all."""

import pytest

pytest.importorskip("expecttest", reason="PyTorch's samples import it")

from support import opinfo


@pytest.mark.parametrize(
    ("ops", "extremes"),
    [
        (("addmm", "cumsum", "div", "gather", "layer_norm", "pad", "softmax", "topk"), False),
        pytest.param(("cumsum", "div", "lt", "maximum", "pow"), True, marks=pytest.mark.sweep),
    ],
)
def test_samples_agree_with_eager(device, ops, extremes):
    batch = opinfo.sample(opinfo.cases(ops, device, extremes), count=16, seed=0)
    verdicts, in_eager = opinfo.check(batch, device)
    # What runs in eager agrees anyway, so only the samples in f64 and of rank 0 may.
    assert [why for why in in_eager if not why.endswith(("float64", "that has none"))] == []
    assert dict(zip(batch, verdicts, strict=True)) == dict.fromkeys(batch)


def test_a_wrong_result_is_noticed(monkeypatch):
    monkeypatch.setattr(opinfo, "_compiled", lambda calls: ([x[1][0] * 1.03 for x in calls], set()))
    verdicts, _ = opinfo.check(opinfo.cases(["clone"], "cpu"), "cpu")
    assert len(verdicts) == 4 and all(verdicts)


def test_extremes_show_a_lost_nan_and_integers_that_pass_through_f32(monkeypatch):
    def lossy(calls):
        return [x.float().nan_to_num().to(x.dtype) for _, (x, *_), _ in calls], set()

    monkeypatch.setattr(opinfo, "_compiled", lossy)
    for extremes, expected in (False, set()), (True, {"torch.float32", "torch.int64"}):
        batch = opinfo.cases(["contiguous", "clone"], "cpu", extremes)
        verdicts, _ = opinfo.check(batch, "cpu")
        wrong = {str(case.dtype) for case, why in zip(batch, verdicts, strict=True) if why}
        assert wrong == expected
