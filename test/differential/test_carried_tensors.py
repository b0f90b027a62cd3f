"""Tensors of dynamic size in loops and branches, whose offsets IREE alone loses."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ridgeline

X = np.arange(1, 41, dtype=np.float32).reshape(5, 8)


@pytest.fixture(scope="module")
def module():
    source = Path(__file__).with_name("Inputs") / "carried_tensors.mlir"
    return ridgeline.load(ridgeline.compile(source, target="cpu"))


@pytest.mark.parametrize("turns", range(3))
def test_a_loop_starts_from_its_own_tensors(module, turns):
    a, b = 2 * X, X * X
    for _ in range(turns):
        a = b = a + b
    assert_array_equal(module.loop(X, turns), [a, b])


def test_a_branch_gives_its_own_tensors(module):
    assert_array_equal(module.branch(X, True), [X * X, -X])
    assert_array_equal(module.branch(X, False), [2 * X, 2 * X])


def test_a_loop_updates_nothing_that_is_still_needed(module):
    given, is_updated = module.to_device(X), X <= 3
    expected = np.where(is_updated, 7, X), np.where(is_updated, 7, 2 * X), 2 * X
    assert_array_equal([each.numpy() for each in module.updates(given, 3)], expected)
    assert_array_equal(given.numpy(), X)


def test_nor_does_an_update_of_what_a_branch_chose(module):
    assert_array_equal(module.chosen(X, True), [np.where(n == X, 7, 2 * X) for n in (1, 2)])
