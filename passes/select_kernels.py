"""Decides which code runs each dispatch site, and records that as its `ridge.kernel`.

`Selection` fuses sites into chains, and those into subgraphs, where that is predicted to gain. It
asks the `Selector` for each group's fastest candidate, which a tuning file may then replace.
"""

import math
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import count

from iree.compiler import ir

from ridgeline.dialects import cost, kernel
from ridgeline.dialects.kernel import Decision, StoredVariant
from ridgeline.errors import Declined
from ridgeline.formats.picks import settings_of
from ridgeline.formats.report import NOTHING
from ridgeline.ir.attention import has_attention_op
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.fingerprints import Fingerprint
from ridgeline.ir.padding import has_gaps
from ridgeline.ir.sizes import Size, total
from ridgeline.kernels.families.attention import matching
from ridgeline.kernels.families.attention.problem import AttentionProblem
from ridgeline.kernels.families.family import Request
from ridgeline.kernels.families.registry import FAMILIES
from ridgeline.passes import estimate_costs
from ridgeline.passes.analysis import Site, read_sites
from ridgeline.passes.analysis.assumed_sizes import AssumedSizes
from ridgeline.passes.costing.summaries import split_name
from ridgeline.passes.costing.traffic import count_bytes
from ridgeline.passes.fusion.attention import Cores, find_cores, grow_cores
from ridgeline.passes.fusion.groups import Group, form_groups, sites_outside
from ridgeline.passes.fusion.padding import gather_padding
from ridgeline.passes.fusion.subgraphs import cover, is_prelude
from ridgeline.passes.lowering.misalignments import packs_loosely
from ridgeline.passes.options import Options
from ridgeline.passes.selection.clocks import slowdowns
from ridgeline.passes.selection.cold_operands import ColdOperands
from ridgeline.passes.selection.selector import Candidate, Selector
from ridgeline.passes.selection.tuned import CHOSEN_BY, TunedChoices

NAME = "ridge-select-kernels"

# Predictions that are closer than this say nothing, and then fewer launches win.
_TIE_IN_LAUNCHES, _TIE_SHARE = 0.1, 0.03


def run(module: ir.Operation, options: Options) -> None:
    selection = Selection(module, options)
    outcomes = list(_with_tuning(selection, options))
    kept = [group.leader for group, outcome in outcomes if isinstance(outcome, str)]
    names = _LaunchNames(taken={_profiled_name(site, options) for site in kept})
    savings = [NOTHING if isinstance(o, str) else selection.settle_costs(g, o) for g, o in outcomes]
    floors = [cost.read(group.principal.op).floor(options.target) for group, _ in outcomes]
    busy = {
        group.leader: outcome.time_us
        for (group, outcome), floor in zip(outcomes, floors, strict=True)
        if isinstance(outcome, Candidate) and floor.bound == "compute"
    }
    slower = slowdowns(((site.function, time_us) for site, time_us in busy.items()), options.target)
    for (group, outcome), saved, floor in zip(outcomes, savings, floors, strict=True):
        if isinstance(outcome, str):
            launches = (_profiled_name(group.leader, options),)
            decision = Decision(reason=outcome, launches=launches, **floor._asdict())
        else:
            is_slowed = group.leader in busy and outcome.chosen_by != CHOSEN_BY
            slowdown = slower.get(group.leader.function, 1) if is_slowed else 1
            decision = Decision(
                kernel=outcome.family.name,
                time_us=outcome.time_us * slowdown,
                bound=floor.bound,
                launches=names.of(group, outcome),
                variants=tuple(
                    StoredVariant(settings_of(v.schedule), v.when) for v in outcome.variants
                ),
                expected=outcome.expected,
                chosen_by=outcome.chosen_by,
                saved_bytes=max(selection.request(group).expected(saved), 0),
                saved_formula=saved,
            )
        for site in group.sites:
            merged = Decision(
                kernel=decision.kernel,
                time_us=0.0,
                bound=floor.bound,
                merged_into=group.principal.id,
            )
            kernel.write(site.op, decision if site is group.principal else merged)


