"""Vector clocks: what each wave knows to have happened.

The interpreter runs threads in one fixed order, which would hide races. So every access to shared
memory is stamped with an agent and that agent's time, and a later access is a race unless some
chain of synchronisation has told its wave of that time. An agent is a wave, or an asynchronous unit
working for one, whose time counts its commit groups, or an mbarrier, whose time counts its phases.
"""

from typing import NamedTuple

import numpy as np

from .faults import Unsupported

UNITS = ("cp.async", "bulk copy", "wgmma")
MBARRIERS_PER_WORKGROUP = 64


class Stamp(NamedTuple):
    """Who makes each row of an access, and when."""

    agents: np.ndarray
    times: np.ndarray


class Clocks:
    """The clocks of one cluster. Waves are numbered across it, and are its first agents."""

    def __init__(self, waves, workgroups):
        self.waves = waves
        self._first_mbarrier = waves * (1 + len(UNITS))
        self.known = np.eye(
            waves, self._first_mbarrier + workgroups * MBARRIERS_PER_WORKGROUP, dtype="i4"
        )
        self.fenced = np.zeros(waves, np.int32)
        self._open_group = np.ones(self._first_mbarrier, np.int32)
        self._mbarriers = []

    def now(self, waves):
        return Stamp(waves, self.known[waves, waves])

    def release(self, waves):
        """All that these waves know, to hand to others. What they do next is not part of it."""
        knowledge = self.known[waves].max(axis=0)
        self.known[waves, waves] += 1
        return knowledge

    def acquire(self, waves, knowledge):
        self.known[waves] = np.maximum(self.known[waves], knowledge)

    def open_group(self, unit, waves):
        """The stamp of the work that these waves give to a unit, up to their next commit."""
        agents = self._unit(unit, waves)
        return Stamp(agents, self._open_group[agents])

    def commit(self, unit, waves):
        self._open_group[self._unit(unit, waves)] += 1

    def await_groups(self, unit, waves, pending):
        """The waves learn that all but their last `pending` groups are done."""
        agents, times = self.open_group(unit, waves)
        self.known[waves, agents] = np.maximum(self.known[waves, agents], times - 1 - pending)

    def learn(self, unit, wave, owners, group):
        """`wave` learns that the unit has done this group for each of the waves `owners`."""
        agents = self._unit(unit, owners)
        self.known[wave, agents] = np.maximum(self.known[wave, agents], group)

    def release_copies(self, waves):
        """As `release`, for an arrival that is made once the waves' `cp.async` copies are done."""
        knowledge, (agents, times) = self.release(waves), self.open_group("cp.async", waves)
        knowledge[agents] = times
        self.commit("cp.async", waves)
        return knowledge

    def fence_proxy(self, waves):
        """Makes the ordinary writes that these waves know of visible to TMA and wgmma."""
        self.fenced = np.maximum(self.fenced, self.release(waves)[: self.waves])

    def add_mbarrier(self, name):
        if self._first_mbarrier + len(self._mbarriers) == self.known.shape[1]:
            raise Unsupported(f"over {MBARRIERS_PER_WORKGROUP} mbarriers in a workgroup")
        self._mbarriers.append(name)
        return self._first_mbarrier + len(self._mbarriers) - 1

    def describe(self, agent):
        if agent >= self._first_mbarrier:
            return f"a copy that signals {self._mbarriers[agent - self._first_mbarrier]}"
        unit, wave = divmod(agent, self.waves)
        return f"a {UNITS[unit - 1]} of wave {wave}" if unit else f"wave {wave}"

    def _unit(self, unit, waves):
        return waves + self.waves * (1 + UNITS.index(unit))
