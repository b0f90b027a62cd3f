"""The table of a call's copies and fills, which the text and the page share."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ridgeline.formats.report import Transfer
from ridgeline.report import spelling

FIGURES = ("estimate", "count", "bytes")
TITLES = (*FIGURES, "kind", "from", "to", "where")


def transfer_rows(transfers: Iterable[Transfer]) -> list[list[str]]:
    """Cells under `TITLES`. Equal transfers make one row, and the costliest comes first."""
    groups = defaultdict(list)
    for transfer in transfers:
        groups[replace(transfer, location=None, formula=None)].append(transfer)
    ordered = sorted(groups.values(), key=lambda group: -len(group) * group[0].time_us)
    return [list(map(spelling.printable, _cells(group))) for group in ordered]


def _cells(group: list[Transfer]) -> list[str]:
    first, count = group[0], len(group)
    locations = list(dict.fromkeys(each.location for each in group if each.location))
    marks = {"in a loop": first.in_loop, "in a branch": first.in_branch}
    where = [first.function, *locations[:1], *(mark for mark, applies in marks.items() if applies)]
    if len(locations) > 1:
        where[1] += f" and {len(locations) - 1} more"
    return [
        spelling.FLOOR + spelling.duration(count * first.time_us),
        str(count),
        spelling.traffic(count * first.bytes),
        first.kind,
        first.source or "-",
        first.target,
        ", ".join(where),
    ]
