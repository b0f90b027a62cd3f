"""The manifest: what a compiled module needs from the runtime, and asks of its callers.

A .vmfb carries it as JSON, beside the cost report. The report is for people, and may change with
the cost model. No check of a call rests on it, unless the module is too old to have a manifest.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ridgeline.formats.codec import Format
from ridgeline.formats.report import CostReport, EqualDims, Parameter, Signature, called_name
from ridgeline.ir.sizes import Size, Symbol, size, with_sources

MANIFEST_KEY = "ridge.manifest"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """`drivers` are the kinds of device that it runs on, such as `cuda`; none if it needs none.

    It `is_stateless` if it is known to have no mutable global. `assumptions` has, for each function
    that is called, the symbols on whose bounds and divisors its kernels rely.
    """

    drivers: tuple[str, ...]
    architectures: tuple[str, ...]
    is_stateless: bool = False
    functions: tuple[Signature, ...] = ()
    parameters: tuple[Parameter, ...] = ()
    equal_dims: tuple[EqualDims, ...] = ()
    assumptions: Mapping[str, tuple[Size, ...]] = field(default_factory=dict)

    @staticmethod
    def of_targets(text: str) -> "Manifest":
        """With only the devices whose attributes `text` spells. The bindings cannot read those."""
        patterns = r'#hal\.device\.target<"([\w-]+)"', r'#iree_gpu\.target<arch = "(\w+)"'
        drivers, architectures = (tuple(dict.fromkeys(re.findall(p, text))) for p in patterns)
        return Manifest(drivers=drivers, architectures=architectures)

    def with_report(self, report: CostReport) -> "Manifest":
        """For a module that is too old to have one. Its costs mention most of the symbols."""
        uses = (
            SymbolUse(site.function, site.formulas.symbols, not (site.in_branch or site.in_loop))
            for site in report.dispatches
            if site.formulas
        )
        assumed = assumptions_of(uses)
        return replace(
            self, parameters=report.parameters, equal_dims=report.ties, assumptions=assumed
        )

    def to_json(self) -> str:
        return MANIFEST.to_json(self)

    @staticmethod
    def from_json(text: str) -> "Manifest":
        return MANIFEST.parse(text, "the manifest")


MANIFEST = Format(Manifest)


class SymbolUse(NamedTuple):
    """A site in `function` takes these `symbols`."""

    function: str
    symbols: Iterable[Symbol]
    always_runs: bool


def assumptions_of(uses: Iterable[SymbolUse]) -> dict[str, tuple[Size, ...]]:
    found = defaultdict[str, set[Symbol]](set)
    for use in uses:
        # An assumption about a derived value may hold only where the site is reached.
        kept = (s for s in with_sources(use.symbols) if use.always_runs or s.formula is None)
        found[called_name(use.function)].update(kept)
    return {name: tuple(map(size, sorted(each, key=repr))) for name, each in found.items() if each}
