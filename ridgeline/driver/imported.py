"""The passes that run between IREE's import and the rest of its first half."""

import mmap
from importlib import import_module
from pathlib import Path

from ridgeline.driver.devices import names_a_gpu
from ridgeline.driver.modules import rewriting
from ridgeline.driver.request import Request


def passes_for(program: Path, request: Request) -> list[str]:
    """The modules of those that may have work. Most programs need none, and so no stop."""
    signs = {"widen_conversions": [b",ui8>"]}
    if not names_a_gpu(request.flags):
        signs["spell_out_attention"] = [b"attention", b"Attention"]
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return [name for name, words in signs.items() if any(data.find(w) >= 0 for w in words)]


def run_passes(names: list[str], imported: Path, destination: Path, request: Request) -> None:
    with rewriting(imported, destination) as module:
        for name in names:
            import_module(f"ridgeline.passes.{name}").run(module, request.options)
