"""`ridge-tune collect`, `train` and `evaluate`: from a card's measurements to a ranker."""

import argparse
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.files import atomic_output
from ridgeline.formats.pack import Pack, write_pack
from ridgeline.formats.records import read_records
from ridgeline.measure.operators import problem_of
from ridgeline.measure.packs import open_pack
from ridgeline.ranker import SHIPPED as SHIPPED_RANKER
from ridgeline.runtime.devices import host_target
from ridgeline.targets.gpus import target_named
from ridgeline.tools import tune_flags
from ridgeline.tools.flag_values import natural, positive_integer
from ridgeline.tools.outputs import check_destinations
from ridgeline.tools.progress import progress_bar
from ridgeline.tuning import SHIPPED_RECORDS, measuring

COMMANDS = ("collect", "train", "evaluate")

_PROBLEMS = 800


def run(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="ridge-tune")
    commands = parser.add_subparsers(required=True)

    def add_command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, description=purpose, allow_abbrev=False)

    collect = add_command("collect", "Times schedules on many problems, to train a ranker.")
    collect.add_argument("source", nargs="?", type=Path, metavar="PACK", help="from --pack")
    tune_flags.add_measuring_flags(collect, "the records to make or carry on with")
    collect.add_argument("--target", help="such as h100 (default: this machine's GPU)")
    collect.add_argument("--problems", type=positive_integer, default=_PROBLEMS, metavar="N")
    collect.add_argument("--seed", type=natural, default=0, help="fixes the problems (default 0)")
    collect.set_defaults(run=_collect)

    train = add_command("train", "Trains a ranker, and judges it on the held-out problems.")
    train.add_argument("-o", dest="output", type=Path, required=True, metavar="RANKER")
    train.set_defaults(run=_train)

    evaluate = add_command("evaluate", "Judges a ranker on the held-out problems of the records.")
    evaluate.add_argument(
        "--ranker", type=Path, default=SHIPPED_RANKER, help="default: the shipped one"
    )
    evaluate.set_defaults(run=_evaluate)

    for command in (train, evaluate):
        records_help = "from `ridge-tune collect` (default: those that Ridgeline ships)"
        command.add_argument(
            "records", nargs="*", type=Path, default=SHIPPED_RECORDS, help=records_help
        )
    arguments = parser.parse_args(words)
    return int(arguments.run(arguments))


def _collect(arguments: argparse.Namespace) -> int:
    """Fails if a candidate was wrong or did not run. The other measurements are still kept."""
    budget, source = tune_flags.Budget(arguments.budget), arguments.source
    check_destinations([arguments.output or arguments.pack], [source])
    if arguments.pack:
        with atomic_output(arguments.pack) as draft:
            write_pack(pack := _survey_pack(arguments), draft)
        print(f"{arguments.pack}: {len(pack.manifest.tasks)} problems")
        return 0
    pack = _survey_pack(arguments)
    options = tune_flags.run_options(arguments)
    total = len(measuring.survey_tasks(pack, options))
    with closing(measuring.survey(pack, options, arguments.output)) as surveyed:
        problems = list(budget.limit(surveyed, total, "measuring"))
    for problem in problems:
        for number, fault in problem.faults.items():
            pick = pack.manifest.candidates[int(number)].pick
            print(f"error: {pick} on {problem_of(problem)}: {fault}")
    times = sum(len(problem.picks) for problem in problems)
    print(f"{arguments.output}: {times} times of {len(problems)} problems")
    return int(any(problem.faults for problem in problems))


def _survey_pack(arguments: argparse.Namespace) -> Pack:
    if arguments.source:
        pack = open_pack(arguments.source)
        if not pack.manifest.tasks or not pack.manifest.tasks[0].operator:
            raise RidgelineError(f"{arguments.source} is not from `ridge-tune collect --pack`")
        return pack
    # A pack must run where this cannot be imported.
    from ridgeline.tuning.survey import plan_survey

    target = target_named(arguments.target) if arguments.target else host_target()
    if arguments.output:
        tune_flags.check_gpu(target)
    return plan_survey(
        target, problems=arguments.problems, seed=arguments.seed, progress=progress_bar
    )


def _train(arguments: argparse.Namespace) -> int:
    from ridgeline.formats.ranker import write_ranker
    from ridgeline.tuning.evaluation import evaluate
    from ridgeline.tuning.examples import read_examples
    from ridgeline.tuning.training import train

    check_destinations([arguments.output], arguments.records)
    with atomic_output(arguments.output) as draft:
        examples = read_examples([*map(read_records, arguments.records)])
        ranker = train(examples)
        write_ranker(ranker.header, ranker.networks, draft)
    if examples.held_out:
        print(*evaluate(ranker, examples).lines(), sep="\n")
    return 0


def _evaluate(arguments: argparse.Namespace) -> int:
    from ridgeline.ranker.model import read_ranker
    from ridgeline.tuning.evaluation import evaluate
    from ridgeline.tuning.examples import read_examples

    ranker = read_ranker(arguments.ranker)
    print(
        *evaluate(ranker, read_examples([*map(read_records, arguments.records)])).lines(), sep="\n"
    )
    return 0
