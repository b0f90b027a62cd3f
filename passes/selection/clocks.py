"""A card under lasting load lowers its clock, which kernels that are timed alone do not see."""

from collections import defaultdict
from collections.abc import Iterable

from ridgeline.targets.gpus import Target

# Seen in whole models on an H100, once a call's arithmetic lasts this long.
_SLOWDOWNS = {"sm_90a": 1.08}
_LASTING_US = 300


def slowdowns(compute_bound: Iterable[tuple[str, float]], target: Target) -> dict[str, float]:
    """By function, from the function and the time of each kernel that arithmetic bounds."""
    totals_us = defaultdict[str, float](float)
    for function, time_us in compute_bound:
        totals_us[function] += time_us
    lasting = (function for function, total_us in totals_us.items() if total_us >= _LASTING_US)
    return dict.fromkeys(lasting, _SLOWDOWNS.get(target.arch, 1.0))
