"""Turns the entries of a tuning file into candidates."""

import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ridgeline.errors import Declined, TuningWarning
from ridgeline.formats.keys import tuning_key
from ridgeline.formats.picks import schedule_of
from ridgeline.formats.report import IREE_KERNEL
from ridgeline.formats.tuning import Tuned, Tuning
from ridgeline.ir.dispatch import Dispatch
from ridgeline.kernels.families.family import Request, Variant
from ridgeline.kernels.families.registry import find_family
from ridgeline.kernels.families.variants import near, preferring
from ridgeline.passes.selection.selector import Candidate, SearchSpace, Selector

CHOSEN_BY = "tuning file"


def expected_sizes(dispatch: Dispatch, request: Request) -> tuple[int, ...]:
    return tuple(map(request.assumed, dispatch.symbols))


def revision_of(kernel: str) -> int:
    """0 for IREE's own code, and for a kernel that no longer exists."""
    return family.revision if (family := find_family(kernel)) else 0


class TunedChoices:
    """Warns of each entry that it has to skip."""

    def __init__(self, tuning: Tuning, target: str, selector: Selector) -> None:
        self._entries = [e for e in tuning.entries if e.target == target and e.pick]
        self._selector = selector
        self._known: dict[Hashable, Candidate | str | None] = {}
        for other, count in Counter(e.target for e in tuning.entries if e.target != target).items():
            _warn(f"skipping the tuning entries for {other} ({count}): the target is {target}")

    def revise(self, dispatch: Dispatch, request: Request, untuned: Candidate) -> Candidate | str:
        """The candidate to use in place of `untuned`, or the reason to leave `dispatch` to IREE."""
        if not self._entries:
            return untuned
        key = dispatch, expected_sizes(dispatch, request), untuned.family.name
        if key not in self._known:
            self._known[key] = self._outcome(dispatch, request, untuned.family.name)
        return self._known[key] or untuned

    def _outcome(self, dispatch: Dispatch, request: Request, family: str) -> Candidate | str | None:
        """One family runs a dispatch at every size, and the expected sizes decide which."""
        key = tuning_key(dispatch, allow_tf32=request.allow_tf32)
        expected = expected_sizes(dispatch, request)
        entries = sorted((e for e in self._entries if e.key == key), key=lambda e: e.sizes)
        exact = next((entry for entry in entries if entry.sizes == expected), None)
        kernel = exact.pick.kernel if exact and exact.pick else family
        if kernel == IREE_KERNEL:
            return "the tuning file found IREE's code faster"
        entries = [entry for entry in entries if entry.pick and entry.pick.kernel == kernel]
        if not entries:
            return None
        try:
            space = self._selector.space_of(kernel, dispatch, request)
            if not (tuned := list(_usable(space, entries))):
                return None
            candidate = space.candidate(preferring(tuned, space.choose()))
        except Declined as refusal:
            _skip(entries[0], str(refusal))
            return None
        if candidate.expected >= len(tuned):
            return candidate
        time_us = exact.after_us if exact and exact.pick == candidate.pick else candidate.time_us
        return replace(candidate, time_us=time_us, chosen_by=CHOSEN_BY)


def _usable(space: SearchSpace, entries: Sequence[Tuned]) -> Iterator[Variant[Any]]:
    family = space.family
    for entry in entries:
        schedule = None
        with suppress(Declined):
            schedule = entry.pick and schedule_of(family.schedule_type, entry.pick.schedule)
        if entry.revision != family.revision:
            _skip(entry, f"it was measured with another revision of {family.name}")
        elif schedule not in space.schedules() or len(entry.sizes) != len(space.dispatch.symbols):
            _skip(entry, f"{family.name} has no such schedule for it")
        else:
            yield Variant(
                schedule, near(dict(zip(space.dispatch.symbols, entry.sizes, strict=True)))
            )


def _skip(entry: Tuned, why: str) -> None:
    _warn(f"skipping the tuning entry for {entry.name}: {why}; tune it again")


def _warn(message: str) -> None:
    warnings.warn(message, TuningWarning, stacklevel=2)
