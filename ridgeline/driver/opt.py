"""Runs a chosen list of passes, ours and IREE's, on one module."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from ridgeline.driver.flags import Flags, flag_name
from ridgeline.driver.modules import convert_to_bytecode, rewriting, run_iree_opt
from ridgeline.driver.sources import Source
from ridgeline.errors import RidgelineError
from ridgeline.passes.analysis.target import read_target
from ridgeline.passes.options import Options
from ridgeline.passes.pipeline import PASSES
from ridgeline.targets.gpus import Target


@dataclass(frozen=True)
class PassList:
    """`passes` are flags, in order. `target` overrides the one in the module."""

    passes: Flags
    printing: Flags
    options: Options
    target: Target | None

    def run(self, source: Source) -> bytes:
        """The module as it is printed after the passes."""
        with source.staged() as (program, folder):
            current = folder / "parsed.mlirbc"
            convert_to_bytecode(program, current, source.name)
            steps = groupby(_unpack_pipelines(self.passes), lambda flag: flag_name(flag) in PASSES)
            for number, (is_ours, flags) in enumerate(steps):
                previous, current = current, folder / f"{number}.mlirbc"
                run_step = self._run_ours if is_ours else self._run_irees
                run_step(list(flags), previous, current)
            run_iree_opt(current, folder / "printed", self.printing, f"printing {source.name}")
            return (folder / "printed").read_bytes()

    def _run_ours(self, flags: Sequence[str], source: Path, destination: Path) -> None:
        with rewriting(source, destination) as module:
            options = replace(self.options, target=self.target or read_target(module))
            for flag in flags:
                PASSES[flag_name(flag)](module, options)

    def _run_irees(self, flags: Sequence[str], source: Path, destination: Path) -> None:
        arguments = self.printing.starting("mlir-").plus(*flags, "--emit-bytecode")
        run_iree_opt(source, destination, arguments, f"running {' '.join(flags)}")


def _unpack_pipelines(flags: Flags) -> Iterator[str]:
    """IREE cannot parse a `--pass-pipeline` that names our passes, so it is cut around them."""
    for flag in flags:
        pipeline = re.fullmatch(r"--pass-pipeline=\s*builtin\.module\((.*)\)\s*", flag, re.DOTALL)
        if pipeline is None:
            yield flag
            continue
        for is_ours, names in groupby(_top_level_items(pipeline[1]), PASSES.__contains__):
            if is_ours:
                yield from (f"--{name}" for name in names)
                continue
            theirs = ",".join(names)
            if nested := [name for name in PASSES if name in theirs]:
                raise RidgelineError(f"{nested[0]} runs on the top module, and takes no options")
            yield f"--pass-pipeline=builtin.module({theirs})"


def _top_level_items(pipeline: str) -> Iterator[str]:
    depth = start = 0
    for position, character in enumerate(pipeline):
        depth += (character in "({") - (character in ")}")
        if character == "," and depth == 0:
            yield pipeline[start:position].strip()
            start = position + 1
    yield pipeline[start:].strip()
