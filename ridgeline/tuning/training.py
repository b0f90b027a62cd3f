"""Fits each estimator's constants to measurement records, and trains networks on what is left."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.formats.ranker import Header, Model, Networks
from ridgeline.kernels.families.estimates import Estimator, Features, Floats
from ridgeline.ranker.model import ESTIMATE, Ranker, inputs, scaled
from ridgeline.targets.gpus import Target
from ridgeline.tuning.evaluation import standing
from ridgeline.tuning.examples import Example, Examples, by_estimator

# Constants keep their physical meaning, and so their worth beyond the records, by staying near
# their defaults. To change one e-fold costs as much as to have every time off by this share.
_STIFFNESS = 0.04
# Larger errors count only linearly.
_OUTLIER = 0.1
# Fewer rows than this hardly move the constants.
_PRIOR_ROWS = 50

_FEWEST_PROBLEMS = 12
_NETWORKS = 5
# From so many rows on, the networks are the larger ones.
_MANY_ROWS = 10_000
_LARGE_WIDTHS, _SMALL_WIDTHS = (64, 64, 64), (32, 32)
# Epochs at each learning rate.
_LESSONS = ((60, 3e-3), (30, 1e-3), (10, 2e-4))
_WEIGHT_DECAY = 3e-3
_BATCHES = 40
# What the error of the predicted time weighs against the speed of the choice.
_ERROR_WEIGHT = 0.1


@dataclass(frozen=True)
class _Table:
    """The rows of all of an estimator's examples. `own_us` is the time that it has to explain."""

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
        return _Table(features, own_us, importance * (own_us / times_us) ** 2)


def train(examples: Examples) -> Ranker:
    """The held-out problems are never fitted, and only decide which of the fits are kept.

    The same records give the same ranker.
    """
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise RidgelineError("training needs: pip install 'ridgeline[train]'") from None
    if not examples.training:
        raise RidgelineError("the records hold only held-out problems; collect more")
    target, held_out = examples.target, by_estimator(examples.held_out)
    models, networks = [], {}
    for name, own in by_estimator(examples.training).items():
        if own[0].estimator.constants:
            fits, networks[name] = _fits(own, target)
            models.append(_best(fits, networks[name], held_out.get(name, []), target))
    kept = {model.name: networks[model.name] for model in models if model.layers}
    return Ranker(Header(target.arch, examples.device, tuple(models)), kept)


def _fits(examples: Sequence[Example], target: Target) -> tuple[list[Model], Networks]:
    """From the one that has learnt the least to the one that has learnt the most."""
    table, estimator = _Table.of(examples), examples[0].estimator
    fitted = _fit_constants(estimator, table, target)
    fits = [Model(estimator.name), Model(estimator.name, fitted.constants)]
    if len(examples) < _FEWEST_PROBLEMS:
        return fits, Networks(np.empty(0), np.empty(0), [], [])
    estimates_us = fitted.times_us(table.features, target)
    columns = vars(table.features) | {ESTIMATE: estimates_us}
    names = tuple(name for name, each in columns.items() if np.ptp(each) and name != "other_us")
    linear = tuple(name for name in names if columns[name].max() <= 8)
    errors = np.log(table.own_us / estimates_us)
    networks = _train_networks(inputs(columns, names, linear), errors, table.importance)
    learnt = replace(fits[-1], features=names, linear=linear, layers=len(networks.weights))
    is_ruled = any(example.usual is not None for example in examples)
    return [*fits, *[learnt] * is_ruled, replace(learnt, ranks=True)], networks


def _best(
    fits: Sequence[Model], networks: Networks, held_out: Sequence[Example], target: Target
) -> Model:
    def merit(model: Model) -> float:
        own = {model.name: networks} if model.layers else {}
        found = standing(Ranker(Header(target.arch, "", (model,)), own), held_out, target)
        return found.first - _ERROR_WEIGHT * found.mean_error

    return max(fits, key=merit) if held_out else fits[1]


def _fit_constants(estimator: Estimator, table: _Table, target: Target) -> Estimator:
    """By their logarithms, which keeps them positive. Those that no row depends on stay put."""
    from scipy.optimize import least_squares

    names, usual = zip(*estimator.constants.items(), strict=True)

    def changed(logs: Floats) -> Estimator:
        return replace(estimator, **dict(zip(names, (usual * np.exp(logs)).tolist(), strict=True)))

    def misfits(logs: Floats) -> Floats:
        errors = np.log(changed(logs).times_us(table.features, target) / table.own_us)
        robust = _OUTLIER * np.sign(errors) * np.sqrt(2 * np.hypot(1, errors / _OUTLIER) - 2)
        return np.concatenate([robust * weights, _STIFFNESS * logs])

    weights = np.sqrt(table.importance / (table.importance.sum() + _PRIOR_ROWS))
    fit = least_squares(misfits, np.zeros(len(names)), bounds=(-2, 2), ftol=1e-3)
    rounded = {name: float(f"{value:.4g}") for name, value in changed(fit.x).constants.items()}
    return replace(estimator, **rounded)  # type: ignore[arg-type]


def _train_networks(rows: Floats, errors: Floats, importance: Floats) -> Networks:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    low, high, batch = (
        rows.min(axis=0),
        rows.max(axis=0),
        min(max(len(rows) // _BATCHES, 32), len(rows)),
    )
    widths = _LARGE_WIDTHS if len(rows) >= _MANY_ROWS else _SMALL_WIDTHS
    networks = [
        MLPRegressor(
            hidden_layer_sizes=widths,
            alpha=_WEIGHT_DECAY,
            batch_size=batch,
            tol=0,
            n_iter_no_change=10**6,
            warm_start=True,
            random_state=seed,
        )
        for seed in range(_NETWORKS)
    ]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for network in networks:
            for epochs, rate in _LESSONS:
                network.set_params(max_iter=epochs, learning_rate_init=rate)
                network.fit(scaled(rows, low, high), errors.astype("f4"), sample_weight=importance)

    # Half precision halves the file, and changes no time by a thousandth.
    weights, biases = (
        [np.stack(layer).astype("f2") for layer in zip(*parts, strict=True)]
        for parts in ([n.coefs_ for n in networks], [n.intercepts_ for n in networks])
    )
    return Networks(low, high, weights, biases)
