"""How every command ends: with at most one short message, and an exit code."""

import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout, suppress
from importlib import import_module
from types import FrameType
from typing import IO, Any, NoReturn, TextIO, cast

from ridgeline.errors import RidgelineError
from ridgeline.files import writing
from ridgeline.signals import signals_held


def run_command(name: str, module: str, arguments: Sequence[str] | None) -> int:
    """Calls the `run` of `module` and gives its exit code. A signal unwinds it, so it cleans up.

    The module is imported here, so that Ctrl-C while it loads ends in one line too.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal cannot spell is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say(f"{name}: warning: {message}")
        # Under nohup, a hang-up stays ignored.
        heard = [
            s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) != signal.SIG_IGN
        ]
        previous_handlers = {number: signal.signal(number, _terminate) for number in heard}
        try:
            # An extension module that is interrupted while it loads prints a traceback itself.
            with signals_held(signal.SIGINT, *heard):
                command = import_module(module)
            with _named_standard_output():
                code = command.run(sys.argv[1:] if arguments is None else arguments)
                sys.stdout.flush()
        except KeyboardInterrupt as stop:
            _say(f"{name}: interrupted")
            return 128 + (stop.number if isinstance(stop, _Terminated) else signal.SIGINT)
        except BrokenPipeError:
            return 128 + signal.SIGPIPE
        except (RidgelineError, OSError, Warning, MemoryError) as error:
            _say(f"{name}: error: {_cause(error)}")
            return 1
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)
    return code or 0


def run_short_command(name: str, module: str, arguments: Sequence[str] | None) -> int:
    """`run_command`, sparing a process of our own what only a long life would repay."""
    if arguments is not None:
        return run_command(name, module, arguments)
    # Searching the modules for garbage, as the process runs and as it exits, would take a sixth of
    # a cached compilation's time.
    gc.set_threshold(100_000)
    # NumPy's threads would spin on the cores that IREE needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    code = run_command(name, module, arguments)
    gc.freeze()
    return code


@contextmanager
def _named_standard_output() -> Iterator[None]:
    # Where it is closed, a file that cannot be written stands in: only its use is an error.
    with (
        nullcontext(sys.stdout)
        if sys.stdout
        else open(os.open(os.devnull, os.O_RDONLY), "w") as stream,
        redirect_stdout(cast(TextIO, _StandardOutput(stream))),
    ):
        yield


class _StandardOutput:
    """Says in its errors which file it is."""

    def __init__(self, stream: IO[Any]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @property
    def buffer(self) -> "_StandardOutput":
        return _StandardOutput(cast(TextIO, self._stream).buffer)

    def write(self, data: str | bytes) -> int:
        with self._writing():
            return self._stream.write(data)

    def flush(self) -> None:
        with self._writing():
            self._stream.flush()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with writing("standard output"):
            try:
                yield
            except OSError:
                # Python flushes standard output again at exit, and would complain.
                os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
                raise


class _Terminated(KeyboardInterrupt):
    """A signal that unwinds a command as Ctrl-C does."""

    def __init__(self, number: int) -> None:
        self.number = number


def _terminate(number: int, _frame: FrameType | None) -> NoReturn:
    raise _Terminated(number)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else str(error)


def _say(line: str) -> None:
    # After a hang-up there is nobody to tell.
    with suppress(OSError):
        print(line, file=sys.stderr)
