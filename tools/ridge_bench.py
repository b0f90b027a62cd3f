"""`ridge-bench`: checks and times operators, modules and models."""

import sys
from collections.abc import Sequence

from ridgeline.tools.exits import run_command


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command("ridge-bench", "ridgeline.tools.bench_command", arguments)


if __name__ == "__main__":
    sys.exit(main())
