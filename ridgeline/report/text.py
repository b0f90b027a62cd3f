"""The report as a table of text.

A name is the part that users copy and search for, so it is never cut or folded: where names do not
fit beside the figures, each goes on a line above them.
"""

import io
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ridgeline.report import spelling, transfers
from ridgeline.report.columns import NO_VALUE, figures, marks
from ridgeline.report.rows import Row
from ridgeline.report.summary import Summary

MAX_ROWS = 500
_UNLIMITED = 2**20
_GAP = "  "


def render_table(summary: Summary, width: int = _UNLIMITED) -> str:
    return "".join(f"{line.plain}\n" for line in _lines(summary, width))


def print_table(summary: Summary, stream: TextIO) -> None:
    console = Console(file=stream, highlight=False)
    lines = _lines(summary, console.width if stream.isatty() else _UNLIMITED)
    with console.capture() as styled:
        console.print(Text("\n").join(lines), soft_wrap=True)
    encoding = stream.encoding or sys.getdefaultencoding()
    stream.write(styled.get().encode(encoding, "backslashreplace").decode(encoding))
    stream.flush()


def _lines(summary: Summary, width: int) -> Iterator[Text]:
    yield Text(summary.title, style="bold")
    if summary.measurement is not None:
        latency = summary.measurement.latency
        median = spelling.duration(latency.median_us)
        yield from _prose(f"Call latency: {median} ({spelling.spread(latency)})", width)
    reasons: dict[str, int] = {}
    if summary.rows:
        yield Text()
        yield from _table(summary, reasons, width)
    if summary.transfers:
        yield Text("\nCopies and fills:")
        yield from _transfers(summary)
    if reasons:
        yield Text("\nLeft to IREE:")
    for reason, footnote in reasons.items():
        yield from _prose(f"[{footnote}] {reason}", width)
    if notes := summary.notes:
        yield Text()
    for note in notes:
        yield from _prose(note, width, style="dim")


def _table(summary: Summary, reasons: dict[str, int], width: int) -> Iterator[Text]:
    """Numbers the reasons that it refers to in `reasons`."""
    columns = figures(summary)
    shown, rest = summary.rows[:MAX_ROWS], summary.rows[MAX_ROWS:]
    labels = _label_titles(summary)
    cells = [[*(column.title for column in columns), *labels]]
    names = ["dispatch" if summary.sites else "kernel"]
    for row in shown:
        words = _labels(row, reasons)
        cells.append([*(column.cell(row) for column in columns), *map(words.__getitem__, labels)])
        names.append(_name(summary, row))
    sums: dict[str, Sequence[Row]] = {"total": summary.counted_rows}
    if rest:
        sums = {f"{len(rest):,} more rows, which JSON and HTML reports list": rest, **sums}
    for name, rows in sums.items():
        cells.append([*(column.total(rows) for column in columns), *[""] * len(labels)])
        names.append(name)

    grid = _aligned(cells, right=len(columns))
    beside = cell_len(grid[0] + _GAP) + max(map(cell_len, names)) <= width
    for index, (line, name) in enumerate(zip(grid, names, strict=True)):
        style = "bold" if index in (0, len(names) - 1) else ""
        if beside:
            yield Text.assemble(line, _GAP, (name, "" if style else "cyan"), style=style)
            continue
        if index:
            yield Text(name, style=style or "cyan")
        yield Text(line.rstrip(), style=style)


def _transfers(summary: Summary) -> Iterator[Text]:
    cells = [transfers.TITLES, *transfers.transfer_rows(summary.transfers)]
    for index, line in enumerate(_aligned(cells, right=len(transfers.FIGURES))):
        yield Text(line.rstrip(), style="" if index else "bold")


def _label_titles(summary: Summary) -> Sequence[str]:
    if not summary.sites:
        return ()
    return ("kernel",) if summary.has_kernel_times else ("kind", "bound", "kernel")


def _labels(row: Row, reasons: dict[str, int]) -> dict[str, str]:
    if row.lead is None:
        return {"kernel": NO_VALUE}
    own = dict.fromkeys(spelling.printable(site.reason) for site in row.sites if site.reason)
    footnotes = "".join(f"[{reasons.setdefault(reason, len(reasons) + 1)}]" for reason in own)
    kernel = f"{spelling.printable(row.lead.kernel)} {footnotes}".strip()
    return {"kind": row.lead.kind, "bound": row.lead.bound, "kernel": kernel}


def _name(summary: Summary, row: Row) -> str:
    remarks = marks(summary, row)
    if len(row.kernels) > 1:
        remarks += [f"{kernel.name} {spelling.duration(kernel.time_us)}" for kernel in row.kernels]
    return spelling.printable(f"{row.name} ({', '.join(remarks)})" if remarks else row.name)


def _aligned(cells: Sequence[Sequence[str]], *, right: int) -> list[str]:
    """Lines of equal width. The first `right` columns are flush right."""
    table = Table.grid(padding=(0, len(_GAP)))
    for index in range(len(cells[0])):
        table.add_column(justify="right" if index < right else "left", no_wrap=True)
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(file=io.StringIO(), width=_UNLIMITED)
    lines = console.render_lines(table, pad=False)
    return ["".join(segment.text for segment in line) for line in lines]


def _prose(text: str, width: int, style: str = "") -> Iterator[Text]:
    for line in textwrap.wrap(
        text, width, subsequent_indent=_GAP, break_long_words=False, break_on_hyphens=False
    ):
        yield Text(line, style=style)
