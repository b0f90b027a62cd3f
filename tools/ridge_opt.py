"""`ridge-opt`: runs our passes and IREE's, and prints the IR."""

from collections.abc import Sequence

from ridgeline.tools.exits import run_short_command


def main(arguments: Sequence[str] | None = None) -> int:
    return run_short_command("ridge-opt", "ridgeline.tools.opt_command", arguments)
