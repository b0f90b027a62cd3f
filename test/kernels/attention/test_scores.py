"""What is derived from a score's formula must leave its softmax as it was."""

import math
from random import Random

import numpy as np
import pytest

from ridgeline.ir.bodies import Apply, Literal
from ridgeline.ir.dispatch import Buffer
from ridgeline.ir.dtypes import F32, I1, INDEX
from ridgeline.ir.sizes import size
from ridgeline.kernels.expression.steps import Expression, Layout, Placeholder, Position, Read
from ridgeline.kernels.families.attention.problem import Band
from ridgeline.kernels.families.attention.scores import read_scores
from support.attention_problems import Space, softmax

SHAPE = GROUP, QUERIES, KEYS = 2, 6, 9
LOWEST = float(np.finfo(np.float32).min)
FLAGS, BIAS = Buffer(0, I1, (size(108),), "readonly"), Buffer(1, F32, (size(108),), "readonly")


def layout(offset, *strides):
    return Layout(size(offset), tuple(map(size, strides)))


class Formula:
    """Each method adds a step, and gives its position."""

    def __init__(self):
        self.steps = [Placeholder(F32, 0)]

    def add(self, step):
        self.steps.append(step)
        return len(self.steps) - 1

    def real(self, number):
        return self.add(Literal.of(F32, number))

    def op(self, name, *operands):
        return self.add(Apply(self.steps[operands[-1]].dtype, name, operands))

    def key_is(self, predicate, distance, per_query=1):
        """Compares the key with `per_query * query + distance`."""
        sides = [
            Position(INDEX, at) for at in (layout(0, 0, 0, 1), layout(distance, 0, per_query, 0))
        ]
        return self.add(Apply(I1, "arith.cmpi", tuple(map(self.add, sides)), predicate))

    def tensor(self, buffer, per_head=False):
        return self.add(Read(buffer.dtype, buffer, layout(0, 54 * per_head, KEYS, 1)))

    def unless(self, condition, kept, filler):
        return self.op("arith.select", condition, kept, self.real(filler))

    def read(self):
        return read_scores(
            Expression(tuple(self.steps), ()), len(self.steps) - 1, tuple(map(size, SHAPE))
        )


def random_formula(random):
    f = Formula()

    def condition(depth=2):
        if depth and random.random() < 0.4:
            name = random.choice(["arith.andi", "arith.andi", "arith.ori", "arith.xori"])
            return f.op(name, condition(depth - 1), condition(depth - 1))
        if random.random() < 0.25:
            return f.tensor(FLAGS, per_head=random.random() < 0.3)
        predicate = random.choice(["sle", "sle", "slt", "sge", "sgt", "eq", "ne"])
        return f.key_is(predicate, random.randint(-7, 10), random.choice([1, 1, 1, 0, 2]))

    def changed(value):
        filler = random.choice([-math.inf, -math.inf, LOWEST, -30.0, 0.0, 2.0])
        match random.randrange(6):
            case 0:
                name = random.choice(["arith.mulf", "arith.divf"])
                return f.op(name, value, f.real(random.choice([0.5, 4.0, 1024.0, -1.0])))
            case 1:
                return f.unless(condition(), value, filler)
            case 2:
                return f.op("arith.select", condition(), f.real(filler), value)
            case 3:
                return f.op("math.tanh", value)
        return f.op("arith.addf", *random.sample([value, bias()], 2))

    def bias():
        start = f.tensor(BIAS, random.random() < 0.3) if random.random() < 0.3 else f.real(0)
        return changed(start) if random.random() < 0.8 else start

    score = 0
    for _ in range(random.randint(1, 3)):
        score = changed(score)
    return f


def test_random_formulas_keep_their_softmax():
    random, numbers = Random(0), np.random.default_rng(0)
    contents = {
        FLAGS: numbers.random(108) < 0.7,
        BIAS: numbers.choice([0, 0, 0, 1.5, -math.inf, LOWEST], 108),
    }
    space, products = Space(SHAPE, None, contents.get), numbers.standard_normal(SHAPE)
    bands = 0
    for _ in range(400):
        formula = random_formula(random)
        defined = space.values(Expression(tuple(formula.steps), ()), products)[-1]
        if (defined < math.inf).all():
            scores = formula.read()
            bands += scores.band != Band()
            found = softmax(space.scores(scores, products))
            np.testing.assert_allclose(found, softmax(defined), atol=1e-5)
    assert bands > 10


def test_the_mask_keeps_only_what_the_band_does_not_say():
    f = Formula()
    window = f.op("arith.andi", f.key_is("sle", 3), f.key_is("sgt", -1))
    scaled = f.op("arith.mulf", f.real(0.25), 0)
    f.unless(f.op("arith.andi", window, f.tensor(FLAGS)), scaled, -math.inf)
    scores = f.read()
    assert (scores.band, scores.scale) == (Band(size(0), size(3)), 0.25)
    assert scores.expression.steps[scores.plain] == Placeholder(F32, 0)
    assert scores.mask.expression.layouts == [layout(0, 0, KEYS, 1)]


def test_a_window_may_reach_both_ways():
    f = Formula()
    distance = f.op("math.absi", f.add(Position(INDEX, layout(0, 0, 1, -1))))
    is_far = f.add(Apply(I1, "arith.cmpi", (distance, f.add(Literal(INDEX, 2))), "sgt"))
    f.op("arith.select", is_far, f.real(-math.inf), 0)
    scores = f.read()
    assert (scores.band, scores.mask) == (Band(size(-2), size(2)), None)


@pytest.mark.parametrize(("distance", "band"), [(0, Band(high=size(0))), (-1, Band())])
def test_faint_keys_are_outside_the_band_only_if_each_query_has_another(distance, band):
    f = Formula()
    f.op("arith.addf", 0, f.unless(f.key_is("sle", distance), f.real(0), LOWEST))
    assert f.read().band == band
