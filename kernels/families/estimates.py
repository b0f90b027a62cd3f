"""How time is predicted: features of each schedule, and a formula whose constants can be fitted."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, ClassVar, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ridgeline.formats.picks import settings_of
from ridgeline.targets.gpus import Target

Floats: TypeAlias = NDArray[np.floating[Any]]


class Features(SimpleNamespace):
    """What decides some schedules' times. Each is a number, or a column with one for each.

    `other_us` is the time of launches that are predicted elsewhere, which is simply added.
    """

    def __init__(self, other_us: ArrayLike = 0, **columns: ArrayLike) -> None:
        columns["other_us"] = other_us
        super().__init__(**{name: np.asarray(each, float) for name, each in columns.items()})

    @staticmethod
    def of_rows(rows: Iterable[Mapping[str, Any]], /, **shared: ArrayLike) -> Features:
        table = list(rows)
        return Features(**shared, **{name: [row[name] for row in table] for name in table[0]})

    def plus(self, **columns: ArrayLike) -> Features:
        return Features(**vars(self) | columns)


def settings(schedules: Sequence[Any]) -> Features:
    """Those that are numbers, under their stored names."""
    return _settings(tuple(schedules))


@lru_cache(maxsize=32)
def _settings(schedules: tuple[Any, ...]) -> Features:
    return Features.of_rows(
        {name: value for name, value in settings_of(each).items() if not isinstance(value, str)}
        for each in schedules
    )


@dataclass(frozen=True)
class Estimator(ABC):
    """An analytic model. Its fields of type float are positive constants, which training refits.

    A ranker file stores them, and the features' ranges, under `name` and their own names.
    The `extensive` features add up where several problems share their launches.
    """

    name: str
    extensive: ClassVar[tuple[str, ...]] = ()
    fixed: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def times_us(self, f: Features, target: Target) -> Floats:
        """Without `other_us`."""

    def keeps_its_rule(self, f: Features, target: Target) -> bool:
        """Whether a rule's schedule stands here, whatever the ranker predicts."""
        return False

    @property
    def constants(self) -> dict[str, float]:
        """Those that are not `fixed`."""
        names = (each.name for each in fields(self)[1:] if each.name not in self.fixed)
        return {name: getattr(self, name) for name in names}


class _InParts(Estimator):
    def times_us(self, f: Features, target: Target) -> Floats:
        return np.zeros(())


# For a family whose launches are all other families'.
IN_PARTS = _InParts("in_parts")


class Ranker(Protocol):
    """What was learnt from timings on the target's architecture."""

    def times_us(self, estimator: Estimator, features: Features, target: Target) -> Floats:
        """In place of the estimator's own."""

    def ranks(self, estimator: Estimator) -> bool:
        """Whether it chooses among this estimator's schedules better than the family does."""

    def knows(self, estimator: Estimator, schedule: Any) -> bool:
        """Whether a model that `ranks` has seen times of each of the schedule's settings."""


def slower(*times: Floats, overlap: float) -> Floats:
    """No limit hides another completely. The larger the `overlap`, the more the tightest does."""
    return np.asarray(sum(time**overlap for time in times) ** (1 / overlap))


def bytes_per_us(target: Target) -> float:
    return target.bandwidth_gbps * 1e3


def instructions_per_us(target: Target) -> float:
    """Of all threads together. The peak rate counts a fused multiply-add as two operations."""
    return target.peak_tflops["f32"] * 1e6 / 2
