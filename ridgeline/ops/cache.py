"""The compiled modules behind the ops: one for each op, set of types and architecture."""

import hashlib
import importlib.metadata
import platform
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from itertools import product
from pathlib import Path

from ridgeline.errors import RidgelineError
from ridgeline.formats.cache import FOLDER_VARIABLE, Cache, generator_digest
from ridgeline.ir.arrays import to_numpy
from ridgeline.ir.dtypes import I32, I64, DType, dtype
from ridgeline.ops import programs
from ridgeline.runtime import Device, Function, load
from ridgeline.runtime.vmfb import Vmfb
from ridgeline.targets.gpus import CPU, find_target

FUNCTION = "fbgemm"

_SHELF = "ops-1"


def precompile(
    target: str,
    *,
    element_bytes: Iterable[int] = (2, 4, 8),
    offset_types: Iterable[str] = ("int32", "int64"),
    batch_offset_types: Iterable[str] = ("int32",),
) -> Path:
    """Fills the cache for `target`, and gives its folder, to be copied to a host.

    Data of any type shares the modules for its element size.
    """
    architecture, modules = _architecture_named(target), Cache.of_user()
    if modules.folder is None:
        raise RidgelineError(f"there is no cache to fill, since {FOLDER_VARIABLE} is off")
    data = [carrier(size) for size in element_bytes]
    for program in _programs(data, _integers(offset_types), _integers(batch_offset_types)):
        if modules.read(entry := _entry(program, architecture)) is None:
            modules.write(entry, _compile(program, architecture))
    modules.trim()
    return modules.folder


def carrier(element_bytes: int) -> DType:
    """The integer type as which elements of this size are moved."""
    if element_bytes not in (1, 2, 4, 8):
        raise RidgelineError(f"elements must have 1, 2, 4 or 8 bytes, not {element_bytes!r}")
    return dtype(f"i{8 * element_bytes}")


def function_for(program: str, device: Device) -> Function:
    # A device that was restarted has a new `hal`, and needs its modules loaded again.
    return _load(program, device, id(device.hal))


@cache
def _load(program: str, device: Device, generation: int) -> Function:
    architecture = _architecture_named(device.native.target.name)
    modules, entry = Cache.of_user(), _entry(program, architecture)
    cause = f"{modules.folder} has no module for it" if modules.folder else "the cache is off"
    if (stored := modules.read(entry)) is not None:
        try:
            return load(Vmfb(stored, f"{modules.folder}/{entry}"), device=device)[FUNCTION]
        except RidgelineError as error:
            cause = str(error)
    if not _has_compiler():
        raise RidgelineError(
            f"cannot run {programs.describe(program)}: {cause}, and IREE's compiler is absent. "
            f"Call ridgeline.ops.precompile({architecture!r}) with these types where it is "
            f"installed, and copy the cache here or set {FOLDER_VARIABLE}"
        )
    module = _compile(program, architecture)
    modules.keep(entry, module)
    return load(module, device=device)[FUNCTION]


def _programs(data: list[DType], offsets: list[DType], batches: list[DType]) -> Iterator[str]:
    for integer in offsets:
        yield programs.cumsum(FUNCTION, integer)
    for lengths, batch in product(dict.fromkeys([*offsets, *data]), batches):
        for broadcast, padded in ((False, False), (True, False), (False, True)):
            yield programs.lengths(FUNCTION, lengths, batch, broadcast=broadcast, padded=padded)
    for element, integer, batch in product(data, offsets, batches):
        yield programs.embeddings(FUNCTION, element, integer, batch)
        for broadcast in (False, True):
            yield programs.indices(FUNCTION, element, integer, batch, broadcast=broadcast)


def _integers(names: Iterable[str]) -> list[DType]:
    known = {to_numpy(integer).name: integer for integer in (I32, I64)}
    try:
        return [known[name] for name in ([names] if isinstance(names, str) else names)]
    except KeyError as error:
        raise RidgelineError(f"offsets must be 'int32' or 'int64', not {error}") from None


def _has_compiler() -> bool:
    try:
        return bool(import_module("iree.compiler"))
    except ImportError:
        return False


def _compile(program: str, architecture: str) -> bytes:
    if not _has_compiler():
        raise RidgelineError("compiling needs IREE's compiler: pip install iree-base-compiler")
    from ridgeline.driver.api import compile

    # A cache may be copied to a host whose processor has other extensions.
    flags = ["--iree-llvmcpu-target-cpu=generic"] if architecture == CPU.name else []
    return compile(program, target=architecture, flags=flags).vmfb


def _entry(program: str, architecture: str) -> str:
    machine = f"cpu-{platform.machine()}" if architecture == CPU.name else architecture
    # The minor version decides which bytecode IREE loads.
    iree = importlib.metadata.version("iree-base-runtime").rpartition(".")[0]
    digest = hashlib.sha256(generator_digest() + f"{iree} {program}".encode()).hexdigest()
    return f"{_SHELF}/{machine}/{digest[:24]}.vmfb"


def _architecture_named(target: str) -> str:
    """Products of one architecture share their modules."""
    known = find_target(target)
    if known is None and not (target.isalnum() or target.removeprefix("sm_").isalnum()):
        raise RidgelineError(f"{target!r} is not a target, such as h100, gfx942 or cpu")
    return target.lower() if known is None else CPU.name if known is CPU else known.arch
