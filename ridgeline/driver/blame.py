"""Finds the op of a program's source that keeps IREE from importing it."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from iree.compiler import ir
from iree.compiler.passmanager import PassManager

from ridgeline.dialects.locations import file_positions
from ridgeline.driver.iree_tools import IreeError, running_module
from ridgeline.driver.modules import reading
from ridgeline.passes import rewrite_ops
from ridgeline.passes.analysis.handles import descendants
from ridgeline.passes.frontend.table import source_name
from ridgeline.passes.options import Options

_TAG = "op"
# These stay behind only because another op still needs them.
_BYSTANDERS = ("torch.constant.", "torch.vtensor.literal", "torch.prim.ListConstruct", "torch_c.")


@dataclass(frozen=True)
class Culprit:
    """`ordinal` counts the earlier ops of this name. `places` are `file:line:column`s.

    `reason` is IREE's.
    """

    name: str
    ordinal: int
    places: list[str]
    reason: str


def find_culprit(program: Path, options: Options) -> Culprit | None:
    """Imports the bytecode `program` again, with each op's number as its location."""
    tagged, culprit = program.with_name("tagged.mlirbc"), None
    with reading(program) as module:
        ops = descendants(module)
        names, locations = [source_name(op) for op in ops], [op.location for op in ops]
        is_onnx = any(name.startswith("onnx.") for name in names)
        if not is_onnx and not any(name.startswith("aten.") for name in names):
            return None
        for number, op in enumerate(ops):
            op.location = ir.Location.file(_TAG, number, 0)
        rewrite_ops.run(module, options)
        with tagged.open("wb") as file:
            module.write_bytecode(file)
        pipeline = "torch-onnx-to-torch-backend-pipeline," * is_onnx + "torch-to-iree"
        # The import may crash, and `iree-opt` would not show which ops it leaves.
        with suppress(IreeError), running_module(__name__, [tagged, pipeline], "") as importer:
            number, reason = importer.recv()
            places = list(file_positions(locations[number]))
            culprit = Culprit(names[number], names[:number].count(names[number]), places, reason)
    return culprit


def _send_culprit(parent: Connection, tagged: Path, pipeline: str) -> None:
    """Its number and IREE's reason, if the import fails on an op."""
    with reading(tagged) as module:
        try:
            PassManager.parse(f"builtin.module({pipeline})").run(module)
        except ir.MLIRError as error:
            first = error.error_diagnostics[0]
            suspects = [first.location]
            if any(f"'{name}" in first.message for name in _BYSTANDERS):
                suspects = [op.location for op in descendants(module) if _is_unconverted(op)]
            if tag := re.search(rf'"{_TAG}":(\d+)', " ".join(map(str, suspects))):
                parent.send((int(tag[1]), first.message.partition("\n")[0]))


def _is_unconverted(op: ir.Operation) -> bool:
    return op.name.startswith("torch.") and not op.name.startswith(_BYSTANDERS)


if __name__ == "__main__":
    _send_culprit(Connection(int(sys.argv[1])), Path(sys.argv[2]), sys.argv[3])
