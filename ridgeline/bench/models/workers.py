"""Gives each model a process of its own, since a fault on a GPU ruins its process."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack
from multiprocessing import active_children, get_context
from typing import Any

from ridgeline.bench.models.suite import Model, Settings
from ridgeline.errors import RidgelineError, first_line
from ridgeline.formats.model_results import Outcome

_comparison: Any = None  # A worker's own.


def compare(models: Mapping[str, Model], settings: Settings, jobs: int) -> Iterator[Outcome]:
    """Compiles `jobs` models at once, and then times them one at a time on a quiet machine."""
    names = list(models)
    for first in range(0, len(names), jobs):
        with ExitStack() as stack:
            workers = {
                name: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
                for name in names[first : first + jobs]
            }
            stack.push(_stop_if_interrupted)
            prepared = {
                n: worker.submit(_prepare, models[n], settings) for n, worker in workers.items()
            }
            wait(prepared.values())
            for name, worker in workers.items():
                try:
                    prepared[name].result()
                    outcome = Outcome(name, *worker.submit(_measure).result())
                except Exception as error:
                    outcome = Outcome(name, failure=first_line(error))
                yield outcome


def _prepare(model: Model, settings: Settings) -> None:
    global _comparison
    try:
        from ridgeline.bench.models.comparison import Comparison

        _comparison = Comparison(model, settings)
    except ModuleNotFoundError as error:
        raise RidgelineError(f"{error}: install Ridgeline's `models` extra") from None
    except Exception as error:
        # Not all of PyTorch's errors can be pickled.
        raise RidgelineError(first_line(error)) from None


def _measure() -> Any:
    return _comparison.measure()


def _stop_if_interrupted(interruption: object, *_: object) -> None:
    """A pool would wait for its compilation to end."""
    for process in active_children() if interruption else ():
        process.terminate()
