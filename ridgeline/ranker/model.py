"""The ranker: fitted constants for the estimators, and small networks that correct their times."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.formats.picks import unusual_settings_of
from ridgeline.formats.ranker import Header, Networks, read_arrays
from ridgeline.kernels.families.estimates import Estimator, Features, Floats
from ridgeline.targets.gpus import Target

# The networks agree where they had data. Where their logarithms spread this much, their correction
# counts half. The spread also counts against a schedule, so that none wins by a lucky guess.
_DOUBT = 0.1
_MOST_CAUTION = 0.05
_LARGEST_CORRECTION = np.log(4)


class Ranker:
    """An estimator of which it has no model keeps its own times."""

    def __init__(self, header: Header, networks: Mapping[str, Networks]) -> None:
        self.header, self.networks = header, networks
        self._models = {model.name: model for model in header.models}
        self._fitted = cache(self._with_constants)

    def ranks(self, estimator: Estimator) -> bool:
        return estimator.name in self._models and self._models[estimator.name].ranks

    def knows(self, estimator: Estimator, schedule: Any) -> bool:
        seen = self._models[estimator.name].settings
        unusual = unusual_settings_of(schedule).items()
        return seen is None or all(_is_among(value, seen.get(name, ())) for name, value in unusual)

    def times_us(self, estimator: Estimator, features: Features, target: Target) -> Floats:
        estimates_us = self._fitted(estimator).times_us(features, target)
        if estimator.name not in self.networks:
            return estimates_us
        model, columns = self._models[estimator.name], columns_of(features, estimates_us)
        _check_names(model.features, columns, estimator)
        rows = inputs(columns, model.features, model.linear)
        return estimates_us * factors(self.networks[model.name], rows)

    def _with_constants(self, estimator: Estimator) -> Estimator:
        if (model := self._models.get(estimator.name)) is None:
            return estimator
        _check_names(model.constants, estimator.constants, estimator)
        return replace(estimator, **model.constants)  # type: ignore[arg-type]


def columns_of(features: Features, estimates_us: Floats) -> dict[str, Floats]:
    """All that networks may see."""
    return vars(features) | {"estimate": estimates_us}


def inputs(columns: Mapping[str, Floats], names: Sequence[str], linear: Collection[str]) -> Floats:
    """A row for each schedule."""
    rows = np.empty((max(column.size for column in columns.values()), len(names)))
    for position, name in enumerate(names):
        rows[:, position] = columns[name]
    return np.where([name in linear for name in names], rows, np.log1p(rows.clip(min=0)))


def scaled(rows: Floats, low: Floats, high: Floats) -> Floats:
    span = np.where(high > low, high - low, 1)
    return np.asarray((2 * rows.clip(low, high) - low - high) / span, np.float32)


def activations(networks: Networks, values: Floats) -> list[Floats]:
    """The scaled `values`, and then each layer's outputs in every network."""
    layers = [values]
    for weights, biases in zip(networks.weights, networks.biases, strict=True):
        layers.append(layers[-1] @ weights + biases[:, None])
        if len(layers) <= len(networks.weights):
            np.maximum(layers[-1], 0, out=layers[-1])
    return layers


def factors(networks: Networks, rows: Floats) -> Floats:
    """Each row's time over its estimate."""
    values = activations(networks, scaled(rows, networks.low, networks.high))[-1]
    mean, spread = values[..., 0].mean(axis=0), values[..., 0].std(axis=0)
    logs = mean / (1 + (spread / _DOUBT) ** 2) + np.minimum(spread, _MOST_CAUTION)
    return np.asarray(np.exp(logs.clip(-_LARGEST_CORRECTION, _LARGEST_CORRECTION)), float)


def read_ranker(path: str | os.PathLike[str]) -> Ranker:
    header, networks = read_arrays(path)
    for model in header.models:
        if not all(0 < constant < math.inf for constant in model.constants.values()):
            raise RidgelineError(f"the ranker {path} is damaged: a constant is not positive")
        if model.layers and not _gives_a_number(networks[model.name], len(model.features)):
            raise RidgelineError(f"the ranker {path} is damaged: its networks do not give a number")
    return Ranker(header, networks)


def _gives_a_number(networks: Networks, features: int) -> bool:
    with suppress(LookupError, TypeError, ValueError):
        probe = factors(networks, np.zeros((1, features)))
        return probe.shape == (1,) and bool(np.isfinite(probe).all())
    return False


def _is_among(value: Any, seen: Sequence[Any]) -> bool:
    """A number may also lie between them."""
    is_number = bool(seen) and not isinstance(value, str)
    return bool(min(seen) <= value <= max(seen)) if is_number else value in seen


def _check_names(stored: Collection[str], known: Collection[str], estimator: Estimator) -> None:
    if any(name not in known for name in stored):
        raise RidgelineError(
            f"the ranker was trained for another version of {estimator.name}; "
            "train it again, or pass --ridge-ranker=off"
        )
