"""Reads the survey's problems as the selector sees them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ridgeline.driver import api
from ridgeline.formats.report import called_name
from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dispatch import Buffer, Dispatch
from ridgeline.ir.dtypes import DType
from ridgeline.ir.sizes import total
from ridgeline.ir.valuation import Valuation, input_sizes
from ridgeline.kernels.families.estimates import bytes_per_us
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.memory_bound import MemoryBound
from ridgeline.measure.operators.operator import Operator
from ridgeline.measure.tensors import NumpyTensors, Tensor
from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.fusion.groups import Group
from ridgeline.passes.pipeline import selection_of
from ridgeline.passes.selection.selector import Candidate
from ridgeline.targets.gpus import Target
from ridgeline.tuning.extraction import Extract, extract
from ridgeline.tuning.survey_problems import program_of

_FUNCTIONS_PER_READ = 100


@dataclass(frozen=True)
class Subject:
    """A problem's main dispatch, at the problem's sizes. Among several, it is also an `extract`.

    The arguments that it updates in place are `copied` first, which is timed with it.
    """

    dispatch: Dispatch
    warm: Request
    extract: Extract | None
    copied: Sequence[Buffer]

    def request(self, *, is_cold: bool) -> Request:
        read = (buffer for buffer in self.dispatch.buffers if buffer.access != "writeonly")
        cold_bytes = total(buffer.elements * buffer.dtype.bytes for buffer in read)
        return replace(self.warm, cold_bytes=self.warm.expected(cold_bytes) * is_cold)

    @property
    def copies_us(self) -> float:
        lengths = (self.warm.expected(each.elements) * each.dtype.bytes for each in self.copied)
        target = self.warm.target
        start_us = MemoryBound.start * target.launch_us
        return sum(start_us + 2 * each / bytes_per_us(target) for each in lengths)


def read_subjects(problems: Iterable[Operator], target: Target) -> dict[Operator, Subject]:
    """Leaves out those that no kernel of ours takes."""
    sharing: dict[tuple[str, ...], dict[str, list[Operator]]] = defaultdict(dict)
    for problem in problems:
        sharing[problem.compile_flags].setdefault(program_of(problem, "f"), []).append(problem)
    subjects: dict[Operator, Subject] = {}
    for flags, by_program in sharing.items():
        programs = list(by_program.values())
        for first in range(0, len(programs), _FUNCTIONS_PER_READ):
            subjects.update(_read(programs[first : first + _FUNCTIONS_PER_READ], flags, target))
    return subjects


def _read(
    programs: Sequence[Sequence[Operator]], flags: Sequence[str], target: Target
) -> Iterator[tuple[Operator, Subject]]:
    named = {f"program_{number}": problems for number, problems in enumerate(programs)}
    source = "".join(program_of(problems[0], name) for name, problems in named.items())
    flags = (*flags, "--ridge-ranker=off")
    with api.read_at_flow(source, target=target.name, flags=flags) as (module, options):
        selection = selection_of(module, options)
        outcomes: dict[str, list[tuple[Group, Any]]] = defaultdict(list)
        for group, outcome in selection.outcomes():
            outcomes[called_name(group.leader.function)].append((group, outcome))
        for name, found in outcomes.items():
            if name in named and all(isinstance(outcome, Candidate) for _, outcome in found):
                group, _ = max(found, key=lambda pair: pair[1].time_us)
                request = replace(selection.request(group), follows=False, knows_sizes=True)
                lifted = extract(module, group) if len(found) > 1 else None
                for problem in named[name]:
                    given = _symbols(problem) if group.dispatch.symbols else {}
                    warm = replace(request, assumed=Valuation(options.dynamic_size, given))
                    yield problem, Subject(group.dispatch, warm, lifted, _updated_arguments(group))


def _updated_arguments(group: Group) -> list[Buffer]:
    updated = (buffer for buffer in group.dispatch.buffers if buffer.access == "readwrite")
    definers = {buffer: definer(group.operands[buffer.id]) for buffer in updated}
    return [buffer for buffer, op in definers.items() if op and op.name == "hal.tensor.import"]


class _Blanks(NumpyTensors):
    """Its random tensors have a shape, and take no memory."""

    def random(self, shape: Sequence[int], dtype: DType, scale: float = 1.0) -> Tensor:
        return np.broadcast_to(np.zeros((), to_numpy(dtype)), shape)


def _symbols(problem: Operator) -> Mapping[str, int]:
    return input_sizes(problem.inputs(_Blanks(seed=0)))
