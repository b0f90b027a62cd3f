"""Grows groups into subgraphs: with results that others use too, and with siblings.

`form_groups` has already joined each chain in which a site feeds only the next. Every further step
must save a launch, at a predicted time that is lower or ties.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence, Set
from typing import TypeAlias

from iree.compiler import ir

from ridgeline.passes.analysis import Site
from ridgeline.passes.analysis.aliasing import before_reshapes, origin
from ridgeline.passes.analysis.handles import definer
from ridgeline.passes.fusion.groups import Group, form_groups

# Whether to try an earlier and a later group as one, and whether that one beats those two.
IsProposed: TypeAlias = Callable[[Group, Group], bool]
IsGain: TypeAlias = Callable[[Group, Sequence[Group]], bool]

# The attribute with which `gather_preludes` marks a site.
PRELUDE = "ridge.prelude"

# These bound the work for each site, so that it stays linear in their number.
_MOST_SITES = 32
_NEAREST_READERS = 4


def cover(
    chains: Sequence[Group], fixed: Set[Site], is_proposed: IsProposed, is_gain: IsGain
) -> list[Group]:
    """In the order of their leaders. Groups with a `fixed` site stay as they are."""
    free = _Cover((g for g in chains if fixed.isdisjoint(g.sites)), is_proposed, is_gain)
    # Siblings come first, so that what they all read is weighed against them all.
    free.join_siblings()
    free.join_producers()
    others = (group for group in chains if not fixed.isdisjoint(group.sites))
    return _in_order((*free.groups, *others))


def regroup(chains: Sequence[Group], owner: Callable[[Site], Hashable]) -> list[Group]:
    """The groups that `cover` made, from their chains. Those that cannot be one stay apart."""
    owned = defaultdict(list)
    for chain in chains:
        owned[owner(chain.leader)].append(chain)
    whole = (([one] if (one := _as_one(each)) else each) for each in owned.values())
    return _in_order(group for groups in whole for group in groups)


def is_prelude(group: Group) -> bool:
    return all(PRELUDE in site.op.attributes for site in group.sites)


class _Cover:
    def __init__(self, chains: Iterable[Group], is_proposed: IsProposed, is_gain: IsGain) -> None:
        self._group_of = {site.op: chain for chain in chains for site in chain.sites}
        self._is_proposed, self._is_gain = is_proposed, is_gain

    @property
    def groups(self) -> list[Group]:
        return _in_order(g for op, g in self._group_of.items() if op == g.leader.op)

    def join_siblings(self) -> None:
        readers: dict[ir.Value | None, deque[ir.Operation]]
        readers = defaultdict(lambda: deque(maxlen=_NEAREST_READERS))

        def siblings(group: Group) -> Iterator[ir.Operation]:
            return (op for source in _sources(group) for op in readers[source])

        for group in self.groups:
            self._grow(group, siblings)
            for source in _sources(group):
                readers[source].append(group.leader.op)

    def join_producers(self) -> None:
        for group in self.groups:
            self._grow(group, _producers)

    def _grow(
        self, group: Group, neighbours: Callable[[Group], Iterable[ir.Operation | None]]
    ) -> None:
        while joined := next(self._gains(group, neighbours(group)), None):
            group = joined
            self._group_of |= {site.op: group for site in group.sites}

    def _gains(self, group: Group, ops: Iterable[ir.Operation | None]) -> Iterator[Group]:
        """It, with the group of each of `ops` that is worth joining, the nearest first."""
        others = {g.leader.id: g for op in ops if (g := self._group_of.get(op))}
        for at in sorted((at for at in others if at < group.leader.id), reverse=True):
            other = others[at]
            sites = (*other.sites, *group.sites)
            is_possible = len(sites) <= _MOST_SITES and other.can_wait_for(group)
            if is_possible and self._is_proposed(other, group):
                # Built from its sites alone, just as lowering will build it.
                joined = _as_one(form_groups(sites, Group.followed_by, (), ()))
                if joined and self._is_gain(joined, (other, group)):
                    yield joined


def _sources(group: Group) -> set[ir.Value | None]:
    """What siblings have in common. Preludes all have None."""
    return {*map(origin, group.inputs), *([None] if is_prelude(group) else ())}


def _producers(group: Group) -> Iterator[ir.Operation | None]:
    return (definer(before_reshapes(tensor)) for tensor in group.inputs)


def _as_one(chains: Sequence[Group]) -> Group | None:
    """From the last backwards, so that each chain meets all its users at once."""
    *earlier, whole = chains
    for chain in reversed(earlier):
        if (joined := chain.followed_by(whole)) is None:
            return None
        whole = joined
    return whole


def _in_order(groups: Iterable[Group]) -> list[Group]:
    return sorted(groups, key=lambda group: group.leader.id)
