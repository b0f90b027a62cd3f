"""Puts the channels last in convolutions and the ops around them, in an imported program.

Arguments and results keep their declared layouts, so transposes remain at a network's ends. IREE
hoists those of constant weights into initializers.
"""

from iree.compiler import ir

from ridgeline.passes.analysis.handles import descendants
from ridgeline.passes.layout.assignment import assign
from ridgeline.passes.layout.rewriting import rewrite
from ridgeline.passes.options import Options

NAME = "ridge-assign-layouts"


def run(module: ir.Operation, options: Options) -> None:
    ops = descendants(module)
    if orders := assign(ops):
        rewrite(ops, orders)
