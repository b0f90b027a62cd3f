"""Seeded random dispatches, run in the interpreter under both vendors' schedules."""

import math
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import pytest

from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dtypes import BF16, F16, F32, I1, I8, I16, I32, I64, DType
from ridgeline.kernels.families.elementwise.family import ELEMENTWISE
from ridgeline.kernels.families.family import Variant
from ridgeline.measure.operators.programs import Function, Value
from support.forcing import force_variants
from support.interpreting import Interpreted

PROGRAMS = 10
TYPES = [I1, I8, I8, I16, I32, I64, F16, F16, BF16, F32, F32]
EXTENTS = [1, 2, 3, 7, 8, 13, 16, 17, 31, 64, 65, 100, 128, 131, 520, 1031, 2064]
MOST_POINTS = 12_000


@dataclass(frozen=True)
class Window:
    """A tensor over some loops, inside a buffer with a margin before and after each dimension."""

    letters: str
    element: DType
    margins: tuple[tuple[int, int], ...]

    @staticmethod
    def draw(random, letters):
        choices = [(0, 0), (0, 0), (3, 0), (0, 5), (8, 8), (1, 2)]
        is_slice = random.random() < 0.4
        margins = tuple(random.choice(choices) if is_slice else (0, 0) for _ in letters)
        return Window(letters, random.choice(TYPES), margins)

    @property
    def is_slice(self):
        return any(map(any, self.margins))

    def random_buffer(self, sizes, generator):
        shape = [sizes[d] + sum(m) for d, m in zip(self.letters, self.margins, strict=True)]
        return generator.integers(0, 2 if self.element == I1 else 100, shape).astype(
            to_numpy(self.element)
        )

    def inside(self, buffer):
        pairs = zip(self.margins, buffer.shape, strict=True)
        return buffer[(*(slice(before, n - after) for (before, after), n in pairs), ...)]


