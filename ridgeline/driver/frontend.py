"""Rewrites the ops of a program's source that IREE could not take, and names one that remains."""

import mmap
import re
from pathlib import Path

from ridgeline.driver.blame import Culprit, find_culprit
from ridgeline.driver.iree_tools import IreeError
from ridgeline.driver.modules import convert_to_bytecode, rewriting
from ridgeline.driver.request import Phase, Request
from ridgeline.driver.sources import Source
from ridgeline.errors import CompileError, UnsupportedOp
from ridgeline.passes import rewrite_ops
from ridgeline.passes.frontend.table import RULES

# How text names an op of our dialect, and how bytecode names the dialect.
_RIDGE_SIGNS = (b'"ridge.', b"ridge\0")


def prepare_for_import(program: Path, name: str, request: Request, folder: Path) -> Path:
    """`program` itself if it has no such op, which takes no parsing to tell."""
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        rewrites = request.start == Phase.START and _mentions_a_rule(data)
        wraps = request.start < Phase.FLOW and any(data.find(sign) >= 0 for sign in _RIDGE_SIGNS)
    if not (rewrites or wraps):
        return program
    parsed, prepared = folder / "parsed.mlirbc", folder / "prepared.mlirbc"
    convert_to_bytecode(program, parsed, name)
    with rewriting(parsed, prepared) as module:
        if rewrites:
            rewrite_ops.run(module, request.options)
        if wraps:
            from ridgeline.passes import wrap_ops

            wrap_ops.run(module, request.options)
    return prepared


def blame_an_op(error: IreeError, source: Source, request: Request) -> CompileError:
    """IREE blames the first torch op that is left after its import, which is often a constant."""
    if not error.errors:
        return error
    with source.staged() as (program, folder):
        convert_to_bytecode(program, folder / "parsed.mlirbc", source.name)
        culprit = find_culprit(folder / "parsed.mlirbc", request.options)
    if culprit is None:
        return error
    origin = next((place for place in culprit.places if _is_in_the_model(place, source)), "")
    remark = f", from {origin.rpartition(':')[0]}" if origin else ""
    message = f"{_place(culprit, source)}: cannot compile {culprit.name}{remark}"
    is_unknown = culprit.reason.startswith("failed to legalize")
    reason = "IREE has no lowering for this use of it" if is_unknown else culprit.reason
    return UnsupportedOp(f"{message}: {reason}", culprit.name, culprit.ordinal, reason)


def _is_in_the_model(place: str, source: Source) -> bool:
    return not place.startswith(f"{source.name}:") and "/torch/" not in place


def _place(culprit: Culprit, source: Source) -> str:
    """An op that carries a location of its own has lost its line, so the text is searched."""
    if culprit.places and culprit.places[0].startswith(f"{source.name}:"):
        return culprit.places[0]
    mention = re.compile(rf'(?:torch\.|"){re.escape(culprit.name)}["( ]')
    lines = enumerate([] if source.is_bytecode else source.text().split("\n"), start=1)
    numbers = [number for number, line in lines if mention.search(line.partition("//")[0])]
    return ":".join([source.name, *map(str, numbers[culprit.ordinal : culprit.ordinal + 1])])


def _mentions_a_rule(data: mmap.mmap) -> bool:
    # One search for each namespace, since a pattern that starts with a word is found fastest.
    namespaces = {name.partition(".")[0].encode() for name in RULES}
    mentioned = (
        m[0].decode() for each in namespaces for m in re.finditer(each + rb"\.[\w.]+", data)
    )
    has_sign = any(data.find(sign) >= 0 for sign in rewrite_ops.SIGNS)
    return has_sign or any(name in RULES for name in mentioned)
