"""Gathers the sites around each attention into one group.

Other groups grow a pair at a time. That would not find attention as eager models spell it out,
since no kernel does just two of its three parts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import tee
from typing import NamedTuple, TypeAlias

from iree.compiler import ir

from ridgeline.ir.attention import has_attention_op
from ridgeline.ir.dispatch import Softmax
from ridgeline.kernels.families.attention import matching
from ridgeline.passes.analysis import Site
from ridgeline.passes.analysis.aliasing import origin
from ridgeline.passes.fusion.groups import Group, sites_outside
from ridgeline.passes.fusion.known_operands import Constants, with_known_sizes

# How well a group would be served. With 0 it is not formed, and it grows only without a loss.
Grade: TypeAlias = Callable[[Group], int]

# Of the sites from the first product up to the softmax.
_LONGEST_CHAIN = 6


class Cores(NamedTuple):
    """Each attention from its first product to its second. Those with no grade stay `unfused`."""

    fused: list[Group]
    unfused: set[Site]


def gather_attention(sites: Sequence[Site], grade: Grade) -> list[Group]:
    return grow_cores(find_cores(sites, grade).fused, sites, grade)


def find_cores(sites: Sequence[Site], grade: Grade) -> Cores:
    centers = [site for site in sites if _is_center(site)]
    free, found = _FreeSites(sites if centers else ()), Cores([], set())
    for site in centers:
        ways, spare = tee(free.cores(site))
        if core := next(filter(grade, ways), None):
            free.take(core)
            found.fused.append(core)
        elif core := next(spare, None):
            found.unfused.update(core.sites)
    return found


def grow_cores(cores: Sequence[Group], sites: Sequence[Site], grade: Grade) -> list[Group]:
    if not cores:
        return []
    free, constants = _FreeSites(sites_outside(cores, sites)), Constants()
    groups = (with_known_sizes(free.grown(core, grade)) for core in cores)
    return [constants.folded_into(g, matching.score_buffers(g.dispatch)) for g in groups]


def _is_center(site: Site) -> bool:
    ops = site.dispatch.ops
    return has_attention_op(site.dispatch) or any(isinstance(op, Softmax) for op in ops)


class _FreeSites:
    """The sites that no attention has taken yet, each as a group."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._groups = {site.op: Group.of(site) for site in sites}
        self._producers: dict[ir.Operation, list[ir.Operation]] = defaultdict(list)
        for op, group in self._groups.items():
            for user in group.users():
                self._producers[user].append(op)

    def take(self, group: Group) -> None:
        for site in group.sites:
            self._groups.pop(site.op, None)

    def cores(self, center: Site) -> Iterator[Group]:
        """The ways in which it is, with the sites from one product to the next, attention."""
        group = self._groups.get(center.op)
        if group and has_attention_op(center.dispatch):
            yield group
        elif group and (later := self._until_product(group)):
            for earlier in self._since_product(group, _LONGEST_CHAIN):
                # A safe softmax has one more reader of the scores, which finds the empty rows.
                readers = (self._groups.get(op) for each in earlier for op in each.users())
                parts = {g.leader.id: g for g in (*earlier, *filter(None, readers), *later)}
                core = _merged([parts[at] for at in sorted(parts)])
                if core and matching.is_attention(core.dispatch):
                    yield core

    def grown(self, group: Group, grade: Grade) -> Group:
        """Each neighbour is tried once, so that lowering can retrace the steps."""
        tried: set[Site] = set()
        while other := next((g for g in self._neighbours(group) if g.leader not in tried), None):
            tried.add(other.leader)
            is_earlier = other.leader.id < group.leader.id
            producer, consumer = (other, group) if is_earlier else (group, other)
            if matching.merges(producer.dispatch, consumer.dispatch) or (
                is_earlier and _is_recomputed(producer, consumer)
            ):
                joined = producer.followed_by(consumer, reindexes=True)
                if joined and grade(joined) >= grade(group):
                    self.take(other)
                    group = joined
        return group

    def _neighbours(self, group: Group) -> Iterator[Group]:
        yield from (producer for producer in self._feeding(group) if producer.feeds_only(group))
        if user := self._groups.get(group.only_user()):
            yield user

    def _feeding(self, group: Group) -> Iterator[Group]:
        ops = (op for site in group.sites for op in self._producers[site.op])
        return (self._groups[op] for op in ops if op in self._groups)

    def _until_product(self, group: Group) -> list[Group] | None:
        chain = []
        while user := self._groups.get(group.only_user()):
            chain.append(group := user)
            if not user.dispatch.is_parallel:
                return chain if user.dispatch.has_product else None
        return None

    def _since_product(self, group: Group, length: int) -> Iterator[list[Group]]:
        for producer in self._feeding(group):
            if producer.dispatch.has_product:
                yield [producer]
            elif producer.dispatch.is_parallel and length > 1:
                yield from ([producer, *rest] for rest in self._since_product(producer, length - 1))


def _merged(groups: Sequence[Group]) -> Group | None:
    """As one, if only the last has a result that is used elsewhere."""
    merged: Group | None = groups[-1]
    for group in reversed(groups[:-1]):
        is_private = merged is not None and group.feeds_only(merged)
        merged = group.followed_by(merged, reindexes=True) if merged and is_private else None
    return merged


def _is_recomputed(producer: Group, attention: Group) -> bool:
    """Whether it makes a mask or a bias that is better worked out again at each score."""
    masks = {origin(attention.operands[at]) for at in matching.score_buffers(attention.dispatch)}
    return matching.is_cheap(producer.dispatch) and not masks.isdisjoint(producer.results.values())
