"""What `ridge-bench model` finds. docs/models.md has the JSON format."""

import json
from dataclasses import dataclass

from ridgeline.formats.codec import to_data

FORMAT = 1
OURS, EAGER, COMPILED = "ridgeline", "eager", "torch.compile"
# Ours under `torch.compile`, where `OURS` is an exported module; and the peer when it tunes.
BACKEND, AUTOTUNED = "back end", "max-autotune"

# Two right programs round differently, so neither's error bounds the other's exactly.
_ERROR_ALLOWANCE = 2.0
# A model in f32 is its own reference, so eager's error is 0, and another order of sums gives this.
_F32_NOISE = 1e-4


@dataclass(frozen=True)
class Run:
    """Errors are against the model in f32. `first_call_s` includes exporting and compiling.

    A call's results are complete after `wall_us`. One that does not block returns after `host_us`.
    `peak_bytes` is the most GPU memory that it has allocated, with the weights and the inputs.
    """

    runner: str
    rms_error: float
    max_error: float
    first_call_s: float
    launches: float | None = None
    kernel_us: float | None = None
    wall_us: float | None = None
    host_us: float | None = None
    peak_bytes: int | None = None


@dataclass(frozen=True)
class Dispatch:
    """All the launches of one kernel in a call. A copy or a fill has no `kernel` or estimate."""

    name: str
    kernel: str | None
    launches: float
    time_us: float
    estimate_us: float | None


@dataclass(frozen=True)
class Outcome:
    """`dispatches` are ours, the costliest first. `failure` says why there are no runs."""

    model: str
    runs: tuple[Run, ...] = ()
    dispatches: tuple[Dispatch, ...] = ()
    failure: str | None = None

    @property
    def verdict(self) -> str:
        if self.failure:
            return "failed"
        eager = next(run for run in self.runs if run.runner == EAGER)
        ours = (run for run in self.runs if run.runner in (OURS, BACKEND))
        return "ok" if all(_is_right(run, eager) for run in ours) else "wrong"


def _is_right(ours: Run, eager: Run) -> bool:
    pairs = (ours.rms_error, eager.rms_error), (ours.max_error, eager.max_error)
    is_close = all(own <= max(_ERROR_ALLOWANCE * peer, _F32_NOISE) for own, peer in pairs)
    # Where eager PyTorch overflows too, its error allows anything.
    return is_close and ours.rms_error < 1


def to_json(command: str, card: str, versions: dict[str, str], outcomes: list[Outcome]) -> str:
    models = [{**to_data(outcome), "verdict": outcome.verdict} for outcome in outcomes]
    setting = {"command": command, "device": card, "versions": versions}
    return json.dumps({"format": FORMAT, **setting, "models": models}, indent=1)
