"""MLIR source in, the results of our kernels on the CPU out."""

from dataclasses import replace
from unittest.mock import patch

from ridgeline.driver.api import compile_to_flow
from ridgeline.measure.checking import find_error
from ridgeline.measure.tensors import NumpyTensors
from ridgeline.passes.selection import selector
from support.interpreter import Program


class Interpreted(Program):
    """`source` compiled for `target`, with its `report`. Call `run(function, *inputs)` on it.

    Compiling takes about a second, so put many functions in one source.
    """

    def __init__(self, source, target, *flags):
        self.flow, self.report = compile_to_flow(source, target=target, flags=flags)
        super().__init__(self.flow)


class InterpretedProblems(Interpreted):
    """The benchmark operators' `problems`, each as the function of its name.

    No family whose name ends in one of `without` competes for them.
    """

    def __init__(self, problems, target, without=(), flags=()):
        self.problems = problems
        families = [family for family in selector.FAMILIES if not family.name.endswith(without)]
        source = "".join(problem.program(name) for name, problem in problems.items())
        with patch.object(selector, "FAMILIES", families):
            super().__init__(source, target, *flags)

    def entries(self, name):
        return [e for e in self.report.dispatches if e.belongs_to(name) and e.merged_into is None]

    def assert_right(self, name, **sizes):
        """Gives the launches. A dynamic program may be run at other `sizes`."""
        problem, tensors = replace(self.problems[name], **sizes), NumpyTensors(0)
        inputs = problem.inputs(tensors)
        results = self.run(name, *inputs)
        error = find_error(tensors, results, problem.reference(tensors, *inputs), ours=True)
        assert error is None, f"{problem}: {error}"
        return results.launches
