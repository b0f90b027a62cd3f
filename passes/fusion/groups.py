"""Groups: the dispatch sites that one decision covers, read as one dispatch."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, cmp_to_key

from iree.compiler import ir

from ridgeline.ir.attention import has_attention_op, spell_out
from ridgeline.ir.dispatch import Dispatch
from ridgeline.ir.merging import argument_count, merge
from ridgeline.ir.sizes import Symbol
from ridgeline.kernels.families.bag.problem import bags_in
from ridgeline.passes.analysis import Site
from ridgeline.passes.analysis.aliasing import (
    RESHAPE,
    destinations,
    history,
    origin,
    overlapped,
)
from ridgeline.passes.analysis.handles import attribute_of


@dataclass(frozen=True)
class Group:
    """`sites` are in program order. The last one leads: the group runs in its place.

    `absorbed` are the ops before the leader that go with it. Whatever else uses one of the group's
    `results` comes after the leader, so groups form no cycle.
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

    @cached_property
    def principal(self) -> Site:
        """The site that names the kernel: the last that reduces, or else does more than copy."""

        def rank(site: Site) -> tuple[bool, bool, int]:
            dispatch = site.dispatch
            combines = dispatch.reduces or dispatch.scans_or_sorts or has_attention_op(dispatch)
            return combines or bool(bags_in(dispatch)), not dispatch.is_copy, site.id

        return max(self.sites, key=rank)

    @property
    def delayed(self) -> list[ir.Operation]:
        """The reshapes of its results that stand before the leader, and must move to its place."""
        reshapes = (op for value in self.results.values() for op in self._reshapes(value))
        return [op for op in reshapes if op.is_before_in_block(self.leader.op)]

    @property
    def ops(self) -> list[ir.Operation]:
        """All that it stands for, in program order."""
        return sorted((*self.absorbed, *self.delayed, self.leader.op), key=cmp_to_key(_order))

    @property
    def inputs(self) -> list[ir.Value]:
        """The tensors that it reads or updates."""
        return [self.operands[b.id] for b in self.dispatch.buffers if b.access != "writeonly"]

    def updates(self, other: "Group") -> bool:
        return any(result in self._tied for result in other.results.values())

    def only_user(self) -> ir.Operation | None:
        """The one op, in the same block, that uses this group's results, perhaps reshaped."""
        direct = {use.owner.operation for value in self.results.values() for use in value.uses}
        users = self.users()
        user = users.pop() if len(direct) == len(users) == 1 else None
        return user if user is not None and user.block == self.leader.op.block else None

    def users(self) -> set[ir.Operation]:
        """The other ops that use its results, perhaps reshaped."""
        return {user for value in self.results.values() for user in self._users_of(value)}

    def feeds_only(self, consumer: "Group") -> bool:
        is_beside = self.leader.op.block == consumer.leader.op.block
        return is_beside and bool(self.users()) and not self._kept(consumer)

    def can_wait_for(self, later: "Group") -> bool:
        """Whether it can do its reads and make its results in the place of `later`."""
        start, place = self.leader.op, later.leader.op
        if start.block != place.block or _affinity(start) != _affinity(place):
            return False
        inside = {site.op for site in later.sites}
        for result in self._kept(later).values():
            # IREE would write such a result straight into memory that `later` may yet read.
            if not set(destinations(result)).issubset(history(result)):
                return False
            if not all(_follows(user, place) for user in self._users_of(result) - inside):
                return False
        read = (self.operands[b.id] for b in self.dispatch.buffers if b.access == "readonly")
        writers = self.leader.writers
        if any(writers.overwrite_before(value, place) for value in read):
            return False
        updaters = (op for value in self.inputs for op in writers.updaters(value))
        return not any(
            op != place and _follows(op, start) and not _follows(op, place) for op in updaters
        )

    def followed_by(self, consumer: "Group", *, reindexes: bool = False) -> "Group | None":
        """This group and a later one as one, if their dispatches can be merged."""
        if not self.can_wait_for(consumer):
            return None
        kept = self._kept(consumer)
        held = {
            self.results.get(buffer.id) or self.operands[buffer.id]: buffer.id
            for buffer in self.dispatch.buffers
        }
        absorbed = [*self.absorbed, self.leader.op]
        for at, result in self.results.items():
            held |= {reshape.result: at for reshape in self._reshapes(result)}
            absorbed += () if at in kept else self._reshapes(result)
        same = {at: held[value] for at, value in consumer.operands.items() if value in held}
        dispatch = merge(
            self.dispatch, consumer.dispatch, same, kept=kept.keys(), reindexes=reindexes
        )
        if dispatch is None:
            return None
        shift = argument_count(self.dispatch)
        operands = {at + shift: value for at, value in consumer.operands.items()}
        merged = Group(
            tuple(sorted((*self.sites, *consumer.sites), key=lambda site: site.id)),
            dispatch,
            {**{at: value for at, value in self.operands.items() if at < shift}, **operands},
            kept | {same.get(at, at + shift): value for at, value in consumer.results.items()},
            {**self.symbols, **consumer.symbols},
            (*absorbed, *consumer.absorbed),
        )
        is_tied_twice = len(set(map(origin, merged._tied))) < len(merged._tied)
        return None if is_tied_twice or overlapped(merged.operands, merged.results) else merged

    @property
    def _tied(self) -> list[ir.Value]:
        """The tensors that it updates."""
        return [value for at, value in self.operands.items() if at in self.results]

    def _kept(self, later: "Group") -> dict[int, ir.Value]:
        """The results that are also used outside `later`."""
        inside = {site.op for site in later.sites}
        return {at: v for at, v in self.results.items() if not self._users_of(v) <= inside}

    def _users_of(self, result: ir.Value) -> set[ir.Operation]:
        reshapes = self._reshapes(result)
        values = (result, *(reshape.result for reshape in reshapes))
        users = {use.owner.operation for value in values for use in value.uses}
        return users.difference(reshapes, (site.op for site in self.sites))

    def _reshapes(self, result: ir.Value) -> list[ir.Operation]:
        users = (use.owner.operation for use in result.uses)
        return [op for op in users if op.name == RESHAPE and op.block == self.leader.op.block]


def _order(one: ir.Operation, other: ir.Operation) -> int:
    return -1 if one.is_before_in_block(other) else 1


def _affinity(op: ir.Operation) -> ir.Attribute | None:
    return attribute_of(op, "stream.affinity")


def _follows(op: ir.Operation, place: ir.Operation) -> bool:
    """Whether it comes later in the same block, perhaps within a loop or a branch there."""
    while op.block != place.block and op.parent.name != "builtin.module":
        op = op.parent.operation
    return bool(op.block == place.block and place.is_before_in_block(op))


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
