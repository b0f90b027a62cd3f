"""Cuts a graph into runs of nodes to compile, and the eager nodes between them."""

import operator
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

from torch._ops import OpOverload
from torch.fx import Graph, Node

from ridgeline.torch.support import UPDATE, is_view


@dataclass
class Stage:
    """Its `eager` nodes run first."""

    eager: list[Node] = field(default_factory=list)
    compiled: list[Node] = field(default_factory=list)


def split(
    nodes: list[Node], is_eager: Callable[[Node], bool], cuts: Container[Node]
) -> Iterator[Stage]:
    """A run ends only before one of the `cuts`, or where it needs what it has given to eager.

    An eager node goes before the run if it can, or else waits until after it. The eager ones stay
    in order, since some draw random numbers.
    """
    stage, waiting = Stage(), list[Node]()
    running, pending = set[Node](), set[Node]()
    for node in nodes:
        needs = {*node.all_input_nodes, *(_readers(node) if node.target is UPDATE else ())}
        if is_eager(node):
            must_wait = waiting or needs & running or _has_other_effects(node)
            (waiting if must_wait else stage.eager).append(node)
            pending.update([node] if must_wait else ())
            continue
        if needs & pending or node in cuts:
            yield stage
            stage, waiting = Stage(waiting), []
            running, pending = set(), set()
        stage.compiled.append(node)
        running.add(node)
    yield from (stage, Stage(waiting))


def hoist_updates(graph: Graph) -> None:
    """Moves each update of an input from the graph's end to where its old contents are last read.

    Later nodes then read the input itself. So a KV cache is updated in place by the run that makes
    its new rows, and does not pass from one run to the next as a copy.
    """
    for update in graph.find_nodes(op="call_function", target=UPDATE):
        source = update.args[1]
        last = max([source, *_readers(update)])
        while last.next.op == "placeholder" or last.next.target is operator.getitem:
            last = last.next
        if last.next is not update:
            last.append(update)
        is_returned = any(user.op == "output" for user in _users_of_memory(source))
        if not is_returned and source.meta["val"].stride() == update.meta["val"].stride():
            source.replace_all_uses_with(update, lambda user, update=update: user > update)


def _readers(update: Node) -> list[Node]:
    """Of the contents that it overwrites."""
    users = _users_of_memory(update.args[0], update)
    return [user for user in users if user.op != "output"]


def _users_of_memory(node: Node, but: Node | None = None) -> Iterator[Node]:
    for user in node.users:
        if user is not but:
            yield user
            yield from _users_of_memory(user, but) if is_view(user) else ()


def _has_other_effects(node: Node) -> bool:
    """Such as resizing an input, which AOTAutograd leaves at the graph's end."""
    op = node.target
    return isinstance(op, OpOverload) and op._schema.is_mutable and op is not UPDATE
