"""The passes that run between IREE's import and the rest of its first half."""

import mmap
import re
from functools import cache
from importlib import import_module
from pathlib import Path

from ridgeline.driver.devices import names_a_gpu, names_an_amd_gpu
from ridgeline.driver.modules import rewriting
from ridgeline.driver.request import Phase, Request
from ridgeline.formats.report import IREE_KERNEL, CostReport

# One search for each, since a pattern that starts with a word is found fastest.
_SORTS = [b"sort", b"topk", b"TopK"]
_CONVOLUTIONS = [rb"conv(olution|_?[123]d|_transpose)", rb"onnx\.(QLinear)?Conv"]
_POOLS = [rb"pool(ing_n|[123]d)", rb"onnx\.\w+Pool"]
_SCATTERS = [b"scatter", b"Scatter", rb"index_(put|add|copy)"]
_PREPARED = {"scatter": "scatter", "sort": "sort", "topk": "sort"}


def passes_for(program: Path, request: Request) -> list[str]:
    """The modules of those that may have work. Most programs need none, and so no stop."""
    signs = {
        "widen_conversions": [b",ui8>"],
        "crop_windows": [*_CONVOLUTIONS, *_POOLS],
        "isolate_updates": _SCATTERS,
    }
    if _expects_ours("scatter", request):
        signs["inline_indices"] = [b"scatter"]
    else:
        signs["mask_scatters"] = _SCATTERS
    if not names_a_gpu(request.flags):
        signs["spell_out_attention"] = [b"attention", b"Attention"]
    elif request.options.kernels:
        signs["assign_layouts"] = _CONVOLUTIONS
        signs["isolate_padding"] = [*_CONVOLUTIONS, *_POOLS]
        if names_an_amd_gpu(request.flags):
            signs["isolate_images"] = _CONVOLUTIONS
        signs["isolate_vectors"] = _CONVOLUTIONS
        # The pass harms no program, but a lookup as its sign would give every language model a
        # stop. So it runs for `torch.compile`, whose weights are arguments that IREE cannot hoist.
        signs["isolate_lookups"] = [rb"overwrite\.tensor"]
    if _expects_ours("sort", request):
        signs["inline_positions"] = _SORTS
    else:
        signs["keep_sorted_keys"] = signs["order_nans"] = _SORTS
    with program.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        mentions = cache(lambda word: re.search(word, data) is not None)
        return [name for name, words in signs.items() if any(map(mentions, words))]


def left_unprepared(report: CostReport, request: Request) -> set[str]:
    """What stays IREE's without the pass that has it check its indices or order its NaNs."""
    if request.start > Phase.INPUT:
        return set()
    kinds = {_PREPARED.get(site.kind) for site in report.dispatches if site.kernel == IREE_KERNEL}
    return {kind for kind in kinds if kind and _expects_ours(kind, request)}


def _expects_ours(kind: str, request: Request) -> bool:
    is_possible = names_a_gpu(request.flags) and request.options.kernels
    return is_possible and kind not in request.left_to_iree


def run_passes(names: list[str], imported: Path, destination: Path, request: Request) -> None:
    with rewriting(imported, destination) as module:
        for name in names:
            import_module(f"ridgeline.passes.{name}").run(module, request.options)
