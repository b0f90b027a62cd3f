"""Host arithmetic reads as formulas that are exact, with bounds that hold."""

import operator

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ridgeline.ir.sizes import UNBOUNDED, Symbol, size
from ridgeline.ir.valuation import Valuation
from ridgeline.passes.analysis import read_sites
from ridgeline.passes.analysis.handles import descendants
from ridgeline.passes.analysis.host_sizes import HostSizes
from support.reading import parsed

DIMS = """
%rows = hal.buffer_view.dim<%view : !hal.buffer_view>[0] : index
%columns = hal.buffer_view.dim<%view : !hal.buffer_view>[1] : index
"""
ROWS, COLUMNS = Symbol("input0.dim0"), Symbol("input0.dim1")


def formulas(body, *names):
    """The formulas of the `index` values called `names`."""
    operands, types = ", ".join(names), ", ".join(["index"] * len(names))
    source = f"""util.func public @main(%view: !hal.buffer_view, %n: index, %flag: i1)
      -> ({types}) {{
      {DIMS} {body}
      util.return {operands} : {types}
    }}"""
    with parsed(source) as module:
        function, *ops = descendants(module)
        host = HostSizes(function, ops)
        return [host.read(value).formula for value in ops[-1].operands]


def test_an_assumption_covers_every_name_for_the_dimension():
    body = """
      %again = hal.buffer_view.dim<%view : !hal.buffer_view>[0] : index
      %wide = arith.index_castui %again : index to i64
      %bounded = util.assume.int %wide<umin = 10, umax = 100, udiv = 8> : i64
      %back = arith.index_cast %bounded : i64 to index"""
    expected = size(Symbol("input0.dim0", 16, 96, 8))
    assert formulas(body, "%rows", "%again", "%back") == [expected] * 3


def test_an_assumption_in_a_branch_says_nothing_outside_it():
    body = "scf.if %flag { %small = util.assume.int %rows<umax = 8> : index }"
    assert formulas(body, "%rows") == [size(ROWS)]


def test_alternative_assumptions_are_a_union():
    body = (
        "%a = util.assume.int %rows[<umin=8, umax=8, udiv=8>, <umin=12, umax=36, udiv=12>] : index"
    )
    assert formulas(body, "%a") == [size(Symbol("input0.dim0", 8, 36, 4))]


def test_an_assumption_on_a_product_keeps_its_formula():
    body = """
      %product = arith.muli %rows, %columns : index
      %tokens = util.assume.int %product<umax = 4096> : index"""
    product, tokens = formulas(body, "%product", "%tokens")
    (symbol,) = tokens.symbols
    assert product == tokens
    assert (symbol.high, symbol.formula) == (4096, size(ROWS) * COLUMNS)


def test_an_unsigned_minimum_does_not_make_a_number_positive():
    (number,) = formulas("%a = util.assume.int %n<umin = 1> : index", "%a")
    assert number.bounds == (-UNBOUNDED - 1, UNBOUNDED)


@pytest.mark.parametrize(("limit", "is_followed"), [(2**31 - 1, True), (2**31, False)])
def test_a_narrow_integer_is_followed_only_if_it_cannot_wrap(limit, is_followed):
    body = f"""
      %a = util.assume.int %rows<umax = {limit}> : index
      %narrow = arith.index_cast %a : index to i32
      %back = arith.index_cast %narrow : i32 to index"""
    rows, back = formulas(body, "%rows", "%back")
    assert (rows == back) == is_followed


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            """%h0 = arith.divui %rows, %c2 : index
            %n1 = arith.subi %rows, %h0 : index
            %h1 = arith.divui %n1, %c2 : index
            %r = arith.subi %n1, %h1 : index""",
            25,
        ),
        ("%less = arith.subi %rows, %c2 : index\n%r = arith.shrui %less, %c2 : index", 24),
        (
            """%narrow = arith.index_cast %rows : index to i32
            %minus = arith.constant -30 : i32
            %less = arith.addi %narrow, %minus : i32
            %r = arith.index_castui %less : i32 to index""",
            70,
        ),
    ],
    ids=["halved twice", "unsigned difference", "narrow"],
)
def test_arithmetic_that_may_wrap_is_estimated_as_if_it_did_not(body, expected):
    (formula,) = formulas(f"%c2 = arith.constant 2 : index\n{body}", "%r")
    assert formula.evaluate(Valuation(1024, {ROWS.name: 100})) == expected


def test_long_chains_and_growing_formulas_are_read():
    body = "%v0 = arith.addi %rows, %columns : index\n" + "\n".join(
        f"%v{i + 1} = arith.{'maxsi' if i % 2 else 'addi'} %v{i}, %columns : index"
        for i in range(3000)
    )
    assert formulas(body, "%v3000") == [size(COLUMNS) * 1501 + ROWS]
    squares = "%s0 = arith.addi %rows, %columns : index\n" + "\n".join(
        f"%s{i + 1} = arith.muli %s{i}, %s{i} : index" for i in range(30)
    )
    assert len(formulas(squares, "%s30")[0].terms) < 200


