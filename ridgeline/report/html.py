"""The report as one self-contained HTML page. The files under page/ give it its form."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from ridgeline.formats.report import IREE_KERNEL, DispatchCost
from ridgeline.report import charts, columns, spelling, transfers
from ridgeline.report.summary import Summary

ROWS_PER_PAGE = 200


@dataclass(frozen=True)
class _Tile:
    """A headline figure."""

    label: str
    value: str
    detail: str


def render_html(summary: Summary) -> str:
    folder = files("ridgeline.report") / "page"
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        printable=spelling.printable,
        duration=spelling.duration,
        percent=spelling.percent,
        distinct=_distinct,
        schedule=_schedule,
    )
    figures = columns.figures(summary)
    if summary.has_kernel_times and summary.sites:
        figures += [columns.FLOPS, columns.BYTES]
    return environment.from_string((folder / "page.html").read_text("utf-8")).render(
        style=(folder / "page.css").read_text("utf-8"),
        script=(folder / "page.js").read_text("utf-8"),
        summary=summary,
        tiles=_tiles(summary),
        kinds=_time_by_kind(summary),
        charts=charts.charts(summary),
        frame=charts,
        figures=figures,
        marks=columns.marks,
        reasons=_time_by_reason(summary),
        transfers=transfers,
        rows_per_page=ROWS_PER_PAGE,
    )


def _tiles(summary: Summary) -> list[_Tile]:
    tiles, rows = [], summary.counted_rows
    if (run := summary.measurement) is not None:
        median = spelling.duration(run.latency.median_us)
        tiles.append(_Tile("Call latency", median, spelling.spread(run.latency)))
        if run.kernels:
            kernels = spelling.counted(len(run.kernels), "kernel")
            tiles.append(_Tile("Kernel time", spelling.duration(summary.total_us), kernels))
    if sites := [site for row in rows for site in row.sites]:
        ours = sum(site.kernel != IREE_KERNEL for site in sites)
        counted = spelling.counted(len(sites), "site")
        contractions = sum(site.contraction_flops for site in sites)
        share = spelling.percent(contractions / max(1, sum(site.flops for site in sites)))
        tiles += [
            _Tile("Estimate", columns.ESTIMATE.total(rows), f"for {summary.report.target}"),
            _Tile("FLOPs", columns.FLOPS.total(rows), f"{share} in contractions"),
            _Tile("Traffic", columns.BYTES.total(rows), "at the least"),
            _Tile("On Ridgeline's kernels", f"{ours:,}", f"of {counted}"),
        ]
    return tiles


def _time_by_kind(summary: Summary) -> list[tuple[str, float]]:
    """Each kind's share of the total, largest first."""
    shares: dict[str, float] = defaultdict(float)
    for row in summary.counted_rows if summary.sites else ():
        shares[row.lead.kind if row.lead else "unknown"] += summary.share(row) or 0
    return sorted(shares.items(), key=lambda item: -item[1])


def _time_by_reason(summary: Summary) -> list[tuple[str, int, float]]:
    """Each reason for leaving work to IREE, with its sites and their share of the total."""
    counts = Counter(site.reason for site in summary.sites if site.reason)
    shares: dict[str | None, float] = defaultdict(float)
    for row in summary.counted_rows:
        for site in row.sites:
            shares[site.reason] += (summary.share(row) or 0) / len(row.sites)
    return sorted(((r, n, shares[r]) for r, n in counts.items()), key=lambda item: -item[2])


def _distinct(sites: Iterable[DispatchCost], field: str) -> list[str]:
    values = (getattr(site, field) for site in sites)
    return list(dict.fromkeys(spelling.printable(value) for value in values if value))


def _schedule(site: DispatchCost) -> str:
    settings = " ".join(f"{key}={value}" for key, value in (site.schedule or {}).items())
    return spelling.printable(f"{settings} ({site.chosen_by})" if site.chosen_by else settings)
