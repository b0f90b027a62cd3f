"""Runs a pack in a process of its own, so that a crash, a hang or a GPU fault ends only one case.

The worker names each back end before it runs it. When it dies or falls silent, that back end has
failed, and a new worker runs the case again without it.
"""

import atexit
import multiprocessing
import os
import secrets
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import forkserver, resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Self, TypeVar

from ridgeline.errors import RidgelineError, first_line
from ridgeline.formats.pack import Pack, Task
from ridgeline.formats.results import CaseResult, Setting, Trial
from ridgeline.measure.host import wants_torch
from ridgeline.measure.runner import Runner, RunOptions, failed_case
from ridgeline.runtime import load
from ridgeline.runtime.drivers import CUDA
from ridgeline.signals import signals_held

Result = TypeVar("Result")

_START_TIMEOUT_S = 300
_EXIT_GRACE_S = 5
_SAFE_PATH = "PYTHONSAFEPATH"
# Each process holds a context of several hundred megabytes on the card.
_MOST_PROCESSES = 16
# Starting a process takes as long as loading a module.
_FEWEST_PROCESSES = 3


@dataclass(frozen=True)
class _Entering:
    backend: str


class _WorkerLost(RidgelineError):
    pass


class _SetupFailed(Exception):
    pass


class Session:
    """`with Session(pack, options) as session:` read its `setting`, then iterate over it.

    The worker imports the main module again, so a script needs an `if __name__` guard.
    """

    setting: Setting
    _pipe: Connection

    def __init__(self, pack: Pack, options: RunOptions) -> None:
        self._pack = pack
        self._options = options
        self._worker: BaseProcess | None = None
        self._running: str | None = None
        self._disqualified: dict[str, str] = {}

    def __enter__(self) -> Self:
        try:
            # Before any other thread starts, which would take the signal that this one holds.
            _start_fork_server(self._pack)
            with ThreadPoolExecutor() as background:
                background.submit(preload, self._pack, _START_TIMEOUT_S)
                self.setting = self._start()
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._stop(grace_s=0 if error else _EXIT_GRACE_S)

    def __iter__(self) -> Iterator[CaseResult]:
        for case in self._pack.manifest.cases:
            seed = self._seed()
            try:
                yield self._persist(Runner.run, case, seed, {})
            except _SetupFailed as lost:
                yield failed_case(case, seed, f"the case could not be set up: {lost}")

    def measure(self, task: Task) -> list[Trial]:
        """A candidate that ends a worker is out of the later tasks as well."""
        try:
            return self._persist(Runner.measure, task, self._seed(), self._disqualified)
        except _SetupFailed as lost:
            cause = f"the task could not be set up: {lost}"
            return [Trial(number, "failed", cause) for number in task.candidates]

    def _seed(self) -> int:
        return secrets.randbits(32) if self._options.seed is None else self._options.seed

    def _persist(
        self, method: Callable[..., Result], work: object, seed: int, failures: dict[str, str]
    ) -> Result:
        """Raises `_SetupFailed` if there is no back end or candidate to blame."""
        while True:
            if self._worker is None:
                self._start()
            try:
                result: Result = self._ask((method, work, seed, failures), self._options.timeout_s)
                return result
            except _WorkerLost as lost:
                self._stop()
                if self._running is None:
                    raise _SetupFailed(lost) from None
                failures[self._running] = str(lost)

    def _start(self) -> Setting:
        context = multiprocessing.get_context("forkserver")
        self._pipe, theirs = context.Pipe()
        self._worker = context.Process(target=_serve, args=(theirs,))
        self._worker.start()
        theirs.close()
        setting: Setting = self._ask((self._pack, self._options), _START_TIMEOUT_S)
        return setting

    def _ask(self, request: object, timeout_s: float) -> Any:
        self._running = None
        try:
            self._pipe.send(request)
            while self._pipe.poll(timeout_s):
                reply = self._pipe.recv()
                if isinstance(reply, _WorkerLost):
                    raise reply
                if not isinstance(reply, _Entering):
                    return reply
                self._running = reply.backend
        except (EOFError, ConnectionError):
            raise _WorkerLost(f"the process crashed ({self._cause_of_death()})") from None
        raise _WorkerLost(f"it did not finish within {timeout_s:g} s")

    def _cause_of_death(self) -> str:
        assert self._worker
        self._worker.join(_EXIT_GRACE_S)
        code = self._worker.exitcode or 0
        return signal.strsignal(-code) or "a signal" if code < 0 else f"exit code {code}"

    def _stop(self, grace_s: float = 0) -> None:
        if self._worker is not None and self._worker.pid is not None:
            self._pipe.close()
            self._worker.join(grace_s)
            self._worker.kill()
            self._worker.join()
        self._worker = None


def _start_fork_server(pack: Pack) -> None:
    # Importing PyTorch takes seconds and touches no GPU, so all workers can share one import.
    shared = [__name__, "torch"] if wants_torch(pack.manifest) else [__name__]
    forkserver.set_forkserver_preload(shared)
    # Starting the tracker would let signals in again.
    resource_tracker.ensure_running()
    # Ctrl-C reaches every process, and this one would print a traceback while it imports.
    # And it would import from the current folder, which may be a checkout that shadows the package.
    before = os.environ.get(_SAFE_PATH, "")
    with signals_held(signal.SIGINT):
        os.environ[_SAFE_PATH] = "1"
        forkserver.ensure_running()
        os.environ[_SAFE_PATH] = before


@atexit.register
def _stop_fork_server() -> None:
    """Left alone, it outlives a command for as long as it takes to import or unload PyTorch."""
    server = getattr(forkserver, "_forkserver", None)
    if pid := getattr(server, "_forkserver_pid", None):
        with suppress(ChildProcessError):
            if os.waitpid(pid, os.WNOHANG) == (0, 0):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _serve(pipe: Connection) -> None:
    # Ctrl-C is the parent's to handle. Standard output is its table, which nothing may interrupt.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    with suppress(EOFError, ConnectionError):
        try:
            pack, options = pipe.recv()
            runner = Runner(pack, options, entering=lambda name: pipe.send(_Entering(name)))
            pipe.send(runner.setting)
            while True:
                method, *arguments = pipe.recv()
                pipe.send(method(runner, *arguments))
        except (EOFError, ConnectionError):
            raise
        except Exception as error:
            pipe.send(_WorkerLost(first_line(error)))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def preload(pack: Pack, timeout_s: float) -> None:
    """Fills the CUDA driver's cache of compiled PTX in parallel. A later load reports failures."""
    modules = list(pack.modules.values())
    count = min(len(modules), len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    if pack.manifest.driver != CUDA.name or count < _FEWEST_PROCESSES:
        return
    context = multiprocessing.get_context("spawn")
    with context.Pool(count) as pool:
        pool.map_async(_load, [modules[start::count] for start in range(count)], 1).wait(timeout_s)


def _load(modules: Sequence[bytes]) -> None:
    for module in modules:
        with suppress(RidgelineError):
            load(module)
