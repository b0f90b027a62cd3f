"""The benchmark operators' check suite, in the interpreter."""

import numpy as np
import pytest

from ridgeline.bench.cases import check_suite
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.elementwise import BroadcastAdd, Cast, Dropout, Gelu, VectorAdd
from ridgeline.measure.operators.movement import Concat, Embedding, Slice, Transpose
from ridgeline.measure.tensors import NumpyTensors
from ridgeline.targets.gpus import target_named
from support.interpreting import Interpreted, InterpretedProblems

OPERATORS = [VectorAdd, BroadcastAdd, Cast, Gelu, Dropout, Transpose, Slice, Concat, Embedding]


@pytest.mark.parametrize("target", ["h100", pytest.param("gfx1100", marks=pytest.mark.sweep)])
def test_in_the_interpreter(target):
    cases = check_suite(OPERATORS, target_named(target), count=8, seed=len(target))
    problems = [case.problem for case in cases if case.problem.bytes < 200_000]
    assert {type(problem) for problem in problems} == set(OPERATORS)
    distinct = {problem.program("f"): problem for problem in problems}
    names = {text: f"f{number}" for number, text in enumerate(distinct)}
    program = Interpreted("".join(p.program(names[text]) for text, p in distinct.items()), target)
    for problem in problems:
        tensors = NumpyTensors(0)
        inputs = problem.inputs(tensors)
        results = program.run(names[problem.program("f")], *inputs)
        error = find_error(tensors, results, problem.reference(tensors, *inputs), ours=True)
        assert error is None, problem


@pytest.mark.parametrize("target", ["h100", pytest.param("gfx942", marks=pytest.mark.sweep)])
def test_bytes_that_are_misaligned_on_both_sides(target):
    problems = {"f": Transpose(m=131, n=259, precision="i8")}
    InterpretedProblems(problems, target).assert_right("f")


@pytest.mark.parametrize("target", ["h100", pytest.param("gfx942", marks=pytest.mark.sweep)])
@pytest.mark.parametrize(
    ("dynamic", "lengths"), [("none", [75]), ("none", [136]), ("all", [1, 8, 13, 75, 136])]
)
def test_looked_up_rows_are_whole_or_zero(target, dynamic, lengths):
    problem = Embedding(m=9, n=lengths[0], precision="f16", dynamic=dynamic)
    program = Interpreted(problem.program("f"), target)
    ids = np.array([8, 3, -1, 0, 8, 9, 5, 2**31 - 1, 8], np.int32)
    for length in lengths:
        table = np.arange(1, 9 * length + 1, dtype=np.float16).reshape(9, length)
        expected = np.where(((ids >= 0) & (ids < 9))[:, None], table[ids % 9], 0)
        assert np.array_equal(program.run("f", table, ids)[0], expected)
