"""Formulas are checked against plain integers, since kernels trust what they claim to know."""

import operator
import os
import pickle
import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from ridgeline.ir import sizes
from ridgeline.ir.sizes import Symbol, size

SYMBOLS = Symbol("a", 0, 40), Symbol("b", 4, 64, divisor=4), Symbol("c", 1)
OPERATIONS = [
    (operator.add, operator.add),
    (operator.mul, operator.mul),
    (operator.floordiv, lambda a, b: a // b if b else None),
    (operator.mod, lambda a, b: a % b if b else None),
    (sizes.Size.ceil_div, lambda a, b: -(-a // b) if b else None),
    (sizes.minimum, min),
    (sizes.maximum, max),
    (sizes.less, lambda a, b: int(a < b)),
]
TREES = st.recursive(
    st.sampled_from(SYMBOLS) | st.integers(0, 16),
    lambda trees: st.tuples(st.sampled_from(OPERATIONS), trees, trees),
    max_leaves=8,
)


def build(tree, values):
    """The formula and its value, which is None after a division by zero."""
    if not isinstance(tree, tuple):
        return size(tree), values.get(tree, tree)
    (on_sizes, on_integers), *operands = tree
    (left, a), (right, b) = (build(operand, values) for operand in operands)
    return on_sizes(left, right), None if None in (a, b) else on_integers(a, b)


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(TREES, st.integers(0, 40), st.integers(1, 16), st.integers(1, 1000))
def test_value_bounds_and_divisor_hold(tree, a, quarter, c):
    values = dict(zip(SYMBOLS, (a, 4 * quarter, c), strict=True))
    formula, value = build(tree, values)
    if value is None:
        return
    assert formula.evaluate(values.__getitem__) == value
    assert formula.substitute(values) == value
    assert formula.low <= value <= formula.high
    assert value % formula.divisor == 0 if formula.divisor else value == 0
    assert sizes.from_json(sizes.to_json(formula)) == formula


def test_equal_sizes_are_recognised():
    a, b, _ = map(size, SYMBOLS)
    assert a * 12 // 12 == a == sizes.maximum(a * b // b, a)
    assert (a + 1) * b - b == b * a
    assert b.round_up(4) == b != b.round_up(8)


def test_a_size_from_another_process_is_the_same_key():
    script = """
import pickle, sys
from ridgeline.ir.sizes import Symbol, size
pickle.dump({size(Symbol("n")) // 3: "found"}, sys.stdout.buffer)
"""
    environment = os.environ | {"PYTHONHASHSEED": "random"}
    sent = subprocess.check_output([sys.executable, "-c", script], env=environment)
    assert pickle.loads(sent)[size(Symbol("n")) // 3] == "found"


def test_no_size_equals_none():
    assert None not in [size(SYMBOLS[0]), size(3)]
