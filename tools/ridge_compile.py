"""`ridge-compile`: a drop-in for `iree-compile`."""

from collections.abc import Sequence

from ridgeline.tools.exits import run_short_command


def main(arguments: Sequence[str] | None = None) -> int:
    return run_short_command("ridge-compile", "ridgeline.tools.compile_command", arguments)
