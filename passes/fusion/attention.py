"""Gathers the sites around each attention into one group.

Other groups grow a pair at a time. That would not find attention as eager models spell it out,
since no kernel does just two of its three parts.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from iree.compiler import ir

from ridgeline.ir.attention import has_attention_op
from ridgeline.ir.dispatch import Softmax
from ridgeline.kernels.families.attention import matching
from ridgeline.passes.analysis import Site
from ridgeline.passes.fusion.groups import RESHAPE, Group
from ridgeline.passes.fusion.known_operands import Constants, with_known_sizes

# How well a group would be served. With 0 it is not formed, and it grows only without a loss.
Grade: TypeAlias = Callable[[Group], int]


def gather_attention(sites: Sequence[Site], grade: Grade) -> list[Group]:
    if not (cores := find_cores(sites, grade)):
        return []
    taken = {site for core in cores for site in core.sites}
    free, constants = _FreeSites([site for site in sites if site not in taken]), Constants()
    groups = (with_known_sizes(free.grown(core, grade)) for core in cores)
    return [constants.folded_into(g, matching.score_buffers(g.dispatch)) for g in groups]


def find_cores(sites: Sequence[Site], grade: Grade) -> list[Group]:
    """Each attention from its first product to its second."""
    centers = [site for site in sites if _is_center(site)]
    free, cores = _FreeSites(sites if centers else ()), []
    for site in centers:
        if core := next(filter(grade, free.cores(site)), None):
            free.take(core)
            cores.append(core)
    return cores


def _is_center(site: Site) -> bool:
    ops = site.dispatch.ops
    return has_attention_op(site.dispatch) or any(isinstance(op, Softmax) for op in ops)


class _FreeSites:
    """The sites that no attention has taken yet, each as a group."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self._groups = {site.op: Group.of(site) for site in sites}
        self._feeding: dict[ir.Operation | None, list[ir.Operation]] = defaultdict(list)
        for op, group in self._groups.items():
            self._feeding[group.only_user()].append(op)

    def take(self, group: Group) -> None:
        for site in group.sites:
            self._groups.pop(site.op, None)

    def cores(self, center: Site) -> Iterator[Group]:
        """The ways in which it is, with the sites from one product to the next, attention."""
        group = self._groups.get(center.op)
        if group and has_attention_op(center.dispatch):
            yield group
        elif group and (later := self._until_product(group)):
            for earlier in self._since_product(group):
                core: Group | None = group
                for each in earlier:
                    core = core and each.followed_by(core, reindexes=True)
                for each in later:
                    core = core and core.followed_by(each, reindexes=True)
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
        yield from self._feeders(group)
        if user := self._groups.get(group.only_user()):
            yield user

    def _feeders(self, group: Group) -> Iterator[Group]:
        ops = (op for site in group.sites for op in self._feeding[site.op])
        return (self._groups[op] for op in ops if op in self._groups)

    def _until_product(self, group: Group) -> list[Group] | None:
        chain = []
        while user := self._groups.get(group.only_user()):
            chain.append(group := user)
            if not user.dispatch.is_parallel:
                return chain if user.dispatch.has_product else None
        return None

    def _since_product(self, group: Group) -> Iterator[list[Group]]:
        """Each chain has the latest site first."""
        for feeder in self._feeders(group):
            if feeder.dispatch.has_product:
                yield [feeder]
            elif feeder.dispatch.is_parallel:
                yield from ([feeder, *chain] for chain in self._since_product(feeder))


def _is_recomputed(producer: Group, attention: Group) -> bool:
    """Whether it makes a mask or a bias that is better worked out again at each score."""
    dispatch = producer.dispatch
    read = {attention.operands[at] for at in matching.score_buffers(attention.dispatch)}
    return matching.is_cheap(dispatch) and any(
        result in read or any(view in read for view in _reshapes(result))
        for result in producer.results.values()
    )


def _reshapes(value: ir.Value) -> Iterator[ir.Value]:
    users = (use.owner.operation for use in value.uses)
    return (user.result for user in users if user.name == RESHAPE)
