"""`ridge-bench model`: whole models, beside eager PyTorch and `torch.compile`."""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from ridgeline.bench.models.suite import NAMED, SUITE, Model, Settings
from ridgeline.bench.models.workers import compare
from ridgeline.errors import RidgelineError
from ridgeline.files import write_atomically
from ridgeline.formats import model_results
from ridgeline.formats.model_results import AUTOTUNED, BACKEND, COMPILED, EAGER, OURS, Outcome
from ridgeline.measure.host import installed_versions
from ridgeline.report.spelling import printable
from ridgeline.runtime import available_gpu, open_device
from ridgeline.runtime.devices import host_target
from ridgeline.targets.gpus import CPU
from ridgeline.tools.flag_values import natural, positive_integer
from ridgeline.tools.outputs import check_destinations
from ridgeline.tools.progress import progress_bar

_SHAPING = ("batch", "length", "dtype", "dynamic", "decode", "pretrained")
_PACKAGES = ("ridgeline", "iree-base-compiler", "torch", "transformers", "timm")
_TITLES = (
    *("rms error", "max error", "launches", "kernel µs", "wall µs", "host µs"),
    *("peak MB", "first call s"),
)


def add_parser(subparsers: Any) -> None:
    purpose = "compile, check and time whole models beside eager PyTorch and torch.compile"
    parser = subparsers.add_parser("model", help=purpose, description=purpose, allow_abbrev=False)
    parser.add_argument(
        "models",
        nargs="+",
        metavar="NAME_OR_FILE",
        help=f"suite, or one of {', '.join(NAMED)}; a transformers model type, hub "
        "name or folder; a timm name; or a .py file that sets `model` and `inputs`",
    )
    add = parser.add_argument_group("a model from a library").add_argument
    add("--batch", type=positive_integer, metavar="N", help=f"default {Model.batch}")
    add("--length", type=positive_integer, metavar="N", help=f"tokens (default {Model.length})")
    add("--dtype", choices=["float16", "bfloat16", "float32"], help=f"default {Model.dtype}")
    add("--dynamic", action="store_true", help="export with a dynamic batch and length")
    add("--decode", action="store_true", help="one token against a static cache of --length")
    add("--pretrained", action="store_true", help="trained weights in place of random ones")
    add = parser.add_argument_group("measuring").add_argument
    add("--device", choices=["cuda", "hip", "cpu"], help="default: the GPU, if there is one")
    add("--target", help="what to compile for (default: the device)")
    add(
        "--flag",
        action="append",
        default=[],
        help="for ridge-compile, as in --flag=--ridge-ranker=off",
    )
    add(
        "--no-torch-compile",
        action="store_true",
        help="leave out that peer, which is slow to start",
    )
    add("--max-autotune", action="store_true", help="add torch.compile in that mode as a peer")
    add("--jobs", type=positive_integer, default=1, metavar="N", help="models to compile at once")
    add = parser.add_argument_group("output").add_argument
    add("--top", type=natural, default=5, metavar="N", help="dispatches to list (default 5)")
    add("--output-json", "--json", type=Path, metavar="JSON", help="write all results as JSON")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> int:
    models = dict(_models(arguments))
    check_destinations([arguments.output_json], [model.source for model in models.values()])
    device = arguments.device or available_gpu() or "cpu"
    card = open_device(device).name
    peers = {
        EAGER: True,
        COMPILED: not arguments.no_torch_compile,
        AUTOTUNED: arguments.max_autotune,
    }
    settings = Settings(
        device,
        target=arguments.target or (CPU if device == "cpu" else host_target()).name,
        flags=tuple(arguments.flag),
        runners=(*(peer for peer, is_wanted in peers.items() if is_wanted), OURS, BACKEND),
    )
    versions = installed_versions(_PACKAGES)
    print(f"{card}; {', '.join(map(' '.join, versions.items()))}", flush=True)
    outcomes = []
    for outcome in progress_bar(compare(models, settings, arguments.jobs), "models", len(models)):
        outcomes.append(outcome)
        print("", *_table(outcome, arguments.top), sep="\n", flush=True)
        if arguments.output_json:
            text = model_results.to_json(arguments.command, card, versions, outcomes)
            write_atomically(arguments.output_json, text.encode())
    print("", *_speeds([o for o in outcomes if o.verdict == "ok"], settings.runners), sep="\n")
    return int(any(outcome.verdict != "ok" for outcome in outcomes))


def _models(arguments: argparse.Namespace) -> Iterator[tuple[str, Model]]:
    given = {name: value for name in _SHAPING if (value := getattr(arguments, name))}
    for word in arguments.models:
        if word.endswith(".py") and not Path(word).is_file():
            raise RidgelineError(f"cannot read {word}: No such file or directory")
        for name in SUITE if word == "suite" else [word]:
            model = NAMED.get(name, Model(name))
            if given and model.source.endswith(".py"):
                raise RidgelineError(
                    f"--{min(given)} does not apply to {name}, which makes its own inputs"
                )
            yield name, replace(model, **given)


def _table(outcome: Outcome, top: int) -> Iterator[str]:
    yield printable(f"{outcome.model}: {outcome.verdict}")
    if outcome.failure:
        yield printable(f"  {outcome.failure}")
        return
    yield _line("", _TITLES)
    for run in outcome.runs:
        errors = f"{run.rms_error:.1e}", f"{run.max_error:.1e}"
        peak_mb = run.peak_bytes and run.peak_bytes / 1e6
        figures = run.launches, run.kernel_us, run.wall_us, run.host_us, peak_mb
        yield _line(run.runner, [*errors, *map(_number, figures), f"{run.first_call_s:.1f}"])
    if top:
        yield _line("kernel", ["launches", "µs", "estimate µs"]) + "  our costliest dispatches"
    for each in outcome.dispatches[:top]:
        counts = (_number(x) for x in (each.launches, each.time_us, each.estimate_us))
        yield f"{_line(each.kernel or '-', list(counts))}  {printable(each.name)}"


def _speeds(outcomes: Sequence[Outcome], runners: Sequence[str]) -> Iterator[str]:
    models = [{run.runner: run for run in outcome.runs} for outcome in outcomes]
    peers = [runner for runner in runners if runner not in (OURS, BACKEND) and models]
    for own, peer in product((OURS, BACKEND), peers):
        speeds = []
        for clock in ("kernel", "wall"):
            times = [[getattr(runs[r], f"{clock}_us") for r in (peer, own)] for runs in models]
            if all(map(all, times)):
                speed = statistics.geometric_mean(theirs / ours for theirs, ours in times)
                speeds.append(f"{speed:.2f}x by {clock} time")
        mean = f" (geometric mean of {len(models)})" if len(models) > 1 else ""
        route = " through the back end" if own == BACKEND else ""
        yield f"Speed against {peer}{route}: {', '.join(speeds)}{mean}"


def _line(label: str, cells: Sequence[str]) -> str:
    return f"  {label:14}" + "".join(f"{cell:>13}" for cell in cells)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}"
