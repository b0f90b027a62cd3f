"""Each algorithm in the interpreter, against NumPy's stable sort, bit for bit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.ir.dtypes import I32, I64
from ridgeline.ir.sizes import size
from ridgeline.kernels.expression.steps import Expression, Layout, Read
from ridgeline.kernels.families.parts import InParts, NoSchedule, Part
from ridgeline.kernels.families.sort.family import SORT, sort_launches
from ridgeline.kernels.families.sort.problem import SortProblem
from ridgeline.kernels.families.sort.schedule import NETWORK, RADIX, SELECTION, SortSchedule
from ridgeline.kernels.families.variants import expected_us
from ridgeline.measure.operators.ordering import Sort, TopK
from ridgeline.measure.operators.programs import Function
from support.interpreter import Program
from support.interpreting import InterpretedProblems
from support.ordering import PinnedProblems, pinned_flow, roles

each_vendor = pytest.mark.parametrize("target", ["h100", "gfx942"])


def test_each_algorithm_orders_nans_zeros_and_ties():
    problems = {
        "network": Sort(m=3, n=200, keys="awkward", order="down"),
        "radix": Sort(m=1, n=8200, keys="awkward", precision="bf16"),
        "selection": TopK(m=1, n=5000, k=700, keys="awkward"),
    }
    program = InterpretedProblems(problems, "h100")
    assert len(program.assert_right("network")) == 1
    assert roles(program.assert_right("radix")) == ["clear", "count", "pass0", "pass1"]
    assert roles(program.assert_right("selection")) == ["select", "reselect", "order"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "precision"), [("h100", "f16"), ("h100", "i64"), ("gfx942", "f32")]
)
def test_every_size_of_a_dynamic_program(target, precision):
    options = {"precision": precision, "dynamic": "all"}
    problems = {"sort": Sort(**options, over="m"), "topk": TopK(**options, k=65)}
    program = InterpretedProblems(problems, target)
    for rows, length in [(0, 9), (3, 0), (5, 1), (70, 17), (2, 513), (1, 4097), (1, 8193)]:
        program.assert_right("sort", m=length, n=rows, keys="random")
        program.assert_right("topk", m=rows, n=length, keys="awkward")


@pytest.mark.sweep
@each_vendor
def test_the_schedules_of_large_problems(target):
    """Rising keys make a selection tighten its bound at every tile."""
    cases = {
        "thread_a_row": (Sort(m=300, n=7), SortSchedule(NETWORK, 128, 8)),
        "many_items": (Sort(m=3, n=2000, precision="f16"), SortSchedule(NETWORK, 128, 16)),
        "many_threads": (Sort(m=2, n=4500, precision="f16"), SortSchedule(RADIX, 512, 4)),
        "wide": (Sort(m=2, n=7000, dynamic="n"), SortSchedule(RADIX, 256, 4, index_bits=64)),
        "rising": (TopK(m=1, n=40000, keys="rising"), SortSchedule(SELECTION, 256, 4, 64)),
        "two_words": (
            TopK(m=1, n=20000, k=1000, precision="i64", keys="awkward"),
            SortSchedule(SELECTION, 256, 4, 1024),
        ),
    }
    program = PinnedProblems(cases, target)
    for name in cases:
        program.assert_right(name)


class Grouping(InParts):
    """Sorts a matrix of indices below the length of its second operand, as a scatter would."""

    name = "grouping"

    def match(self, dispatch, request):
        table, indices, keys, positions = dispatch.buffers
        read = Read(I64, indices, Layout(size(0), indices.whole().strides))
        limit, expression = table.shape[0], Expression((read,), ())
        problem = SortProblem.of_indices(indices.shape, expression, 0, limit, keys, positions)
        return [Part(sort_launches(problem, request.target), expected_us(SORT, problem, request))]


def grouping_program():
    """Any dispatch will do that has the buffers which `Grouping` takes."""
    code = Function({"m": 3, "n": 3000, "t": 0}, dynamic="t")
    indices, table = code.argument("mn", I64), code.argument("t", I32)
    body = [
        "%at = arith.index_cast %in0 : i64 to index",
        f"%found = tensor.extract {table.name}[%at] : {table.type}",
        "%narrow = arith.trunci %in0 : i64 to i32",
    ]
    results = {name: code.empty("mn", I32) for name in ("%found", "%narrow")}
    return code.finish("main", *code.generic_results([indices], results, body))


@pytest.mark.sweep
def test_indices_take_only_the_passes_that_their_limit_needs():
    pins = {"main": NoSchedule()}
    flow = pinned_flow(grouping_program(), "h100", "grouping", pins, (Grouping(),))
    for limit, passes in [(5, 2), (65535, 2), (65536, 3), (2**24, 4)]:
        indices = np.random.default_rng(0).integers(-2, limit + 3, (3, 3000))
        keys, positions = results = Program(flow).run("main", indices, np.empty(limit, np.int32))
        bounded = np.where(indices < 0, limit, indices.clip(max=limit)).ravel()
        assert_array_equal(positions.ravel(), bounded.argsort(stable=True))
        assert_array_equal(keys.ravel(), np.sort(bounded))
        assert len(results.launches) == 2 + passes
