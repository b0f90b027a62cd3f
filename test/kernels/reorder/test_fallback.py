import pytest

import ridgeline
from ridgeline.ir.dtypes import I32
from ridgeline.kernels.families.reorder import generator
from ridgeline.ops import programs


@pytest.mark.sweep
def test_a_reorder_whose_kernel_fails_is_expanded_and_the_other_ops_keep_theirs(monkeypatch):
    def fail(*_):
        raise ValueError("out of registers")

    monkeypatch.setattr(generator, "_reorder", fail)
    source = programs.lengths("a", I32, I32, broadcast=False, padded=False)
    source += programs.cumsum("b", I32)
    with pytest.warns(ridgeline.KernelFallbackWarning, match="a_reorder_batched.*out of registers"):
        compiled = ridgeline.compile(source, target="h100")
    assert [site.kernel for site in compiled.report.dispatches] == ["iree", "cumsum"]
