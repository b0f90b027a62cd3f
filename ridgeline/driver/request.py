"""What a `ridge-compile` command line asks for."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from ridgeline.driver.devices import described_card
from ridgeline.driver.flags import Flags, read_command_line
from ridgeline.driver.pass_flags import FlagParser, pass_options
from ridgeline.errors import RidgelineError
from ridgeline.passes.options import Options
from ridgeline.targets.gpus import WIDEST_ACCESS_BYTES, Target

_OFFSET_ALIGNMENT = "iree-stream-resource-min-offset-alignment"

PARSER = FlagParser(
    usage="ridge-compile INPUT [iree-compile flags] [--ridge-* flags] -o OUTPUT",
    description="Compiles as iree-compile does, with costs, true names and faster GPU kernels.",
)
PARSER.add_argument(
    "--ridge-report",
    metavar="PATH",
    action="append",
    default=[],
    help="write the cost report: .json, .html, or else a table (- is standard output); repeatable",
)


class Phase(IntEnum):
    """IREE's phases, in order. Our passes are the end of `FLOW`."""

    START, INPUT, ABI, PREPROCESSING, GLOBAL_OPTIMIZATION, DISPATCH_CREATION, FLOW = range(7)
    STREAM, EXECUTABLE_SOURCES, EXECUTABLE_CONFIGURATIONS, EXECUTABLE_TARGETS = range(7, 11)
    HAL, VM, END = range(11, 14)

    def __str__(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(frozen=True)
class Request:
    """`flags` are those that IREE gets at every step; the other fields hold the rest.

    `card` refines the target that IREE records in the module. A first try may show that a scatter
    or a sort is `left_to_iree`.
    """

    input: str | None
    output: str | None
    reports: tuple[str, ...]
    options: Options
    start: Phase
    stop: Phase
    split_input: bool
    flags: Flags
    card: Target | None = None
    left_to_iree: frozenset[str] = frozenset()

    @property
    def is_whole_program(self) -> bool:
        return self.flags.value("compile-mode", "std") == "std"

    @property
    def runs_passes(self) -> bool:
        return self.is_whole_program and self.start <= Phase.FLOW <= self.stop


def read_request(arguments: Iterable[str]) -> Request:
    name, flags = read_command_line(arguments, "iree-compile", PARSER.valued_flags)
    flags = _with_aligned_offsets(flags)
    ours = flags.starting("ridge-")
    parsed = PARSER.parse_args(ours.words)
    request = Request(
        input=name,
        output=flags.value("o") if "o" in flags else None,
        reports=tuple(parsed.ridge_report),
        options=pass_options(parsed),
        start=_phase(flags, "compile-from", Phase.START),
        stop=_phase(flags, "compile-to", Phase.END),
        split_input=flags.is_on("split-input-file"),
        flags=flags.excluding(ours).without("o", "compile-from", "compile-to", "split-input-file"),
        card=described_card(flags),
    )
    if request.start > request.stop:
        raise RidgelineError(f"cannot compile from {request.start} back to {request.stop}")
    if request.reports and not request.runs_passes:
        raise RidgelineError("--ridge-report needs a compilation that includes the flow phase")
    if request.reports and request.split_input:
        raise RidgelineError("--ridge-report describes one module, so not --split-input-file")
    return request


def _with_aligned_offsets(flags: Flags) -> Flags:
    """The flag sets a minimum, so the greater one that our kernels need meets it too."""
    if _OFFSET_ALIGNMENT not in flags:
        return flags
    text = flags.value(_OFFSET_ALIGNMENT)
    if not text.isdecimal() or int(text).bit_count() != 1:
        raise RidgelineError(f"--{_OFFSET_ALIGNMENT}: expected a power of two, but got '{text}'")
    alignment = max(int(text), WIDEST_ACCESS_BYTES)
    return flags.without(_OFFSET_ALIGNMENT).plus(f"--{_OFFSET_ALIGNMENT}={alignment}")


def _phase(flags: Flags, flag: str, default: Phase) -> Phase:
    phases = {str(phase): phase for phase in Phase}
    name = flags.value(flag, str(default))
    if name not in phases:
        raise RidgelineError(f"--{flag}: unknown phase '{name}'; choose from {', '.join(phases)}")
    return phases[name]
