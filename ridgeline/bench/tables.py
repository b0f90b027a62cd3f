"""Results as text and as CSV: a row for each case, and a column for each back end and metric."""

import csv
import io
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from ridgeline.errors import RidgelineError
from ridgeline.formats.results import CaseResult, Measurement, Results, Setting, Summary
from ridgeline.measure.backends import PEERS, TUNING
from ridgeline.measure.operators import problem_of
from ridgeline.measure.operators.operator import Operator

Cell: TypeAlias = float | str | None

_CLOCKS = {
    "kernel": "Latency is kernel time from CUPTI, in microseconds.",
    "wall": "Latency is wall time for a whole call, in microseconds.",
    None: "Cases are checked and not timed.",
}
_NUMBER_WIDTH = 9


@dataclass(frozen=True)
class Metric:
    """`read` gets a case, one of its measurements and the baseline's name."""

    name: str
    text_format: str
    read: Callable[[CaseResult, Measurement, str], Cell]


def _per_microsecond(amount: float, measurement: Measurement) -> float | None:
    return amount / measurement.latency_us if measurement.latency_us else None


METRICS = {
    metric.name: metric
    for metric in (
        Metric("latency", ".2f", lambda _, m, __: m.latency_us),
        Metric("wall", ".1f", lambda _, m, __: m.wall_us),
        Metric("host", ".1f", lambda _, m, __: m.host_us),
        Metric("predicted", ".2f", lambda _, m, __: m.predicted_us),
        Metric("spread", ".1%", lambda _, m, __: m.spread),
        Metric("speedup", ".3f", lambda case, m, baseline: case.speedup(m.backend, baseline)),
        Metric(
            "tflops", ".4g", lambda case, m, _: _per_microsecond(problem_of(case).flops / 1e6, m)
        ),
        Metric("gbps", ".4g", lambda case, m, _: _per_microsecond(problem_of(case).bytes / 1e3, m)),
        Metric("tuning", ".2f", lambda _, m, __: m.tuning_s),
        Metric("accuracy", "", lambda _, m, __: m.status),
        Metric("schedule", "", lambda _, m, __: " + ".join(m.schedules) or None),
    )
}


def find_metric(name: str) -> Metric:
    name = {"best_config": "schedule"}.get(name, name)
    if name not in METRICS:
        raise RidgelineError(f"there is no metric {name!r}; there are {', '.join(METRICS)}")
    return METRICS[name]


@dataclass(frozen=True)
class Column:
    backend: str
    metric: Metric
    baseline: str

    def read(self, case: CaseResult) -> Cell:
        measurement = case.of(self.backend)
        return self.metric.read(case, measurement, self.baseline) if measurement else None


def columns(
    backends: Sequence[str], ours: Sequence[str], metrics: Sequence[Metric], baseline: str
) -> list[Column]:
    """The baseline comes first. Schedules come last, since they are long."""
    order = sorted(backends, key=lambda name: name != baseline)
    yardsticks = [name for name, peer in PEERS.items() if not peer.checked]
    theirs = [name for name in backends if name not in ours]
    meaningless_for = {
        "speedup": [baseline],
        "tuning": [name for name in backends if name not in TUNING],
        "tflops": yardsticks,
        "accuracy": yardsticks,
        "wall": yardsticks,
        "host": yardsticks,
        "predicted": theirs,
        "schedule": [name for name in theirs if not (name in PEERS and PEERS[name].chooses)],
    }
    found = [
        Column(backend, metric, baseline)
        for backend in order
        for metric in metrics
        if backend not in meaningless_for.get(metric.name, ())
    ]
    return sorted(found, key=lambda column: column.metric.name == "schedule")