class Selection:
    """Finds each group's best candidate, or the reason for leaving it to IREE, without tuning."""

    def __init__(self, module: ir.Operation, options: Options) -> None:
        sites = read_sites(module)
        estimate_costs.run_if_missing(module, options, (site.op for site in sites))
        if packs_loosely(module) and not options.target.unsupported_reason:
            reason = "the module's stream.resources aligns buffers to fewer than 16 bytes"
            options = replace(options, target=replace(options.target, unsupported_reason=reason))
        self.selector = Selector(options)
        self._options = options
        self._assumed = AssumedSizes(module, options)
        self._sites = sites
        self._first = {site.function: site for site in reversed(sites)}
        self._cold = ColdOperands(sites, options.target)
        self._known: dict[Hashable, Candidate | str] = {}
        self._last_resorts: dict[Hashable, Candidate | None] = {}

    def outcomes(self) -> Iterator[tuple[Group, Candidate | str]]:
        attention = self._attention()
        rest = sites_outside(attention, self._sites)
        padded = list(gather_padding(rest, lambda g: isinstance(self._outcome(g), Candidate)))
        groups = form_groups(rest, self._join, attention, padded)
        fixed = self._cores.unfused.union(*(g.sites for g in (*attention, *padded)))
        groups = cover(groups, fixed, self._is_proposed, self._is_gain)
        for group in groups:
            outcome, is_pinned = self._outcome(group), self._options.pin_of(group.leader.function)
            yield group, outcome if isinstance(outcome, str) or is_pinned else outcome.refined

    def request(self, group: Group) -> Request:
        options, assumed = self._options, self._assumed.of(group.leader)
        is_whole = has_attention_op(group.principal.dispatch) or matching.is_attention(
            group.dispatch
        )
        return Request(
            options.target,
            assumed,
            options.allow_tf32,
            must_be_ours=not is_whole and group.principal in self._cores.unfused,
            cold_bytes=self._cold.bytes_read_by(group).evaluate(assumed),
            follows=group.sites[0] is not self._first[group.leader.function],
            knows_sizes=all(symbol.name in assumed.given for symbol in group.dispatch.symbols),
        )

    def settle_costs(self, group: Group, candidate: Candidate) -> Size:
        """Gives the bytes that the kernel spares its sites. Some FLOPs are also counted anew."""
        if isinstance(candidate.problem, AttentionProblem):
            valuation = self._assumed.of(group.leader)
            moved = estimate_costs.restate_attention(group, candidate.problem, valuation)
        elif len(group.sites) > 1:
            moved = count_bytes(group.dispatch)
            estimate_costs.restate_softmax(group, self._assumed.of(group.leader))
            if has_gaps(group.dispatch):
                estimate_costs.restate_gaps(group, self._assumed.of(group.leader))
        else:
            return NOTHING
        return total(count_bytes(site.dispatch) for site in group.sites) - moved

    @cached_property
    def _cores(self) -> Cores:
        """Grading asks only about whole attention, whose requests do not depend on this."""
        return find_cores(self._sites, self._grade)

    def _attention(self) -> list[Group]:
        """Grading each step takes a search, which is needed only if an end result is declined."""
        matched: dict[Dispatch, bool] = {}

        def is_matched(group: Group) -> bool:
            if group.dispatch not in matched:
                matched[group.dispatch] = self.selector.matches(group.dispatch, self.request(group))
            return matched[group.dispatch]

        grown = grow_cores(self._cores.fused, self._sites, is_matched)
        if all(self._time_us(group) < math.inf for group in grown):
            return grown
        return grow_cores(self._cores.fused, self._sites, self._grade)

    def _join(self, producer: Group, consumer: Group) -> Group | None:
        """Where a family asks for it and the time at least ties. A pin asks for one kernel."""
        options = self._options
        if not options.kernels or options.target.unsupported_reason:
            return None
        if not any(family.merges(producer.dispatch, consumer.dispatch) for family in FAMILIES):
            return None
        joined = producer.followed_by(consumer)
        if joined is None or options.pin_of(joined.leader.function):
            return joined
        # Apart, it can share its launch with other preludes.
        if is_prelude(producer) and not self._is_gain(joined, (producer, consumer)):
            return None
        apart_us = self._time_us(producer) + self._time_us(consumer)
        return joined if self._time_us(joined) < (1 + _TIE_SHARE) * apart_us else None

    def _is_proposed(self, earlier: Group, later: Group) -> bool:
        """Whether a family asks for the two. Whatever stays IREE's is left as it is."""
        is_pinned = self._options.pin_of(later.leader.function) is not None
        return any(family.covers(earlier.dispatch, later.dispatch) for family in FAMILIES) and (
            is_pinned or self._time_us(earlier) + self._time_us(later) < math.inf
        )

    def _is_gain(self, joined: Group, parts: Sequence[Group]) -> bool:
        """Whether it takes fewer launches, and its time at least ties. A pin asks for one."""
        if self._options.pin_of(joined.leader.function):
            return True
        outcomes = (self._outcome(group, is_final=False) for group in (joined, *parts))
        candidates = [outcome for outcome in outcomes if isinstance(outcome, Candidate)]
        if len(candidates) <= len(parts):
            return False
        whole, *apart = candidates
        tie_us = _TIE_IN_LAUNCHES * self._options.target.launch_us
        is_faster = whole.time_us < (1 + _TIE_SHARE) * sum(each.time_us for each in apart) + tie_us
        return is_faster and whole.launches < sum(each.launches for each in apart)

    def _grade(self, group: Group) -> int:
        """Attention is fused wherever it can be. Failing that, IREE's op is cut into parts."""
        if isinstance(self._outcome(group, is_final=False), Candidate):
            return 2
        is_one_op = any(has_attention_op(site.dispatch) for site in group.sites)
        return int(is_one_op and isinstance(self._outcome(group), Candidate))

    def _time_us(self, group: Group) -> float:
        """A last resort would only take merged sites apart again."""
        outcome = self._outcome(group, is_final=False)
        return outcome.time_us if isinstance(outcome, Candidate) else math.inf

    def _outcome(self, group: Group, *, is_final: bool = True) -> Candidate | str:
        options, site = self._options, group.principal
        if not options.kernels:
            return "kernels are off"
        if site.name in options.denied or _is_denied_as_fused(group, options):
            return "its kernel failed to compile"
        request, pin = self.request(group), options.pin_of(site.function)
        sizes = map(request.assumed, group.dispatch.symbols)
        place = request.must_be_ours, request.cold_bytes, request.follows, request.knows_sizes
        key = group.dispatch, pin, *place, *sizes
        if key not in self._known:
            try:
                candidate = (
                    self.selector.pinned(group.dispatch, request, pin)
                    if pin
                    else self.selector.best(group.dispatch, request)
                )
                kind = cost.read(site.op).kind
                self._known[key] = candidate or f"no {options.target.name} kernel does this {kind}"
            except Declined as refusal:
                self._known[key] = str(refusal)
        outcome = self._known[key]
        if is_final and not pin and isinstance(outcome, str):
            if key not in self._last_resorts:
                self._last_resorts[key] = self.selector.last_resort(group.dispatch, request)
            return self._last_resorts[key] or outcome
        return outcome


