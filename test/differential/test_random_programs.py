"""Random whole programs through the interpreter, against NumPy.

For a larger run, set RIDGELINE_FIRST_PROGRAM and RIDGELINE_PROGRAM_COUNT. With
RIDGELINE_MOST_FORKS, they are graphs and not only chains.
"""

import os
from itertools import cycle, product

import numpy as np
import pytest

from ridgeline.formats.report import IREE_KERNEL
from ridgeline.measure.checking import find_error
from ridgeline.measure.operators.random_programs import FLAGS, RandomProgram
from ridgeline.measure.tensors import NumpyTensors
from support.interpreting import Interpreted

FIRST = int(os.environ.get("RIDGELINE_FIRST_PROGRAM", "0"))
COUNT = int(os.environ.get("RIDGELINE_PROGRAM_COUNT", "48"))
FORKS = int(os.environ.get("RIDGELINE_MOST_FORKS", "0"))
PER_MODULE = 8
SETTINGS = cycle(product(("h100", "a100", "gfx942"), ("default", "O3")))
STARTS = range(FIRST, FIRST + COUNT, PER_MODULE)
# One setting for each vendor is quick. A run that asks for a count gets all of it.
QUICK = {("h100", "O3"), ("gfx942", "default")}
SWEEP = () if "RIDGELINE_PROGRAM_COUNT" in os.environ else pytest.mark.sweep
CASES = [
    pytest.param(start, *setting, marks=() if setting in QUICK else SWEEP)
    for start, setting in zip(STARTS, SETTINGS, strict=False)
]


@pytest.mark.parametrize(("start", "target", "level"), CASES)
def test_random_programs_agree_with_numpy(start, target, level):
    numbers = range(start, start + PER_MODULE)
    programs = {n: RandomProgram(f"program{n}", n, forks=n % (FORKS + 1)) for n in numbers}
    flags = [*FLAGS, *([] if level == "default" else [f"--iree-opt-level={level}"])]
    module = Interpreted("".join(program.text for program in programs.values()), target, *flags)

    left = {d.function.split("_")[0] for d in module.report.dispatches if d.kernel == IREE_KERNEL}
    ours = [number for number in numbers if f"program{number}" not in left]
    assert ours, "every program has a dispatch that is left to IREE"
    for number, draw in product(ours, range(3)):
        inputs, expected = programs[number].case(3 * number + draw)
        results = [np.asarray(result) for result in module.run(f"program{number}", *inputs)]
        error = find_error(NumpyTensors(0), results, expected, ours=True)
        assert error is None, f"{[array.shape for array in inputs]}\n{programs[number].text}"
