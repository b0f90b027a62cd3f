"""Brings a module from a file into this process, and back to a file."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from iree.compiler import ir

from ridgeline.driver.flags import Flags
from ridgeline.driver.iree_tools import run_tool
from ridgeline.driver.sources import keep_on_one_thread

# The bindings search the disk for a dialect's classes at each op and value, until they find some.
for _name in ("torch", "torch_c", "iree_linalg_ext"):
    sys.modules.setdefault(f"iree.compiler.dialects.{_name}", ModuleType(_name))


@contextmanager
def context() -> Iterator[None]:
    """An MLIR context for the block."""
    with ir.Context() as made, ir.Location.unknown():
        keep_on_one_thread(made)
        made.allow_unregistered_dialects = True
        yield


@contextmanager
def reading(source: Path) -> Iterator[ir.Operation]:
    """Yields the module in `source`, which IREE wrote."""
    with context():
        module = ir.Module.parseFile(str(source))
        yield module.operation


@contextmanager
def rewriting(source: Path, destination: Path) -> Iterator[ir.Operation]:
    """As `reading`, and then writes the module out as bytecode.

    Weights stay mapped from `source` and are never copied, so the two must be different files.
    """
    with reading(source) as module:
        yield module
        with destination.open("wb") as file:
            module.write_bytecode(file)


def run_iree_opt(source: Path, destination: Path, flags: Flags, task: str) -> None:
    """Verifies the module, runs the passes among `flags`, and writes it as they say."""
    run_tool("iree-opt", [source, "--allow-unregistered-dialect", *flags, "-o", destination], task)


def convert_to_bytecode(source: Path, destination: Path, name: str) -> None:
    """Parses a user's file in another process, since damaged input can crash or hang a context."""
    run_iree_opt(source, destination, Flags(("--emit-bytecode",)), f"reading {name}")
