"""Embedding bags against float64, at every skew, and with indices and offsets that are wrong."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ridgeline
from ridgeline.measure.operators.sparse import JaggedBag, JaggedPadding
from support.interpreting import Interpreted, InterpretedProblems

PROBLEMS = {
    "dynamic": JaggedBag(r=9, n=8, precision="f32", dynamic="rbk"),
    "any_width": JaggedBag(r=9, b=30, k=7, mode="max", skew="heavy", dynamic="n"),
    "wide": JaggedBag(r=50, b=9, k=20, n=520, mode="mean", precision="bf16", skew="giant"),
    "weighted": JaggedBag(r=50, b=300, k=3, n=20, mode="weighted"),
    "tables": JaggedBag(r=50, b=40, k=9, n=64, tables=5),
    "padded": JaggedPadding(b=20, k=3, n=24, skew="heavy"),
    "jagged": JaggedPadding(b=20, k=3, n=24, skew="heavy", to="jagged"),
}


@pytest.fixture(scope="module", params=["h100", "gfx942"])
def program(request):
    return InterpretedProblems(PROBLEMS, request.param)


def test_a_bag_that_spans_tiles():
    problem = JaggedBag(r=50, b=40, k=20, n=128, skew="giant")
    walk, join = InterpretedProblems({"main": problem}, "h100").assert_right("main")
    assert walk.grid[0] > 4
    assert join.name.endswith("_join")


@pytest.mark.sweep
@pytest.mark.parametrize("name", [name for name, bag in PROBLEMS.items() if bag.dynamic == "none"])
def test_each_form(program, name):
    program.assert_right(name)


@pytest.mark.sweep
@pytest.mark.parametrize("width", [1, 5, 33, 70])
def test_a_dynamic_width(program, width):
    program.assert_right("any_width", n=width)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("bags", "length", "skew"),
    [(1, 1, "none"), (3000, 1, "heavy"), (700, 9, "uniform"), (3, 24_000, "giant")],
)
def test_any_lengths(program, bags, length, skew):
    program.assert_right("dynamic", b=bags, k=length, skew=skew)


@pytest.mark.sweep
def test_tables_share_launches_as_far_as_their_buffers_allow(program):
    assert [entry.kernel for entry in program.entries("tables")] == ["bag", "bag"]


@pytest.fixture(params=["kernels", "cpu"])
def pool(request, program):
    if request.param == "kernels":
        return lambda *inputs: program.run("dynamic", *inputs)[0]
    return ridgeline.load(ridgeline.compile(PROBLEMS["dynamic"].program("main"))).main


@pytest.mark.sweep
def test_an_index_out_of_range_is_left_out(pool):
    table = np.arange(24, dtype=np.float32).reshape(3, 8)
    indices, offsets = np.array([0, 2, 3, -1, 1, 2**32, 2**62, 1]), np.array([1, 5, 7])
    assert_array_equal(pool(table, indices, offsets), [table[2] + table[1], 0 * table[0], table[1]])


@pytest.mark.sweep
def test_offsets_past_the_indices_give_empty_bags(pool):
    table, offsets = np.ones((3, 8), np.float32), np.array([-4, 2, 2**40, 2**41])
    assert pool(table, np.zeros(5, np.int64), offsets)[:, 0].tolist() == [2, 3, 0, 0]


# Unlike an exporter's program, it promises no size to be above 0.
UNBOUND = "\n".join(
    line
    for line in PROBLEMS["dynamic"].program("main").splitlines()
    if "symbolic_" not in line[:32]
)


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["cpu", "h100"])
def test_any_size_may_be_zero(target):
    module = ridgeline.load(ridgeline.compile(UNBOUND)) if target == "cpu" else None
    program = None if module else Interpreted(UNBOUND, target)
    for rows, lookups, bags in [(0, 4, 2), (3, 0, 2), (3, 4, 0)]:
        inputs = np.ones((rows, 8), np.float32), np.zeros(lookups, int), np.zeros(bags, int)
        pooled = module.main(*inputs) if module else program.run("main", *inputs)[0]
        assert_array_equal(pooled, np.zeros((bags, 8), np.float32), strict=True)
