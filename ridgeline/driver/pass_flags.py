"""The `--ridge-*` flags that set the passes' options, for both commands and for the API."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from ridgeline.driver.flags import Flags, flag_name
from ridgeline.driver.iree_tools import tool_output
from ridgeline.errors import RidgelineError
from ridgeline.formats.tuning import read_tuning
from ridgeline.passes.options import Options
from ridgeline.targets.gpus import CPU


class FlagParser(ArgumentParser):
    """Knows the passes' options. Each command adds its own flags."""

    def __init__(self, usage: str, description: str) -> None:
        super().__init__(usage=usage, description=description, add_help=False, allow_abbrev=False)
        self.add_argument(
            "--ridge-kernels",
            choices=("auto", "off"),
            default="auto",
            help="off keeps all of IREE's code generation, and still costs and names",
        )
        self.add_argument(
            "--ridge-dynamic-size",
            metavar="N",
            type=_positive_size,
            default=Options.dynamic_size,
            help="the size assumed for an unbounded dynamic dimension (default %(default)s)",
        )
        self.add_argument(
            "--ridge-shape",
            metavar="2x128xi64",
            action="append",
            default=[],
            help="an input's real shape, for estimates and schedules; once per input, in order",
        )
        self.add_argument(
            "--ridge-allow-tf32", action="store_true", help="let f32 gemms use TF32 tensor cores"
        )
        self.add_argument("--ridge-tuning", metavar="FILE", help="schedules measured by ridge-tune")
        self.add_argument(
            "--ridge-ranker",
            metavar="FILE",
            help="a ranker from `ridge-tune train`, or off for the analytic model",
        )

    @property
    def valued_flags(self) -> set[str]:
        valued = (action for action in self._actions if action.nargs != 0)
        return {flag_name(flag) for action in valued for flag in action.option_strings}

    def answer_question(self, flags: Flags, tool: str) -> bool:
        """Prints the help, version or list that `flags` ask for, ours and then the IREE tool's."""
        questions = flags.starting("help", "version", "iree-hal-list-", "list-passes", "show-dial")
        if "h" in flags:
            questions = questions.plus("--help")
        if "version" in questions:
            print(f"Ridgeline {version('ridgeline')}")
        elif questions.starting("help").words:
            print(self.format_help())
        if questions.words:
            print(tool_output(tool, *questions), end="")
        return bool(questions.words)

    def error(self, message: str) -> NoReturn:
        raise RidgelineError(message)


def pass_options(parsed: Namespace) -> Options:
    """The target is a placeholder until the module has been read."""
    return Options(
        target=CPU,
        kernels=parsed.ridge_kernels == "auto",
        dynamic_size=parsed.ridge_dynamic_size,
        shapes=tuple(parsed.ridge_shape),
        allow_tf32=parsed.ridge_allow_tf32,
        ranker=_ranker(parsed.ridge_ranker),
        tuning=Options.tuning if parsed.ridge_tuning is None else read_tuning(parsed.ridge_tuning),
    )


def _ranker(name: str | None) -> Path | None:
    if name is None:
        return Options.ranker
    if name == "off":
        return None
    # The passes read it only for a kernel's sake, and a bad file must not depend on that to show.
    from ridgeline.ranker.model import read_ranker

    read_ranker(name)
    return Path(name)


def _positive_size(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**63:
        raise ArgumentTypeError(f"expected a positive 64-bit integer, but got '{text}'")
    return int(text)
