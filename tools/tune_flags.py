"""The flags that `ridge-tune` and `ridge-tune collect` share."""

import argparse
import sys
import time
from collections.abc import Generator, Iterable
from pathlib import Path
from typing import TypeVar

from ridgeline.errors import RidgelineError
from ridgeline.measure.runner import RunOptions
from ridgeline.runtime import available_gpu
from ridgeline.targets.gpus import CPU, Target
from ridgeline.tools.flag_values import positive_number
from ridgeline.tools.progress import progress_bar

Item = TypeVar("Item")

_TIMEOUT_S = 30


def add_measuring_flags(parser: argparse.ArgumentParser, output_help: str) -> None:
    destination = parser.add_mutually_exclusive_group(required=True)
    destination.add_argument("-o", dest="output", type=Path, metavar="FILE", help=output_help)
    destination.add_argument(
        "--pack", type=Path, help="only compile, into a pack to run on the machine with the GPU"
    )
    parser.add_argument(
        "--budget",
        type=positive_number,
        metavar="SECONDS",
        help="start nothing new after this long; the same command later carries on",
    )
    parser.add_argument(
        "--timeout",
        type=positive_number,
        default=_TIMEOUT_S,
        metavar="SECONDS",
        help="give up on a candidate that is silent for this long (default %(default)g)",
    )
    parser.add_argument("--l2", choices=["warm", "cold"], help="the cache before each timed call")


def run_options(arguments: argparse.Namespace) -> RunOptions:
    cold_l2 = None if arguments.l2 is None else arguments.l2 == "cold"
    return RunOptions(timeout_s=arguments.timeout, cold_l2=cold_l2)


def check_gpu(target: Target) -> None:
    """Before minutes of compiling."""
    if (available_gpu() or CPU.backend) != target.backend:
        raise RidgelineError(
            f"this machine has no {target.backend} GPU; "
            "compile with --pack, and run the pack where there is one"
        )


class Budget:
    """Counts from when it is made."""

    def __init__(self, seconds: float | None) -> None:
        self._deadline = time.monotonic() + (seconds or float("inf"))

    def limit(self, items: Iterable[Item], total: int, doing: str) -> Generator[Item, None, None]:
        """The first of `total` items, as many as there is time for, under a progress bar."""
        for number, item in enumerate(progress_bar(items, doing, total), 1):
            yield item
            if number < total and time.monotonic() > self._deadline:
                print(f"The budget ran out after {number} of {total}.", file=sys.stderr)
                return
