"""Seeded random reductions, run in the interpreter under both vendors' schedules."""

import math
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import pytest

from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dtypes import dtype
from ridgeline.kernels.families.family import Variant
from ridgeline.kernels.families.reduction import rules
from ridgeline.kernels.families.reduction.family import REDUCTION
from ridgeline.kernels.families.reduction.schedule import FITTED, Geometry
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.normalizations import LayerNorm, RmsNorm, Softmax
from ridgeline.measure.operators.programs import Function
from ridgeline.measure.operators.reductions import Argmax, EmbeddingBag, Matvec, Sum
from ridgeline.measure.tensors import NumpyTensors
from support.forcing import force_variants
from support.interpreting import Interpreted

SEED = 0
FLOAT_COMBINERS = {
    "addf": np.add,
    "mulf": np.multiply,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
}
BITWISE_COMBINERS = {"andi": np.bitwise_and, "ori": np.bitwise_or, "xori": np.bitwise_xor}
INTEGER_COMBINERS = {
    **BITWISE_COMBINERS,
    **{"addi": np.add, "muli": np.multiply},
    **{"maxsi": np.maximum, "minsi": np.minimum, "maxui": np.maximum, "minui": np.minimum},
}
COMBINERS = FLOAT_COMBINERS | INTEGER_COMBINERS


