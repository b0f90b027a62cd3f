"""Groups: the dispatch sites that one decision covers, read as one dispatch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from iree.compiler import ir

from ridgeline.ir.attention import has_attention_op, spell_out
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.merging import argument_count, merge
from ridgeline.ir.sizes import Symbol
from ridgeline.passes.analysis import Site
from ridgeline.passes.analysis.aliasing import RESHAPE, is_overwritten_before, overlapped


@dataclass(frozen=True)
class Group:
    """`sites` are in program order. The last one leads: its place and results are the group's.

    `absorbed` are the ops before the leader whose results the group never puts in memory.
    """

    sites: tuple[Site, ...]
    dispatch: Dispatch
    operands: Mapping[int, ir.Value]
    results: Mapping[int, ir.Value]
    symbols: Mapping[Symbol, ir.Value]
    absorbed: tuple[ir.Operation, ...] = ()

    @staticmethod
    def of(site: Site) -> "Group":
        return Group((site,), spell_out(site.dispatch), site.operands, site.results, site.symbols)

    @property
    def leader(self) -> Site:
        return self.sites[-1]

    @property
    def principal(self) -> Site:
        """The site that names the kernel: the last that reduces, or else does more than copy."""

        def rank(site: Site) -> tuple[bool, bool, int]:
            dispatch = site.dispatch
            return dispatch.reduces or has_attention_op(dispatch), not dispatch.is_copy, site.id

        return max(self.sites, key=rank)

    def updates(self, other: "Group") -> bool:
        tied = [value for at, value in self.operands.items() if at in self.results]
        return any(result in tied for result in other.results.values())

    def only_user(self) -> ir.Operation | None:
        """The one op, in the same block, that uses this group's results, perhaps reshaped."""
        direct = {use.owner.operation for value in self.results.values() for use in value.uses}
        users = self.users()
        user = users.pop() if len(direct) == len(users) == 1 else None
        return user if user is not None and user.block == self.leader.op.block else None

    def users(self) -> set[ir.Operation]:
        """The ops that use its results, perhaps reshaped."""
        reshapes = self._reshapes()
        values = (*self.results.values(), *(reshape.result for reshape in reshapes))
        return {use.owner.operation for value in values for use in value.uses}.difference(reshapes)

    def feeds_only(self, consumer: "Group") -> bool:
        users, ops = self.users(), {site.op for site in consumer.sites}
        return bool(users) and users <= ops and self.leader.op.block == consumer.leader.op.block

    def followed_by(self, consumer: "Group", *, reindexes: bool = False) -> "Group | None":
        """This group and the only one that it feeds as one, if their dispatches can be merged."""
        # Merging puts this group's reads off until the consumer runs.
        read = (self.operands[b.id] for b in self.dispatch.buffers if b.access == "readonly")
        if any(is_overwritten_before(value, consumer.leader.op) for value in read):
            return None
        held = {
            self.results.get(buffer.id) or self.operands[buffer.id]: buffer.id
            for buffer in self.dispatch.buffers
        }
        absorbed = [*self.absorbed, self.leader.op]
        for reshape in self._reshapes():
            held[reshape.result] = held[reshape.operands[0]]
            absorbed.append(reshape)
        same = {at: held[value] for at, value in consumer.operands.items() if value in held}
        dispatch = merge(self.dispatch, consumer.dispatch, same, reindexes=reindexes)
        if dispatch is None:
            return None
        shift = argument_count(self.dispatch)
        operands = {at + shift: value for at, value in consumer.operands.items()}
        merged = Group(
            tuple(sorted((*self.sites, *consumer.sites), key=lambda site: site.id)),
            dispatch,
            {**{at: value for at, value in self.operands.items() if at < shift}, **operands},
            {same.get(at, at + shift): value for at, value in consumer.results.items()},
            {**self.symbols, **consumer.symbols},
            (*absorbed, *consumer.absorbed),
        )
        return None if overlapped(merged.operands, merged.results) else merged

    def _reshapes(self) -> list[ir.Operation]:
        users = (use.owner.operation for value in self.results.values() for use in value.uses)
        return [op for op in users if op.name == RESHAPE and op.block == self.leader.op.block]


def sites_outside(groups: Iterable[Group], sites: Iterable[Site]) -> list[Site]:
    taken = {site for group in groups for site in group.sites}
    return [site for site in sites if site not in taken]


def form_groups(
    sites: Sequence[Site],
    join: Callable[[Group, Group], Group | None],
    formed: Sequence[Group],
    begun: Sequence[Group],
) -> list[Group]:
    """In the order of their leaders. `join` is offered each group with its only user's.

    Those `formed` of other sites stay as they are. Those `begun` among these sites may grow.
    """
    groups = {group.leader: group for group in formed}
    feeding: dict[ir.Operation | None, list[Group]] = defaultdict(list)
    starts = (*begun, *map(Group.of, sites_outside(begun, sites)))
    for group in sorted(starts, key=lambda group: group.leader.id):
        producers = [producer for own in group.sites for producer in feeding.pop(own.op, ())]
        # A part of a concatenation takes in its own producer before it joins the other parts.
        for producer in sorted(producers, key=group.updates):
            if joined := join(producer, group):
                del groups[producer.leader]
                group = joined
        groups[group.leader] = group
        feeding[group.only_user()].append(group)
    return sorted(groups.values(), key=lambda group: group.leader.id)