def _with_tuning(selection: Selection, options: Options) -> Iterator[tuple[Group, Candidate | str]]:
    tuned = TunedChoices(options.tuning, options.target.name, selection.selector)
    for group, outcome in selection.outcomes():
        if isinstance(outcome, Candidate):
            outcome = tuned.revise(group.dispatch, selection.request(group), outcome)
        if isinstance(outcome, Candidate):
            yield group, outcome
        else:
            yield from ((Group.of(site), outcome) for site in group.sites)


def _is_denied_as_fused(group: Group, options: Options) -> bool:
    """Attention or a softmax that was spelled out goes by a name of its own once it is fused."""
    stem, _ = split_name(group.principal.name) or ("", "")
    names = [name for name in options.denied if name.startswith(f"{stem}_")]
    if any(name.startswith(f"{stem}_attention_") for name in names):
        return matching.is_attention(group.dispatch)
    return bool(names) and len(group.sites) > 1


class _LaunchNames:
    """Groups with the same work, schedules and site name share their kernels.

    Their symbols may have other names, as those of each layer's cache do.
    """

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken
        self._given: dict[Hashable, tuple[str, ...]] = {}
        self._digest = cache(lambda *work: Fingerprint(work).digest)

    def of(self, group: Group, candidate: Candidate) -> tuple[str, ...]:
        name = cost.read(group.principal.op, formulas=False).name
        work = self._digest(group.dispatch.symbols, group.dispatch, candidate.variants)
        key = name, candidate.family.name, work
        if key not in self._given:
            stem = _identifier(name)
            roles = [launch.role for launch in candidate.plan]
            spellings = (
                tuple("_".join(filter(None, (stem, copy, role))) for role in roles)
                for copy in (str(number or "") for number in count())
            )
            self._given[key] = next(filter(self._taken.isdisjoint, spellings))
            self._taken.update(self._given[key])
        return self._given[key]


def _profiled_name(site: Site, options: Options) -> str:
    return _identifier(site.name) if options.target.backend == "cuda" else site.name


def _identifier(name: str) -> str:
    """PTX rewrites any other character."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name)
