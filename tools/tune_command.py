"""Carries out a `ridge-tune` command line."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.files import atomic_output
from ridgeline.formats.pack import Pack, Task, write_pack
from ridgeline.formats.tuning import NO_TUNING, Tuned, Tuning, read_tuning
from ridgeline.measure.packs import open_pack
from ridgeline.tools import tune_flags, tune_ranker
from ridgeline.tools.flag_values import positive_integer
from ridgeline.tools.outputs import check_destinations
from ridgeline.tools.progress import progress_bar
from ridgeline.tools.tune_flags import Budget
from ridgeline.tuning import measuring

_DEFAULT_TOP_K = 5
_USAGE = f"""ridge-tune INPUT [ridge-compile flags] [options] (-o TUNING | --pack PACK)
       ridge-tune PACK [options] -o TUNING
       ridge-tune {{{",".join(tune_ranker.COMMANDS)}}} ..."""

_Row = tuple[str, int, Tuned | str]


def run(words: Sequence[str]) -> int:
    if words and words[0] in tune_ranker.COMMANDS:
        return tune_ranker.run(words)
    return _run(*_parser().parse_known_args(words))


def _parser() -> argparse.ArgumentParser:
    purpose = "Measures the most promising schedules of a program, and writes a tuning file."
    parser = argparse.ArgumentParser("ridge-tune", _USAGE, purpose, allow_abbrev=False)
    tune_flags.add_measuring_flags(parser, "the tuning file to make or add to")
    breadth = parser.add_mutually_exclusive_group()
    breadth.add_argument(
        "--top-k",
        type=positive_integer,
        metavar="K",
        help=f"schedules to measure for each dispatch (default {_DEFAULT_TOP_K})",
    )
    breadth.add_argument("--exhaustive", action="store_true", help="measure every schedule")
    return parser


def _run(arguments: argparse.Namespace, rest: list[str]) -> int:
    budget = Budget(arguments.budget)
    check_destinations([arguments.output or arguments.pack], rest)
    if len(rest) == 1 and _is_archive(Path(rest[0])):
        if arguments.pack or arguments.top_k or arguments.exhaustive:
            raise RidgelineError(f"{rest[0]} is a pack, whose candidates are already chosen")
        pack = open_pack(rest[0])
        if not pack.manifest.tasks or pack.manifest.tasks[0].operator:
            raise RidgelineError(f"{rest[0]} is not from `ridge-tune INPUT --pack`")
        return _report(_tune_pack(pack, arguments), len(pack.manifest.tasks), budget)
    return _tune_program(arguments, rest, budget)


def _is_archive(path: Path) -> bool:
    """By its first bytes, so that a truncated pack is reported as one."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def _earlier_tuning(output: Path | None) -> Tuning:
    return read_tuning(output) if output and output.exists() else NO_TUNING


def _tune_program(arguments: argparse.Namespace, rest: list[str], budget: Budget) -> int:
    # A pack must run where these cannot be imported.
    from ridgeline.driver.flags import read_command_line
    from ridgeline.driver.request import PARSER
    from ridgeline.tuning.planning import compile_tunables, plan_tuning

    source, flags = read_command_line(rest, "iree-compile", PARSER.valued_flags)
    if source is None:
        raise RidgelineError("name a program or a pack")
    earlier = _earlier_tuning(arguments.output)
    top_k = None if arguments.exhaustive else arguments.top_k or _DEFAULT_TOP_K
    plan = plan_tuning(Path(source), flags.words, top_k)
    if not plan.tunables:
        raise RidgelineError(f"there is nothing to tune: no dispatch of {source} has our kernels")
    if arguments.pack:
        with atomic_output(arguments.pack) as draft:
            write_pack(compile_tunables(plan, plan.tunables, progress_bar), draft)
        print(f"{arguments.pack}: {len(plan.tunables)} dispatches for {plan.target.name}")
        return 0

    def rows() -> Iterator[_Row]:
        for tunable in plan.tunables:
            entry = earlier.find(tunable.key, tunable.sizes, plan.target.name)
            if entry and measuring.settles(entry, tunable.picks, tunable.revisions):
                yield tunable.name, tunable.sites, entry
            else:
                yield from _tune_pack(compile_tunables(plan, [tunable]), arguments)

    tune_flags.check_gpu(plan.target)
    return _report(rows(), len(plan.tunables), budget)


def _tune_pack(pack: Pack, arguments: argparse.Namespace) -> Iterator[_Row]:
    manifest, earlier = pack.manifest, _earlier_tuning(arguments.output)
    revisions = {candidate.pick.kernel: candidate.revision for candidate in manifest.candidates}
    left: list[Task] = []
    for task in manifest.tasks:
        picks = [manifest.candidates[number].pick for number in task.candidates]
        entry = earlier.find(task.key, task.sizes, manifest.target)
        if entry and measuring.settles(entry, picks, revisions):
            yield task.name, task.sites, entry
        else:
            left.append(task)
    pack = replace(pack, manifest=replace(manifest, tasks=tuple(left)))
    for task, outcome in measuring.tune(pack, tune_flags.run_options(arguments), arguments.output):
        yield task.name, task.sites, outcome


def _report(rows: Iterator[_Row], count: int, budget: Budget) -> int:
    """Fails if an untuned choice did not run, since the program would not either."""
    before_us, after_us, has_failed = 0.0, 0.0, False
    with closing(budget.limit(rows, count, "tuning")) as timely:
        for number, (name, sites, outcome) in enumerate(timely):
            if number == 0:
                print("before (us)  after (us)  sites  dispatch")
            if isinstance(outcome, str):
                print(f"{'-':>11}  {'-':>10}  {sites:5}  {name}: error: {outcome}", flush=True)
                has_failed = True
                continue
            times = f"{outcome.before_us:11.2f}  {outcome.after_us:10.2f}"
            print(f"{times}  {sites:5}  {name}: {outcome.pick or 'unchanged'}", flush=True)
            for attempt in outcome.attempts:
                if attempt.fault:
                    print(f"{'':32}note: {attempt.pick}: {attempt.fault}")
            before_us += sites * outcome.before_us
            after_us += sites * outcome.after_us
    print(f"{before_us:11.2f}  {after_us:10.2f}  {'':5}  in all")
    return int(has_failed)
