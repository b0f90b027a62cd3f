"""A few of PyTorch's own samples. `make test-ops` runs them all."""

import pytest

pytest.importorskip("expecttest", reason="PyTorch's samples import it")

from support import opinfo


def test_samples_agree_with_eager(device):
    ops = "addmm", "cumsum", "div", "gather", "layer_norm", "pad", "softmax", "topk"
    batch = opinfo.sample(opinfo.cases(ops, device), count=16, seed=0)
    verdicts, in_eager = opinfo.check(batch, device)
    # What runs in eager agrees anyway, so only the samples in f64 and of rank 0 may.
    assert [why for why in in_eager if not why.endswith(("float64", "that has none"))] == []
    assert dict(zip(batch, verdicts, strict=True)) == dict.fromkeys(batch)


def test_a_wrong_result_is_noticed(monkeypatch):
    monkeypatch.setattr(opinfo, "_compiled", lambda calls: ([x[1][0] * 1.03 for x in calls], set()))
    verdicts, _ = opinfo.check(opinfo.cases(["clone"], "cpu"), "cpu")
    assert len(verdicts) == 4 and all(verdicts)