@dataclass(frozen=True)
class Reducing:
    """Reduces `x` into a given start. Its inputs are such that every order gives the same bits."""

    combiner: str
    element: str
    sizes: dict
    kept: str
    dynamic: str

    @staticmethod
    def draw(random, combiner):
        elements = ["i8", "i16", "i32", "i64", *["i1"] * 3 * (combiner in BITWISE_COMBINERS)]
        if combiner in FLOAT_COMBINERS:
            elements = ["f16", "bf16", "f32", "f64"]
        letters = "abcd"[: random.choice([1, 2, 2, 3, 3, 4])]
        kept = "".join(random.sample(letters, random.randrange(len(letters))))
        dynamic = random.choice(["", "", letters[0], letters[-1]])
        sizes = random_sizes(random, letters)
        return Reducing(combiner, random.choice(elements), sizes, kept, dynamic)

    def program(self, name):
        code, element = Function(self.sizes, self.dynamic), dtype(self.element)
        x, start = code.argument("".join(self.sizes), element), code.argument(self.kept, element)
        body = [f"%next = arith.{self.combiner} %in0, %out : {element}"]
        return code.finish(name, code.generic([x], start, body))

    def inputs(self, generator):
        shapes = [list(self.sizes.values()), [self.sizes[letter] for letter in self.kept]]
        terms = math.prod(n for letter, n in self.sizes.items() if letter not in self.kept)
        return [self._values(generator, shape, max(terms, 1)) for shape in shapes]

    def expected(self, x, start):
        letters, operation = list(self.sizes), COMBINERS[self.combiner]
        order = [*self.kept, *(letter for letter in letters if letter not in self.kept)]
        rows = x.transpose([letters.index(letter) for letter in order])
        rows = rows.reshape(*start.shape, x.size // max(start.size, 1))
        rows = np.concatenate([start[..., None], rows], axis=-1)
        if self.combiner.endswith("ui"):
            rows = rows.view(f"u{rows.itemsize}")
        if self.combiner in FLOAT_COMBINERS:
            rows = rows.astype(np.float64)
        return np.asarray(operation.reduce(rows, axis=-1, dtype=rows.dtype)).astype(x.dtype)

    def _values(self, generator, shape, terms):
        """Rare values decide the result, so that one lost or repeated term shows."""
        is_rare = generator.random(shape) < 1 / terms
        anything = generator.integers(-(2**62), 2**62, shape)
        values = {
            "addf": generator.integers(-8, 9, shape),
            "mulf": np.where(is_rare, 2, generator.choice([-1, 1], shape)),
            "muli": anything | 1,
            "andi": np.where(is_rare, anything, -1),
            "ori": np.where(is_rare, anything, 0),
        }.get(self.combiner, anything)
        if self.element == "i1":
            values = values & 1
        elif self.combiner in FLOAT_COMBINERS and self.combiner[:3] in ("max", "min"):
            values = generator.standard_normal(shape)
        return np.asarray(values).astype(to_numpy(dtype(self.element)))


def random_sizes(random, letters):
    bits = 13 // len(letters)

    def extent():
        power = 2 ** random.randint(2, bits + 1)
        return random.choice([power, power, power + 1, random.randint(2, 2**bits)])

    return {letter: extent() for letter in letters}


def choose_at_random(monkeypatch, random):
    """Puts a random schedule before the chosen ones, for all the sizes at which it applies."""

    def choose(problem, request):
        variants = chosen(problem, request)
        threads = random.choice([64, 128, 256])
        drawn = replace(
            variants[0].schedule,
            threads=threads,
            threads_per_row=random.choice([FITTED, 1, 4, 32, threads // 2, threads]),
            vectors=random.choice([1, 2, 3]),
            min_values_per_thread=random.choice([4, 128]),
            max_values_per_thread=random.choice([8, 64]),
            cluster=1,
            staged=False,
            occupancy=0,
            shared_tiles=0,
            **random.choice([{"split": s, "in_registers": False} for s in (True, True, False)]),
        )
        drawn = replace(drawn, bundled=drawn.bundled and drawn.split)
        applies = Geometry(problem, drawn, request.target).applies
        return [
            Variant(drawn, applies),
            *(Variant(v.schedule, v.when * (1 - applies)) for v in variants),
        ]

    chosen = REDUCTION.rules
    force_variants(monkeypatch, REDUCTION, choose)


def interpret(problems, target):
    source = "\n".join(problem.program(f"f{number}") for number, problem in enumerate(problems))
    return Interpreted(source, target, "--iree-input-demote-f64-to-f32=false")


def check(program, number, problem):
    tensors = NumpyTensors(number)
    inputs = problem.inputs(tensors)
    results = program.run(f"f{number}", *inputs)
    error = find_error(tensors, results, problem.reference(tensors, *inputs), ours=True)
    assert error is None, f"{problem}: {error}"
    return results.launches


@pytest.mark.parametrize(
    ("target", "is_random"),
    [
        ("h100", False),
        pytest.param("gfx942", True, marks=pytest.mark.sweep),
        pytest.param("gfx942", False, marks=pytest.mark.sweep),
        pytest.param("gfx1100", True, marks=pytest.mark.sweep),
    ],
)
def test_every_combiner_over_random_axes(target, is_random, monkeypatch):
    random, generator = Random(f"{target} {is_random} {SEED}"), np.random.default_rng(SEED)
    if is_random:
        choose_at_random(monkeypatch, random)
    cases = [Reducing.draw(random, combiner) for combiner in COMBINERS]
    program = interpret(cases, target)
    for number, case in enumerate(cases):
        others = [0, 1, 16, random.randint(2, 70)] if case.dynamic else []
        for sizes in [{}, *({case.dynamic: extent} for extent in others)]:
            resized = replace(case, sizes=case.sizes | sizes)
            inputs = resized.inputs(generator)
            (result,) = program.run(f"f{number}", *inputs)
            assert np.array_equal(result, resized.expected(*inputs)), resized


@pytest.mark.sweep
@pytest.mark.parametrize("is_random", [False, True])
@pytest.mark.parametrize("target", ["h100", "gfx942"])
def test_operators_at_random_sizes(target, is_random, monkeypatch):
    random = Random(f"{target} {is_random} {SEED}")
    if is_random:
        choose_at_random(monkeypatch, random)

    def draw(operator, letters="mn", **options):
        precision = random.choice(["f32", "f16", "bf16"])
        return operator(precision=precision, **random_sizes(random, letters), **options)

    problems = [
        *(draw(operator, over=over) for operator in (Softmax, Argmax, Matvec) for over in "mn"),
        draw(LayerNorm),
        draw(RmsNorm, dynamic="m"),
        draw(EmbeddingBag, "bkn", dynamic="b"),
        draw(Sum, "bmn", over="bn"),
    ]
    program = interpret(problems, target)
    for number, problem in enumerate(problems):
        check(program, number, problem)


@pytest.mark.parametrize("target", [pytest.param("h100", marks=pytest.mark.sweep), "gfx942"])
def test_one_program_serves_every_row_length(target, monkeypatch):
    monkeypatch.setattr(rules, "_STAGED_POINTS_PER_THREAD", 0)
    problem = LayerNorm(precision="f16", dynamic="mn")
    program = interpret([problem], target)
    shapes = [(0, 5), (5, 0), (3, 1), (9, 7), (70, 8), (5, 64), (3, 777), (2, 8192)]
    kernels = set()
    for rows, length in [*shapes, (1, 9001), (1, 17001), (1, 33001), (1, 66000), (1, 140001)]:
        launches = check(program, 0, replace(problem, m=rows, n=length))
        kernels.update(launch.name for launch in launches)
    (entry,) = (entry for entry in program.report.dispatches if entry.merged_into is None)
    assert kernels == set(entry.launches)


def test_a_row_spreads_over_a_cluster():
    problem = Softmax(m=2, n=50257, precision="f16")
    (launch,) = check(interpret([problem], "h100"), 0, problem)
    assert launch.grid[0] > problem.m
