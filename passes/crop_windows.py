"""Crops an image to its window, along each axis with only one. It runs on an imported program.

IREE drops the loop of such an axis, and then fails on the pixels that a stride leaves over.
"""

from iree.compiler import ir

from ridgeline.passes.analysis.handles import descendants
from ridgeline.passes.layout.axes import slides, tied_tensors
from ridgeline.passes.layout.windows import crop_image, reaches
from ridgeline.passes.options import Options

NAME = "ridge-crop-windows"


def run(module: ir.Operation, options: Options) -> None:
    for op in [op for op in descendants(module) if slides(op) and tied_tensors(op)]:
        crop_image(op, (reach for reach in reaches(op) if reach.windows == 1))
