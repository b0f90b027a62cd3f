"""The comparison behind `make same-code` sees a change of code, and no change of name or place."""

import pytest

import ridgeline
from support.amd.llvm import llvm_folder
from support.same_code import kernels_of, unmatched


def kernels(target, **ops):
    source = "".join(
        f"""func.func @{name}(%x: tensor<999xf32>, %y: tensor<999xf32>) -> tensor<999xf32> {{
          %z = arith.{op} %x, %y : tensor<999xf32>
          return %z : tensor<999xf32>
        }}"""
        for name, op in ops.items()
    )
    return kernels_of(ridgeline.compile(source, target=target).vmfb)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["h100", "gfx942"])
def test_only_the_kernel_that_changed_is_unmatched(target):
    if target == "gfx942" and llvm_folder() is None:
        pytest.skip("needs llvm-objdump")
    before = kernels(target, plus="addf", times="mulf")
    after = kernels(target, minus="subf", renamed="addf")
    (gone,), (new,) = unmatched(before, after), unmatched(after, before)
    assert gone.name.startswith("times") and new.name.startswith("minus")