@dataclass(frozen=True)
class Mixing:
    """A weighted sum of every input and loop index, modulo 127, which all types hold exactly.

    The first input spans every loop. A result that is a slice updates a buffer in place.
    """

    sizes: dict
    dynamic: str
    inputs: tuple[Window, ...]
    results: tuple[Window, ...]
    weighs_indices: bool

    @staticmethod
    def draw(random):
        letters = "abcd"[: random.choice([1, 2, 2, 2, 3, 3, 4])]

        def order(count):
            chosen = random.sample(letters, count)
            return "".join(chosen if random.random() < 0.4 else sorted(chosen))

        counts = [random.randint(0, len(letters)) for _ in range(random.randint(0, 2))]
        inputs = [Window.draw(random, order(count)) for count in (len(letters), *counts)]
        orders = [letters, *[order(len(letters))] * (random.random() < 0.3)]
        results = [Window.draw(random, each) for each in orders]
        dynamic = random.choice(["", "", letters[0], letters[-1], letters])
        sizes = random_sizes(random, letters, {})
        return Mixing(sizes, dynamic, tuple(inputs), tuple(results), random.random() < 0.4)

    def resized(self, random):
        fixed = {d: n for d, n in self.sizes.items() if d not in self.dynamic}
        return replace(self, sizes=random_sizes(random, "".join(self.sizes), fixed))

    def program(self, name):
        windows = [*self.inputs, *(result for result in self.results if result.is_slice)]
        sizes, padded = dict(self.sizes), []
        for window in windows:
            names = [chr(ord("A") + len(sizes) + axis) for axis in range(len(window.letters))]
            for new, d, margin in zip(names, window.letters, window.margins, strict=True):
                sizes[new] = None if d in self.dynamic else self.sizes[d] + sum(margin)
            padded.append("".join(names))
        code = Function(sizes, self.dynamic)
        buffers = [code.argument(p, w.element) for p, w in zip(padded, windows, strict=True)]
        extents = {d: str(n) for d, n in self.sizes.items()}
        for d, outer, margin in zip(windows[0].letters, padded[0], windows[0].margins, strict=True):
            if d in self.dynamic:
                margins = code.emit(f"arith.constant {sum(margin)} : index")
                extents[d] = code.emit(f"arith.subi {code.size(outer)}, {margins} : index")

        def tensor(window, op):
            shape = "".join("?x" if d in self.dynamic else f"{extents[d]}x" for d in window.letters)
            type_ = f"tensor<{shape}{window.element}>"
            return Value(code.emit(op + type_), window.letters, window.element, type_)

        def place(window):
            starts = [before for before, _ in window.margins]
            return f"{starts} [{', '.join(extents[d] for d in window.letters)}] {[1] * len(starts)}"

        def empty(window):
            unknown = (extents[d] for d in window.letters if d in self.dynamic)
            return tensor(window, f"tensor.empty({', '.join(unknown)}) : ")

        operands = [
            tensor(w, f"tensor.extract_slice {b.name}{place(w)} : {b.type} to ")
            for w, b in zip(self.inputs, buffers, strict=False)
        ]
        inits = {f"%result{i}": empty(window) for i, window in enumerate(self.results)}
        results = code.generic_results(operands, inits, self._body())
        targets = iter(buffers[len(self.inputs) :])
        for i, (window, value) in enumerate(zip(self.results, results, strict=True)):
            if window.is_slice:
                into = next(targets)
                op = f"tensor.insert_slice {value.name} into {into.name}{place(window)}"
                results[i] = code.update(into, f"{op} : {value.type} into {into.type}")
        return code.finish(name, *results)

    def _body(self):
        terms = [_convert(f"%in{i}", window.element, I32) for i, window in enumerate(self.inputs)]
        lines = ["%sum0 = arith.constant 1 : i32", "%modulus = arith.constant 127 : i32"]
        for loop in range(len(self.sizes) * self.weighs_indices):
            lines.append(f"%index{loop} = linalg.index {loop} : index")
            terms.append(f"arith.index_cast %index{loop} : index to i32")
        for i, term in enumerate(terms):
            lines += [
                f"%term{i} = {term}",
                f"%weight{i} = arith.constant {2 * i + 3} : i32",
                f"%part{i} = arith.muli %term{i}, %weight{i} : i32",
                f"%sum{i + 1} = arith.addi %sum{i}, %part{i} : i32",
            ]
        lines.append(f"%mixed = arith.remui %sum{len(terms)}, %modulus : i32")
        results = enumerate(self.results)
        return lines + [f"%result{i} = {_convert('%mixed', I32, w.element)}" for i, w in results]

    def check(self, function, generator):
        letters, shape = "".join(self.sizes), tuple(self.sizes.values())
        inputs = [window.random_buffer(self.sizes, generator) for window in self.inputs]
        results = [window.random_buffer(self.sizes, generator) for window in self.results]
        updated = [r.copy() for r, w in zip(results, self.results, strict=True) if w.is_slice]
        found = function(*inputs, *updated)

        indices = dict(zip(letters, np.indices(shape), strict=True))
        terms = [
            window.inside(buffer).astype(int)[tuple(indices[d] for d in window.letters)]
            for window, buffer in zip(self.inputs, inputs, strict=True)
        ]
        terms += list(indices.values()) * self.weighs_indices
        mixed = (1 + sum((2 * i + 3) * term for i, term in enumerate(terms))) % 127
        for window, expected, result in zip(self.results, results, found, strict=True):
            values = mixed % 2 if window.element == I1 else mixed
            window.inside(expected)[...] = np.einsum(f"{letters}->{window.letters}", values)
            assert np.array_equal(result, expected), self


def _convert(value, source, to):
    if source.is_float or to.is_float:
        op = "fptosi" if source.is_float else "sitofp"
    else:
        op = "bitcast" if source == to else "extui" if source.bits < to.bits else "trunci"
    return f"arith.{op} {value} : {source} to {to}"


def random_sizes(random, letters, fixed):
    while True:
        sizes = {letter: random.choice(EXTENTS) for letter in letters} | fixed
        if math.prod(sizes.values()) <= MOST_POINTS:
            return sizes


@pytest.fixture(params=["chosen", "any"])
def schedules(request, monkeypatch):
    """The default choice, or a random one of those that the tuner may pick."""
    if request.param == "any":
        random = Random(0)

        def choose(problem, request):
            return [Variant(random.choice(ELEMENTWISE.schedules(problem, request.target)))]

        force_variants(monkeypatch, ELEMENTWISE, choose)
    return request.param


@pytest.mark.parametrize("target", ["h100", pytest.param("gfx942", marks=pytest.mark.sweep)])
def test_random_dispatches(target, schedules):
    random, generator = Random(f"{target} {schedules}"), np.random.default_rng(0)
    mixings = {f"f{number}": Mixing.draw(random) for number in range(PROGRAMS)}
    program = Interpreted("".join(m.program(name) for name, m in mixings.items()), target)
    for name, mixing in mixings.items():
        cases = [mixing]
        if mixing.dynamic:
            empty = replace(mixing, sizes={**mixing.sizes, random.choice(mixing.dynamic): 0})
            cases += [empty, *(mixing.resized(random) for _ in range(2))]
        for case in cases:
            case.check(lambda *inputs, name=name: program.run(name, *inputs), generator)
