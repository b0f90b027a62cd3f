"""Attention problems by their definition in NumPy, which judges the matcher without a kernel."""

import operator
from contextlib import contextmanager

import numpy as np

from ridgeline.driver.api import read_at_flow
from ridgeline.errors import Declined
from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.bodies import Apply, Literal, SizeValue
from ridgeline.ir.dtypes import F32
from ridgeline.kernels.expression.steps import Placeholder, Position, Read
from ridgeline.kernels.families.attention.matching import recognize
from ridgeline.passes import clone_masks
from ridgeline.passes.analysis import read_sites
from ridgeline.passes.analysis.aliasing import origin
from ridgeline.passes.fusion.attention import gather_attention

_OPS = {
    **{"add": operator.add, "sub": operator.sub, "mul": operator.mul, "div": operator.truediv},
    **{"and": operator.and_, "or": operator.or_, "xor": operator.xor},
    **{"eq": operator.eq, "ne": operator.ne, "lt": operator.lt, "le": operator.le},
    **{"gt": operator.gt, "ge": operator.ge, "select": np.where, "tanh": np.tanh},
}


@contextmanager
def attention_groups(program):
    """The program's sites, and its groups that are recognised."""

    def is_recognized(group):
        try:
            return recognize(group.dispatch) is not None
        except Declined:
            return False

    with read_at_flow(program, target="h100", flags=()) as (module, options):
        clone_masks.run(module, options)
        sites = read_sites(module)
        yield sites, gather_attention(sites, is_recognized)


def run_group(group, arguments):
    """The first result, flat, of a group that reads only its function's `arguments`."""
    problem = recognize(group.dispatch)
    assert not problem.preparation

    def contents(buffer):
        return np.ravel(arguments[origin(group.operands[buffer.id]).owner.operands[0].arg_number])

    def length(symbol):
        position, axis = symbol.name.removeprefix("input").split(".dim")
        return arguments[int(position)].shape[int(axis)]

    def over(*shape):
        return Space(
            [n if isinstance(n, int) else n.evaluate(length) for n in shape], length, contents
        )

    batch, heads = problem.batch, (*problem.batch, problem.group)
    q = over(*heads, problem.queries, problem.depth).read(problem.q)
    k = over(*batch, problem.keys, problem.depth).read(problem.k)
    v = over(*batch, problem.width, problem.keys).read(problem.v)
    products = np.einsum("...gqd,...kd->...gqk", q, k)
    weights = softmax(over(*heads, problem.queries, problem.keys).scores(problem.scores, products))
    weights[np.isnan(weights)] = np.nan if problem.empty_row_is_nan else 0
    results = over(*heads, problem.queries, problem.width)
    write = problem.epilogue.writes[0]
    output = np.full(write.buffer.elements.evaluate(length), np.nan)
    values = results.values(problem.epilogue, np.einsum("...gqk,...wk->...gqw", weights, v))
    output[results.position(write.layout)] = values[write.step]
    return output


@np.errstate(all="ignore")
def softmax(scores):
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


class Space:
    def __init__(self, shape, length, contents):
        self.points, self.length, self.contents = np.indices(shape), length, contents

    def position(self, layout):
        strides = [stride.evaluate(self.length) for stride in layout.strides]
        return np.tensordot(strides, self.points, 1) + layout.offset.evaluate(self.length)

    def read(self, source):
        elements = self.contents(source.buffer)[self.position(source.layout)]
        return elements.astype(np.float32) if source.buffer.dtype.is_float else elements

    @np.errstate(all="ignore")
    def values(self, expression, placeholder=None):
        values = []
        for step in expression.steps:
            match step:
                case Read():
                    value = self.read(step)
                case Position():
                    value = self.position(step.layout)
                case Placeholder():
                    value = placeholder
                case Literal():
                    value = step.number
                case SizeValue():
                    value = step.size.evaluate(self.length)
                case Apply(name=name, predicate=predicate):
                    word = predicate[-2:] if predicate else name.partition(".")[2]
                    is_cast = word.startswith(("ext", "trunc", "index_cast", "uitofp"))
                    function = np.asarray if is_cast else _OPS.get(word) or _OPS[word[:-1]]
                    value = function(*(values[operand] for operand in step.operands))
            carried = to_numpy(F32 if step.dtype.is_float else step.dtype)
            values.append(np.broadcast_to(np.asarray(value, carried), self.points.shape[1:]))
        return values

    def scores(self, scores, products):
        """It also checks each promise that a kernel relies on."""
        distance, band = self.points[-1] - self.points[-2], scores.band
        inside = np.ones(distance.shape, bool)
        if band.low is not None:
            inside &= distance >= band.low.evaluate(self.length)
        if band.high is not None:
            inside &= distance <= band.high.evaluate(self.length)
        values = self.values(scores.expression, products)
        masked, is_neutral = values[scores.masked], inside
        if mask := scores.mask:
            assert all(layout.strides[-3] == 0 for layout in mask.expression.layouts)
            flags = self.values(mask.expression)
            is_neutral = inside & flags[mask.is_neutral]
            assert (masked[inside & flags[mask.hides]] == -np.inf).all()
            assert (masked[inside & flags[mask.is_faint]] < -(2.0**119)).all()
        assert scores.scale > 0
        plain = scores.scale * values[scores.plain][is_neutral]
        np.testing.assert_allclose(masked[is_neutral], plain, rtol=1e-5, atol=1e-5)
        return np.where(inside, masked, -np.inf)
