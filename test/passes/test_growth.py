"""The passes' work, counted in Python calls, grows no faster than the program."""

import cProfile
from functools import partial

import pytest

from ridgeline.driver.api import read_at_flow
from ridgeline.passes import lower_kernels
from ridgeline.passes.analysis import read_sites
from ridgeline.passes.analysis.handles import descendants
from ridgeline.passes.pipeline import run_pipeline

SQUARE = "tensor<64x64xf16>"


def layers(count, shares_weight=False):
    """Each is a product, and a softmax that is offered the product before it."""
    weights = [f"%w{0 if shares_weight else n}" for n in range(count)]
    body = (
        f"""
        %y{n} = linalg.matmul ins(%x{n}, {w} : {SQUARE}, {SQUARE}) outs(%zeros : {SQUARE})
          -> {SQUARE}
        %x{n + 1} = linalg.softmax dimension(1) ins(%y{n} : {SQUARE}) outs(%empty : {SQUARE})
          -> {SQUARE}"""
        for n, w in enumerate(weights)
    )
    arguments = ", ".join(f"{name}: {SQUARE}" for name in dict.fromkeys(["%x0", *weights]))
    return f"""
      func.func @main({arguments}) -> {SQUARE} {{
        %empty = tensor.empty() : {SQUARE}
        %zero = arith.constant 0.0 : f16
        %zeros = linalg.fill ins(%zero : f16) outs(%empty : {SQUARE}) -> {SQUARE}
        {"".join(body)}
        return %x{count} : {SQUARE}
      }}"""


def concatenation(count):
    names, rows = [f"%x{n}" for n in range(count)], "tensor<?x16xf32>"
    return f"""
      func.func @main({", ".join(f"{name}: {rows}" for name in names)}) -> {rows} {{
        %all = tensor.concat dim(0) {", ".join(names)} : ({", ".join([rows] * count)}) -> {rows}
        %y = arith.negf %all : {rows}
        return %y : {rows}
      }}"""


def calls_of(function, *arguments):
    with cProfile.Profile() as profile:
        function(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


def calls_and_kernels(source):
    kernels = []
    with read_at_flow(source, target="h100", flags=[]) as (module, options):
        stubs = {lower_kernels.NAME: partial(lower_kernels.run, units=kernels)}
        return calls_of(run_pipeline, module, options, stubs), len(kernels)


@pytest.mark.parametrize("shares_weight", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_ten_times_the_layers_take_ten_times_the_work_and_no_more_kernels(shares_weight):
    # The first run fills what is remembered, and the second does the work that all have in common.
    runs = [calls_and_kernels(layers(count, shares_weight)) for count in (4, 4, 4 + 10, 4 + 100)]
    (_, common, some, tenfold), kernels = zip(*runs, strict=True)
    assert 0 < tenfold - common <= 10.2 * (some - common)
    assert len(set(kernels)) == 1


def test_the_offsets_of_a_concatenation_take_the_same_work_for_each_op():
    def calls_per_op(count):
        with read_at_flow(concatenation(count), target="h100", flags=[]) as (module, _):
            return calls_of(read_sites, module) / len(descendants(module))

    assert calls_per_op(60) <= 1.5 * calls_per_op(20)