class TextTable:
    """Its widths are fixed beforehand, so that each row can be printed as it arrives."""

    def __init__(self, problems: Sequence[Operator], columns: Sequence[Column]) -> None:
        self._columns = columns
        self._label_width = max(len(str(problem)) for problem in problems)

    def header(self) -> Iterator[str]:
        yield self._line("", [column.backend for column in self._columns])
        yield self._line("case", [column.metric.name for column in self._columns])

    def row(self, case: CaseResult) -> Iterator[str]:
        cells = [(column.read(case), column.metric.text_format) for column in self._columns]
        texts = ["-" if cell is None else format(cell, form) for cell, form in cells]
        yield self._line(str(problem_of(case)), texts)

    def _line(self, label: str, cells: Sequence[str]) -> str:
        padded = [
            format(cell, f"{'<' if column.metric.name == 'schedule' else '>'}{_width(column)}")
            for cell, column in zip(cells, self._columns, strict=True)
        ]
        return "  ".join([label.ljust(self._label_width), *padded]).rstrip()


class CsvTable:
    """A column for each parameter, so that the file also serves as a shape file."""

    def __init__(self, problems: Sequence[Operator], columns: Sequence[Column]) -> None:
        self._columns = columns
        self._parameters = list(dict.fromkeys(name for p in problems for name in p.parameters))

    def header(self) -> Iterator[str]:
        figures = (f"{column.backend}-{column.metric.name}" for column in self._columns)
        yield _csv_line(["operator", *self._parameters, *figures])

    def row(self, case: CaseResult) -> Iterator[str]:
        parameters = map(problem_of(case).parameters.get, self._parameters)
        yield _csv_line([case.operator, *parameters, *(c.read(case) for c in self._columns)])


def describe_setting(setting: Setting) -> Iterator[str]:
    versions = ", ".join(f"{name} {version}" for name, version in setting.versions.items())
    yield f"{setting.device}, code for {setting.target}; {versions}"
    yield _CLOCKS[setting.clock]
    yield from (f"note: {note}" for note in setting.notes)


def describe_trouble(case: CaseResult) -> Iterator[str]:
    for m in case.measurements:
        if m.status != "ok":
            grade = "error" if m.ours else "note"
            yield f"  {grade}: {m.backend} on {problem_of(case)}: {m.detail}"


def results_of(
    command: str, setting: Setting, baseline: str, cases: Sequence[CaseResult]
) -> Results:
    found = (_summarize(cases, name, baseline) for name in setting.backends if name != baseline)
    summaries = tuple(filter(None, found))
    return Results(
        command=command, setting=setting, baseline=baseline, cases=tuple(cases), summaries=summaries
    )


def _summarize(cases: Sequence[CaseResult], backend: str, baseline: str) -> Summary | None:
    ranked = [(speedup, case) for case in cases if (speedup := case.speedup(backend, baseline))]
    if not ranked:
        return None
    minimum, slowest = min(ranked, key=lambda pair: pair[0])
    return Summary(
        backend=backend,
        baseline=baseline,
        cases=len(ranked),
        geometric_mean=statistics.geometric_mean(speedup for speedup, _ in ranked),
        minimum=minimum,
        slowest=problem_of(slowest).label,
    )


def summarize(results: Results) -> Iterator[str]:
    for s in results.summaries:
        yield (
            f"{s.backend} against {s.baseline}, {s.cases} cases: geometric mean "
            f"{s.geometric_mean:.3f}, minimum {s.minimum:.3f} at {s.slowest}"
        )
    ours = [case for case in results.cases if any(m.ours for m in case.measurements)]
    if ours:
        right = sum(not case.failures for case in ours)
        yield f"Ridgeline passed {right} of {len(ours)} cases."


def _width(column: Column) -> int:
    return max(_NUMBER_WIDTH, len(column.backend))


def _csv_line(cells: Sequence[Cell]) -> str:
    def spell(cell: Cell) -> Cell:
        if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")):
            # A spreadsheet would take it for a formula.
            return f"'{cell}"
        return f"{cell:.6g}" if isinstance(cell, float) else cell

    line = io.StringIO()
    csv.writer(line).writerow(map(spell, cells))
    return line.getvalue().removesuffix("\r\n")
