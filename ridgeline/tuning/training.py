"""Fits each estimator's constants to measurement records, and trains networks on what is left."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.formats.picks import settings_of
from ridgeline.formats.ranker import Header, Model, Networks
from ridgeline.kernels.families.estimates import Estimator, Features, Floats
from ridgeline.ranker.model import Ranker, columns_of, inputs
from ridgeline.targets.gpus import Target
from ridgeline.tuning.evaluation import Outcome, Standing, outcome
from ridgeline.tuning.examples import Example, Examples, by_estimator
from ridgeline.tuning.networks import MANY_ROWS, train_networks
from ridgeline.tuning.survey_problems import fold_of

# Constants keep their physical meaning, and so their worth beyond the records, by staying near
# their defaults. To change one e-fold costs as much as to have every time off by this share.
_STIFFNESS = 0.035
# Fewer rows than this hardly move them.
_PRIOR_ROWS = 30
# Larger errors count only linearly.
_OUTLIER = 0.1

_FEWEST_PROBLEMS = 12
# What the error of the predicted time weighs against the speed of the choice.
_ERROR_WEIGHT = 0.2


@dataclass(frozen=True)
class _Table:
    """An estimator's examples on one card. `own_us` is the time that it must explain."""

    target: Target
    features: Features
    own_us: Floats
    importance: Floats

    @staticmethod
    def of(examples: Sequence[Example]) -> "_Table":
        def column(name: str) -> Floats:
            parts = (np.broadcast_to(getattr(e.features, name), e.times_us.shape) for e in examples)
            return np.concatenate(list(parts))

        features = Features(**{name: column(name) for name in vars(examples[0].features)})
        times = [np.sqrt(example.times_us * example.scores_us) for example in examples]
        # Only the order near the top matters, so slow schedules count for less.
        importance = np.concatenate([(each.min() / each) ** 2 for each in times])
        times_us = np.concatenate(times)
        own_us = np.maximum(times_us - features.other_us, times_us / 10)
        return _Table(examples[0].target, features, own_us, importance * (own_us / times_us) ** 2)

    def errors(self, estimator: Estimator) -> Floats:
        return np.asarray(np.log(self.own_us / estimator.times_us(self.features, self.target)))

    def columns(self, estimator: Estimator) -> dict[str, Floats]:
        found = columns_of(self.features, estimator.times_us(self.features, self.target))
        return {name: np.broadcast_to(each, self.own_us.shape) for name, each in found.items()}


def train(examples: Examples) -> Ranker:
    """It never looks at the held-out problems. The same records give the same ranker."""
    try:
        import scipy  # noqa: F401
    except ImportError:
        raise RidgelineError("training needs: pip install 'ridgeline[train]'") from None
    if not examples.training:
        raise RidgelineError("the records hold only held-out problems; collect more")
    models, networks = list[Model](), dict[str, Networks]()
    for own in by_estimator(examples.training).values():
        if own[0].estimator.constants:
            fit = _fits(own)[_best_fit(own)]
            models += fit.header.models
            networks |= fit.networks
    return Ranker(Header(examples.arch, examples.device, tuple(models)), networks)


def cross_validate(examples: Sequence[Example]) -> list[list[Outcome]]:
    """For each of the `_fits`, how every example fares when its fold is not trained on."""
    folds, outcomes = np.array([fold_of(e.problem) for e in examples]), []
    for fold in np.unique(folds):
        fits = _fits(list(compress(examples, folds != fold)))
        judged = (example for example in compress(examples, folds == fold) if example.can_be_judged)
        outcomes += [[outcome(fit, [example]) for fit in fits] for example in judged]
    return [list(each) for each in zip(*outcomes, strict=True)]


def _best_fit(examples: Sequence[Example]) -> int:
    """Its place among the `_fits`."""
    if len({fold_of(example.problem) for example in examples if example.can_be_judged}) < 2:
        return 1
    if sum(len(example.times_us) for example in examples) >= MANY_ROWS:
        return -1
    standings = map(Standing.of, cross_validate(examples))
    return int(np.argmax([each.first - _ERROR_WEIGHT * each.mean_error for each in standings]))


def _fits(examples: Sequence[Example]) -> list[Ranker]:
    """From the one that has learnt the least to the one that has learnt the most."""
    targets, estimator = dict.fromkeys(e.target for e in examples), examples[0].estimator
    by_card = [[e for e in examples if e.target == target] for target in targets]
    tables = [_Table.of(each) for each in by_card]
    importance = np.concatenate([table.importance for table in tables])
    fitted = _fit_constants(estimator, tables, importance)
    plain = Model(estimator.name, fitted.constants)
    learnt, networks = plain, {}
    if len(examples) >= _FEWEST_PROBLEMS:
        parts = [table.columns(fitted) for table in tables]
        columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        names = tuple(name for name, each in columns.items() if np.ptp(each) and name != "other_us")
        linear = tuple(name for name in names if columns[name].max() <= 8)
        errors = np.concatenate([table.errors(fitted) for table in tables])
        counts = [len(example.times_us) for example in chain(*by_card)]
        trained = train_networks(inputs(columns, names, linear), errors, importance, counts)
        learnt = replace(plain, features=names, linear=linear, layers=len(trained.weights))
        networks = {estimator.name: trained}
    ranking = replace(learnt, ranks=True, settings=_seen_settings(examples))
    models = Model(estimator.name), plain, *[learnt] * examples[0].is_ruled, ranking
    return [Ranker(Header("", "", (each,)), networks if each.layers else {}) for each in models]


def _seen_settings(examples: Sequence[Example]) -> dict[str, tuple[Any, ...]]:
    seen = defaultdict(set)
    for schedule in {schedule for example in examples for schedule in example.schedules}:
        for name, value in settings_of(schedule).items():
            seen[name].add(value)
    return {name: tuple(sorted(values)) for name, values in seen.items()}


def _fit_constants(estimator: Estimator, tables: Sequence[_Table], importance: Floats) -> Estimator:
    """By their logarithms, which keeps them positive. Those that no row depends on stay put."""
    from scipy.optimize import least_squares

    names, usual = zip(*estimator.constants.items(), strict=True)

    def changed(logs: Floats) -> Estimator:
        return replace(estimator, **dict(zip(names, np.multiply(usual, np.exp(logs)), strict=True)))

    def misfits(logs: Floats) -> Floats:
        errors = np.concatenate([table.errors(changed(logs)) for table in tables])
        robust = _OUTLIER * np.sign(errors) * np.sqrt(2 * np.hypot(1, errors / _OUTLIER) - 2)
        return np.concatenate([robust * weights, _STIFFNESS * logs])

    weights = np.sqrt(importance / (importance.sum() + _PRIOR_ROWS))
    fit = least_squares(misfits, np.zeros(len(names)), bounds=(-2, 2), ftol=1e-3)
    rounded = {name: float(f"{value:.4g}") for name, value in changed(fit.x).constants.items()}
    return replace(estimator, **rounded)  # type: ignore[arg-type]
