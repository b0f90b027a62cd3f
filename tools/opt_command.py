"""Carries out a `ridge-opt` command line."""

from collections.abc import Sequence

from ridgeline.driver.expected_errors import verify_errors
from ridgeline.driver.flags import Flags, flag_name, read_command_line
from ridgeline.driver.iree_tools import IreeError
from ridgeline.driver.opt import PassList
from ridgeline.driver.pass_flags import FlagParser, pass_options
from ridgeline.driver.sources import Source
from ridgeline.errors import CompileError
from ridgeline.passes.pipeline import PASSES
from ridgeline.targets.gpus import target_named
from ridgeline.tools.outputs import command_output

_PARSER = FlagParser(
    usage="ridge-opt [INPUT] [--ridge-PASS | iree-opt flag]... [-o OUTPUT]",
    description="Runs passes in the order given, and prints the IR.",
)
_PARSER.add_argument(
    "--ridge-target", metavar="NAME", help="a product or architecture, in place of the module's"
)
for _name in PASSES:
    _PARSER.add_argument(f"--{_name}", action="store_true", help="run this pass")


def run(arguments: Sequence[str]) -> None:
    name, flags = read_command_line(arguments, "iree-opt", _PARSER.valued_flags)
    if _PARSER.answer_question(flags, "iree-opt"):
        return
    passes = _read_passes(flags.without("o", "split-input-file", "verify-diagnostics"))
    run_piece = _run_expecting_errors if "verify-diagnostics" in flags else PassList.run

    source = Source.named(name or "-")
    pieces = source.split() if flags.is_on("split-input-file") else [source]
    with command_output(flags.value("o", "-")) as output:
        output.write_bytes(b"// -----\n".join(run_piece(passes, piece) for piece in pieces))


def _read_passes(flags: Flags) -> PassList:
    ours = flags.starting("ridge-")
    parsed = _PARSER.parse_args(ours.words)
    settings = Flags(tuple(flag for flag in ours if flag_name(flag) not in PASSES))
    printing = flags.starting("mlir-", "emit-bytecode")
    return PassList(
        passes=flags.excluding(settings.plus(*printing)).without("allow-unregistered-dialect"),
        printing=printing,
        options=pass_options(parsed),
        target=target_named(parsed.ridge_target) if parsed.ridge_target else None,
    )


def _run_expecting_errors(passes: PassList, source: Source) -> bytes:
    try:
        printed = passes.run(source)
    except CompileError as error:
        errors = error.errors if isinstance(error, IreeError) else ()
        verify_errors(source, errors or [str(error)])
        return b""
    verify_errors(source, [])
    return printed
