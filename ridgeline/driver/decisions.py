"""Keeps what `ridge-select-kernels` decided for a program, which spares it the next search."""

import hashlib
from dataclasses import replace
from pathlib import Path

from iree.compiler import ir

from ridgeline.driver.units import TOOLS
from ridgeline.files import read_bytes
from ridgeline.formats.cache import Cache
from ridgeline.formats.tuning import NO_TUNING
from ridgeline.ir.fingerprints import Fingerprint
from ridgeline.passes import select_kernels
from ridgeline.passes.analysis.sites import site_ops
from ridgeline.passes.options import Options

# An entry is the text of an array with each site's `ridge` attributes.
_SHELF = "decisions-1"


def select_or_recall(flow: Path, module: ir.Operation, options: Options) -> None:
    """Stands for the pass. `module` is the one in `flow`, after the earlier passes."""
    cache = Cache.of_user()
    # A tuning file's warnings must be given each time, and another's family can change unseen.
    is_plain = options.tuning == NO_TUNING and not options.extra_families
    if not (cache.folder and is_plain and options.kernels) or options.target.unsupported_reason:
        select_kernels.run(module, options)
        return
    entry, sites = _entry(flow, options), site_ops(module)
    if (stored := cache.read(entry)) is not None:
        recalled = ir.Attribute.parse(stored.decode(), module.context)
        for site, attributes in zip(sites, recalled, strict=True):
            for named in attributes:
                site.attributes[named.name] = named.attr
        return
    select_kernels.run(module, options)
    with module.context:
        cache.keep(entry, str(ir.ArrayAttr.get(list(map(_ours, sites)))).encode())


def _entry(flow: Path, options: Options) -> str:
    with flow.open("rb") as file:
        program = hashlib.file_digest(file, "sha256").digest()
    ranker = options.ranker and hashlib.sha256(read_bytes(options.ranker)).digest()
    key = Fingerprint((TOOLS, program, ranker, replace(options, ranker=None)))
    return f"{_SHELF}/{key.digest}.mlir"


def _ours(site: ir.Operation) -> ir.Attribute:
    names = (name for name in site.attributes if name.startswith("ridge."))
    return ir.DictAttr.get({name: site.attributes[name] for name in names})
