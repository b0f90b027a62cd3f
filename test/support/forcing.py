"""Takes the choice of schedules out of the selector's hands."""

import numpy as np

from ridgeline.kernels.families.family import Regime
from ridgeline.passes.selection.selector import Candidate


def force_variants(monkeypatch, family, choose):
    """`choose` gives variants for the arguments of `regimes`. `family` may be a class."""

    def regimes(*arguments):
        return [Regime([variant.schedule], variant.when) for variant in choose(*arguments)]

    monkeypatch.setattr(family, "regimes", regimes)
    monkeypatch.setattr(Candidate, "refined", property(lambda candidate: candidate))


def force_time(monkeypatch, family_class, time_us):
    monkeypatch.setattr(family_class, "times_us", lambda _, __, s, ___: np.full(len(s), time_us))
