"""The cases of `ridge-bench op --suite check`, run on the stand-in through `ridgeline.load`."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

import ridgeline
from ridgeline.bench.cases import check_suite
from ridgeline.driver.api import compile_with_stock_iree
from ridgeline.formats.picks import Pick
from ridgeline.measure.checking import find_difference, find_error
from ridgeline.measure.compiling import Batch, BatchCompiler
from ridgeline.measure.operators import OPERATORS, find_operator
from ridgeline.measure.operators.operator import ANY_KERNEL, Case
from ridgeline.measure.tensors import NumpyTensors
from ridgeline.targets.gpus import target_named

from .emulator import CHIPS
from .emulator.floats import flush

OPERATOR_NAMES = [operator.name for operator in OPERATORS]

_GEMMS = "gemm", "addmm", "bmm"
_STOCK_FLAGS = ("--iree-input-demote-f64-to-f32=false",)
# Where IREE uses no matrix instruction, this many take the emulator seconds.
_MOST_FLOPS = 2e7
# IREE takes these for signed bytes, as test/amd/test_control.py shows.
_UNSIGNED_FACTOR = re.compile(r"extui %in\d : i8.*\n(.*\n)?.*%term = arith.muli")


def drawn_cases(operator, chip, count, seed=0):
    """The sweep's first `count`, but for the gemms that IREE keeps and is slow or wrong on."""

    def suits_iree(problem):
        return problem.flops < _MOST_FLOPS and not _UNSIGNED_FACTOR.search(problem.program("f"))

    cases = check_suite([find_operator(operator)], target_named(chip), count=4 * count, seed=seed)
    return [case for case in cases if case.requires or suits_iree(case.problem)][:count]


def chosen_case(operator, requires=ANY_KERNEL, **parameters):
    """`requires` names a kernel that must run it, or is `ANY_KERNEL`, or None."""
    return Case(find_operator(operator).of(parameters), requires)


def compile_stock(source, chip):
    return compile_with_stock_iree(source, target=chip, flags=_STOCK_FLAGS)


def in_both_orders(stand_in, module, function, *inputs):
    """The results with the waves run forward through IREE, and backward in a replay.

    Each run has fresh, poisoned memory.
    """
    for order, call in ("forward", module[function].through_iree), ("backward", module[function]):
        module.device.empty_cache()
        with stand_in.configured(order=order):
            results = call(*inputs)
        yield list(results) if isinstance(results, tuple) else [results]


@dataclass
class Sweep:
    """A `pin` is the kernel and schedule for every case. `alter` may change each .vmfb's bytes.

    Each case that is run adds a line to `errors`, or one to a count in `outcomes`.
    """

    stand_in: object
    chip: str
    stock: bool = False
    pin: tuple | None = None
    alter: object = bytes
    errors: list = field(default_factory=list)
    outcomes: Counter = field(default_factory=Counter)

    def run(self, cases):
        by_flags = defaultdict(lambda: defaultdict(list))
        for case in cases:
            flags = _STOCK_FLAGS if self.stock else case.problem.compile_flags
            by_flags[flags][case.problem.program("f")].append(case)
        for flags, by_program in by_flags.items():
            by_function = {f"f{n}": alike for n, alike in enumerate(by_program.values())}
            programs = {f: alike[0].problem.program(f) for f, alike in by_function.items()}
            pins = dict.fromkeys(programs, Pick(*self.pin)) if self.pin else {}
            with self.stand_in.configured(chip=self.chip, on_fault="record"):
                for batch in Batch(programs, flags, self.stock, pins).split():
                    self._run_batch(batch, by_function)
        return self

    def _run_batch(self, batch, cases_by_function):
        compiler = BatchCompiler(self.chip)
        outcomes = compiler.add(batch)
        modules = {name: ridgeline.load(self.alter(x)) for name, x in compiler.modules.items()}
        for function, outcome in outcomes.items():
            cases = cases_by_function[function]
            is_required = any(case.requires for case in cases)
            if not outcome.failure:
                for case in cases:
                    self._run_case(modules[outcome.module], function, outcome, case)
            elif self.stock or is_required or self._stock_compiles(batch.programs[function]):
                self.errors.append(f"{cases[0].problem}: {outcome.failure}")
            else:
                self.outcomes["not run, as stock IREE cannot compile them either"] += len(cases)

    def _stock_compiles(self, source):
        try:
            return bool(compile_stock(source, self.chip))
        except ridgeline.CompileError:
            return False

    def _run_case(self, module, function, outcome, case):
        is_ours = not outcome.unmet(ANY_KERNEL)
        unmet = case.requires and outcome.unmet(case.requires)
        error = unmet or self._check(module, function, case.problem)
        if error and not is_ours and "v_smfmac" in error:
            self.outcomes["not run, as IREE's own code has a sparse MFMA"] += 1
        elif error:
            self.errors.append(f"{case.problem}: {error}")
        elif self.stock:
            self.outcomes["right, from stock IREE"] += 1
        else:
            self.outcomes[f"right, {'all' if is_ours else 'not all'} in our kernels"] += 1

    def _check(self, module, function, problem):
        tensors = NumpyTensors(0)
        inputs = problem.inputs(tensors)
        if CHIPS[self.chip].flushes_products and problem.name in _GEMMS:
            # The reference makes no allowance for that.
            inputs = [flush(x) if x.dtype == np.float16 else x for x in inputs]
        expected = problem.reference(tensors, *inputs)
        forward, backward = in_both_orders(self.stand_in, module, function, *inputs)
        return (
            "; ".join(dict.fromkeys(self.stand_in.take_faults()))
            or find_error(tensors, forward, expected, ours=not self.stock)
            or find_difference(tensors, forward, backward)
        )
