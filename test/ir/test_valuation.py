import numpy as np
import pytest

from ridgeline.ir.sizes import Symbol, size
from ridgeline.ir.valuation import Valuation, input_sizes

A, B = Symbol("a"), Symbol("b")
TOKENS = Symbol("tokens", high=4096, formula=size(A) * B)


@pytest.mark.parametrize(
    ("symbol", "value", "certainty"),
    [
        (A, 1024, "assumed"),
        (Symbol("n", 1, 8192), 1024, "assumed"),
        (Symbol("n", 1, 8), 8, "bounded"),
        (Symbol("n", 2000), 2000, "bounded"),
        (Symbol("n", divisor=100), 1100, "assumed"),
        (Symbol("n", 0, 1050, 100), 1000, "assumed"),
        (TOKENS, 4096, "bounded"),
    ],
)
def test_an_unknown_size_moves_into_its_range(symbol, value, certainty):
    valuation = Valuation(1024)
    assert (valuation(symbol), valuation.certainty([symbol])) == (value, certainty)


def test_a_derived_size_follows_the_given_ones():
    valuation = Valuation(1024, {"a": 2, "b": 128})
    assert (valuation(TOKENS), valuation.certainty([TOKENS])) == (256, "given")


def test_a_call_gives_its_integers_and_the_shapes_of_its_tensors():
    inputs = np.empty((2, 3)), 0.5, 7, np.empty(())
    assert input_sizes(inputs) == {"input0.dim0": 2, "input0.dim1": 3, "input2": 7}
