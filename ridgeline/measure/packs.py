"""Holds a pack against the operators and back ends that this Ridgeline has."""

import os
from collections.abc import Collection
from dataclasses import replace

from ridgeline.errors import RidgelineError
from ridgeline.formats.pack import Manifest, Pack, PackedCase, Task, read_pack
from ridgeline.ir.arrays import parse_shape
from ridgeline.measure.backends import PEERS, check_backend_name
from ridgeline.measure.operators import problem_of


def open_pack(path: str | os.PathLike[str]) -> Pack:
    pack = read_pack(path)
    try:
        for case in pack.manifest.cases:
            _check_case(case, pack.manifest)
        for task in pack.manifest.tasks:
            _check_task(task, pack.manifest)
    except RidgelineError as error:
        problem = f"the pack {path} has a case that this Ridgeline cannot run"
        raise RidgelineError(f"{problem}: {error}") from None
    return pack


def with_backends(
    manifest: Manifest, only: Collection[str] | None, skip: Collection[str]
) -> Manifest:
    """`only` may name any peer, since peers need nothing from the pack."""
    available = list(dict.fromkeys([*PEERS, *manifest.backends]))
    for name in (*(only or ()), *skip):
        if name not in available:
            raise RidgelineError(
                f"the pack has no back end {name!r}; there are {', '.join(available)}"
            )
    kept = set(only or available) - set(skip)
    cases = (
        replace(
            case,
            builds=tuple(build for build in case.builds if build.backend in kept),
            peers=tuple(name for name in (PEERS if only else case.peers) if name in kept),
        )
        for case in manifest.cases
    )
    return replace(manifest, cases=tuple(cases))


def _check_case(case: PackedCase, manifest: Manifest) -> None:
    problem_of(case)
    for build in case.builds:
        check_backend_name(build.backend)
        _check_candidates(build.candidates, manifest)
    if unknown := set(case.peers) - PEERS.keys():
        raise RidgelineError(f"there is no back end {min(unknown)!r}")


def _check_task(task: Task, manifest: Manifest) -> None:
    if task.operator:
        problem_of(task)
    for argument in task.arguments:
        if argument.fill != "number":
            parse_shape(argument.type)
    if not task.candidates:
        raise RidgelineError(f"{task.name} has no candidates")
    _check_candidates(task.candidates, manifest)


def _check_candidates(numbers: Collection[int], manifest: Manifest) -> None:
    if missing := [number for number in numbers if not 0 <= number < len(manifest.candidates)]:
        raise RidgelineError(f"there is no candidate {missing[0]}")