def test_a_long_sum_is_read_whole_and_in_part():
    body = "%v0 = arith.addi %rows, %rows : index\n" + "\n".join(
        f"%v{i + 1} = arith.addi %v{i}, %columns : index" for i in range(3000)
    )
    expected = [size(ROWS) * 2 + size(COLUMNS) * count for count in (3000, 7)]
    assert formulas(body, "%v3000", "%v7") == expected


def test_an_unknown_number_is_a_size_only_where_it_sizes_a_tensor():
    source = """
    flow.executable private @e { flow.executable.export public @f }
    util.func public @main(%x: tensor<?xf32>, %n: index) {
      %0 = flow.dispatch @e::@f(%x) : (tensor<?xf32>{%n}) -> tensor<4xf32>
      util.return
    }"""
    with parsed(source) as module:
        (site,) = read_sites(module)
        assert site.dispatch.symbols == (Symbol("input1"),)
        assert site.symbols[Symbol("input1")].arg_number == 1


def _unsigned(function):
    return lambda a, b: (function(a % 2**64, b % 2**64) + 2**63) % 2**64 - 2**63


def _truncating(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _binary(name):
    return f"arith.{name} {{a}}, {{b}} : index"


def _affine(expression, op="apply"):
    return f"affine.{op} affine_map<()[a, b] -> ({expression})>()[{{a}}, {{b}}]"


def _select(predicate):
    return f"arith.cmpi {predicate}, {{a}}, {{b}} : index"


SEMANTICS = {
    _binary("addi"): operator.add,
    _binary("subi"): operator.sub,
    _binary("muli"): operator.mul,
    _binary("minsi"): min,
    _binary("maxsi"): max,
    _binary("minui"): _unsigned(min),
    _binary("maxui"): _unsigned(max),
    _binary("divui"): _unsigned(operator.floordiv),
    _binary("remui"): _unsigned(operator.mod),
    _binary("divsi"): _truncating,
    _binary("remsi"): lambda a, b: a - _truncating(a, b) * b,
    _binary("floordivsi"): operator.floordiv,
    _binary("ceildivsi"): lambda a, b: -(-a // b),
    _affine("(a - b) floordiv 3"): lambda a, b: (a - b) // 3,
    _affine("(a - b) ceildiv 4"): lambda a, b: -((b - a) // 4),
    _affine("(a - b) mod 5"): lambda a, b: (a - b) % 5,
    _affine("a, b - 2", "min"): lambda a, b: min(a, b - 2),
    _select("slt"): lambda a, b: a if a < b else b,
    _select("sge"): lambda a, b: a if a >= b else b,
    _select("ugt"): _unsigned(max),
    _select("ne"): lambda a, b: a if a != b else b,
}


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    st.integers(0, 40),
    st.integers(1, 10).map(lambda n: 4 * n),
    st.integers(-6, 12),
    st.lists(
        st.tuples(st.sampled_from(list(SEMANTICS)), st.integers(0, 9), st.integers(0, 9)),
        min_size=1,
        max_size=5,
    ),
)
def test_formulas_agree_with_the_arithmetic(rows, columns, constant, steps):
    lines = [
        "%v0 = util.assume.int %rows<umax = 40> : index",
        "%v1 = util.assume.int %columns<umin = 4, umax = 40, udiv = 4> : index",
        f"%v2 = arith.constant {constant} : index",
    ]
    values = [rows, columns, constant]
    for template, *picks in steps:
        a, b = (pick % len(values) for pick in picks)
        assume(values[b] != 0)
        text, name = template.format(a=f"%v{a}", b=f"%v{b}"), f"%v{len(values)}"
        if "cmpi" in text:
            lines.append(f"{name}_if = {text}")
            text = f"arith.select {name}_if, %v{a}, %v{b} : index"
        lines.append(f"{name} = {text}")
        values.append(SEMANTICS[template](values[a], values[b]))
        assume(abs(values[-1]) < 2**62)

    known = {"input0.dim0": rows, "input0.dim1": columns}
    read = formulas("\n".join(lines), *(f"%v{i}" for i in range(len(values))))
    for formula, value in zip(read, values, strict=True):
        if len(formula.symbols) == 1 and formula == size(symbol := min(formula.symbols, key=str)):
            if symbol.exact_formula is not None:
                assert symbol.exact_formula.evaluate(lambda s: known[s.name]) == value
            known.setdefault(symbol.name, value)
        assert formula.evaluate(lambda s: known[s.name]) == value
        assert formula.low <= value <= formula.high
        assert value == 0 or value % formula.divisor == 0
