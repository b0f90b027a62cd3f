"""Scans in the interpreter, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ridgeline.kernels.families.scan.schedule import ScanSchedule
from ridgeline.measure.operators.ordering import Scan
from support.interpreting import Interpreted, InterpretedProblems
from support.ordering import PinnedProblems, reasons, roles


def test_short_rows_long_rows_and_columns():
    problems = {
        "short": Scan(m=150, n=33, precision="bf16"),
        "medium": Scan(m=2, n=9001, precision="i64"),
        "long": Scan(m=1, n=17001, precision="i64"),
        "columns": Scan(m=3000, n=12, over="m"),
    }
    program = InterpretedProblems(problems, "h100", flags=["--ridge-ranker=off"])
    assert len(program.assert_right("short")) == 1
    assert [launch.grid[0] for launch in program.assert_right("medium")] == [2 * 8]
    assert roles(program.assert_right("long")) == ["clear", "tiles"]
    assert roles(program.assert_right("columns"))[:2] == ["totals", "carries"]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "precision"), [("h100", "f16"), ("h100", "i64"), ("gfx942", "f32")]
)
def test_every_size_of_a_dynamic_program(target, precision):
    problems = {over: Scan(over=over, precision=precision, dynamic="all") for over in "mn"}
    program = InterpretedProblems(problems, target)
    for rows, length in [(0, 9), (3, 0), (9, 1), (900, 3), (70, 17), (3, 4097), (2, 13001)]:
        program.assert_right("n", m=rows, n=length)
        program.assert_right("m", m=length, n=rows)
    assert roles(program.assert_right("n", m=2, n=66001)) == ["clear", "tiles"]


@pytest.mark.sweep
@pytest.mark.parametrize("settings", [{"cluster": 2}, {"looks_back": True}, {}])
def test_long_stretches_in_several_steps(settings):
    """A stretch has two words of flags, and rows start in both."""
    schedule = ScanSchedule(64, vector_width=8, unroll=8, **settings)
    cases = {"f": (Scan(precision="bf16", dynamic="all"), schedule)}
    program = PinnedProblems(cases, "h100")
    for rows, length in [(1, 3), (300, 37), (2, 20001)]:
        program.assert_right("f", m=rows, n=length)


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "wave", "tiles"), [("h100", 32, 1058), ("gfx942", 64, 130)])
def test_a_look_back_through_several_levels(target, wave, tiles):
    schedule = ScanSchedule(wave, vector_width=1, unroll=1, looks_back=True)
    cases = {
        "one": (Scan(m=1, n=tiles * wave, precision="i32"), schedule),
        "several": (Scan(m=3, n=tiles * wave // 3 + 1), schedule),
    }
    program = PinnedProblems(cases, target)
    for name in cases:
        assert program.assert_right(name)[-1].grid[0] >= tiles


def scan(name, shape, axis, body, options="", *, inclusive=True, result=0):
    """Of `%x`, from `%start`. The `body` makes `%c` of `%a` and `%b`."""
    rest = [n for each, n in enumerate(shape) if each != axis]
    types = [f"tensor<{''.join(f'{n}x' for n in extents)}i32>" for extents in (shape, rest)]
    return f"""
    func.func @{name}(%x: {types[0]}, %start: {types[1]}) -> {types[result]} {{
      %empty = tensor.empty() : {types[0]}
      %r:2 = iree_linalg_ext.scan {options} dimension({axis}) inclusive({str(inclusive).lower()})
          ins(%x : {types[0]}) outs(%empty, %start : {", ".join(types)}) {{
        ^bb0(%a: i32, %b: i32):
          {body} iree_linalg_ext.yield %c : i32
      }} -> {", ".join(types)}
      return %r#{result} : {types[result]}
    }}"""


# By name: a body, what is promised of it, and the same in NumPy.
BODIES = {
    "maximum": ("%c = arith.maxsi %b, %a : i32", "", np.maximum),
    "last_odd": (
        "%odd = arith.trunci %b : i32 to i1 %c = arith.select %odd, %b, %a : i32",
        "{ridge.associative}",
        lambda a, b: np.where(b % 2, b, a),
    ),
    "difference": ("%c = arith.subi %b, %a : i32", "", lambda a, b: b - a),
}


@pytest.mark.sweep
@pytest.mark.parametrize("inclusive", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis"), [((5, 3, 37), 2), ((2, 13001), 1), ((2, 2500, 4), 1), ((50, 70), 0)]
)
def test_any_body(shape, axis, inclusive):
    """One body does not commute, and one is not associative and so must run in order."""
    functions = (
        scan(name, shape, axis, body, promise, inclusive=inclusive)
        for name, (body, promise, _) in BODIES.items()
    )
    program = Interpreted("".join(functions), "h100")
    terms = np.random.default_rng(0).integers(-99, 99, shape, np.int32)
    start = terms.sum(axis, dtype=np.int32) % 50
    for name, (_, _, combine) in BODIES.items():
        steps = list(np.moveaxis(terms, axis, 0))
        first, *later = steps if inclusive else [start, *steps[:-1]]
        expected = [first]
        for step in later:
            expected.append(combine(expected[-1], step))
        assert_array_equal(program.run(name, terms, start)[0], np.stack(expected, axis))


def test_a_scan_whose_accumulator_is_used_is_declined():
    source = scan("last", (4, 9), 1, BODIES["maximum"][0], result=1)
    assert "uses its scan's accumulator" in reasons(source)["last"]
