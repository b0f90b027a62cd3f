"""Fits each estimator's constants to measurement records, and trains networks on what is left."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ridgeline.errors import RidgelineError
from ridgeline.formats.ranker import Header, Model, Networks
from ridgeline.kernels.families.estimates import Estimator, Features, Floats
from ridgeline.ranker.model import Ranker, columns_of, inputs, scaled
from ridgeline.targets.gpus import Target
from ridgeline.tuning.evaluation import standing
from ridgeline.tuning.examples import Example, Examples, by_estimator

# Constants keep their physical meaning, and so their worth beyond the records, by staying near
# their defaults. To change one e-fold costs as much as to have every time off by this share.
_STIFFNESS = 0.035
# Fewer rows than this hardly move them.
_PRIOR_ROWS = 30
# Larger errors count only linearly.
_OUTLIER = 0.1

_FEWEST_PROBLEMS = 12
# From so many rows on, the networks are large. Each size has its number of networks and its widths.
_MANY_ROWS = 10_000
_LARGE, _SMALL = (6, (64, 64, 64)), (10, (32, 32))
_WEIGHT_DECAY = 1.2e-2
# Epochs at each learning rate.
_LESSONS = ((60, 3e-3), (30, 1e-3), (10, 2e-4))
_BATCHES = 40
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
    """The held-out problems are never fitted, and only decide which of the fits are kept.

    The same records give the same ranker.
    """
    try:
        import sklearn  # noqa: F401
    except ImportError:
        raise RidgelineError("training needs: pip install 'ridgeline[train]'") from None
    if not examples.training:
        raise RidgelineError("the records hold only held-out problems; collect more")
    held_out, models, networks = by_estimator(examples.held_out), [], {}
    for name, own in by_estimator(examples.training).items():
        if own[0].estimator.constants:
            fits, networks[name] = _fits(own)
            models.append(_best(fits, networks[name], held_out.get(name, [])))
    kept = {model.name: networks[model.name] for model in models if model.layers}
    return Ranker(Header(examples.arch, examples.device, tuple(models)), kept)


def _fits(examples: Sequence[Example]) -> tuple[list[Model], Networks]:
    """From the one that has learnt the least to the one that has learnt the most."""
    targets, estimator = dict.fromkeys(e.target for e in examples), examples[0].estimator
    tables = [_Table.of([e for e in examples if e.target == target]) for target in targets]
    importance = np.concatenate([table.importance for table in tables])
    fitted = _fit_constants(estimator, tables, importance)
    fits = [Model(estimator.name), Model(estimator.name, fitted.constants)]
    if len(examples) < _FEWEST_PROBLEMS:
        return fits, Networks(np.empty(0), np.empty(0), [], [])
    parts = [table.columns(fitted) for table in tables]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    names = tuple(name for name, each in columns.items() if np.ptp(each) and name != "other_us")
    linear = tuple(name for name in names if columns[name].max() <= 8)
    errors = np.concatenate([table.errors(fitted) for table in tables])
    networks = _train_networks(inputs(columns, names, linear), errors, importance)
    learnt = replace(fits[-1], features=names, linear=linear, layers=len(networks.weights))
    if any(example.usual is not None for example in examples):
        fits += [learnt, replace(fits[-1], ranks=True)]
    return [*fits, replace(learnt, ranks=True)], networks


def _best(fits: Sequence[Model], networks: Networks, held_out: Sequence[Example]) -> Model:
    def merit(model: Model) -> float:
        own = {model.name: networks} if model.layers else {}
        found = standing(Ranker(Header("", "", (model,)), own), held_out)
        return found.first - _ERROR_WEIGHT * found.mean_error

    return max(fits, key=merit) if held_out else fits[1]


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


def _train_networks(rows: Floats, errors: Floats, importance: Floats) -> Networks:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPRegressor

    low, high, batch = (
        rows.min(axis=0),
        rows.max(axis=0),
        min(max(len(rows) // _BATCHES, 32), 256, len(rows)),
    )
    count, widths = _LARGE if len(rows) >= _MANY_ROWS else _SMALL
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
        for seed in range(count)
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
